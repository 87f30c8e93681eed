"""Rendering of evidence, in this order: current records, conflicts, discussion and history."""

import re
from collections.abc import Collection, Sequence

from skills import cards
from skills.request import ChannelContext
from tuskmate.core.markdown import parse_markdown
from tuskmate.core.replies import Block, build_bullet, build_paragraph, join_parts
from tuskmate.llm.budgeted_llm import BudgetedLLM
from tuskmate.memory import query_analysis
from tuskmate.memory.answering import answers, preferences
from tuskmate.memory.answering.evidence import Evidence, EvidenceItem
from tuskmate.memory.records import queries
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Record, RecordConflict, Status
from tuskmate.text.excerpts import extract_excerpt
from tuskmate.text.glossary import compute_coverage
from tuskmate.text.normalization import truncate_text
from tuskmate.text.tokenization import extract_terms

MAX_QUOTES = 3
MAX_NEAREST_MATCHES = 2
MAX_SUMMARY_LINES = 6
_CODE = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)


def render_answer(
    context: ChannelContext,
    llm: BudgetedLLM,
    retrieval: answers.Retrieval,
    answer: answers.GeneratedAnswer | None,
) -> list[Block]:
    """Render `answer`, or the evidence alone if `llm` gave none. Return [] if nothing answers."""
    evidence, query = retrieval.evidence, retrieval.resolved_query.query
    if answer and answer.cited_items:
        context.dependency_set.merge_from(answer.dependency_set)
        answer_blocks = parse_markdown(answer.text)
        return _render_with_answer(context, evidence, answer_blocks, answer.cited_items, query)
    if answer or not evidence.is_answered:
        return []
    missing_kind = retrieval.resolved_query.get_missing_kind(evidence)
    is_brief = preferences.prefers_brief_replies(context.principal)
    return [
        build_paragraph(
            context.translate_string(f"answer.unrecorded_{missing_kind}") if missing_kind else ""
        ),
        *_render_evidence(context, evidence, query, is_brief=is_brief),
        cards.render_llm_note(context, llm),
    ]


def _render_evidence(
    context: ChannelContext, evidence: Evidence, query: str, *, is_brief: bool
) -> list[Block]:
    """Render `evidence` without an LLM answer."""
    max_hits = 1 if is_brief or evidence.current_records or evidence.history else MAX_QUOTES
    hits = _select_quotable_hits(evidence, query)[:max_hits]
    quotes = _render_quotes(context, evidence.list_exchanges(hits), query)
    return [
        *(block for summary in evidence.summaries for block in _render_summary(context, summary, query)),
        *_render_records(context, evidence, evidence.current_records),
        *_render_conflicts(context, evidence.conflicts),
        *cards.render_section(context.translate_string("answer.discussion"), quotes),
        *_render_history(context, evidence, evidence.retired_sources[:1], query),
    ]


def _render_with_answer(
    context: ChannelContext,
    evidence: Evidence,
    answer_blocks: list[Block],
    cited_items: Collection[EvidenceItem],
    query: str,
) -> list[Block]:
    """Render `answer_blocks` with `cited_items`, after any confirmed record with a conflict or history."""
    successors = [queries.get_latest_successor(record, context.scope) for record in evidence.history]
    leading_records = [
        record
        for record in evidence.current_records
        if record.status == Status.ACTIVE and (evidence.has_conflict(record) or record in successors)
    ]
    other_records = [
        item
        for item in cited_items
        if isinstance(item, Record) and item not in (*leading_records, *evidence.history)
    ]
    other_records.sort(key=lambda record: record.status == Status.PROPOSED)
    messages = [item for item in cited_items if isinstance(item, Message)]
    outdated_messages = [message for message in messages if message in evidence.outdated_discussion]
    return [
        *_render_records(context, evidence, leading_records),
        *answer_blocks,
        *_render_records(context, evidence, other_records, expand_first=not leading_records),
        *_render_quotes(
            context, [message for message in messages if message not in outdated_messages], query
        ),
        *_render_conflicts(context, evidence.conflicts),
        *_render_history(context, evidence, outdated_messages, query),
    ]


def render_no_answer(context: ChannelContext, evidence: Evidence, query: str) -> list[Block]:
    query_terms = query_analysis.extract_subject_terms(query)
    nearest_hits = [hit for hit in evidence.discussion if compute_coverage(query_terms, hit.text)]
    messages = evidence.list_exchanges(nearest_hits[:MAX_NEAREST_MATCHES])
    lines = [cards.render_line(context, record) for record in evidence.current_records[:MAX_NEAREST_MATCHES]]
    return [
        build_paragraph(context.translate_string(f"answer.nothing_{context.scope.level}")),
        *cards.render_section(context.translate_string("answer.related"), lines),
        *cards.render_section(
            context.translate_string("answer.nearest"), _render_quotes(context, messages, query)
        ),
    ]


