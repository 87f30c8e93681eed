"""The commands "who owns X" and "what do we know about X"."""

import re
from collections.abc import Iterable

from skills import cards
from skills.request import ArgumentMismatchError, CommandRequest
from tuskmate.core.replies import Block, Reply, build_paragraph, build_reply
from tuskmate.memory.answering import knowledge
from tuskmate.storage.models.records import Record, Status
from tuskmate.text.normalization import normalize_text
from tuskmate.text.tokenization import extract_terms

_PRONOUN = re.compile(
    r"(?:it|that|this|these|those|them)(?: \w+)?|那?[它他她这那][个些块件]?(?:儿|事情?|模块|服务)?"
)
_QUESTION_AFFIXES = re.compile(r"^(?:the |@|请问|那(?![个些块件]))|(?:现在|目前)?是?由?$")


def show_owners(request: CommandRequest) -> Reply:
    ownership = knowledge.find_ownership(request.session, request.principal, _parse_subject(request.argument))
    if ownership is None:
        raise ArgumentMismatchError
    return build_reply(
        *_render_headline(request, ownership.best_match),
        cards.render_line(request, ownership.best_match),
        *_render_section(request, "knowledge.also", ownership.other_matches),
        *_render_section(request, "knowledge.earlier", ownership.earlier_matches),
        *_render_section(request, "knowledge.previously", ownership.predecessors),
    )


def show_subject(request: CommandRequest) -> Reply:
    subject = _parse_subject(request.argument)
    records = knowledge.list_subject_records(request.session, request.principal, request.services, subject)
    if not records:
        raise ArgumentMismatchError
    blocks: list[Block] = []
    for kind in knowledge.SUBJECT_KINDS:
        kind_records = [record for record in records if record.kind == kind]
        blocks += _render_section(request, f"knowledge.{kind}s", kind_records)
    return build_reply(*blocks)


def _parse_subject(argument: str) -> str:
    """Raise ArgumentMismatchError for a pronoun, so that it is resolved as a follow-up question."""
    text = normalize_text(argument).strip(" ?!.。,\"'“”`")
    subject = _QUESTION_AFFIXES.sub("", text).strip()
    if _PRONOUN.fullmatch(subject) or not extract_terms(subject):
        raise ArgumentMismatchError
    return subject


def _render_section(request: CommandRequest, title_key: str, records: Iterable[Record]) -> list[Block]:
    lines = (cards.render_line(request, record) for record in records)
    return cards.render_section(request.translate_string(title_key), lines)


def _render_headline(request: CommandRequest, record: Record) -> list[Block]:
    if record.assignee is None:
        return []
    string_key = "knowledge.owns" if record.status == Status.ACTIVE else "knowledge.said_to_own"
    headline = request.translate_string(string_key, who=record.assignee.name, subject=record.subject)
    return [build_paragraph(headline)]
