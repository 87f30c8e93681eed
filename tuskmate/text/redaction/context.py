"""Finds the value that a credential keyword refers to, in English, Chinese, configuration and code.

A value is a secret if its `Shape` reaches the minimum for the keyword's type and their `Relation`.
"""

import re
from bisect import bisect
from collections.abc import Iterator
from enum import IntEnum
from itertools import islice

from tuskmate.text.redaction.keywords import find_keywords, is_credential_name
from tuskmate.text.redaction.values import (
    MASK,
    MAX_CLASSIFIED_LENGTH,
    PATTERN_FLAGS,
    Shape,
    Span,
    classify_value,
    is_common_word,
    is_uncommon_word,
)


class Relation(IntEnum):
    """How explicitly the text links a value to a keyword."""

    LITERAL = 0  # password = "x", PASSWORD=x
    STATED = 1  # the password for the database is x.
    ADJACENT = 2  # set the password to x, PASSWORD_PROD = "x"
    NEARBY = 3  # password reset done, try x


# Per keyword type: the minimum value length, and the minimum shape for each `Relation` (None: never).
_THRESHOLDS: dict[str, tuple[int, tuple[Shape | None, ...]]] = {
    "password": (4, (Shape.WORD, Shape.NAME, Shape.NUMBERED_WORD, Shape.RANDOM)),
    "token": (8, (Shape.NAME, Shape.NUMBERED_WORD, Shape.HEXADECIMAL, Shape.RANDOM)),
    "key": (20, (Shape.HEXADECIMAL, Shape.HEXADECIMAL, Shape.RANDOM, None)),
    "account": (6, (Shape.RANDOM, Shape.RANDOM, Shape.RANDOM, Shape.RANDOM)),
}
_MAX_DISTANCE = 100  # characters between a keyword and its value
_MAX_CANDIDATES = 12
_MAX_KEYWORDS = 3
_MIN_AMBIGUOUS_TOKEN_LENGTH = 20

_ASSIGNMENT = re.compile(
    r"""(?P<suffix>[\w.-]{0,30}+) \\?["'`*\]]{0,2}
    (?: (?P<operator> [ \t\xa0]{0,20}+(?::[ ]?\w{1,10}[ ]?=|:=|=>|[:：＝]|=(?!=)) ) (?:\*{1,2}(?=[ ]))?
      | (?P<markup> >(?=[^<\n]{1,200}</) | [ ]value= | \r?\n[ +-]{1,40}value: )
      | (?P<call> \((?=["']) | (?<=["']),(?=[ ]?["'][^"'\n]{1,80}["']\)) ) )
    [ \t\xa0\u3000]{0,20}+ (?:\\(?="))?""",
    PATTERN_FLAGS,
)
# A password with quotes or brackets in it is recognized only if it is the last word of its line.
_LAST_WORD = re.compile(
    r"""(?=\S{0,40}\d)(?=\S{0,40}[!@\#$%^&*])(?!["'`*<])
    [!-+\--:<>-~À-ɏ]{6,40}+(?<![.)"'`*>])(?=[ ]*(?:\n|\Z))""",
    PATTERN_FLAGS,
)
# An unquoted value ends at whitespace, a quote, trailing punctuation or the next `&name=`.
_VALUE_CHARACTER = r"""(?:
    (?![.,;:?)}\]]{1,4}(?![!\#-&(-;=?-\[\]-_a-{}~]) | \\[nr]\b | [&,;](?:amp;)?[\w ]{1,30}=)
    [!\#-&(-;=?-_a-{}~０-９Ａ-Ｚａ-ｚ＠＃])"""
