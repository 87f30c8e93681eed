"""Shows an asker that a reply is coming, also while the job waits in the slow queue."""

import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from sqlalchemy.exc import SQLAlchemyError

from bot.platform import Bot, OutgoingMessage, PermanentPlatformError
from tuskmate.core.clock import get_utc_now
from tuskmate.core.locales import Language, translate_string
from tuskmate.core.replies import build_private_reply
from tuskmate.jobs import job_queries, job_queue
from tuskmate.jobs.job_queue import RunningJob
from tuskmate.jobs.payloads import HandleMessage
from tuskmate.jobs.remote_calls import SlowQueueRequired
from tuskmate.storage.models.messages import Message

REACTION_DELAY_SECONDS = 0.5
NOTICE_DELAY_SECONDS = 3.0  # a notice cannot be removed, so it is sent later than a reaction
POLL_SECONDS = 2

# The event that ends each of this process's indicators, by job id and creation time.
_finished_events: dict[tuple[int, float], threading.Event] = {}


@contextmanager
def show_working_indicator(
    bot: Bot, job: RunningJob[HandleMessage], message: Message, get_language: Callable[[], Language]
) -> Iterator[None]:
    """If the job moves to the slow queue, the indicator stays until it ends, in whichever process."""
    key, finished_event = (job.id, job.created_at.timestamp()), threading.Event()
    # The job's earlier run on the fast queue has sent the notice.
    is_notice_handled = job.payload.reply_url and job_queue.is_slow_ordering_key(job.ordering_key)
    if not is_notice_handled and _finished_events.setdefault(key, finished_event) is finished_event:
        bot = bot.unbound or bot  # the indicator's thread must not use the job's session
        platform = bot.platforms[message.channel.platform]
        show_indicator: Callable[[], object]
        if job.payload.reply_url:  # a slash command or a shortcut has no message to react to
            show_indicator, delay = (
                partial(platform.send_message, _build_notice(job, message, get_language())),
                NOTICE_DELAY_SECONDS,
            )
        else:
            show_indicator = partial(platform.show_progress, message.channel.external_id, message.external_id)
            delay = REACTION_DELAY_SECONDS
        threading.Thread(target=_run_indicator, args=[bot, key, show_indicator, delay], daemon=True).start()
    is_requeued = False
    try:
        yield
    except SlowQueueRequired:
        is_requeued = True
        raise
    finally:
        if not is_requeued:
            _finished_events.get(key, finished_event).set()


def _run_indicator(
    bot: Bot, key: tuple[int, float], show_indicator: Callable[[], object], delay: float
) -> None:
    def wait_for_end(timeout: float) -> bool:
        if _finished_events[key].wait(timeout):
            return True
        with bot.services.database.begin_transaction() as session:
            return not job_queries.is_pending(session, key[0])

    try:
        with suppress(PermanentPlatformError, job_queue.RetryLaterError, SQLAlchemyError):
            if not wait_for_end(delay) and callable(remove_indicator := show_indicator()):
                with suppress(SQLAlchemyError):
                    while not wait_for_end(POLL_SECONDS):
                        pass
                remove_indicator()
    finally:
        del _finished_events[key]


def _build_notice(job: RunningJob[HandleMessage], message: Message, language: Language) -> OutgoingMessage:
    assert message.author
    return OutgoingMessage(
        reply=build_private_reply(translate_string(language, "answer.working")),
        language=language,
        uuid=secrets.token_hex(16),
        maybe_sent=False,
        created_at=get_utc_now(),
        channel=message.channel.external_id,
        thread=job.payload.thread,
        person=message.author.external_id,
        reply_url=job.payload.reply_url,
    )
