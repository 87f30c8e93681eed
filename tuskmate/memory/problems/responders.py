"""Assigns an escalated problem: to the component's owner, else the on-call person, else an admin."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from tuskmate.core.errors import CommandError
from tuskmate.core.events import ChannelKind
from tuskmate.core.settings import Settings
from tuskmate.memory import access, directory
from tuskmate.memory.access import AccessScope, Principal
from tuskmate.memory.problems.dictionary import extract_features
from tuskmate.memory.problems.views import ProblemView
from tuskmate.memory.records import owners
from tuskmate.storage.models.directory import Channel, Person
from tuskmate.storage.models.problems import Report
from tuskmate.storage.models.records import Record, Status
from tuskmate.storage.session import Session

MAX_SUBJECTS = 10

type Role = Literal["owner", "on_call", "admin"]


@dataclass(frozen=True)
class Responder:
    person: Person
    role: Role
    is_member: bool  # of the channel, so that a mention notifies them
    source: Record | Channel


@dataclass(frozen=True)
class Escalation:
    view: ProblemView
    report: Report
    previous_assignee: Person | None = None  # set if the problem was already escalated
    responder: Responder | None = None  # the new assignee, who must be notified


def find_on_call(session: Session, principal: Principal) -> Person | None:
    person_id = principal.get_audience().on_call_id
    return session.get_one(Person, person_id) if person_id else None


def set_on_call(session: Session, principal: Principal, person: Person | None) -> None:
    """Put `person` on call for the audience, or clear the setting if it is None. Requires admin rights."""
    channel = principal.get_audience()
    if channel.kind == ChannelKind.DIRECT:
        raise CommandError("problems.on_call_in_channel")
    access.require_admin_rights(session, principal, channel)
    channel.on_call_id = person.id if person else None


def escalate_problem(
    session: Session, principal: Principal, settings: Settings, view: ProblemView, report: Report
) -> Escalation:
    """Assign `view`, which was read under `locking.lock_problems`, unless it has an assignee."""
    report.announced = view.get_priority(settings)
    if view.assignee:
        return Escalation(view, report, previous_assignee=view.assignee)
    if responder := _find_responder(session, principal, settings, view):
        report.assignee = responder.person
    return Escalation(view, report, responder=responder)


def _find_responder(
    session: Session, principal: Principal, settings: Settings, view: ProblemView
) -> Responder | None:
    """Return the first candidate who has access to the audience, or None if that is a direct chat."""
    channel = principal.get_audience()
    if channel.kind == ChannelKind.DIRECT:
        return None
    owner_records = _list_owner_records(session, principal.scope, settings, view)
    for person, role, source in _iterate_candidates(session, owner_records, view, channel):
        for account in directory.list_accounts(session, person):
            if directory.is_member(session, channel, account):
                return Responder(account, role, True, source)
        if channel.id in access.build_scope(session, directory.get_direct_channel(session, person)):
            return Responder(person, role, False, source)
    return None


def _iterate_candidates(
    session: Session, owner_records: list[Record], view: ProblemView, channel: Channel
) -> Iterator[tuple[Person, Role, Record | Channel]]:
    for record in owner_records:
        if record.assignee and not record.assignee.bot:
            yield record.assignee, "owner", record
    for report_channel in dict.fromkeys([channel, *(message.channel for message in view.messages)]):
        if report_channel.on_call_id:
            yield session.get_one(Person, report_channel.on_call_id), "on_call", report_channel
    for admin in (
        *access.list_channel_admins(session, channel),
        *access.list_project_admins(session, channel.project),
    ):
        yield admin, "admin", channel


def _list_owner_records(
    session: Session, scope: AccessScope, settings: Settings, view: ProblemView
) -> list[Record]:
    """Return the owner records whose whole subject occurs in `view`: confirmed first, then most specific."""
    features = extract_features(settings, " ".join(message.text for message in view.descriptions))
    subjects = [
        *sorted(features.components),
        *features.platforms,
        *features.environments,
        *sorted(features.other_terms),
    ]
    specificity = {}
    for subject in subjects[:MAX_SUBJECTS]:
        for record in owners.find_owner_records(session, scope, subject):
            subject_features = extract_features(settings, record.subject)
            environments = subject_features.environments | subject_features.platforms
            if (
                subject_features.components <= features.components
                and subject_features.other_terms <= features.other_terms
                and not subject_features.has_different_environment(features)
            ):
                terms = subject_features.components | subject_features.other_terms
                specificity[record] = 2 * len(terms) + len(environments & {*subjects})
    return sorted(specificity, key=lambda record: (record.status == Status.PROPOSED, -specificity[record]))