_VALUE = re.compile(
    rf"""(?<![A-Za-z0-9]')(?:(?<![A-Za-z0-9])|(?!'))["'`“‘「](?P<quoted>[^"'`”’」\r\n]{{1,200}}+)["'`”’」]
      | (?P<placeholder><[^<>\n]{{1,40}}>)
      | (?![:=,.;()/_-])(?P<unquoted>{_VALUE_CHARACTER}{{1,{MAX_CLASSIFIED_LENGTH}}}+)
      | (?P<path>[./_-]++[A-Za-z_.-]{{0,40}}+/[!-~]{{0,200}}+)""",
    PATTERN_FLAGS,
)
_VALUE_REMAINDER = re.compile(rf"{_VALUE_CHARACTER}*+", PATTERN_FLAGS)
_LONG_OPTION = re.compile(r"--[\w-]+ \Z")
_USER_NAME = re.compile(r"[A-Za-z][\w.-]{1,30}(?:@[\w.-]{1,40})?[/:](?![/:])", re.ASCII)
_USER_NAME_BEFORE = re.compile(r"[A-Za-z\d][ ]/[ ]\Z")

# The grammar between a keyword and its value. These are function words, which are closed classes.
_PREPOSITION = r"(?:for|of|on|in|at|from|by|with|under|via|as)"
_COPULA = r"""(?:\b(?:is|was|be|are)(?:[ ](?:now|still|just))? | 's(?:[ ]now)?
    | [:：=|→] | [-=]> | [ ][-–—] | 是 | (?<![改换设置])为)"""
_PADDING = r"""[\s:：*`"'>]*"""
_HEAD_NOUN = re.compile(
    rf"""[*`"']*[ ]?(?:(?:{_PREPOSITION}|to|is|was|has|will|should|here|below|now|i|we|you|that|[a-z]+ed)\b
      | 's | [^\w\s\u3400-\u9fff_-] | -[> ] | \s*\Z | \n
      | [是为就还也都已我你他她给发改换设如在用了]|重置|更新|修改|统一|默认|暂时|现在)""",
    PATTERN_FLAGS | re.IGNORECASE,
)
_ENDS_IN_COPULA = re.compile(rf"{_COPULA}{_PADDING}\Z", PATTERN_FLAGS | re.IGNORECASE)
_STARTS_WITH_COPULA = re.compile(rf"(?:[ ]is[ ]|[还就]?是)(?:(?!\b{_PREPOSITION}\b|在).)*", PATTERN_FLAGS)
_ENDS_IN_TARGET = re.compile(
    rf"(?:\b(?:to|use|try)|[成为用]了?|如下){_PADDING}\Z", PATTERN_FLAGS | re.IGNORECASE
)
_ENDS_IN_PREPOSITION = re.compile(rf"(?:\b{_PREPOSITION}(?:[ ]the)?|在)[ `]*\Z", PATTERN_FLAGS)
_ONLY_PADDING = re.compile(rf"{_PADDING}[+-]?[ ]*", PATTERN_FLAGS)
_CLAUSE_BREAK = re.compile(r"[,，;；]|\b(?:and|but)\b")
_SENTENCE_BREAK = re.compile(r"[.?!]\s|[。？！]")
_CLAUSE_END = re.compile(
    rf"""[ ]*(?:[\r\n,.;?|，。；！？、（(] | \Z
      | (?:{_PREPOSITION}|and|but|if|now|btw|please|thanks)\b | [请别哈啊哦吧了])""",
    PATTERN_FLAGS,
)
_LINE_END = re.compile(r"[ `]*(?:[\r\n#]|\Z)")
_PRECEDING_VALUE = re.compile(
    r"""(?<![!\#-&(-_a-~])(?P<value>[!\#-&(-_a-~]{6,}+)["'`]?[ ]?
    (?: (?:is|as)[ ](?:the|my|our|your)[ ](?:[\w-]+[ ]){0,3} | (?:<-+|←|\()[ ]?(?:[\w-]+[ ]){0,2}
      | (?:[就这]?是|这个|作为|当)[\w \u3400-\u9fff]{0,12} )\Z""",
    PATTERN_FLAGS,
)
_OTHER_ASSIGNMENT = re.compile(r"[A-Za-z_][\w.-]*=[^=]", re.ASCII)
_NEARBY_VALUE = {
    "password": re.compile(r"(?=.*\d)[^\\/ ]+"),
    "token": re.compile(r"[\w.+/=~-]+"),
    "account": re.compile(r"(?=.*\d)(?=.*[!@#$])[^\\/ ]+"),
}
_KEY_AT_LINE_START = re.compile(r"(?:\A|\n)[ \t+*-]*[\w.-]*\Z|[^\x00-\x7f]\Z", re.ASCII)
_LOOKUP_KEY = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-|\b[a-z]{4,}[:/_-]")  # a UUID, or named parts
_URL = re.compile(r"https?://[!#-&(-;=?-_a-{}~]++")
_QUERY_VALUE = re.compile(r"=((?:(?![.,)]{1,4}(?![!-~]))[!$%(-:?-_a-{}~])++=*)")
_LOGIN_URL = re.compile(r"user|login|account", re.IGNORECASE)
_MEETING_INVITATION = re.compile(
    r"meeting[ ]?(?:id|\Z)|/j/\d|[会入][议会][ ]?(?:[号:：]|id|\Z)", re.IGNORECASE
)


