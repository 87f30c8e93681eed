"""The steps that commands and clicks share: request construction, rate limiting and error handling."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta

from sqlalchemy.exc import OperationalError

from bot import addressing
from bot.platform import Bot, PermanentPlatformError
from skills.request import ActionRequest, ChannelContext, CommandRequest
from tuskmate.core.clock import find_timezone, get_utc_now
from tuskmate.core.errors import CommandError, NotFoundError
from tuskmate.core.events import File
from tuskmate.core.locales import Language
from tuskmate.core.logging import format_error_location, log
from tuskmate.core.platforms import PLATFORM_TRAITS
from tuskmate.core.replies import Reply, build_paragraph, build_private_reply, build_reply
from tuskmate.jobs import job_queue
from tuskmate.jobs.payloads import HandleAction, HandleMessage
from tuskmate.memory import access, freshness, messages
from tuskmate.memory.records import ledger
from tuskmate.services import Services
from tuskmate.storage.database import is_transient_error
from tuskmate.storage.models.directory import Channel, Person
from tuskmate.storage.models.messages import Message, Stage
from tuskmate.storage.models.outbox import PostedButton
from tuskmate.storage.session import Session
from tuskmate.text.normalization import detect_language

RATE_WINDOW_SECONDS = 600
REQUEST_TIMEOUT = timedelta(minutes=15)


def build_request(
    bot: Bot,
    session: Session,
    channel: Channel,
    person: Person,
    *,
    sent_at: datetime,
    language: Language | None,
    thread: str | None = None,
    sent_message: bool = False,
) -> CommandRequest:
    """Run `membership.ensure_members_synced` first. See `access.build_principal` for `sent_message`."""

    def download_file(file: File) -> bytes | None:
        with suppress(PermanentPlatformError):
            return bot.platforms[channel.platform].download_file(file)
        return None

    settings = bot.services.settings
    language = person.preferences.get("language") or language
    return CommandRequest(
        services=bot.services,
        session=session,
        channel=channel,
        person=person,
        principal=access.build_principal(session, person, channel, sent_message=sent_message),
        language=language or messages.detect_channel_language(session, channel) or settings.language,
        now=sent_at.astimezone(find_timezone(person.zone) or settings.zone),
        thread=thread,
        download_file=download_file,
    )


def run_with_error_boundary(request: CommandRequest, skill: Callable[[], Reply | None]) -> Reply | None:
    """Run `skill`. If it raises, roll back its writes and return an error reply."""
    if excess_count := _count_excess_requests(request):
        warning = request.translate_string("common.slow_down", limit=request.services.settings.rate_limit)
        return build_private_reply(warning) if excess_count == 1 else None
    try:
        _require_authorization(request)
        with freshness.reject_unreadable_sources(request.session, request.channel, request.target_message):
            result = skill()
            freshness.require_verified_dependencies(request.session, request.dependency_set)
        return result
    except freshness.UnreadableChannelError:
        error_reply = build_private_reply(request.translate_string("common.channel_unreadable"))
    except CommandError as error:
        error_reply = build_private_reply(request.translate_string(error.code, **error.values))
    except ledger.ConflictError:
        error_reply = build_private_reply(request.translate_string("common.conflict"))
    except Exception as error:
        if isinstance(error, job_queue.RetryLaterError | OperationalError) or is_transient_error(error):
            raise  # the executor retries the job
        reference = secrets.token_hex(4)
        log.error("skill failed", reference=reference, error=format_error_location(error))
        error_reply = build_reply(
            build_paragraph(request.translate_string("common.failed", reference=reference))
        )
    request.session.rollback()
    return error_reply


def fail_overdue_requests(services: Services, session: Session, now: datetime) -> None:
    """Fail the requests older than `REQUEST_TIMEOUT` with an error reply, and unblock later ones."""
    for payload in job_queue.fail_overdue_requests(session, created_before=now - REQUEST_TIMEOUT):
        if isinstance(payload, HandleAction):
            _report_action_timeout(services, session, payload)
        else:
            _report_message_timeout(services, session, payload)


def _report_message_timeout(services: Services, session: Session, payload: HandleMessage) -> None:
    message = session.get_one(Message, payload.message_id)
    if message.stage == Stage.AWAITING_ROUTING:
        message.stage = Stage.NEW
    if message.addressed and not message.erased:
        context = ChannelContext.for_channel(services, session, message.channel, thread=payload.thread)
        context.language = detect_language(message.text[:500]) or context.language
        error_reply = build_reply(build_paragraph(context.translate_string("common.overdue")))
        context.post_reply(error_reply, asker=message.author, reply_url=payload.reply_url)


def _report_action_timeout(services: Services, session: Session, payload: HandleAction) -> None:
    card = session.get_one(PostedButton, payload.button_id).post
    context = ChannelContext.for_channel(services, session, card.channel, thread=card.thread)
    context.post_reply(
        build_private_reply(context.translate_string("common.overdue")),
        asker=session.get_one(Person, payload.person_id),
    )


def _require_authorization(request: CommandRequest) -> None:
    """Refuse a person who is not in the channel now, with the reply that a missing record gets."""
    if request.principal.is_authorized:
        return
    if isinstance(request, ActionRequest):
        if key := request.detail.get("record"):
            raise NotFoundError(key)
    elif _is_opt_out(request):
        return
    raise CommandError("common.not_found")


def _is_opt_out(request: CommandRequest) -> bool:
    """`opt out` reads nothing from the channel, and must take effect even if its sender leaves at once."""
    match = next(addressing.match_commands(request.services.settings, request.argument), None)
    return match is not None and match.command.name == "opt_out"


def _count_excess_requests(request: CommandRequest) -> int:
    """Count `request`, and return the number of its sender's requests above the rate limit."""
    if not PLATFORM_TRAITS[request.channel.platform].is_rate_limited:
        return 0
    call_context, cache = request.services.call_context, request.services.cache
    if call_context and call_context.job_id:
        ttl_seconds = int(REQUEST_TIMEOUT.total_seconds())
        if cache.increment_counter(f"rate:job:{call_context.job_id}", ttl_seconds=ttl_seconds) > 1:
            return 0  # the job was counted before it changed queue or was retried
    window = int(get_utc_now().timestamp()) // RATE_WINDOW_SECONDS
    request_count = cache.increment_counter(
        f"rate:{request.person.id}:{window}", ttl_seconds=RATE_WINDOW_SECONDS
    )
    return max(0, request_count - request.services.settings.rate_limit)
