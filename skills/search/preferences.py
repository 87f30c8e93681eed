"""Parsing and confirmation of reply preferences."""

import re
from typing import cast

from skills.request import ActionRequest, CommandRequest
from tuskmate.core.locales import Language, translate_string
from tuskmate.core.replies import Reply, build_private_reply
from tuskmate.memory.answering import preferences
from tuskmate.memory.answering.preferences import PreferenceChanges
from tuskmate.text.normalization import normalize_text

_MAX_LENGTH = 120
_PREFERENCE_PATTERNS: list[tuple[str, str | bool | None, str]] = [
    ("suggestions", False, "suggestions off|(?:no|stop|turn off)(?: more| the)? suggest(?:ions|ing)"),
    ("suggestions", False, "(?:关闭|关掉|不要|别|不)再?给?我?建议"),
    ("suggestions", True, "suggestions on|turn on(?: the)? suggestions|(?:打开|开启)建议"),
    ("language", None, "(?:the )?language (?:that )?i (?:ask|write)|跟随我的语言|提问的语言"),
    ("language", "zh", "chinese|mandarin|中文|汉语"),
    ("language", "en", "english|英[文语]"),
    ("brief", False, "longer|detail(?:ed|s)?|详细"),
    ("brief", True, "short(?:er)?|brief(?:ly|er)?|concise(?:ly)?|简[短洁]|短"),
]
# A bare "more details" or 详细一点 applies only to the previous answer, so a preference needs a cue.
_PERSISTENCE_CUES = re.compile(
    r"answer|repl|respon|speak|talk|prefer|suggest|\b(?:be|keep|always|remember)\b|from now on"
    "|以后|今后|记住|回[答复]|[说讲][中英汉]|建议"
)
_FILLER_WORDS = re.compile(
    r"\b(?:please|remember|that|always|from now on|in future|i'd|i|me|my|you|your|can|could|to|in|with|and"
    r"|it|them|be|keep|use|give|more|prefer|like|want|answers?|repl(?:y|ies)|respon(?:d|ses?)|speak|talk)\b"
    "|记住|以后|今后|之后|从现在[开起]始?|麻烦|回[答复]|喜欢|希望|一?[点些]|尽量"
    "|[请都用说讲跟和给我你要吧的就再]",
    re.ASCII,
)


def parse_preferences(text: str) -> PreferenceChanges:
    """Return {} unless all of `text` states preferences, which "the docs are in Chinese" does not."""
    remainder = normalize_text(text[: _MAX_LENGTH + 1])
    if len(remainder) > _MAX_LENGTH or not _PERSISTENCE_CUES.search(remainder):
        return {}
    changes: PreferenceChanges = {}
    for name, value, pattern in _PREFERENCE_PATTERNS:
        remainder, match_count = re.subn(pattern, " ", remainder)
        if match_count:
            changes.setdefault(name, value)
    return {} if re.search(r"\w", _FILLER_WORDS.sub(" ", remainder)) else changes


def apply_preferences(request: CommandRequest, changes: PreferenceChanges) -> Reply:
    preferences.update_preferences(request.session, request.principal, changes)
    language = cast(Language, changes.get("language") or request.language)
    confirmations = [
        translate_string(language, f"answer.prefers_{name}_{str(value).lower()}")
        for name, value in changes.items()
    ]
    return build_private_reply(" ".join(confirmations))


def reset_preferences(request: CommandRequest) -> Reply:
    preferences.reset_preferences(request.session, request.principal)
    return build_private_reply(request.translate_string("answer.prefers_nothing"))


def mute_suggestions(request: ActionRequest) -> Reply:
    return apply_preferences(request, {"suggestions": False})
