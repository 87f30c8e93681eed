"""Rule-based extraction of the subject of an ownership statement."""

import re
from collections.abc import Sequence

from tuskmate.memory.extraction.people import Reference
from tuskmate.text.tokenization import extract_terms

_OWNERSHIP_PHRASE = re.compile(
    r"\b(?:own(?:s|ing|ed|er|ership)?|responsible|in charge|maintain(?:s|ed|ing|er)?|(?:tak(?:es?|ing)|took)"
    r"(?: over| on)?|hand(?:s|ing|ed)?(?: over| off)?|handl(?:es?|ing|ed)|look(?:s|ing)? after"
    r"|leads?|runs?|belongs?|dri|go-to|point of contact|point person|contact|mine|yours)\b"
    r"|第?一?[负责]责?任?人|负责|接手|接管|接替|维护人?|对接人?|牵头|交接?给|转给|移交|[由归找]|(?<![托监])管(?![理道控线])",
    re.ASCII,
)
_FILLER_PHRASE = re.compile(
    r"\b(?:from now on|going forward|from here on"
    r"|(?:as of|starting|effective|from) [\w ]*?(?:day|week|month|now)"
    r"|heads up|fyi|ok(?:ay)?|so|now|new|officially|all|any(?:thing)?|everything|questions?"
    r"|related|person|our"
    r"|i(?:'ll|'m)?|you(?:'re|'ll)?|me|is|are|will|be|has|have|been|the|of|for|to|by|from|on|as|over|with)\b|'s\b"
    r"|从?[今明下本这][天周]?个?月?(?:起|开始)|[以今之往]后|后续|接下来|现在|目前|正式|统一|全权|长期|继续|相关的?(?:问题|事情?)?"
    r"|的(?:问题|事情?)|有问题|这一?块儿?|大家|直接|[我你就都是把]|[来的了吧哈啦]+(?![\u3400-\u9fff])|[:()@\x00]",
    re.ASCII,
)
_CLAUSE_END = re.compile(r"[,;!?。]|\.(?:\s|$)| [-–—]+ ")
_CONJUNCTION = re.compile(r"\s*(?:\band\b|&|以及|[和与及、])\s*")


def extract_subject(statement: str, references: Sequence[Reference]) -> str:
    """Return the longest fragment of the normalized `statement` without `references` and filler phrases."""
    for start, end, _people in reversed(references):
        statement = f"{statement[:start]}\x00{statement[end:]}"
    clauses = sorted(_CLAUSE_END.split(statement), key=lambda clause: not _OWNERSHIP_PHRASE.search(clause))
    for clause in clauses:
        fragments = [
            fragment.strip() for fragment in _FILLER_PHRASE.split(_OWNERSHIP_PHRASE.sub("\x00", clause))
        ]
        if fragments := [fragment for fragment in fragments if len(fragment) > 1 and extract_terms(fragment)]:
            return max(fragments, key=len)
    return ""


def split_subject(subject: str) -> list[str]:
    """Split a `subject` such as "payments and search", so that each part can be reassigned separately."""
    parts = [part for part in _CONJUNCTION.split(subject) if part]
    return parts if parts and all(len(part) > 1 for part in parts) else [subject]
