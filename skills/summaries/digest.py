"""The daily digest, and the "what did I miss" command."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from skills import cards
from skills.problems import problem_cards
from skills.request import ChannelContext, CommandRequest
from skills.summaries import summary_filter
from tuskmate.core.clock import subtract_elapsed_time
from tuskmate.core.replies import Block, Reply, build_heading, build_paragraph, build_reply
from tuskmate.memory.problems.views import list_open_problems
from tuskmate.memory.summaries import changes, digests
from tuskmate.services import Services
from tuskmate.storage.models.records import Record
from tuskmate.storage.session import CommitPoints, Session
from tuskmate.text.dates import find_period

DEFAULT_CHANGES_PERIOD = timedelta(days=7)
MAX_SECTION_ITEMS = 8


def enable_digest(request: CommandRequest) -> Reply:
    zone = digests.enable_digest(request.session, request.principal, request.services.settings)
    text = request.translate_string(
        "digest.on", time=f"{digests.SEND_TIME:%H:%M}", zone=f"UTC{request.now.astimezone(zone):%:z}"
    )
    return build_reply(build_paragraph(text))


def disable_digest(request: CommandRequest) -> Reply:
    digests.disable_digest(request.session, request.principal)
    return build_reply(build_paragraph(request.translate_string("digest.off")))


def show_digest(request: CommandRequest) -> Reply:
    sections = _render_sections(request, digests.get_digest(request.session, request.principal, request.now))
    return build_reply(
        _render_title(request), *sections or [build_paragraph(request.translate_string("digest.nothing"))]
    )


def send_due_digests(services: Services, session: Session, now: datetime) -> CommitPoints:
    for channel in digests.list_due_channels(session, services.settings, now):
        context = ChannelContext.for_channel(services, session, channel, now=now)
        digest = digests.claim_digest(session, context.principal, context.now)
        if digest and (sections := _render_sections(context, digest)):
            context.post_reply(build_reply(_render_title(context), *sections))
        yield


def show_personal_changes(request: CommandRequest) -> Reply:
    period = find_period(request.argument, request.now)
    summary_filter.reject_unparsed_text(request, period.text if period else "")
    start, end = subtract_elapsed_time(request.now, DEFAULT_CHANGES_PERIOD), None
    period_label = request.translate_string("digest.last_week")
    if period:
        start, end, period_label = summary_filter.resolve_period(request, period)
    result = changes.get_personal_changes(
        request.session, request.principal, start=start, end=end, today=request.now.date()
    )
    request.dependency_set.add_sources(*{message.channel for message in result.mentions})
    quotes = [cards.render_quote(request, message) for message in result.mentions[:MAX_SECTION_ITEMS]]
    sections = [
        *_render_records(request, "digest.yours", result.own_records),
        *_render_section(request, "digest.mentions", quotes, len(result.mentions)),
        *_render_records(request, "digest.others", result.other_records),
    ]
    return build_reply(
        build_heading(request.translate_string("digest.catch_up", when=period_label)),
        *sections or [build_paragraph(request.translate_string("digest.no_changes"))],
        private=not request.is_direct,
    )


def _render_title(context: ChannelContext) -> Block:
    return build_heading(context.translate_string("digest.title", day=context.format_date(context.now)))


def _render_sections(context: ChannelContext, digest: digests.Digest) -> list[Block]:
    return [
        *_render_records(context, "digest.decisions", digest.changed_decisions),
        *_render_records(context, "digest.overdue", digest.overdue_tasks),
        *_render_problems(context),
        *_render_records(context, "digest.pending", digest.proposals),
    ]


def _render_records(context: ChannelContext, title_key: str, records: Sequence[Record]) -> list[Block]:
    context.dependency_set.add_sources(*{record.channel for record in records})
    lines = [cards.render_line(context, record) for record in records[:MAX_SECTION_ITEMS]]
    return _render_section(context, title_key, lines, len(records))


def _render_problems(context: ChannelContext) -> list[Block]:
    problems = list_open_problems(context.session, context.principal, now=context.now)
    context.dependency_set.add_sources(*{message.channel for view in problems for message in view.messages})
    lines = [problem_cards.render_line(context, problem) for problem in problems[:MAX_SECTION_ITEMS]]
    return _render_section(context, "digest.problems", lines, len(problems))


def _render_section(
    context: ChannelContext, title_key: str, lines: list[Block], total_count: int
) -> list[Block]:
    blocks = lines + cards.render_omitted_count(context, "summaries.more", total_count - len(lines))
    return cards.render_section(context.translate_string(title_key), blocks)
