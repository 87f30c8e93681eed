"""Finds secrets that are recognizable by format alone: provider tokens, webhook URLs and private keys."""

import json
import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

import re2

from tuskmate.text.redaction.values import PATTERN_FLAGS, Span, is_random

# Formats that token_formats.json lacks, or matches only at one exact length. RE2 syntax.
_ADDITIONAL_PATTERNS = (
    r"(?:^|[=:])((?:[tua]|ur)-[\w.]{29,}\w)",  # Feishu access tokens
    r"(?:https?://)?open\.(?:feishu\.cn|larksuite\.com)/open-apis/bot(?:/v2)?/hook/[\w-]{8,}",
    r"\b(?:LTAI|AKID|AKLT|AKIA|ASIA)[A-Za-z0-9]{12,}",  # Alibaba, Tencent, Volcengine and AWS key ids
    r"\bSEC[0-9a-f]{64}",  # DingTalk signing secrets
    r"\b(?:sk-|hf_|whsec_|AIza|ya29\.|GOCSPX-)[\w-]{20,}",  # sk- is used by most LLM providers
    r"\b(?:xox[a-z](?:\.xox[a-z])?|xapp|xwfp)-[\w-]{8,}",
    r"(?:https?://)?(?:hooks\.slack(?:-gov)?\.com/[a-z]+|discord(?:app)?\.com/api/webhooks)/[\w/-]{8,}",
    r"\beyJ[\w-]{8,}\.eyJ[\w-]{5,}\.[\w-]*",  # JWT
    r"(?:^|bot|=)(\d{8,10}:AA[\w-]{30,})",  # Telegram
)
_LITERAL_PREFIX = re.compile(r"(?:\(\?i\))?(?:\\b)?\(?([a-z][a-z0-9_-]{2,}[_-])")
_MIN_TOKEN_LENGTH = 16
_CANDIDATE = re.compile(r"(?<!\w)[\w$][\w.~+/=$:-]{14,}[\w=-]", re.ASCII)
_UPPERCASE_OR_DIGIT = re.compile(r"[A-Z0-9]")
_TOKEN_REMAINDER = re.compile(r"[\w-]*", re.ASCII)
_AWS_KEY_ID = re.compile(r"A[KS]IA[A-Z0-9]{16}")

_KEY_BEGIN = r"-----BEGIN[A-Z0-9 ]{1,20}PRIVATE[ ]KEY(?:[ ]BLOCK)?-----"
_KEY_END = _KEY_BEGIN.replace("BEGIN", "END")
_KEY_GAP = r"""(?:[\s"'>+,]|-(?!----[BE])|\\[nr]){0,40}+"""
_KEY_LINES = rf"(?:{_KEY_GAP}(?:[A-Za-z0-9+/=]{{20,}}+(?![.\w])|(?:Proc-Type|DEK-Info):[ ][\w,-]+))++"
_KEY_WITH_HEADER = re.compile(
    rf"{_KEY_BEGIN}(?:(?:(?!-----[BE]|\n@@|\ndiff[ ])[^(){{}}])*+{_KEY_END} | {_KEY_LINES})", PATTERN_FLAGS
)
_KEY_WITHOUT_HEADER = re.compile(
    rf"""(?<![\w+/=])(?=[A-Za-z0-9+/]{{20}})
    {_KEY_LINES}(?P<footer>{_KEY_GAP}[\w+/=]*+{_KEY_GAP}{_KEY_END})?""",
    PATTERN_FLAGS,
)
_BASE64_RUN = re.compile(r"[A-Za-z0-9+/]{10}")


def find_tokens(text: str) -> Iterator[Span]:
    """Match each run of token characters separately, so that any punctuation or script delimits a token."""
    if max(map(len, text.split()), default=0) < _MIN_TOKEN_LENGTH:
        return
    for candidate in _CANDIDATE.finditer(text):
        if not _UPPERCASE_OR_DIGIT.search(candidate[0]):
            continue
        token_filter, offset = _load_token_filter(), candidate.start()
        for pattern_index in token_filter.Match(candidate[0]) or ():
            pattern, end = token_filter.re(pattern_index), 0
            for match in pattern.finditer(candidate[0]):
                group = 1 if pattern.groups and len(match[1] or "") >= len(match[0]) / 2 else 0
                token = match[group]
                if offset + match.start(group) >= end and (
                    is_random(token[-60:]) or _AWS_KEY_ID.match(token)
                ):
                    remainder = _TOKEN_REMAINDER.match(text, offset + match.end(group))
                    end = remainder.end() if remainder else offset + match.end(group)
                    yield offset + match.start(group), end


def find_private_keys(text: str) -> Iterator[Span]:
    """Find PEM private keys, including those whose header or footer is cut off."""
    if "PRIVATE KEY" in text:
        keys = [match.span() for match in _KEY_WITH_HEADER.finditer(text) if _BASE64_RUN.search(match[0])]
        yield from keys or (match.span() for match in _KEY_WITHOUT_HEADER.finditer(text) if match["footer"])


@cache
def _load_token_filter() -> re2.Filter:
    """Compile the patterns on first use, which keeps importing this package fast."""
    catalog = json.loads(files(__package__).joinpath("token_formats.json").read_text(encoding="utf-8"))
    patterns = list(catalog["patterns"].values())
    # A truncated token, or one whose provider changed its length, still has the catalog's prefix.
    prefixes = sorted({match[1] for pattern in patterns if (match := _LITERAL_PREFIX.match(pattern))})
    options = re2.Options()
    options.log_errors = False
    token_filter = re2.Filter()
    for pattern in (*patterns, *_ADDITIONAL_PATTERNS, rf"\b(?:{'|'.join(prefixes)})[\w-]{{16,}}"):
        token_filter.Add(pattern, options)
    token_filter.Compile()
    return token_filter
