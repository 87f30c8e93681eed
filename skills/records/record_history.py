"""A record's card, and its version history."""

from skills import cards
from skills.request import CommandRequest
from tuskmate.core.replies import (
    Block,
    Reply,
    build_bold,
    build_bullet,
    build_paragraph,
    build_reply,
    join_parts,
)
from tuskmate.memory.records import queries
from tuskmate.memory.records.history import REPLACEMENT_CHANGES, RecordHistory, get_record_history
from tuskmate.storage.models.records import RecordVersion, Status
from tuskmate.text.normalization import truncate_text

MAX_LINES = 20


def show_record(request: CommandRequest) -> Reply:
    return build_reply(*cards.render_card(request, request.get_named_record()))


def show_history(request: CommandRequest) -> Reply:
    history = get_record_history(request.session, request.principal, request.get_named_record().key)
    record = history.record
    title = build_paragraph(
        build_bold(request.translate_string("history.title", key=record.key)),
        " · ",
        cards.render_status(request, record),
    )
    if record.status == Status.DELETED:
        return build_reply(title, build_paragraph(cards.render_text(request, record)))
    request.dependency_set.add_sources(record)
    lines = [
        _render_version(request, history, version, previous_version, change)
        for previous_version, version in zip([None, *record.versions], record.versions, strict=False)
        if (change := _describe_change(request, history, version, previous_version))
    ]
    chain = history.replacement_chain[-MAX_LINES:] if len(history.replacement_chain) > 1 else []
    chain_section = cards.render_section(
        request.translate_string("history.chain"),
        (cards.render_line(request, chain_record) for chain_record in chain),
    )
    omitted_note = cards.render_omitted_count(request, "history.left_out", len(lines) - MAX_LINES)
    return build_reply(title, *omitted_note, *lines[-MAX_LINES:], *chain_section)


def _describe_change(
    request: CommandRequest,
    history: RecordHistory,
    version: RecordVersion,
    previous_version: RecordVersion | None,
) -> str:
    """Return the translated change, or '' if it only concerns a record outside `request.scope`."""
    if version.change not in REPLACEMENT_CHANGES:
        return request.translate_string(f"history.{version.change}")
    if counterpart := history.counterparts_by_batch.get(version.batch):
        request.dependency_set.add_sources(counterpart.channel)
        return request.translate_string(f"history.{version.change}", key=counterpart.key)
    if version.change == "replaced":
        return request.translate_string("cards.status_superseded")
    return (
        request.translate_string("history.confirmed")
        if previous_version and previous_version.status != version.status
        else ""
    )


def _render_version(
    request: CommandRequest,
    history: RecordHistory,
    version: RecordVersion,
    previous_version: RecordVersion | None,
    change: str,
) -> Block:
    actor = version.actor or (None if previous_version else version.record.author)
    erased_label = request.translate_string("history.wording_erased")
    parts = [
        request.format_date(version.at if previous_version else version.record.sent_at),
        change,
        actor.name if actor else "",
    ]
    if previous_version is None or previous_version.text != version.text:
        parts.append(truncate_text(version.text or erased_label, cards.QUOTE_WIDTH))
    if previous_version and version.change == "undone" and previous_version.status != version.status:
        parts.append(request.translate_string(f"cards.status_{version.status}"))
    if version.assignee_id and (
        previous_version is None or previous_version.assignee_id != version.assignee_id
    ):
        parts.append(history.assignees_by_id[version.assignee_id].name)
    if version.due and (previous_version is None or previous_version.due != version.due):
        parts.append(request.translate_string("cards.due", day=version.due.isoformat()))
    # The reason for a replacement could reveal a successor outside `request.scope`.
    is_reason_hidden = version.change == "replaced" and not queries.get_successor(
        version.record, request.scope
    )
    reason = version.change_reason if previous_version else version.reason
    if version.change == "edit_proposed":
        parts.append(truncate_text(reason or erased_label, cards.QUOTE_WIDTH))
    elif reason and not is_reason_hidden:
        parts.append(
            request.translate_string("cards.reason", reason=truncate_text(reason, cards.QUOTE_WIDTH))
        )
    return build_bullet(*join_parts(parts))
