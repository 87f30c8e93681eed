"""Detects whether a message reports a problem, its persistence or its resolution."""

import re
from typing import NamedTuple

from tuskmate.inference.classifier import Classification, Label
from tuskmate.memory import query_analysis
from tuskmate.memory.problems.dictionary import MAX_CHARACTERS, ProblemFeatures
from tuskmate.text.diffs import contains_diff
from tuskmate.text.normalization import ends_in_question_mark, normalize_text

# A report's score is the classifier's problem probability plus the bonuses. It must reach a threshold.
SYMPTOM_BONUS = 0.3
SIMILAR_PROBLEM_BONUS = 0.35
STATEMENT_THRESHOLD = 0.3
QUESTION_THRESHOLD = 0.65
OBSERVED_THRESHOLD = 0.8
MIN_PROBLEM_PROBABILITY = 0.2
RECORD_THRESHOLD = 0.8
MIN_CONFIDENCE = 0.6

_PROBLEM_KEY = re.compile(r"(?<![a-z0-9])([pq])-(\d{1,9})(?![a-z0-9])", re.IGNORECASE)
_URGENT = re.compile(
    r"(?<!not )(?<!non-)(?<!n't )\b(?:urgent(?:ly)?|asap|emergency|critical|blocker|outage|p0|sev ?[01])\b"
    r"|(?<![不应])(?<!不[太很紧着])(?<!不是很)急|严重|事故|阻塞",
    re.ASCII,
)
_STILL_FAILING = re.compile(
    r"\bstill (?:broken|down|fail|not work|(?:does|is)n't work|can'?t|happening|the same|no luck)"
    r"|\b(?:did(?:n't| not) (?:work|help|fix)|no luck|same (?:here|error|problem|issue))\b"
    r"|^(?:me too|\+1)\W*$"
    r"|(?:还是|仍然|依然)(?:不行|不好使|一样|这样|报错|失败|老样子)"
    r"|还不行|没有?用\W*$|不管用|我(?:这边|这里)?也(?:是|一样|遇到|不行)",
    re.ASCII,
)
_HOW_TO = re.compile(
    r"\bhow (?:to|(?:do|can|should) (?:i|we|you))\b|如何|怎样|怎么(?!样|回事|了|又|还|这么|那么|定的|说)",
    re.ASCII,
)
_FALSE_QUESTION_PREFIX = re.compile(
    r"can't|help[,!]|(?:search|list) (?:is|results|returns|keeps)|(?:搜索|查询|列表)\S"
)
_INFORMATIONAL_QUESTION = re.compile(
    r"\bmeans?\b|^what(?: is|'s) (?!wrong|up|going)|^why (?:do|did) we (?!get|keep|see)"
    r"|^(?:which|when|how (?:many|much|long|often))\b(?! will)"
    r"|(?<![为有])什么(?!情况|原因|问题|鬼|都|也|时候能)|意思|多少|多久|哪[个些种]|是谁|是(?:怎么|如何)(?!回事|了)"
    # Questions about a past event, not a current failure.
    r"|^(?:wh\w+|how)\b.{0,60}\b(?:did|was|were|caused|happened)\b(?!.*\b(?:just|now|today)\b)"
    r"|之前|以前|上次|那次|当时|后来|最后|上周|上个月",
    re.ASCII,
)
_NEGATION = re.compile(r"n't\b|\b(?:no|not|never|nothing)\b|[不没未无]", re.ASCII)
_RESOLUTION = re.compile(
    r"\s*(?:[pq]-\d+\s*(?:is\s+)?)?/?(?:resolved?|fixed|solved|(?:问题)?已经?(?:解决|修复)了?|(?:问题)?解决了|修好了)"
    r"(?:\s*[pq]-\d+)?(?:[\s.!。！]*\Z|\s*(?:[:：,，.。!！—–-]|(?<=\s)by\s|(?<=\d)\s)\s*(?P<fix>.*))",
    re.IGNORECASE | re.DOTALL,
)
_EXPLICIT_RESOLUTION = re.compile(r"(?:resolved|已解决)\s*[:：]", re.IGNORECASE)
_THANKS = re.compile(r"(?:thank|thx|cheers|谢|多谢|感谢|辛苦).{0,12}\Z", re.IGNORECASE)