def _render_records(
    context: ChannelContext, evidence: Evidence, records: Sequence[Record], *, expand_first: bool = True
) -> list[Block]:
    """Render the first record in detail and the others as lines, omitting those in the conflict section."""
    proposed_replacements = [
        conflict.newer for conflict in evidence.conflicts if conflict.newer.status == Status.PROPOSED
    ]
    blocks: list[Block] = []
    for record in records:
        if record in evidence.summaries:
            blocks.append(cards.render_line(context, record))
        elif not blocks and expand_first and record not in proposed_replacements:
            blocks += cards.render_details(context, record)
        elif not evidence.has_conflict(record):
            blocks += [cards.render_line(context, record), *_render_cross_platform_quotes(context, record)]
    return blocks


def _render_cross_platform_quotes(context: ChannelContext, record: Record) -> list[Block]:
    """Quote the source of `record` if it is on another platform, since its link would not open."""
    return [
        cards.render_quote(context, source.message, source.quote)
        for source in queries.list_visible_sources(record, context.scope)[:1]
        if source.message.channel.platform != context.channel.platform
        and source.quote not in ("", record.text)
    ]


def _render_conflicts(context: ChannelContext, conflicts: Sequence[RecordConflict]) -> list[Block]:
    blocks: list[Block] = []
    for is_disputed, title_key in ((True, "answer.disputed"), (False, "answer.unsettled")):
        records = [
            record
            for conflict in conflicts
            if conflict.disputed == is_disputed
            for record in (conflict.older, conflict.newer)
        ]
        blocks += cards.render_section(
            context.translate_string(title_key),
            (_render_conflict_side(context, record) for record in dict.fromkeys(records)),
        )
    return blocks


def _render_conflict_side(context: ChannelContext, record: Record) -> Block:
    text = truncate_text(cards.render_text(context, record), cards.LINE_WIDTH)
    attributed_text = (
        context.translate_string("answer.view", who=record.author.name, text=text) if record.author else text
    )
    links = [
        cards.render_citation(context, source.message, context.format_date(record.sent_at))
        for source in queries.list_visible_sources(record, context.scope)[:1]
    ]
    return build_bullet(
        cards.render_key(record),
        " ",
        *join_parts([attributed_text, cards.render_status(context, record), *links]),
    )


def _render_history(
    context: ChannelContext, evidence: Evidence, messages: Sequence[Message], query: str
) -> list[Block]:
    lines = [cards.render_line(context, record) for record in evidence.history]
    return cards.render_section(
        context.translate_string("answer.history"), [*lines, *_render_quotes(context, messages, query)]
    )


def _render_summary(context: ChannelContext, summary: Record, query: str) -> list[Block]:
    query_terms = query_analysis.extract_subject_terms(query)
    lines = [line.lstrip("-•* ") for line in cards.render_text(context, summary).splitlines() if line.strip()]
    top_lines = sorted(lines, key=lambda line: -compute_coverage(query_terms, line))[:MAX_SUMMARY_LINES]
    kind_label = context.translate_string("cards.kind_summary")
    title = join_parts([cards.render_key(summary), kind_label, f"#{summary.channel.name}", summary.subject])
    excerpts = [extract_excerpt(line, query, cards.QUOTE_WIDTH) for line in lines if line in top_lines]
    return [build_paragraph(*title), *map(build_bullet, excerpts)]


def _select_quotable_hits(evidence: Evidence, query: str) -> list[Message]:
    """Return the hits with nearly the highest term coverage, and the top hit if no record matched."""
    query_terms = query_analysis.extract_subject_terms(query)
    coverages = {
        hit: compute_coverage(
            query_terms, " ".join(message.text for message in evidence.list_exchanges([hit]))
        )
        for hit in evidence.discussion
    }
    has_records = evidence.current_records or evidence.history or evidence.retired_sources
    top_hits = evidence.discussion[: MAX_QUOTES if evidence.summaries else 0 if has_records else 1]
    min_coverage = max(0.6 if has_records else 0.3, 0.75 * max(coverages.values(), default=0))
    candidates = [hit for hit in evidence.discussion if not (has_records and _CODE.search(hit.text))]
    return [hit for hit in candidates if hit in top_hits or coverages[hit] >= min_coverage]


def _render_quotes(context: ChannelContext, messages: Sequence[Message], query: str) -> list[Block]:
    return [
        cards.render_quote(
            context, message, extract_excerpt(_strip_code(message.text, query), query, cards.QUOTE_WIDTH)
        )
        for message in messages
    ]


def _strip_code(text: str, query: str) -> str:
    """Remove the code blocks from `text`, unless a term of `query` occurs only in them."""
    prose = _CODE.sub(" … ", text)
    prose_terms = set(extract_terms(prose))
    query_terms = set(extract_terms(query))
    preserves_matches = query_terms & prose_terms == query_terms.intersection(extract_terms(text))
    return prose if prose_terms and preserves_matches else text.replace("```", " ")
