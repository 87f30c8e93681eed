"""Erases a request from a paused channel or an opted-out person, once it is answered."""

from datetime import datetime, timedelta

from sqlalchemy import select

from tuskmate.core.clock import get_utc_now
from tuskmate.jobs import job_queries, job_queue
from tuskmate.jobs.payloads import EraseAnsweredRequests
from tuskmate.memory import dependencies
from tuskmate.memory.erasure import deletion
from tuskmate.services import Services
from tuskmate.storage.models.erasure import TransientRequest
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.outbox import Dependency, Post
from tuskmate.storage.models.records import Kind, Record
from tuskmate.storage.session import CommitPoints, Session

REPLY_TTL = timedelta(minutes=1)  # the terminal reads its replies from the outbox


def register_request(session: Session, request: Message) -> None:
    session.merge(TransientRequest(message_id=request.id))
    job_queue.enqueue_job(session, EraseAnsweredRequests())


def erase_answered_requests(services: Services, session: Session, now: datetime) -> CommitPoints:
    """Erase answered requests, and their replies after `REPLY_TTL`. The records that they saved are kept."""
    for transient_request in session.scalars(select(TransientRequest)).all():
        request = session.get_one(Message, transient_request.message_id)
        reply_ids = select(Post.id).filter_by(answers_id=request.id)
        if request.erased:
            if transient_request.updated_at + REPLY_TTL <= now:
                dependencies.invalidate_derived_texts(session, Dependency.message_id == request.id)
                session.delete(transient_request)
        elif ordering_key := job_queries.find_request_ordering_key(session, request.id, reply_ids):
            _enqueue_retry(session, ordering_key)
        else:
            deletion.erase_messages(
                session,
                [request.id],
                preserved_records=Record.kind != Kind.SUMMARY,
                preserved_post_ids=session.scalars(reply_ids).all(),
            )
            transient_request.updated_at = get_utc_now()
        yield


def _enqueue_retry(session: Session, ordering_key: str) -> None:
    if not job_queries.is_queued(session, EraseAnsweredRequests, ordering_key=ordering_key):
        job_queue.enqueue_job(session, EraseAnsweredRequests(), ordering_key=ordering_key, ordered=True)
