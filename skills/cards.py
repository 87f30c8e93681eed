"""Rendering of messages and records. Each function adds what it renders to `context.dependency_set`."""

from collections.abc import Collection, Iterable, Sequence
from typing import Literal

from skills.request import ChannelContext
from tuskmate.core.events import ChannelKind
from tuskmate.core.replies import (
    Block,
    Button,
    InlineContent,
    Source,
    Span,
    build_bold,
    build_bullet,
    build_button_row,
    build_note,
    build_paragraph,
    build_quote,
    join_parts,
)
from tuskmate.llm.budgeted_llm import BudgetedLLM
from tuskmate.memory.records import conflicts, edits, ledger, queries, similarity
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import CURRENT_STATUSES, Kind, Record, RecordConflict, Status
from tuskmate.text.normalization import truncate_text

QUOTE_WIDTH = 280
LINE_WIDTH = 160
SOURCES_SHOWN = 3
MAX_RELATED_RECORDS = 5


def render_citation(context: ChannelContext, message: Message, label: str | None = None) -> Span:
    """Return a link to `message`. `label` defaults to its author, its date and any other channel."""
    context.dependency_set.add_sources(message)
    channel = message.channel
    is_other_channel = channel.id != context.channel.id and channel.kind != ChannelKind.DIRECT
    channel_label = f"#{channel.name}" if is_other_channel else ""
    parts = [message.author_name, context.format_date(message.sent_at), channel_label]
    source = Source(
        platform=channel.platform,
        channel=channel.external_id,
        message=message.external_id,
        thread=message.thread,
    )
    return Span(text=label or ", ".join(filter(None, parts)), source=source, message_id=message.id)


def render_key(record: Record) -> Span:
    """Return the key in bold. The span stores `record.id`, so that a follow-up can refer to the record."""
    return Span(text=record.key, style="bold", record_id=record.id)


def render_quote(context: ChannelContext, message: Message, text: str | None = None) -> Block:
    return build_quote(
        truncate_text(text or message.text, QUOTE_WIDTH), " — ", render_citation(context, message)
    )


def render_text(context: ChannelContext, record: Record) -> str:
    if record.status == Status.DELETED:
        context.dependency_set.add_sources(record.channel)
        return context.translate_string(
            "cards.deleted",
            who=_get_last_actor_name(context, record),
            day=context.format_date(record.versions[-1].at),
        )
    context.dependency_set.add_sources(record)
    return record.text or context.translate_string("cards.restate")


def render_status(context: ChannelContext, record: Record) -> str:
    """Return the translated status, which reveals no successor outside `context.scope`."""
    if record.is_unconfirmed_report and record.author:
        return context.translate_string("cards.status_reported", who=record.author.name)
    if record.status != Status.SUPERSEDED:
        return context.translate_string(f"cards.status_{record.status}")
    if newer_record := queries.get_successor(record, context.scope):
        context.dependency_set.add_sources(newer_record.channel)
        return context.translate_string("cards.replaced_by", key=newer_record.key)
    return context.translate_string("cards.status_superseded")


def render_line(context: ChannelContext, record: Record) -> Block:
    """Render `record` as a list item. It makes no query if `queries.load_details` has loaded `record`."""
    status = "" if record.status == Status.ACTIVE else render_status(context, record)
    unsupported_label = (
        context.translate_string("cards.unsupported") if record.unsupported and record.text else ""
    )
    links = [
        render_citation(context, source.message)
        for source in queries.list_visible_sources(record, context.scope)[:1]
    ]
    text = truncate_text(render_text(context, record), LINE_WIDTH)
    return build_bullet(
        render_key(record),
        " ",
        *join_parts([text, *_render_assignment(context, record), status, unsupported_label, *links]),
    )


