"""Finds the English and Chinese words that name a credential."""

import re
import string
from collections.abc import Iterator

from tuskmate.text.redaction.values import PATTERN_FLAGS, Shape, classify_value

# The name of the group that matches is the keyword's type. "key" and "account" have other common meanings.
_KEYWORD = re.compile(
    r"""(?:
        (?P<password> pass(?:word|wd|phrase|code) | pwd | (?<![a-z])(?:pw|psw|psk) | (?<=[_.])pass
          | (?<=require)pass | (?<![a-z])pass(?=["']?[ ]?[=:])
          | (?<![a-z])pin(?=[ ]?(?:[:：=码是]|is\b|code\b))
          | identified[ ]by(?=[ ]["']) | 密[码碼] | 口令 | 授权码 )
      | (?P<token> (?<!\[)secret(?:[ _-]?(?:access[ _-]?)?key)? | token | bearer | [密秘私]钥 | 密鑰 | 令牌
          | (?:api|access|private|encrypt(?:ion)?|signing|app|account|master|licen[sc]e)[ _-]?key )
      | (?P<key> (?<!public.)(?<!public)(?<!pub)key | (?<![a-z])(?:[as]k|auth|session(?:_?id)?(?==))
          | 凭[证据] )
      | (?P<account> (?<![a-z])(?:cred(?:ential)?s?|log[ ]?in|pass) | [账帐][号户] | 登[录陆] )
    )(?:(?<![a-z])|(?-i:(?![a-z])))""",
    PATTERN_FLAGS | re.IGNORECASE,
)
# Matches the start of every `_KEYWORD` in lowercase text, and is several times faster to search for.
_KEYWORD_START = re.compile(
    r"""p(?:ass|w|s[wk]|in) | identified | se(?:cret|ssion) | sk\b | token | bearer | key | cred | log[ ]?in
      | a(?:k\b|uth|(?:pi|pp|ccess|ccount)[ _-]?key) | private | encrypt | signing | master | licen
      | 密 | 秘 | 私 | 口 | 令 | 授 | 凭 | 账 | 帐 | 登""",
    PATTERN_FLAGS,
)
_ASCII_LOWERCASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_IDENTIFIER = re.compile(r"[\w -]+", re.ASCII)
_PASCAL_CASE = re.compile(r"(?:[A-Z][a-z\d]+){2,}")


def find_keywords(text: str) -> Iterator[re.Match[str]]:
    lowercase_text, offset = text.lower(), 0
    if len(lowercase_text) != len(text):  # "İ" lowercases to two characters, which would shift offsets
        lowercase_text = text.translate(_ASCII_LOWERCASE)
    while start := _KEYWORD_START.search(lowercase_text, offset):
        keyword = _KEYWORD.match(text, start.start())
        offset = keyword.end() if keyword else start.start() + 1
        if keyword:
            yield keyword


def is_credential_name(value: str, *, is_literal: bool = False) -> bool:
    """Return True if `value` is a variable or a label that names a credential, such as `new_password2`.

    If `is_literal` is True, a PascalCase `value` is not a type name, so it counts as a password.
    """
    return (
        _IDENTIFIER.fullmatch(value) is not None
        and not (is_literal and _PASCAL_CASE.fullmatch(value))
        and any(keyword.lastgroup != "account" or keyword[0] == value for keyword in find_keywords(value))
        and classify_value(value) <= Shape.NAME
    )