def find_values_near_keywords(text: str) -> Iterator[Span]:
    keywords = list(find_keywords(text))
    url_spans = [url.span() for url in _URL.finditer(text)] if keywords else []
    masked_until = 0
    for index, keyword in enumerate(keywords):
        if keyword.start() < masked_until:
            continue
        # Bounding the search by other keywords keeps the work per character constant in dense text.
        search_start = keywords[index - _MAX_KEYWORDS].end() if index >= _MAX_KEYWORDS else 0
        search_end = (
            keywords[index + _MAX_KEYWORDS].start() if index + _MAX_KEYWORDS < len(keywords) else len(text)
        )
        url_index = bisect(url_spans, keyword.span()) - 1
        if url_index >= 0 and keyword.start() < url_spans[url_index][1]:
            span = _find_query_value(text, keyword, url_spans[url_index][0])
        else:
            span = (
                _find_assigned_value(text, keyword)
                or _find_following_value(text, keyword, search_end)
                or _find_preceding_value(text, keyword, search_start)
            )
        if span and span[1] > span[0] and not _is_meeting_passcode(text, keyword, span):
            masked_until = span[1]
            yield span


def _find_query_value(text: str, keyword: re.Match[str], url_start: int) -> Span | None:
    """Return the secret in a query parameter. The code of a meeting or share link is not one."""
    value = _QUERY_VALUE.match(text, keyword.end())
    if value is None:
        return None
    name, preceding_url = keyword[0].lower(), text[max(url_start, keyword.start() - 200) : keyword.start()]
    is_whole_name = preceding_url.endswith(("?", "&", ";"))
    if keyword.lastgroup == "key" and not (is_whole_name and name in ("key", "ak")):
        return None
    if name in ("pwd", "passcode") and not _LOGIN_URL.search(preceding_url):
        return None
    is_secret = _is_secret(value[1], keyword, Relation.LITERAL) and not is_common_word(value[1])
    return value.span(1) if is_secret else None


def _find_assigned_value(text: str, keyword: re.Match[str]) -> Span | None:
    """Return the secret assigned to `keyword`; an empty span if a non-secret is; None for prose."""
    assignment = _ASSIGNMENT.match(text, keyword.end())
    value = assignment and _VALUE.match(text, assignment.end())
    if not (assignment and value):
        return None
    operator, suffix = assignment["operator"] or "", assignment["suffix"]
    is_quoted = bool(value["quoted"] or assignment["markup"])
    if suffix.lower().endswith("id"):
        return value.end(), value.end()
    is_environment_variable = operator == "=" and keyword[0].isupper()
    is_ambiguous = keyword[0] == "pass" and not is_quoted  # as in render_pass
    last_word = _LAST_WORD.match(text, assignment.end()) if keyword.lastgroup == "password" else None
    if last_word and _is_secret(last_word[0], keyword, Relation.NEARBY):
        return last_word.span()
    if suffix or assignment["call"] or is_ambiguous:
        relation = Relation.ADJACENT
    elif is_quoted:
        relation = Relation.LITERAL
    elif "=" in operator:
        is_code = operator != "=" or text.startswith((",", ")"), value.end())
        relation = Relation.STATED if is_code else Relation.LITERAL
    elif _is_configuration_line(text, keyword, value):
        relation = Relation.LITERAL
    else:
        relation = Relation.STATED
    span = _get_secret_span(text, keyword, value, relation, is_literal=is_environment_variable)
    is_final = not assignment["call"] and (is_quoted or suffix or is_ambiguous or "=" in operator)
    return span or ((value.end(), value.end()) if is_final else None)