def render_details(context: ChannelContext, record: Record) -> list[Block]:
    title = join_parts(
        [
            render_key(record),
            context.translate_string(f"cards.kind_{record.kind}"),
            render_status(context, record),
        ]
    )
    blocks = [build_paragraph(*title), build_paragraph(render_text(context, record))]
    if record.status == Status.DELETED:
        return blocks
    blocks.append(build_paragraph(*join_parts(_render_assignment(context, record))))
    if record.reason:
        blocks.append(build_paragraph(context.translate_string("cards.reason", reason=record.reason)))
    if record.rejected:
        blocks.append(
            build_paragraph(context.translate_string("cards.rejected", options=", ".join(record.rejected)))
        )
    return [*blocks, *_render_provenance(context, record)]


def render_card(context: ChannelContext, record: Record) -> list[Block]:
    """Render the details of `record` with its buttons, pending edit, predecessors and conflicts."""
    return [
        *render_details(context, record),
        build_button_row(*list_buttons(context, record)),
        *render_pending_edit(context, record),
        *_render_predecessors(context, record),
        *render_offers(context, record),
    ]


def render_pending_edit(context: ChannelContext, record: Record) -> list[Block]:
    """Return the record's proposed edit with its Accept and Reject buttons, or [] if it has none."""
    proposal = edits.get_pending_edit(record)
    if proposal is None:
        return []
    context.dependency_set.add_sources(record)
    accept, reject = (
        build_button(context, action, record).model_copy(
            update={"label": context.translate_string(f"cards.button_{action}_edit")}
        )
        for action in ("confirm", "dismiss")
    )
    proposer = proposal.actor.name if proposal.actor else context.translate_string("common.bot")
    return [
        build_paragraph(context.translate_string("cards.edit_proposed", who=proposer)),
        build_quote(proposal.change_reason),
        build_button_row(accept, reject),
    ]


def render_offers(
    context: ChannelContext, record: Record, open_conflicts: Sequence[RecordConflict] | None = None
) -> list[Block]:
    """Render the records that may replace `record`, and those that it may replace, with buttons.

    A listing passes `open_conflicts` for all its records, to avoid a query per record.
    """
    if open_conflicts is None:
        open_conflicts = conflicts.list_open_conflicts(context.session, context.scope, record)
    newer_lines = [
        render_line(context, conflict.newer) for conflict in open_conflicts if conflict.older is record
    ]
    newer_section = render_section(
        context.translate_string("cards.may_be_replaced"), newer_lines[-MAX_RELATED_RECORDS:]
    )
    offers = [conflict for conflict in open_conflicts if conflict.newer is record]
    if not offers:
        return newer_section
    keep_both_button = build_button(context, "keep_both", record)
    replace_buttons = [
        Button(
            label=context.translate_string("cards.button_replace", key=conflict.older.key),
            action="replace",
            target=conflict.older.key,
            detail={**keep_both_button.detail, "older_version": conflict.older.version},
        )
        for conflict in offers
    ]
    question = context.translate_string(
        "cards.contradicts" if any(conflict.disputed for conflict in offers) else "cards.may_replace"
    )
    older_section = render_section(question, (render_line(context, conflict.older) for conflict in offers))
    return [*newer_section, *older_section, build_button_row(*replace_buttons, keep_both_button)]


def list_buttons(
    context: ChannelContext, record: Record, actions: Collection[str] | None = None
) -> list[Button]:
    """Return the buttons that apply to `record`, restricted to `actions` if given. Only "undo" queries."""
    buttons = []
    is_unsupported = record.status == Status.ACTIVE and record.unsupported and record.text
    if record.status == Status.PROPOSED or (is_unsupported and not edits.get_pending_edit(record)):
        buttons.append(build_button(context, "confirm", record, style="primary"))
    if record.status == Status.ACTIVE and record.kind == Kind.TASK:
        buttons.append(build_button(context, "done", record, style="primary"))
        buttons += [build_button(context, action, record, asks="") for action in ("reassign", "reschedule")]
    elif record.status in CURRENT_STATUSES and record.kind != Kind.SUMMARY:
        buttons.append(build_button(context, "edit", record, asks=record.text))
    if record.status == Status.PROPOSED:
        buttons.append(build_button(context, "dismiss", record))
    if record.status == Status.ACTIVE and record.unsupported:
        buttons.append(build_button(context, "retire", record))
    is_undo_requested = actions is None or "undo" in actions
    if is_undo_requested and ledger.list_undoable_records(context.session, context.scope, record):
        buttons.append(build_button(context, "undo", record))
    if record.status != Status.DELETED and not (record.status == Status.PROPOSED and record.extracted):
        buttons.append(build_button(context, "delete", record, style="danger"))
    return [button for button in buttons if actions is None or button.action in actions]


