"""Use cases that link a channel to a project, or two accounts, with a single-use code.

The issuer requests a code. The redeemer enters it elsewhere and accepts the link. The issuer then confirms.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from tuskmate.core.errors import CommandError, PermissionDeniedError
from tuskmate.core.events import ChannelKind
from tuskmate.jobs import job_queue
from tuskmate.jobs.payloads import DeleteExpiredCodes
from tuskmate.memory import access, directory, outbox
from tuskmate.memory.access import Principal
from tuskmate.memory.consent import timeline
from tuskmate.memory.projects import administration, link_codes
from tuskmate.storage.models.directory import Channel, Person, Project
from tuskmate.storage.models.links import LinkCode
from tuskmate.storage.models.outbox import Post
from tuskmate.storage.session import Session


@dataclass(frozen=True)
class Link:
    """A snapshot of a redeemed `LinkCode`, which stays readable after its row is deleted."""

    code_id: int
    project: Project | None  # None if it links two accounts
    issuer: Person
    source_channel: Channel
    redeemer: Person
    target_channel: Channel
    share: bool | None  # None until `redeemer` has accepted


def issue_code(session: Session, principal: Principal, *, account_only: bool = False) -> tuple[LinkCode, str]:
    """Return a code's row and plaintext. It links accounts in a direct channel, and otherwise a channel."""
    channel = principal.get_audience()
    project = None if channel.kind == ChannelKind.DIRECT else channel.project
    if project:
        if account_only:
            raise CommandError("links.direct_only")
        administration.require_project_admin(session, principal, project)
    return link_codes.create_code(session, principal.get_person(), channel, project)


def attach_post(session: Session, code: LinkCode, post: Post) -> None:
    """Schedule the removal of the plaintext of `code` from the outbox, after `post` has delivered it."""
    code.post_id = post.id
    job_queue.enqueue_job(
        session, DeleteExpiredCodes(), ordering_key=outbox.get_ordering_key(post), ordered=True
    )


def redeem_code(session: Session, principal: Principal, plaintext: str) -> Link | None:
    """Return the pending link, or None if an account code was exposed in a group channel and so revoked.

    Redeeming a stranger's code must disclose nothing by itself. So the link needs `accept_link` too, unless
    the channel is already public and shared.
    """
    person, channel = principal.get_person(), principal.get_audience()
    code = link_codes.get_unused_code(session, plaintext)
    if code.project:
        if channel.kind == ChannelKind.DIRECT:
            raise CommandError("links.channels_only")
        access.require_admin_rights(session, principal, channel)
        if code.project is channel.project:
            raise CommandError("links.same_project")
    elif channel.kind != ChannelKind.DIRECT:
        link_codes.expire_code(session, code)
        return None
    elif code.issuer in directory.list_accounts(session, person):
        raise CommandError("links.same_account")
    link_codes.claim_code(session, code, person, channel)
    if code.project and directory.stays_shared(channel, code.project):
        code.share = True
    return _build_link(code)


def accept_link(session: Session, principal: Principal, code_id: int, *, share: bool) -> Link:
    code = link_codes.lock_code(session, code_id)
    _require_participant(principal, code.user_id)
    if code.share is not None:
        raise CommandError("links.over")
    code.share = share
    return _build_link(code)


def confirm_link(session: Session, principal: Principal, code_id: int) -> Link:
    """Apply an accepted link. Both participants' admin rights are checked again."""
    code = link_codes.lock_code(session, code_id)
    _require_participant(principal, code.issuer_id)
    if code.share is None:
        raise PermissionDeniedError("links.not_yours")
    link = _build_link(code)
    if link.project is None:
        merge_accounts(session, link.issuer, link.redeemer)
    elif access.is_project_admin(session, link.issuer, link.project) and access.is_channel_admin(
        session, link.redeemer, link.target_channel
    ):
        directory.link_channel(session, link.target_channel, link.project, share=code.share)
    else:
        raise PermissionDeniedError("links.admin_no_more")
    link_codes.expire_code(session, code)
    return link


def cancel_link(session: Session, principal: Principal, code_id: int) -> Channel | None:
    """Revoke a code. Return the channel that it was redeemed in, if any."""
    code = link_codes.lock_code(session, code_id)
    _require_participant(principal, code.issuer_id, code.user_id)
    target_channel = code.used_in
    link_codes.expire_code(session, code)
    return target_channel


def list_linked_accounts(session: Session, principal: Principal) -> Sequence[Person]:
    """Return the other accounts of the principal's person."""
    person = principal.get_person()
    return [account for account in directory.list_accounts(session, person) if account is not person]


def unlink_accounts(session: Session, principal: Principal, person: Person) -> None:
    accounts = access.require_own_accounts(session, principal, person)
    if len(accounts) == 1:
        raise CommandError("links.no_accounts")
    for account in accounts:
        account.identity = None


def merge_accounts(session: Session, person: Person, other_person: Person) -> None:
    """Give both people's accounts one identity, without a permission check. `person`'s preferences win."""
    identity, preferences = secrets.token_hex(8), other_person.preferences | person.preferences
    for account in [
        *directory.list_accounts(session, person),
        *directory.list_accounts(session, other_person),
    ]:
        account.identity, account.preferences = identity, dict(preferences)
    timeline.propagate_opt_out(session, directory.list_accounts(session, person))


def _require_participant(principal: Principal, *person_ids: int | None) -> None:
    if not principal.is_authorized or principal.get_person().id not in person_ids:
        raise PermissionDeniedError("links.not_yours")


def _build_link(code: LinkCode) -> Link:
    assert code.user
    assert code.used_in
    return Link(code.id, code.project, code.issuer, code.issued_in, code.user, code.used_in, code.share)
