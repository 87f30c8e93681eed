"""Lists of the decisions and facts that are current, or were active on a given day."""

import re
from datetime import timedelta

from skills import cards
from skills.request import ActionRequest, ArgumentMismatchError, CommandRequest
from tuskmate.core.replies import (
    Block,
    Button,
    Reply,
    build_bold,
    build_bullet,
    build_button_row,
    build_note,
    build_paragraph,
    build_reply,
    join_parts,
)
from tuskmate.memory.records import listing, queries
from tuskmate.memory.records.listing import RecordFilter, RecordPage
from tuskmate.storage.models.records import Kind, RecordVersion, Status
from tuskmate.text.dates import Period, find_period
from tuskmate.text.normalization import ends_in_question_mark, normalize_text, truncate_text

PAGE_SIZE = 15
_MAX_DAY_LENGTH = timedelta(hours=25)  # at the end of daylight saving time
_AS_OF = re.compile("as of|as at|截至|截止")
_AT_THAT_TIME = re.compile("的?时候|那天|当时|当天")
_STOP_WORDS = re.compile(
    r"\b(?:about|regarding|on|for|in|at|as of|from|the|made)\b|关于|有关|截[至止]到?"
    r"|的?时候|那天|当[时天]|我们|方案|决[定策]|[的?!。,:]",
    re.ASCII,
)


def show_decisions(request: CommandRequest) -> Reply:
    """List decisions. The argument may contain a subject, and a date or a period."""
    period = find_period(request.argument, request.now)
    if period and (
        period.end - period.start <= _MAX_DAY_LENGTH or _AS_OF.search(normalize_text(request.argument))
    ):
        return _build_as_of_reply(request, period)
    subject = _parse_subject(request, period)
    if not (period or subject):
        return build_reply(*_render_page(request, Kind.DECISION, 0))
    if not (period or request.slash) and ends_in_question_mark(request.argument):
        raise ArgumentMismatchError
    since, until = (period.start, period.end) if period else (None, None)
    page = _list_records(
        request, RecordFilter(kinds=[Kind.DECISION], subject=subject, since=since, until=until)
    )
    title = request.translate_string("decisions.matching" if page.total_count else "decisions.none_matching")
    lines = [cards.render_line(request, record) for record in page.records]
    return _build_list_reply(request, title, lines, page.total_count)


def show_facts(request: CommandRequest) -> Reply:
    return build_reply(*_render_page(request, Kind.FACT, 0))


def show_page(click: ActionRequest) -> Reply:
    return build_reply(*_render_page(click, Kind(click.target), click.detail["skip"]), updates_card=True)


def show_decisions_as_of(request: CommandRequest) -> Reply:
    period = find_period(request.argument, request.now)
    if period is None:
        raise ArgumentMismatchError
    return _build_as_of_reply(request, period)


def show_decisions_at_time(request: CommandRequest) -> Reply:
    """Handle "周一的时候方案是什么", if the argument names a past state: the suffix fits any question."""
    if not _AT_THAT_TIME.search(request.argument) and not request.argument.endswith("的方案"):
        raise ArgumentMismatchError
    return show_decisions_as_of(request)


def _list_records(request: CommandRequest, filters: RecordFilter, offset: int = 0) -> RecordPage:
    """Return one page. A subject that matches no record falls back to message search."""
    page = listing.list_records(
        request.session, request.principal, request.services, filters, limit=PAGE_SIZE, offset=offset
    )
    if page.is_subject_unknown and not request.slash:
        raise ArgumentMismatchError
    return page


def _render_page(request: CommandRequest, kind: Kind, offset: int) -> list[Block]:
    page = _list_records(request, RecordFilter(kinds=[kind]), offset)
    total_count = page.total_count
    if not total_count:
        save_command = request.services.settings.save_command
        return [build_paragraph(request.translate_string(f"decisions.no_{kind}", save=save_command))]
    if offset >= total_count:  # the list shrank after the button was posted
        return _render_page(request, kind, (total_count - 1) // PAGE_SIZE * PAGE_SIZE)
    page_buttons = [
        Button(
            label=request.translate_string(f"decisions.{direction}"),
            action="ledger_page",
            target=kind,
            detail={"skip": target_offset},
        )
        for direction, target_offset in (("newer", offset - PAGE_SIZE), ("older", offset + PAGE_SIZE))
        if 0 <= target_offset < total_count
    ]
    range_label = request.translate_string(
        "decisions.place", first=offset + 1, last=offset + len(page.records), count=total_count
    )
    return [
        build_paragraph(build_bold(request.translate_string(f"decisions.title_{kind}", count=total_count))),
        *(cards.render_line(request, record) for record in page.records),
        build_note(range_label if page_buttons else ""),
        build_button_row(*page_buttons),
    ]


def _build_as_of_reply(request: CommandRequest, period: Period) -> Reply:
    subject = _parse_subject(request, period)
    page = _list_records(request, RecordFilter(kinds=[Kind.DECISION], subject=subject, as_of=period.end))
    day = request.format_date(min(period.end - timedelta(seconds=1), request.now))
    title = request.translate_string("decisions.held" if page.total_count else "decisions.none_held", day=day)
    lines = [_render_version(request, version) for version in page.versions]
    return _build_list_reply(request, title, lines, page.total_count)


def _render_version(request: CommandRequest, version: RecordVersion) -> Block:
    """Render the text of `version`, and the record's current status or text if that differs."""
    record = version.record
    current_text = truncate_text(cards.render_text(request, record), cards.LINE_WIDTH)
    change_label = ""
    if record.status != Status.ACTIVE:
        change_label = request.translate_string(
            "decisions.now", standing=cards.render_status(request, record)
        )
    elif version.text and version.text != record.text:
        change_label = request.translate_string("decisions.reworded", text=current_text)
    text = truncate_text(version.text or request.translate_string("history.wording_erased"), cards.LINE_WIDTH)
    links = [
        cards.render_citation(request, source.message)
        for source in queries.list_visible_sources(record, request.scope)[:1]
    ]
    return build_bullet(cards.render_key(record), " ", *join_parts([text, change_label, *links]))


def _build_list_reply(request: CommandRequest, title: str, lines: list[Block], total_count: int) -> Reply:
    omitted_note = cards.render_omitted_count(request, "decisions.more", total_count - len(lines))
    return build_reply(build_paragraph(build_bold(title)), *lines, *omitted_note)


def _parse_subject(request: CommandRequest, period: Period | None) -> str:
    text = request.argument.replace(period.text, " ") if period else request.argument
    return _STOP_WORDS.sub(" ", normalize_text(text)).strip(" .")