def build_button(
    context: ChannelContext,
    action: str,
    record: Record,
    *,
    style: Literal["plain", "primary", "danger"] = "plain",
    asks: str | None = None,
) -> Button:
    """Return a button that carries `record.version`, so that a click on a stale card changes nothing."""
    label = context.translate_string(f"cards.button_{action}")
    detail: dict[str, int | str] = {"record": record.key, "version": record.version}
    return Button(label=label, action=action, target=record.key, style=style, asks=asks, detail=detail)


def render_llm_note(context: ChannelContext, llm: BudgetedLLM) -> Block:
    """Return a note that explains `llm.failure`, or an empty block if there was none."""
    return build_note(context.translate_string(f"common.model_{llm.failure}") if llm.failure else "")


def render_section(title: str, blocks: Iterable[Block]) -> list[Block]:
    """Return `blocks` under `title`, or [] if `blocks` is empty."""
    body = list(blocks)
    return [build_paragraph(build_bold(title)), *body] if body else []


def render_omitted_count(context: ChannelContext, string_key: str, count: int) -> list[Block]:
    """Return a note that `count` items were omitted, or [] if `count` is not positive."""
    return [build_note(context.translate_string(string_key, count=count))] if count > 0 else []


def _render_assignment(context: ChannelContext, record: Record) -> list[InlineContent]:
    assignee_label = (
        context.translate_string(f"cards.assignee_{record.kind}", who=record.assignee.name)
        if record.assignee
        else ""
    )
    return [
        assignee_label,
        context.translate_string("cards.due", day=record.due.isoformat()) if record.due else "",
    ]


def _render_provenance(context: ChannelContext, record: Record) -> list[Block]:
    """Render links to the sources, quoting one that differs from every version of `record.text`.

    Only the first is quoted, except for sources on another platform, whose links would not open.
    """
    quotes: list[Block] = []
    links: list[InlineContent] = []
    for source in queries.list_visible_sources(record, context.scope)[:SOURCES_SHOWN]:
        is_cross_platform = source.message.channel.platform != context.channel.platform
        is_different = not any(
            similarity.is_same_text(source.quote, version.text) for version in record.versions
        )
        if source.quote and is_different and (is_cross_platform or not quotes):
            quotes.append(render_quote(context, source.message, source.quote))
        else:
            links.append(render_citation(context, source.message))
    if not (quotes or links):
        links += [record.author.name if record.author else "", context.format_date(record.sent_at)]
    if record.confirmed_by:
        links.append(context.translate_string("cards.confirmed_by", who=record.confirmed_by.name))
    if record.expires_at and record.status in CURRENT_STATUSES:
        links.append(context.translate_string("cards.expires", day=context.format_date(record.expires_at)))
    if record.unsupported and record.text:
        links.append(context.translate_string("cards.unsupported"))
    return [*quotes, build_note(*join_parts(links))]


def _render_predecessors(context: ChannelContext, record: Record) -> list[Block]:
    lines = [
        render_line(context, older_record)
        for older_record in queries.list_predecessors(context.session, context.scope, record)
    ]
    return render_section(context.translate_string("cards.replaces"), lines[:MAX_RELATED_RECORDS])


def _get_last_actor_name(context: ChannelContext, record: Record) -> str:
    actor = record.versions[-1].actor
    return actor.name if actor else context.translate_string("common.bot")