def _is_configuration_line(text: str, keyword: re.Match[str], value: re.Match[str]) -> bool:
    """Return True for a line `key: value`, if `value` is a single uncommon word."""
    return bool(
        len(value[0]) >= 8
        and _LINE_END.match(text, value.end())
        and is_uncommon_word(value[0])
        and _KEY_AT_LINE_START.search(_get_preceding_text(text, keyword))
    )


def _find_following_value(text: str, keyword: re.Match[str], search_end: int) -> Span | None:
    """Return the first secret in the rest of the sentence, or alone on the next line."""
    start = keyword.end()
    search_end = min(search_end, start + _MAX_DISTANCE + 200)
    for value in islice(_VALUE.finditer(text, start, search_end), _MAX_CANDIDATES):
        gap = text[start : value.start()]
        if len(gap) > _MAX_DISTANCE or MASK in value[0] or keyword[0] in gap:
            break  # a repeated keyword starts its own search
        if keyword[0].isascii() and (not gap or (gap in "-_.)" and keyword.lastgroup != "password")):
            continue  # the remainder of the keyword's own word
        if len(value[0]) < (10 if value[0].isalpha() else 4):
            continue  # too short to be a secret in prose
        if "\n" in gap and not (
            _ONLY_PADDING.fullmatch(gap.partition("\n")[2]) and _LINE_END.match(text, value.end())
        ):
            break
        relation = _get_relation(text, gap, value)
        if relation is not None and (span := _get_secret_span(text, keyword, value, relation)):
            return span
    return None


def _get_relation(text: str, gap: str, value: re.Match[str]) -> Relation | None:
    """Classify `gap`, the text between a keyword and `value`. None means that they are unrelated."""
    is_direct = _ONLY_PADDING.fullmatch(gap)
    has_copula = _ENDS_IN_COPULA.search(gap)
    if _ENDS_IN_PREPOSITION.search(gap):
        return None
    if gap == " " and _LONG_OPTION.search(text, max(0, value.start() - 40), value.start()):
        return Relation.STATED
    if gap in ("-", "_", ".") or gap.strip() in ("?", "？", "==", "===", "!=", "!=="):
        return Relation.NEARBY
    if _SENTENCE_BREAK.search(gap):
        return Relation.NEARBY if has_copula or _ENDS_IN_TARGET.search(gap) else None
    if _USER_NAME_BEFORE.search(gap):
        return Relation.ADJACENT
    if not (is_direct or _HEAD_NOUN.match(gap)) or _CLAUSE_BREAK.search(gap):
        return Relation.NEARBY  # as in "password policy", the keyword is not what the sentence describes
    if has_copula or is_direct:
        is_string = value["quoted"] and not value[0].startswith("`")
        is_sql = gap == " " and text.startswith(";", value.end())
        if is_string and (is_sql or (has_copula and len(gap.split()) == 1 and len(gap) <= 6)):
            return Relation.LITERAL
        is_complete = _CLAUSE_END.match(text, value.end()) or (value[0].isdigit() and len(value[0]) >= 6)
        return Relation.STATED if is_complete or text.startswith(" -", value.end()) else Relation.ADJACENT
    if _ENDS_IN_TARGET.search(gap):
        return Relation.STATED if value[0].isdigit() and len(value[0]) >= 6 else Relation.ADJACENT
    is_predicate = _STARTS_WITH_COPULA.fullmatch(gap) and _LINE_END.match(text, value.end())
    return Relation.ADJACENT if is_predicate or "\n" in gap else Relation.NEARBY