class ResolutionCommand(NamedTuple):
    key: str | None
    fix: str
    is_explicit: bool  # the "resolved: …" form, which does not occur in casual chat


def is_report(
    text: str,
    classification: Classification,
    features: ProblemFeatures,
    *,
    is_observed: bool,
    has_similar_problem: bool,
) -> bool:
    """Combine `classification` with `features`, because the classifier alone misses one report in five."""
    is_search = " " not in text and text.isascii()
    if is_search or classification.importance >= RECORD_THRESHOLD or (is_observed and contains_diff(text)):
        return False
    probability = (
        classification.probabilities[Label.PROBLEM] + classification.probabilities[Label.STILL_FAILING]
    )
    score = (
        probability + SYMPTOM_BONUS * bool(features.symptoms) + SIMILAR_PROBLEM_BONUS * has_similar_problem
    )
    if is_question(text) and (
        _INFORMATIONAL_QUESTION.search(_normalize_prefix(text))
        or (query_analysis.detect_requested_kinds(text) and probability < MIN_CONFIDENCE)
    ):
        return False
    if is_observed:
        return score >= OBSERVED_THRESHOLD
    if is_question(text) and (
        ends_in_question_mark(text) or classification.label in (Label.QUESTION, Label.TASK)
    ):
        return score >= QUESTION_THRESHOLD and probability >= MIN_PROBLEM_PROBABILITY
    # A statement may instead be a resolution, a record or a search query.
    alternative_score = classification.importance + classification.probabilities[Label.RESOLVED]
    if features.symptoms or _NEGATION.search(_normalize_prefix(text)):
        return score >= max(STATEMENT_THRESHOLD, alternative_score - SYMPTOM_BONUS)
    return score >= max(STATEMENT_THRESHOLD, alternative_score) and (
        probability >= MIN_PROBLEM_PROBABILITY or query_analysis.is_statement(text)
    )


def is_question(text: str) -> bool:
    return query_analysis.is_question(text) and (
        ends_in_question_mark(text) or not _FALSE_QUESTION_PREFIX.match(_normalize_prefix(text))
    )


def is_how_to_question(text: str) -> bool:
    return bool(_HOW_TO.search(_normalize_prefix(text))) and not query_analysis.is_context_dependent(text)


def is_still_failing(text: str, classification: Classification) -> bool:
    """Return True if `text` is a follow-up such as "tried that, still broken" or "same here"."""
    if classification.label == Label.STILL_FAILING and classification.confidence >= MIN_CONFIDENCE:
        return True
    return bool(_STILL_FAILING.search(_normalize_prefix(text))) and not (
        classification.label == Label.QUESTION and is_question(text)
    )


def extract_failure_text(text: str) -> str:
    """Return the clauses of `text` about the failure: "still broken" for "restarted nginx, still broken"."""
    clauses = re.split(r"[,;。]|\. | but ", _normalize_prefix(text))
    return " ".join(filter(_STILL_FAILING.search, clauses)) or text


def is_unspecific(features: ProblemFeatures) -> bool:
    """Return True if `features` identify no component, as for "it fails for me too"."""
    return not features.components and len(features.other_terms) <= 1


def is_likely_resolved(text: str, classification: Classification) -> bool:
    return (
        classification.label == Label.RESOLVED
        and classification.confidence >= MIN_CONFIDENCE
        and not is_question(text)
    )


def parse_resolution(text: str) -> ResolutionCommand | None:
    """Parse `text` such as "resolved: raised the pool" or "P-3 已解决"."""
    match = _RESOLUTION.match(text)
    if match is None or ends_in_question_mark(text):
        return None
    fix = (match["fix"] or "").strip()
    key_match = _PROBLEM_KEY.search(text[: len(text) - len(fix)])
    return ResolutionCommand(
        key_match and key_match[0].upper(),
        "" if _THANKS.match(fix) else fix,
        bool(_EXPLICIT_RESOLUTION.match(text)),
    )


def is_urgent(text: str) -> bool:
    return bool(_URGENT.search(_normalize_prefix(text)))


def _normalize_prefix(text: str) -> str:
    return normalize_text(text[:MAX_CHARACTERS])
