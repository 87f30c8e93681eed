"""What worked before, and what has been tried this time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select

from tuskmate.core.replies import Block
from tuskmate.inference.classifier import Label
from tuskmate.memory import dependencies, directory, messages
from tuskmate.memory.access import AccessScope
from tuskmate.memory.answering.evidence import MAX_MESSAGES, EvidenceItem, find_messages, is_question
from tuskmate.memory.problems import matching, signals, views
from tuskmate.memory.problems.dictionary import load_dictionary
from tuskmate.memory.problems.views import ProblemView
from tuskmate.memory.records import queries
from tuskmate.memory.records.provenance import Provenance
from tuskmate.memory.records.similarity import is_same_text
from tuskmate.services import Services
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.problems import Advice, Report
from tuskmate.storage.models.records import CURRENT_STATUSES, Kind, Record, Status
from tuskmate.storage.session import Session
from tuskmate.text.record_keys import KEY_PATTERN

REPLIES_READ = 50
WORTH_RECALLING = 0.9  # stricter than asking whether two reports are one, since nobody is asked


@dataclass(frozen=True)
class AttemptedFixes:
    items: list[EvidenceItem]
    suggestions: list[Advice]  # a model's

    @property
    def with_sources(self) -> list[EvidenceItem]:
        sources = (one.message for thing in self.items if isinstance(thing, Record) for one in thing.sources)
        return [*self.items, *sources]

    def contains_item(self, thing: EvidenceItem) -> bool:
        return any(is_same_text(thing.text, one.text) for one in self.with_sources)


@dataclass(frozen=True)
class PastFix:
    report_message: Message
    fix: EvidenceItem


def list_attempted_fixes(session: Session, scope: AccessScope, case: ProblemView) -> AttemptedFixes:
    """The advice given so far, and any fix after which the problem came back."""
    given = select(Advice).where(Advice.report_id.in_([report.id for report in case.reports]))
    advice = session.scalars(given.order_by(Advice.id)).all()
    things = [*(one.record or one.message for one in advice), *(one.fix for one in case.resolutions)]
    return AttemptedFixes(
        [thing for thing in dict.fromkeys(things) if thing and thing.text and thing.channel_id in scope],
        [one for one in advice if one.body and dependencies.is_authorized(session, one, scope)],
    )


def record_shown_items(session: Session, scope: AccessScope, report: Report, blocks: Iterable[Block]) -> None:
    """Remember the records that these blocks name, and the other messages that they cite."""
    spans = [span for block in blocks for span in block.spans]
    keys = [span.text for span in spans if span.style == "bold" and KEY_PATTERN.fullmatch(span.text)]
    named = queries.list_records(session, scope, Record.key.in_(keys), statuses=set(Status))
    session.add_all(Advice(report_id=report.id, record=record) for record in named)
    their_sources = {source.message for record in named for source in record.sources}
    for source in dict.fromkeys(span.source for span in spans if span.source):
        channel = directory.find_channel(session, source.platform, source.channel)
        cited = channel and messages.find_message(session, channel, source.message)
        if cited and cited not in their_sources:
            session.add(Advice(report_id=report.id, message=cited))


def record_fix(session: Session, report: Report, fix: EvidenceItem) -> None:
    is_record = isinstance(fix, Record)
    session.add(Advice(report_id=report.id, **{"record" if is_record else "message": fix}))


def record_suggestion(
    session: Session, report: Report, text: str, dependency_set: dependencies.DependencySet
) -> None:
    suggestion = Advice(report_id=report.id, body=text)
    session.add(suggestion)
    session.flush()
    dependencies.save_dependencies(session, suggestion, dependency_set)


def find_past_fixes(
    session: Session, services: Services, scope: AccessScope, case: ProblemView, *, now: datetime
) -> Iterator[PastFix]:
    """Those of resolved problems, then those that people told each other in a thread."""
    text = case.descriptions[0].text
    for match in matching.find_candidates(services, text, views.list_fixed_problems(session, scope)):
        fix = match.case.resolution and match.case.resolution.fix
        fix = fix and queries.get_latest_successor(fix, scope)
        if (
            fix
            and fix.text
            and fix.status in CURRENT_STATUSES
            and (match.is_certain or match.score >= WORTH_RECALLING)
        ):
            yield PastFix(match.case.descriptions[0], fix)
    own = [message.id for message in case.messages]
    recall = find_messages(session, services, text, scope=scope, now=now, limit=MAX_MESSAGES, exclude=own)
    complaints = [hit.message for hit in recall.hits]
    likeness = matching.compare_texts(services, text, [complaint.text for complaint in complaints])
    for complaint in complaints:
        like = likeness.get(complaint.text)
        if like and (like.is_certain(1) or like.score >= WORTH_RECALLING):
            yield from (PastFix(complaint, fix) for fix in _fixes_under(session, scope, complaint))


def list_excluded_items(
    session: Session,
    services: Services,
    scope: AccessScope,
    case: ProblemView,
    so_far: AttemptedFixes,
    *,
    now: datetime,
) -> list[EvidenceItem]:
    """What has failed, and what search finds first though it is no advice: complaints, and other places."""
    text = case.descriptions[0].text
    recall = find_messages(session, services, text, scope=scope, now=now, limit=2 * MAX_MESSAGES)
    found = {hit.message.id: hit.message for hit in recall.hits}
    reported = set(session.scalars(select(Report.message_id).where(Report.message_id.in_(found))))
    likeness = matching.compare_texts(services, text, [message.text for message in found.values()])
    useful = {other for other, like in likeness.items() if not like.is_certain(1)}
    troubled = (Label.PROBLEM, Label.STILL_FAILING)
    useless = [
        one for one in found.values() if one.id in reported or one.label in troubled or one.text not in useful
    ]
    # An earlier question about it stays, since it brings its reply.
    asked_before = [one for one in useless if is_question(one) and not one.addressed and one.text in likeness]
    useless = [one for one in useless if one not in asked_before]
    # Search gives only one of several copies, and would fall back on the next.
    words = {thing.text for thing in (*useless, *case.messages, *so_far.with_sources)}
    copies = select(Message).where(Message.channel_id.in_(scope.channel_ids), Message.text.in_(words))
    return [*so_far.items, *session.scalars(copies)]


def is_remedy(services: Services, record: Record) -> bool:
    """Who owns a thing, or what it is built on, is no advice: the record must speak of trouble."""
    sketch = load_dictionary(services.settings.synonyms_file).extract_features(record.text)
    return record.kind in (Kind.FACT, Kind.DECISION) and bool(sketch.symptoms)


def _fixes_under(session: Session, scope: AccessScope, complaint: Message) -> Sequence[Message]:
    later = (Message.thread == complaint.root, Message.sent_at >= complaint.sent_at)
    replies = messages.list_messages(session, complaint.channel, *later, last=REPLIES_READ)
    made = Provenance(session, scope, replies)
    told = [
        one for one in reversed(replies) if one.label == Label.RESOLVED or signals.parse_resolution(one.text)
    ]
    return sorted(
        (one for one in told if made.is_current(one) and not made.list_records(one)),
        key=lambda one: -len(one.text),
    )[:1]