def _find_preceding_value(text: str, keyword: re.Match[str], search_start: int) -> Span | None:
    """Return the secret in a phrase such as "x is the password"."""
    match = _PRECEDING_VALUE.search(text, max(search_start, keyword.start() - _MAX_DISTANCE), keyword.start())
    if match is None or not (_HEAD_NOUN.match(text, keyword.end(), keyword.end() + 20) or "这个" in match[0]):
        return None
    return match.span("value") if _is_secret(match["value"], keyword, Relation.ADJACENT) else None


def _get_secret_span(
    text: str, keyword: re.Match[str], value: re.Match[str], relation: Relation, *, is_literal: bool = False
) -> Span | None:
    if value["quoted"]:
        content = value["quoted"].removesuffix("\\")  # the closing quote is escaped in nested JSON
        is_secret = _is_secret(content, keyword, relation, is_literal=relation == Relation.LITERAL)
        return (value.start("quoted"), value.start("quoted") + len(content)) if is_secret else None
    if not value["unquoted"] or is_common_word(value[0]):
        return None
    start = value.start()
    has_user_name = _USER_NAME_BEFORE.search(text, max(0, start - 4), start) is not None
    is_login = keyword.lastgroup in ("password", "account") and relation != Relation.LITERAL
    user_name = _USER_NAME.match(value[0]) if is_login and not has_user_name else None
    if user_name and classify_value(user_name[0][:-1]) < Shape.RANDOM:
        start, has_user_name = start + user_name.end(), True
        relation = max(relation, Relation.ADJACENT)
    candidate = text[start : value.end()]
    if is_login and has_user_name and relation <= Relation.ADJACENT:
        is_secret = classify_value(candidate) in (Shape.NUMBERED_WORD, Shape.RANDOM)
    else:
        is_secret = _is_secret(candidate, keyword, relation, is_literal=is_literal)
    remainder = _VALUE_REMAINDER.match(text, value.end()) if is_secret else None
    return (start, remainder.end()) if remainder else None


def _is_secret(value: str, keyword: re.Match[str], relation: Relation, *, is_literal: bool = False) -> bool:
    """Compare `value` with the thresholds. `is_literal` is True if the syntax rules out a variable."""
    keyword_type = keyword.lastgroup or ""
    min_length, min_shapes = _THRESHOLDS[keyword_type]
    min_shape = min_shapes[relation]
    if keyword_type == "token" and (relation == Relation.NEARBY or value.isdigit()):
        min_length = _MIN_AMBIGUOUS_TOKEN_LENGTH
    if min_shape is None or len(value) < min_length:
        return False
    if relation != Relation.LITERAL and _OTHER_ASSIGNMENT.match(value):
        return False
    if relation == Relation.NEARBY and not _NEARBY_VALUE[keyword_type].fullmatch(value):
        return False
    if keyword_type != "password" and relation != Relation.LITERAL and "\\" in value:
        return False  # a regular expression or a Windows path
    if keyword_type == "key" and relation != Relation.LITERAL and _LOOKUP_KEY.search(value):
        return False
    return classify_value(value, is_literal=is_literal) >= min_shape and not is_credential_name(
        value, is_literal=is_literal
    )


def _is_meeting_passcode(text: str, keyword: re.Match[str], span: Span) -> bool:
    """Return True for the short passcode in a meeting invitation, which readers need to join."""
    value = text[span[0] : span[1]]
    return (
        keyword.lastgroup == "password"
        and value.isalnum()
        and len(value) <= 10
        and _MEETING_INVITATION.search(_get_preceding_text(text, keyword)) is not None
    )


def _get_preceding_text(text: str, keyword: re.Match[str]) -> str:
    return text[max(0, keyword.start() - _MAX_DISTANCE) : keyword.start()]
