"""Use cases that preview, request and run the erasure of a person's data or of a channel."""

from collections.abc import Callable
from datetime import datetime, timedelta

from sqlalchemy import func, select

from tuskmate.core.clock import get_utc_now
from tuskmate.core.errors import CommandError
from tuskmate.jobs import job_queue
from tuskmate.jobs.payloads import RunErasureRequests
from tuskmate.memory import access, outbox, user_data
from tuskmate.memory.erasure import bulk_deletion
from tuskmate.memory.records.ledger import ChangeContext
from tuskmate.storage.models.directory import Channel, Person
from tuskmate.storage.models.erasure import ErasureRequest
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.outbox import Post
from tuskmate.storage.session import CommitPoints, Session

CONFIRMATION_TTL = timedelta(hours=1)


def preview_erasure(session: Session, principal: access.Principal, subject: Person | Channel) -> int:
    """Check that `principal` may erase `subject`, and return its message count.

    For a person, only the messages in the principal's scope are counted, although all would be erased.
    """
    if isinstance(subject, Person):
        accounts = access.require_own_accounts(session, principal, subject)
        condition = user_data.build_author_filter(principal.scope, accounts)
    else:
        access.require_admin_rights(session, principal, subject)
        condition = (Message.channel_id == subject.id) & ~Message.erased
    return session.scalars(select(func.count()).where(condition)).one()


def request_erasure(
    session: Session,
    principal: access.Principal,
    subject: Person | Channel,
    *,
    now: datetime,
    card: Post | None = None,
) -> None:
    """Enqueue the erasure of `subject`. `card` is the confirmation that was clicked in a chat, if any."""
    message_count = preview_erasure(session, principal, subject)
    if card:
        claim_confirmation(session, card)
    session.add(
        ErasureRequest(
            subject="person" if isinstance(subject, Person) else "channel",
            person=subject if isinstance(subject, Person) else principal.person,
            channel=subject if isinstance(subject, Channel) else None,
            card=card,
            last_post_id=session.scalar(select(func.max(Post.id))) or 0,
            requested_at=now,
            message_count=message_count,
        )
    )
    job_queue.enqueue_job(session, RunErasureRequests())


def claim_confirmation(session: Session, card: Post) -> None:
    """Accept one click on `card` within `CONFIRMATION_TTL`, so that an old button cannot erase newer data."""
    if get_utc_now() - card.created_at >= CONFIRMATION_TTL or not outbox.claim_card(session, card):
        raise CommandError("privacy.question_over")


def run_pending_requests(session: Session, on_completion: Callable[[ErasureRequest], None]) -> CommitPoints:
    """Run the requests, oldest first. `on_completion` is called in the last transaction of each."""
    for request in session.scalars(select(ErasureRequest).order_by(ErasureRequest.requested_at)).all():
        if request.channel:
            context = ChangeContext(request.person, request.requested_at)
            yield from bulk_deletion.erase_channel(
                session, request.channel, context, last_post_id=request.last_post_id
            )
        elif request.person:
            yield from bulk_deletion.erase_person(
                session, request.person, until=request.requested_at, last_post_id=request.last_post_id
            )
        on_completion(request)
        session.delete(request)
        yield
