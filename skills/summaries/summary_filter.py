"""Parses a summary request into a message filter."""

import re
from collections.abc import Collection
from datetime import datetime, timedelta

from rapidfuzz import fuzz, process

from skills.request import ActionRequest, ArgumentMismatchError, ChannelContext, CommandRequest
from tuskmate.core.clock import subtract_elapsed_time
from tuskmate.core.errors import CommandError
from tuskmate.memory import query_analysis
from tuskmate.memory.summaries import on_demand
from tuskmate.memory.summaries.window import MessageFilter, get_default_channel_ids, get_last_message_time
from tuskmate.storage.models.directory import Channel
from tuskmate.text.dates import Period, find_period
from tuskmate.text.dates.spans import get_calendar_span
from tuskmate.text.normalization import normalize_text, truncate_text
from tuskmate.text.tokenization import extract_terms

DEFAULT_PERIOD = timedelta(hours=24)
_CHANNEL_NAME = re.compile(r"#([\w.-]*\w)")
_WHOLE_CHANNEL = re.compile(r"\b(?:channel|group)\b|频道|群")
_ALL_TIME = re.compile(r"\b(?:all(?: time)?|everything|history)\b|全部|所有|历史")
_FILLER = re.compile(
    r"\b(?:please|pls|thanks|thread|channel|group|chat|conversations?|discussions?|discussed|messages?|above|"
    r"happened|said|missed|far|recent(?:ly)?|latest|whole|entire|quick(?:ly)?|brief(?:ly)?)\b"
    r"|一?下|[这本该]个?|上面|以上|刚才|最近|大家|我们|话题|讨论串?|频道|群[里聊]?|聊天|对话|消息|内容|记录|情况|进展"
    r"|[聊说]了|发生了|什么|谢谢|[的里都吧呗啥]"
)
_TIME_WORDS = (
    "last",
    "past",
    "next",
    "since",
    "yesterday",
    "today",
    "tomorrow",
    "week",
    "month",
    "days",
    "hours",
)
_TIME_UNIT_OR_DIGIT = re.compile(r"\d|[天周月年]|星期|小时")


def parse_request(request: CommandRequest) -> tuple[MessageFilter, str]:
    """Return the filter that `request.argument` specifies, and a title that describes it."""
    text = normalize_text(request.argument)
    channel, channel_mention = _parse_channel(request, text)
    period = find_period(text.replace(channel_mention, ""), request.now)
    thread = None if channel or _WHOLE_CHANNEL.search(text) else _get_thread(request)
    reject_unparsed_text(request, channel_mention, period.text if period else "")

    channel_ids = [channel.id] if channel else get_default_channel_ids(request.principal)
    # In a thread that has only requests to the bot, "summarize last week" refers to the channel.
    if thread and (period or request.is_direct):
        thread_filter = MessageFilter(channel_ids, thread=thread)
        thread = thread if get_last_message_time(request.session, request.principal, thread_filter) else None
    start = end = None
    if period:
        start, end, period_label = resolve_period(request, period)
    elif thread:
        return MessageFilter(channel_ids, thread=thread), request.translate_string("summaries.title_thread")
    elif _ALL_TIME.search(text):
        period_label = request.translate_string("summaries.all_time")
    else:
        start, period_label = _resolve_default_period(request, channel_ids)
    target = "thread" if thread else "channels" if request.is_direct else "channel"
    target_label = f"#{channel.name}" if channel else request.translate_string(f"summaries.of_{target}")
    title = request.translate_string("summaries.title", where=target_label, when=period_label)
    return MessageFilter(channel_ids, start, end, thread), title


def reject_unparsed_text(request: CommandRequest, *parsed_parts: str) -> None:
    """Raise if `request.argument` has terms besides `parsed_parts` and filler.

    They are a mistyped period (`CommandError`) or the subject of a question (`ArgumentMismatchError`).
    """
    text = normalize_text(request.argument)
    for part in filter(None, parsed_parts):
        text = text.replace(normalize_text(part), " ", 1)
    text = _FILLER.sub(" ", _ALL_TIME.sub(" ", text))
    if not extract_terms(text):
        return
    fuzzy_matches = (
        process.extractOne(token, _TIME_WORDS, scorer=fuzz.ratio, score_cutoff=80) for token in text.split()
    )
    resembles_period = len(text.split()) <= 3 and (_TIME_UNIT_OR_DIGIT.search(text) or any(fuzzy_matches))
    if request.slash or (resembles_period and not query_analysis.is_question(request.argument)):
        raise CommandError("summaries.unreadable_period", words=truncate_text(request.argument, 60))
    raise ArgumentMismatchError


def resolve_period(context: ChannelContext, period: Period) -> tuple[datetime, datetime | None, str]:
    """Return the start, end and label of `period`. An end of now is None, to tolerate clock skew."""
    start_label = context.format_date(period.start)
    if period.start != get_calendar_span("day", period.start).start:
        start_label += f" {period.start:%H:%M}"
    inclusive_end = min(
        subtract_elapsed_time(period.end, timedelta(microseconds=1)), context.now, key=datetime.timestamp
    )
    label = " – ".join(dict.fromkeys([start_label, context.format_date(inclusive_end)]))
    return period.start, None if period.end == context.now else period.end, label


def _resolve_default_period(context: ChannelContext, channel_ids: Collection[int]) -> tuple[datetime, str]:
    """Return the start and label of the last 24 hours or, if they are empty, of the last active day."""
    last_message_time = get_last_message_time(context.session, context.principal, MessageFilter(channel_ids))
    start = subtract_elapsed_time(context.now, DEFAULT_PERIOD)
    if last_message_time is None or last_message_time >= start:
        return start, context.translate_string("summaries.last_24_hours")
    day = get_calendar_span("day", last_message_time.astimezone(context.now.tzinfo))
    return day.start, context.translate_string(
        "summaries.last_active_day", day=context.format_date(last_message_time)
    )


def _get_thread(request: CommandRequest) -> str | None:
    """Return the thread of the button or the message. For a mention, `request.thread` is only the reply's."""
    if isinstance(request, ActionRequest):
        return request.thread
    return request.message.thread if request.message else None


def _parse_channel(request: CommandRequest, text: str) -> tuple[Channel | None, str]:
    """Return the channel that `text` mentions and the mention's text, or (None, "")."""
    mention = _CHANNEL_NAME.search(text)
    if mention is None or mention[1].isdigit():
        return None, ""
    if channel := on_demand.find_channel(request.session, request.principal, mention[1]):
        return channel, mention[0]
    raise CommandError("summaries.no_such_channel", name=truncate_text(mention[0], 60))
