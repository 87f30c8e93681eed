"""The /summarize command."""

from collections.abc import Sequence

from skills import cards
from skills.request import ChannelContext, CommandRequest
from skills.summaries import summary_filter
from tuskmate.core.replies import (
    Block,
    InlineContent,
    Reply,
    build_bold,
    build_bullet,
    build_heading,
    build_note,
    build_paragraph,
    build_reply,
    join_parts,
)
from tuskmate.memory.summaries import on_demand
from tuskmate.memory.summaries.outline import Outline
from tuskmate.memory.summaries.points import Point, Section
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Record, RecordConflict, Status
from tuskmate.text.normalization import truncate_text

MAX_RECORDS = 15
MAX_GENERATED_POINTS = 10
MAX_QUOTED_POINTS = 5
MAX_FILES = 8


def summarize_messages(request: CommandRequest) -> Reply:
    message_filter, title = summary_filter.parse_request(request)
    summary = on_demand.summarize_messages(
        request.session, request.principal, request.services, message_filter, request.language
    )
    outline, message_count = summary.outline, len(summary.outline.window.messages)
    request.dependency_set.add_sources(*summary.channels, *outline.prompted_messages)
    if not (message_count or outline.current_records or outline.superseded_records):
        return build_reply(
            build_heading(title), build_paragraph(request.translate_string("summaries.nothing_said"))
        )
    sections = _render_sections(request, summary)
    return build_reply(
        build_heading(title),
        *sections or [build_paragraph(request.translate_string("summaries.nothing_of_note"))],
        _render_unread_files(request, outline.window.messages),
        build_note(_format_count(request, "summaries.read", message_count)),
        build_note(_format_fallback_note(request, outline)),
    )


def _render_omitted_count(context: ChannelContext, count: int) -> list[Block]:
    return cards.render_omitted_count(context, "summaries.more", count)


def _render_sections(context: ChannelContext, summary: on_demand.MessageSummary) -> list[Block]:
    outline, disputes = summary.outline, summary.disputes
    disputed_proposals = {dispute.newer for dispute in disputes if dispute.newer.status == Status.PROPOSED}
    sections: dict[str, list[Block]] = {}
    for section in (Section.DECIDED, Section.ASSIGNED, Section.DISPUTED, Section.OPEN):
        records = [record for record in outline.list_records(section) if record not in disputed_proposals]
        lines = _render_records(context, records)
        if section == Section.DISPUTED:
            lines += [_render_dispute(context, dispute) for dispute in disputes[-MAX_RECORDS:]]
            lines += _render_omitted_count(context, len(disputes) - MAX_RECORDS)
        sections[section] = lines + _render_points(context, outline.list_points(section))
    sections |= {
        "noted": _render_records(context, outline.list_records(None)),
        "replaced": _render_records(context, outline.superseded_records),
        "successors": _render_records(context, summary.successors),
        "topic": _render_topics(context, outline.list_points(Section.TOPIC)),
    }
    return [
        block
        for name, lines in sections.items()
        for block in cards.render_section(context.translate_string(f"summaries.{name}"), lines)
    ]


def _render_records(context: ChannelContext, records: Sequence[Record]) -> list[Block]:
    """Render up to `MAX_RECORDS` of `records`, which are oldest first. Prefer confirmed, then recent ones."""
    selected_records = sorted(records, key=lambda record: record.status != Status.PROPOSED)[-MAX_RECORDS:]
    lines = [cards.render_line(context, record) for record in records if record in selected_records]
    return lines + _render_omitted_count(context, len(records) - len(selected_records))


def _render_dispute(context: ChannelContext, dispute: RecordConflict) -> Block:
    newer_spans, older_spans = (
        cards.render_line(context, record).spans for record in (dispute.newer, dispute.older)
    )
    return build_bullet(*newer_spans, "\n", context.translate_string("summaries.contradicts"), *older_spans)


def _render_points(context: ChannelContext, points: Sequence[Point]) -> list[Block]:
    quoted_points = [point for point in points if not point.text][-MAX_QUOTED_POINTS:]
    generated_points = [point for point in points if point.text][-MAX_GENERATED_POINTS:]
    lines = [_render_point(context, point) for point in (*quoted_points, *generated_points)]
    return lines + _render_omitted_count(context, len(points) - len(lines))


def _render_point(context: ChannelContext, point: Point) -> Block:
    text = point.text or truncate_text(point.cited_messages[0].text, cards.LINE_WIDTH)
    caveat = context.translate_string("summaries.unconfirmed") if point.is_unconfirmed else ""
    citations = [cards.render_citation(context, message) for message in point.cited_messages]
    return build_bullet(*join_parts([text, caveat, *citations]))


def _render_topics(context: ChannelContext, topics: Sequence[Point]) -> list[Block]:
    blocks = _render_points(context, [topic for topic in topics if topic.text])
    for number, topic in enumerate((topic for topic in topics if not topic.text), 1):
        title = build_bold(context.translate_string("summaries.numbered", number=number))
        blocks.append(
            build_paragraph(title, " · ", _format_count(context, "summaries.size", topic.cluster_size))
        )
        blocks += [cards.render_quote(context, message) for message in topic.cited_messages]
    return blocks


def _render_unread_files(context: ChannelContext, messages: Sequence[Message]) -> Block:
    files = [(message, file["name"]) for message in messages for file in message.files]
    if not files:
        return build_paragraph()
    links: list[InlineContent] = [
        cards.render_citation(
            context, message, truncate_text(name, 60) or context.translate_string("summaries.file")
        )
        for message, name in files[-MAX_FILES:]
    ]
    if len(files) > MAX_FILES:
        links.append(context.translate_string("summaries.more", count=len(files) - MAX_FILES))
    return build_paragraph(context.translate_string("summaries.unread"), *join_parts(links))


def _format_fallback_note(context: ChannelContext, outline: Outline) -> str:
    if not outline.fallback_count:
        return ""
    if outline.fallback_count == len(outline.window.messages) and outline.llm_failure != "out_of_time":
        return context.translate_string(f"common.model_{outline.llm_failure}")
    return context.translate_string(f"summaries.rest_{outline.llm_failure}", count=outline.fallback_count)


def _format_count(context: ChannelContext, string_key: str, count: int) -> str:
    return context.translate_string(f"{string_key}_one" if count == 1 else string_key, count=count)
