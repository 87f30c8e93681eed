"""Replies to questions, with their sources."""

from dataclasses import replace

from skills import cards, evidence_view
from skills.request import CommandRequest
from skills.search import feedback
from skills.summaries import summarize
from tuskmate.core.replies import Reply, build_note, build_paragraph, build_reply
from tuskmate.memory.answering import answers


def answer_question(request: CommandRequest) -> Reply:
    assert request.message
    retrieval = answers.retrieve_evidence(
        request.session,
        request.principal,
        request.services,
        request.argument,
        message=request.message,
        thread=request.thread,
        now=request.now,
    )
    if retrieval is None:
        return build_reply(build_paragraph(request.translate_string("answer.which")))
    resolved_query, evidence = retrieval.resolved_query, retrieval.evidence
    if not evidence.summaries and (period := resolved_query.get_summary_period()) is not None:
        return summarize.summarize_messages(replace(request, argument=period))

    llm = request.get_llm("answer")
    answer = answers.generate_answer(request.session, request.principal, llm, retrieval, request.language)
    blocks = evidence_view.render_answer(request, llm, retrieval, answer)
    found_nothing = not blocks
    if found_nothing:
        # Report an LLM failure, since the LLM might have found an answer in the nearest matches.
        llm_note = cards.render_llm_note(request, llm) if llm.client else build_note()
        blocks = [*evidence_view.render_no_answer(request, evidence, resolved_query.query), llm_note]
    search_note = build_note(request.translate_string("answer.keyword_only") if evidence.keyword_only else "")
    return build_reply(*blocks, search_note, feedback.render_rating_buttons(), found_nothing=found_nothing)
