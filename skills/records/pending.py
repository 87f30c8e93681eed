"""The list of records that are pending review by the requester."""

from collections.abc import Sequence

from skills import cards
from skills.request import CommandRequest
from tuskmate.core.replies import Block, Reply, build_bold, build_button_row, build_paragraph, build_reply
from tuskmate.memory.records import conflicts, listing
from tuskmate.storage.models.records import Record, Status

PAGE_SIZE = 5
PENDING_LIST_KEY = "in_list"  # in `Button.detail`: a click renders the list again, not the record's card
REVIEW_ACTIONS = ("confirm", "edit", "dismiss", "retire")


def show_pending_records(request: CommandRequest) -> Reply:
    return build_reply(*render_pending_list(request))


def render_pending_list(request: CommandRequest) -> list[Block]:
    return _render_page(
        request, listing.list_pending_records(request.session, request.principal, limit=PAGE_SIZE)
    )


def render_list_after_action(request: CommandRequest, record: Record) -> list[Block]:
    """Render the current list, preceded by the new status of `record` if it is no longer listed."""
    page = listing.list_pending_records(request.session, request.principal, limit=PAGE_SIZE)
    if record in page.records:
        return _render_page(request, page)
    outcome = request.translate_string(
        "pending.outcome", key=record.key, standing=cards.render_status(request, record)
    )
    request.dependency_set.add_sources(record.channel)
    undo_row = _mark_buttons(build_button_row(*cards.list_buttons(request, record, ["undo"])))
    return [build_paragraph(outcome), undo_row, *_render_page(request, page)]


def _render_page(request: CommandRequest, page: listing.RecordPage) -> list[Block]:
    if not page.total_count:
        return [build_paragraph(request.translate_string("pending.nothing"))]
    return [
        build_paragraph(build_bold(request.translate_string("pending.title", count=page.total_count))),
        *render_entries(request, page.records),
        *cards.render_omitted_count(request, "pending.more", page.total_count - PAGE_SIZE),
    ]


def render_entries(request: CommandRequest, records: Sequence[Record]) -> list[Block]:
    open_conflicts = conflicts.list_open_conflicts(request.session, request.scope, *records)
    blocks = []
    for record in records:
        is_unconfirmed = record.status == Status.PROPOSED or record.unsupported
        blocks += [
            cards.render_line(request, record),
            build_button_row(*cards.list_buttons(request, record, REVIEW_ACTIONS if is_unconfirmed else ())),
            *cards.render_pending_edit(request, record),
            *cards.render_offers(request, record, open_conflicts),
        ]
    return [_mark_buttons(block) for block in blocks]


def _mark_buttons(block: Block) -> Block:
    buttons = tuple(
        button.model_copy(update={"detail": {**button.detail, PENDING_LIST_KEY: 1}})
        for button in block.buttons
    )
    return block.model_copy(update={"buttons": buttons})
