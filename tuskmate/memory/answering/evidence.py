"""The records and messages that are relevant to a query, grouped into current and outdated."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from sqlalchemy import select

from tuskmate.inference.classifier import Label
from tuskmate.memory import query_analysis
from tuskmate.memory.access import AccessScope, Principal
from tuskmate.memory.answering.message_search import find_messages
from tuskmate.memory.records import conflicts, entities, queries
from tuskmate.memory.records.provenance import Provenance
from tuskmate.memory.search import rerank_hits, search_records
from tuskmate.services import Services
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import (
    CURRENT_OR_DONE_STATUSES,
    LEDGER_KINDS,
    Kind,
    Record,
    RecordConflict,
    RecordSource,
    Status,
)
from tuskmate.storage.session import Session
from tuskmate.text.glossary import compute_coverage
from tuskmate.text.normalization import ends_in_question_mark
from tuskmate.text.record_keys import find_keys

MAX_MESSAGES = 10
MAX_RECORDS = 4
MAX_SUMMARIES = 2
TOP_HIT_COUNT = 3
MAX_REPLY_DELAY = timedelta(hours=1)
_TIMEZONE_TOLERANCE = timedelta(hours=12)  # a summary's day is in its channel's time zone, not the asker's
_SEARCHED_STATUSES = (*CURRENT_OR_DONE_STATUSES, Status.SUPERSEDED)

EvidenceItem = Message | Record


@dataclass(frozen=True)
class Evidence:
    # Requested kinds first, and then confirmed before proposed.
    current_records: list[Record] = field(default_factory=list)
    conflicts: list[RecordConflict] = field(default_factory=list)  # open, among `current_records`
    history: list[Record] = field(default_factory=list)  # superseded
    summaries: list[Record] = field(default_factory=list)  # only for a summary request
    discussion: list[Message] = field(default_factory=list)  # best first, without the records' sources
    replies: dict[Message, Message] = field(default_factory=dict)  # by the question in `discussion`
    outdated_discussion: list[Message] = field(default_factory=list)  # sent before a replacement
    retired_sources: list[Message] = field(default_factory=list)  # their records are no longer current
    is_answered: bool = False  # False if the items are only the nearest matches
    keyword_only: bool = False

    def has_conflict(self, record: Record) -> bool:
        return any(record in (conflict.newer, conflict.older) for conflict in self.conflicts)

    def list_exchanges(self, hits: Iterable[Message]) -> list[Message]:
        """Return `hits`, each followed by its reply if it has one."""
        return [message for hit in hits for message in (hit, self.replies.get(hit)) if message]


def gather_evidence(
    session: Session,
    principal: Principal,
    services: Services,
    query: str,
    *,
    now: datetime,
    known_items: Sequence[EvidenceItem] = (),
    excluded_items: Collection[EvidenceItem] = (),
    record_filter: Callable[[Record], bool] = lambda _record: True,
    rerank: bool = False,
) -> Evidence:
    """Search the records and messages for `query`. `known_items` rank first, and are grouped like the rest.

    Set `rerank` only if `query` is a question: the reranker cannot score a problem report or a list of names.
    """
    scope = principal.scope
    excluded_ids = [item.id for item in excluded_items if isinstance(item, Message)]
    search_result = find_messages(
        session, principal, services, query, now=now, limit=MAX_MESSAGES, excluded_ids=excluded_ids
    )
    rerank_result = rerank_hits(search_result, services.reranker if rerank else None)
    ranked_hits = [hit for hit in rerank_result.messages if hit.label != Label.THANKS]
    summaries = _find_summaries(session, scope, services, query, now)
    known_messages = [item for item in known_items if isinstance(item, Message)]
    query_terms = query_analysis.extract_subject_terms(query)
    summary_sources = [message for cited_messages in summaries.values() for message in cited_messages]
    summary_sources.sort(key=lambda message: -compute_coverage(query_terms, message.text))
    hits = list(dict.fromkeys([*known_messages, *summary_sources[:TOP_HIT_COUNT], *ranked_hits]))
    replies = {
        hit: reply for hit in hits if (reply := _find_reply(session, hit)) and reply not in excluded_items
    }
    provenance = Provenance(session, scope, [*hits, *replies.values()])

    is_confident = rerank_result.confident and not summaries
    relevant_hits = [
        *known_messages,
        *_select_relevant_hits(ranked_hits, query_terms, is_confident=is_confident),
    ]
    records = [item for item in known_items if isinstance(item, Record) and item.kind in LEDGER_KINDS]
    records += find_matching_records(session, scope, services, query, kinds=LEDGER_KINDS)
    records += [record for hit in relevant_hits for record in provenance.list_records(replies.get(hit, hit))]
    hits = [hit for hit in hits if all(map(record_filter, provenance.list_records(hit)))]
    requested_kinds = query_analysis.detect_requested_kinds(query)
    evidence = _group_records(session, scope, filter(record_filter, records), excluded_items, requested_kinds)
    evidence = _add_discussion(evidence, scope, provenance, hits, replies, known_messages=known_messages)
    has_answering_message = any(
        not is_question(hit) or hit in evidence.replies for hit in evidence.discussion if hit in relevant_hits
    )
    retired_sources = [
        hit
        for hit in relevant_hits
        if provenance.is_retired(hit) and not _is_redundant(hit, evidence, provenance)
    ]
    has_records = bool(evidence.current_records or evidence.history or summaries or retired_sources)
    return replace(
        evidence,
        summaries=list(summaries),
        retired_sources=retired_sources,
        is_answered=has_records or has_answering_message,
        keyword_only=search_result.keyword_only,
    )


def find_matching_records(
    session: Session,
    scope: AccessScope,
    services: Services,
    query: str,
    *,
    kinds: Collection[Kind],
    coverage_threshold: float = 0.5,
) -> list[Record]:
    """Return the records whose keys are in `query`, or else the search hits.

    If any hit covers more than `coverage_threshold` of the query terms, only such hits and the top one count.
    """
    keys = find_keys(query[: query_analysis.PREFIX_LENGTH])
    if keys and (
        named_records := queries.list_records(
            session, scope, Record.key.in_(keys), kinds=kinds, statuses=_SEARCHED_STATUSES
        )
    ):
        return list(named_records)
    hits = search_records(
        session,
        services,
        query,
        channel_ids=scope.channel_ids,
        kinds=kinds,
        statuses=_SEARCHED_STATUSES,
        limit=3 * MAX_RECORDS,
        aliases=entities.find_aliases(session, scope, query),
    )
    query_terms = query_analysis.extract_subject_terms(query)
    coverages = {
        hit.record: compute_coverage(query_terms, f"{hit.record.text} {hit.record.reason}") for hit in hits
    }
    has_subject_match = any(coverage > coverage_threshold for coverage in coverages.values())
    return [
        hit.record
        for hit in hits
        if coverages[hit.record] > coverage_threshold
        or (
            hit.relevant
            and (hit is hits[0] or not has_subject_match)
            and not _is_unconfirmed_extraction(hit.record)
        )
    ][:MAX_RECORDS]


def is_question(message: Message) -> bool:
    return ends_in_question_mark(message.text) or (
        message.label == Label.QUESTION and query_analysis.is_question(message.text)
    )


def _is_unconfirmed_extraction(record: Record) -> bool:
    """Such a record matches only by term coverage or through its source, never by similarity alone."""
    return record.extracted and not record.reported_fix and record.status == Status.PROPOSED


def _select_relevant_hits(
    ranked_hits: Sequence[Message], query_terms: set[str], *, is_confident: bool
) -> list[Message]:
    """Return the top hits that cover all `query_terms`, and the best hits if `is_confident`."""
    coverages = {hit: compute_coverage(query_terms, hit.text) for hit in ranked_hits[:TOP_HIT_COUNT]}
    max_coverage = max(coverages.values(), default=0)
    confident_hits = ranked_hits[:1] if is_confident and max_coverage < 1 else []
    return [
        hit
        for hit in coverages
        if hit in confident_hits
        or coverages[hit] == 1
        or (is_confident and coverages[hit] == max_coverage > 0)
    ]


def _group_records(
    session: Session,
    scope: AccessScope,
    records: Iterable[Record],
    excluded_items: Collection[EvidenceItem],
    requested_kinds: Collection[Kind],
) -> Evidence:
    """Group `records` by status, adding their successors, predecessors and open conflicts."""
    matches = [
        record for record in records if record.status in _SEARCHED_STATUSES and record not in excluded_items
    ]
    successors = list(dict.fromkeys(queries.get_latest_successor(record, scope) for record in matches))
    successors = successors[:MAX_RECORDS]
    open_conflicts = conflicts.list_open_conflicts(session, scope, *successors)
    ranked_conflicts = dict.fromkeys(
        conflict
        for record in successors
        for conflict in open_conflicts
        if record.id in (conflict.newer_id, conflict.older_id)
    )
    top_conflicts = sorted(ranked_conflicts, key=lambda conflict: not conflict.disputed)[:MAX_RECORDS]
    candidates: list[Record] = []
    for record in successors:  # of two conflicting confirmed records, the newer goes first
        candidates += [*(conflict.newer for conflict in top_conflicts if conflict.older is record), record]
    candidates += [conflict.older for conflict in top_conflicts]
    current_records = [
        record
        for record in dict.fromkeys(candidates)
        if record.status in CURRENT_OR_DONE_STATUSES and record not in excluded_items
    ]
    predecessor_by_record = {
        predecessor.superseded_by: predecessor
        for predecessor in reversed(queries.list_predecessors(session, scope, *current_records))
    }
    predecessors = filter(None, map(predecessor_by_record.get, current_records))
    history = [
        record for record in dict.fromkeys([*predecessors, *matches]) if record.status == Status.SUPERSEDED
    ]
    current_records.sort(
        key=lambda record: (record.kind not in requested_kinds, record.status == Status.PROPOSED)
    )
    return Evidence(current_records=current_records, conflicts=top_conflicts, history=history[:MAX_RECORDS])


def _add_discussion(
    evidence: Evidence,
    scope: AccessScope,
    provenance: Provenance,
    hits: Sequence[Message],
    replies: dict[Message, Message],
    *,
    known_messages: Collection[Message],
) -> Evidence:
    """Add the `hits` that no record in `evidence` covers. A question is kept or dropped with its reply."""

    def is_discussion(message: Message) -> bool:
        return provenance.is_current(message) and not _is_redundant(message, evidence, provenance)

    messages = [hit for hit in hits if is_discussion(hit) and is_discussion(replies.get(hit, hit))]
    replies = {hit: replies[hit] for hit in messages if hit in replies}
    question_by_reply = {reply: hit for hit, reply in reversed(replies.items())}
    messages = list(dict.fromkeys(question_by_reply.get(hit, hit) for hit in messages))
    changed_at = max((_get_replacement_time(record, scope) for record in evidence.history), default=None)
    outdated_messages = [
        hit for hit in messages if changed_at and hit.sent_at < changed_at and hit not in known_messages
    ]
    discussion = [hit for hit in messages if hit not in outdated_messages]
    return replace(evidence, discussion=discussion, replies=replies, outdated_discussion=outdated_messages)


def _is_redundant(message: Message, evidence: Evidence, provenance: Provenance) -> bool:
    """Return True if `message` is the source of a record in `evidence`, or is a `/save` command."""
    included_records = (*evidence.current_records, *evidence.history)
    return any(
        record in included_records or (message.addressed and provenance.is_current(message))
        for record in provenance.list_records(message)
    )


def _get_replacement_time(record: Record, scope: AccessScope) -> datetime:
    successor = queries.get_latest_successor(record, scope)
    return record.versions[-1].at if successor is record else successor.sent_at


def _find_summaries(
    session: Session, scope: AccessScope, services: Services, query: str, now: datetime
) -> dict[Record, Sequence[Message]]:
    """Map each summary that `query` requests to the messages that it cites, unless one is outdated."""
    if Kind.SUMMARY not in query_analysis.detect_requested_kinds(query):
        return {}
    subject, period = query_analysis.extract_subject_and_period(query, now)
    conditions = (
        [Record.sent_at.between(period.start - _TIMEZONE_TOLERANCE, period.end - _TIMEZONE_TOLERANCE)]
        if period
        else []
    )
    if subject:
        matches = find_matching_records(session, scope, services, subject, kinds=[Kind.SUMMARY])
        conditions.append(Record.id.in_([record.id for record in matches]))
    summaries = queries.list_records(
        session, scope, *conditions, kinds=[Kind.SUMMARY], limit=2 * MAX_SUMMARIES
    )
    citations = select(Message).join(RecordSource).order_by(RecordSource.id)
    citations = citations.where(RecordSource.quote != "", Message.channel_id.in_(scope.channel_ids))
    current_summaries = []
    for summary in summaries:
        cited_messages = session.scalars(citations.where(RecordSource.record_id == summary.id)).all()
        if all(map(Provenance(session, scope, cited_messages).is_current, cited_messages)):
            current_summaries.append((summary, cited_messages))
    return dict(current_summaries[:MAX_SUMMARIES])


def _find_reply(session: Session, question: Message) -> Message | None:
    """Return another author's next message in the thread of `question`, or else in the channel."""
    if not is_question(question):
        return None
    candidates = select(Message).where(
        Message.channel_id == question.channel_id,
        Message.sent_at >= question.sent_at,
        Message.author_id != question.author_id,
        Message.searchable,
    )
    statement = candidates.order_by(Message.sent_at, Message.id).limit(1)
    reply = session.scalar(statement.where(Message.thread == question.root))
    if reply is None and question.thread is None:
        is_within_delay = Message.sent_at <= question.sent_at + MAX_REPLY_DELAY
        reply = session.scalar(statement.where(Message.thread.is_(None), is_within_delay))
    return None if reply is None or is_question(reply) else reply
