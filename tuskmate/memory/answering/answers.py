"""Question answering: search for the evidence, then have the LLM write a cited answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from pydantic import BaseModel

from tuskmate.core.locales import Language
from tuskmate.llm.budgeted_llm import BudgetedLLM
from tuskmate.memory import freshness, query_analysis
from tuskmate.memory.access import Principal
from tuskmate.memory.answering import conversations, preferences, prompt_context, references
from tuskmate.memory.answering.evidence import Evidence, EvidenceItem
from tuskmate.memory.answering.prompt_context import ConversationContext, PromptContext
from tuskmate.memory.answering.resolved_query import ResolvedQuery
from tuskmate.memory.dependencies import DependencySet
from tuskmate.memory.records import queries
from tuskmate.services import Services
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Kind, Status
from tuskmate.storage.session import Session
from tuskmate.text.normalization import LANGUAGE_NAMES
from tuskmate.text.record_keys import find_keys

PROMPT = """You are a project team's memory. Answer `question` from the material alone,
in `language` and in `length`. `about` is what it refers to. Never ask for what `state` already holds.
Confirmed records outrank proposed ones, which outrank messages. `history` no longer holds: call it past.
Where a record disputes another, give the confirmed one and say who disagrees. Discussion is no decision.
Attribute a record that is reported but not confirmed to its reporter.
List the id of all that you rely on in `cited`, and keep ids out of `text`.
If the material does not answer, set `answered` to false."""

MAX_PROJECT_FACTS = 3
MAX_ATTEMPTS = 3
_MESSAGE_IDS = re.compile(r" ?[\[(（【]M\d+(?:[,，、] ?M\d+)*[\])）】]")


class Answer(BaseModel):
    answered: bool
    text: str = ""
    cited: list[str] = []


@dataclass(frozen=True)
class Retrieval:
    resolved_query: ResolvedQuery
    evidence: Evidence
    conversation_context: ConversationContext = field(default_factory=ConversationContext)


@dataclass(frozen=True)
class GeneratedAnswer:
    """An LLM response with valid citations. `cited_items` is empty if the evidence has no answer."""

    text: str = ""  # Markdown
    cited_items: Sequence[EvidenceItem] = ()
    dependency_set: DependencySet = field(default_factory=DependencySet)


def retrieve_evidence(
    session: Session,
    principal: Principal,
    services: Services,
    question: str,
    *,
    message: Message,
    thread: str | None,
    now: datetime,
) -> Retrieval | None:
    """Search for `question`, which was asked in `message`. Return None if its subject is unknown."""
    channel, scope = principal.get_audience(), principal.scope
    turns = conversations.list_turns(session, channel, thread, scope, before_id=message.id)
    referent = None
    if query_analysis.is_context_dependent(question):
        turns = turns or conversations.list_nearby_turns(session, channel, message, scope)
        referent = references.resolve_reference(session, scope, question, turns)
        if referent is None and _requires_referent(question):
            return None
    stated_facts = conversations.list_stated_facts(session, channel, thread, scope)
    resolved_query = ResolvedQuery(session, principal, services, now, question, referent)
    resolved_query, evidence = resolved_query.find_evidence(stated_facts)
    if services.llm is None:
        return Retrieval(resolved_query, evidence)
    topic = conversations.find_current_topic(turns, message)
    ranked_facts = list(dict.fromkeys([*resolved_query.select_relevant_facts(stated_facts), *stated_facts]))
    context = prompt_context.load_conversation_context(
        session, services, channel, thread, scope, topic=topic, stated_facts=ranked_facts
    )
    project_facts = queries.list_records(
        session, scope, kinds=[Kind.FACT], statuses=[Status.ACTIVE], limit=MAX_PROJECT_FACTS
    )
    return Retrieval(resolved_query, evidence, replace(context, project_facts=project_facts))


def generate_answer(
    session: Session, principal: Principal, llm: BudgetedLLM, retrieval: Retrieval, language: Language
) -> GeneratedAnswer | None:
    """Return None if `retrieval` has nothing to cite, or if `llm` fails, which sets `llm.failure`."""
    resolved_query, now = retrieval.resolved_query, retrieval.resolved_query.now
    required_fields = {
        "today": now.date().isoformat(),
        "language": LANGUAGE_NAMES[language],
        "length": "one sentence" if preferences.prefers_brief_replies(principal) else "a few sentences",
        **({"about": resolved_query.referent.subject} if resolved_query.referent else {}),
        "question": resolved_query.question,
    }
    max_tokens = prompt_context.get_remaining_tokens(PROMPT, Answer, llm.settings.context_tokens)
    for _ in range(MAX_ATTEMPTS):
        context = prompt_context.build_prompt_context(
            required_fields,
            retrieval.evidence,
            retrieval.conversation_context,
            query=resolved_query.query,
            timezone=now.tzinfo,
            max_tokens=max_tokens,
        )
        if not context.citable_items:
            break
        dependency_set = context.build_dependency_set(session)
        if llm.client:
            freshness.require_verified_dependencies(session, dependency_set)
        if response := llm.request_completion(PROMPT, context.prompt_data, Answer):
            if not response.answered:
                return GeneratedAnswer()
            if cited_items := _validate_citations(response, context, retrieval.evidence):
                return GeneratedAnswer(_MESSAGE_IDS.sub("", response.text), cited_items, dependency_set)
            llm.failure = "failed"
        if llm.error_code != "context_too_small":
            break
        max_tokens = min(max_tokens, context.token_count) // 2
    return None


def _requires_referent(question: str) -> bool:
    return not query_analysis.extract_subject(question) and (
        query_analysis.has_anaphora(question) or not query_analysis.detect_requested_kinds(question)
    )


def _validate_citations(response: Answer, context: PromptContext, evidence: Evidence) -> list[EvidenceItem]:
    """Return [] if a citation is not in `context`, or if history is cited without a current record."""
    cited_ids = [cited_id.strip("[] ").upper() for cited_id in response.cited]
    unknown_keys = set(find_keys(response.text)) - set(find_keys(str(context.prompt_data)))
    if not response.text.strip() or unknown_keys or not set(cited_ids) <= context.citable_items.keys():
        return []
    items = [context.citable_items[cited_id] for cited_id in dict.fromkeys(cited_ids)]
    cites_history = any(item in evidence.history or item in evidence.outdated_discussion for item in items)
    return [] if cites_history and not any(item in evidence.current_records for item in items) else items
