"""Attributes the results of a batch job to the terminal chat that sent each message."""

from contextlib import AbstractContextManager

from tuskmate.jobs import job_queue
from tuskmate.storage.models.messages import Message
from tuskmate.storage.session import Session


def use_message_correlation_id(session: Session, message: Message) -> AbstractContextManager[None]:
    return job_queue.use_correlation_id(
        session, message.correlation_id, interactive=message.correlation_id is not None
    )
