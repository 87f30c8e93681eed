"""Rule-based analysis of a query: its sentence type, its subject and its anaphora."""

import re
from datetime import datetime

from tuskmate.storage.models.records import Kind
from tuskmate.text.dates import Period, find_period
from tuskmate.text.glossary import extract_concepts
from tuskmate.text.normalization import ends_in_question_mark, normalize_text
from tuskmate.text.record_keys import find_keys
from tuskmate.text.tokenization import extract_terms

PREFIX_LENGTH = 500  # characters analyzed; enough to determine the sentence type
MAX_DEPENDENT_SUBJECT_WORDS = 2  # a question with a longer subject is self-contained
LAST_ORDINAL = -1


def _compile_alternatives(english: str, chinese: str = "") -> re.Pattern[str]:
    """Compile whitespace-separated alternatives, with "_" for a space. `english` ones match whole words."""
    word_patterns, substring_patterns = (
        sorted(alternatives.split(), key=len, reverse=True) for alternatives in (english, chinese)
    )
    return re.compile(
        "|".join([rf"\b(?:{'|'.join(word_patterns)})\b", *substring_patterns]).replace("_", " "), re.ASCII
    )


# Phrases that ask for an attribute of any subject, by the record kinds that hold it.
_PATTERNS_BY_KINDS = {
    (Kind.OWNER, Kind.TASK): _compile_alternatives(
        "own(?:s|ed|ers?)? responsible in_charge assigned assignee handl(?:es|ing) (?:working|works)_on",
        "负责人? 谁来?[做管跟]进? 归谁 找谁 谁在[做管跟]",
    ),
    (Kind.TASK,): _compile_alternatives(
        "due deadline eta by_when finish(?:ed)? done ready", "截止 期限 到期 完成 做完 交付"
    ),
    (Kind.DECISION,): _compile_alternatives(
        "decided? decisions? agreed? settled? cho(?:ose|se|sen)", "决定 决策 定过 定了 定的 敲定 定下来?"
    ),
    (Kind.SUMMARY,): _compile_alternatives(
        """happen(?:ed|ing) going_on overview progress lately recently discuss(?:ed|ing)? talk(?:ed|ing)
        catch_me_up highlights""",
        "发生了? 进展 概况 最近 近况 [聊忙]了?些?什么 讨论了",
    ),
}
_GENERIC_WORDS = _compile_alternatives(
    """ok(?:ay)? please tell show explain mean[st]? know remind say says said exactly details? else reasons?
    status ones? thing long much many take still now yet ever really sure true current(?:ly)? date time
    confirm(?:ed|s)? approved? propos(?:ed|al) ma[dk]e changed? since source link risks? downsides?
    alternatives? options? rejected instead elaborate happens? next get go come
    (?:this|our|the)_(?:project|team)""",
    """为什么 为啥 什么 时候 怎么样? 如何 多久 多少 哪[个些里儿天]? 几[号点] 何时 是不是 有没有 是否 我们 咱们
    [这那][个些件条项样么]? 请问 告诉 说说 讲讲 展开 详细 具体 一下 一?点 原因 理由 状态 进度 时间 日期 现在
    目前 当时 后来 然后 确认 批准 提出 来源 链接 风险 缺点 其他 别的 意思 事[情儿]? 还有
    [这本]个?项目
    [的了是吗呢吧啊呀嘛谁啥它他她我你在有要还又再都就能会由]""",
)
_ANAPHOR = _compile_alternatives(
    r"""its?(?!.*\b(?:to|that)_\w) they them their he she him her his
    th(?:at|is|ose|ese)(?!_(?:week|month|year|morning|quarter|sprint|project|team|channel)|(?:_\S+){3})""",
    "(?<!其)[它他她] [这那][个件条项事些](?!月|星期|季度|项目|群) 上面 刚才",
)
_CONTINUATION = re.compile(r"^(?:(?:and|but|also|so|what about|how about)\b|那|还有)|呢[ ?!.。~]*$", re.ASCII)
_QUESTION_PREFIX = _compile_alternatives(
    r"""wh(?:at|o|om|ose|en|ere|y|ich)s? how is are was were do does did can could should would will has have
    any[a-z]* tell show find search look list give remind explain describe help""",
    "请 帮 麻烦 查 找 搜 告诉 介绍 说说 讲讲 列 看看 给我",
)
_QUESTION_MARKER = _compile_alternatives(
    "(?:want|like|need)_to_know ^i_need wonder(?:ing)? looking_for",
    r"""\?(?!\w+=) [吗呢么][!.。~]*$ 什么 怎么 怎样 为啥 如何 多少 多久 哪 谁 啥 几[号点个天] 是否 想知道
    (?P<verb>.)[不没](?P=verb)""",
)
POLITE_PREFIX = "(?:please|can you|could you) |请(?!问)|帮我|麻烦"
_PREAMBLE = re.compile(r"^(?:(?:and|so|but|ok|hey|hi|please)[ ,]+)*")
_YES_NO_MARKER = re.compile(r"^(?:did|have|has|had|was|is)\b|吗[ ?!.。~]*$|有没有|是否|了没", re.ASCII)
_PREDICATE = _compile_alternatives(
    "is are am was were has have uses? will runs? lives? i'm we're it's", "是 叫 在 用"
)
_CLAUSE = _compile_alternatives(
    "i we fyi btw [a-z]{2,}ed must should can(?:not|'t)? [a-z]+n't", "[了要会我,] 已经 [.。!]$"
)
_WORD = re.compile(r"[\u3400-\u9fff]{1,2}|[a-z0-9][\w'./-]*", re.ASCII)

_ORDINAL_INDEXES = {
    **{word: index for index, word in enumerate(["first", "second", "third", "fourth", "fifth", "sixth"], 1)},
    **{word: index for index, word in enumerate("一二三四五六七八九", 1)},
    "last": LAST_ORDINAL,
    "最后一": LAST_ORDINAL,
    "former": 1,
    "前者": 1,
    "latter": 2,
    "后者": 2,
}
_ORDINAL = re.compile(
    r"\b(?:the )?(first|second|third|fourth|fifth|sixth|last|former|latter|\d(?=st|nd|rd|th))(?:st|nd|rd|th)?"
    r"(?: (?:one|option|item)\b|(?=[ ?!.。~]*$))"
    r"|(?:\b(?:option|number) |#|^|^选 ?)(\d)(?=[ ?!.。~]*$)"
    r"|选?第 ?([一二三四五六七八九\d]) ?(?:[个条项位]|(?=[ ?!.。~]*$))|(最后一)[个条项位]|(前者|后者)",
    re.ASCII,
)


def extract_subject(text: str) -> str:
    """Return the subject of `text`: "login sessions" for "who decided on login sessions?"."""
    remainder = _normalize_prefix(text)
    for pattern in (_ORDINAL, *_PATTERNS_BY_KINDS.values(), _GENERIC_WORDS):
        remainder = pattern.sub(" ", remainder)
    words = re.findall(r"[\w'./-]+", remainder)
    return " ".join(word for word in words if extract_terms(word) and (len(word) > 1 or word.isascii()))


def extract_subject_and_period(text: str, now: datetime) -> tuple[str, Period | None]:
    period = find_period(text[:PREFIX_LENGTH], now)
    return extract_subject(text.replace(period.text, " ") if period else text), period


def extract_subject_terms(text: str) -> set[str]:
    return extract_concepts(extract_subject(text))


def detect_requested_kinds(text: str) -> list[Kind]:
    """Return the record kinds that the keywords in `text` ask for."""
    return [
        kind
        for kinds, pattern in _PATTERNS_BY_KINDS.items()
        if pattern.search(_normalize_prefix(text))
        for kind in kinds
    ]


def parse_ordinal(text: str) -> int | None:
    """Return the 1-based list index that `text` names, `LAST_ORDINAL` for the last item, or None."""
    match = _ORDINAL.search(_normalize_prefix(text))
    ordinal = match and next(filter(None, match.groups()))
    return (_ORDINAL_INDEXES.get(ordinal) or int(ordinal)) if ordinal else None


def is_only_ordinal(text: str) -> bool:
    return parse_ordinal(text) is not None and not extract_subject(text) and not detect_requested_kinds(text)


def has_anaphora(text: str) -> bool:
    """Return True if `text` has a referring expression, such as "that" or 第二个."""
    return bool(_ANAPHOR.search(_normalize_prefix(text))) or parse_ordinal(text) is not None


def is_context_dependent(text: str) -> bool:
    """Return True if `text` cannot be interpreted without the preceding conversation."""
    if find_keys(text[:PREFIX_LENGTH]):
        return False
    word_count = len(_WORD.findall(extract_subject(text)))
    if has_anaphora(text):
        return word_count <= MAX_DEPENDENT_SUBJECT_WORDS
    if Kind.SUMMARY in detect_requested_kinds(text):
        return False
    return word_count == 0 or (
        word_count <= MAX_DEPENDENT_SUBJECT_WORDS and bool(_CONTINUATION.search(_normalize_prefix(text)))
    )


def is_question(text: str) -> bool:
    """Return True if `text` is a question or a request, with or without a question mark."""
    prose = _PREAMBLE.sub("", _normalize_prefix(text.partition("```")[0]))
    return bool(_QUESTION_PREFIX.match(prose) or _QUESTION_MARKER.search(prose)) or ends_in_question_mark(
        text
    )


def is_plain_question(text: str) -> bool:
    """Return True for "T-3 done?", and False for "can you mark T-3 done?" and "/done T-3"."""
    return is_question(text) and not re.match(f"/|{POLITE_PREFIX}", _normalize_prefix(text))


def is_yes_no_question(text: str) -> bool:
    return bool(_YES_NO_MARKER.search(_normalize_prefix(text)))


def is_statement(text: str) -> bool:
    """Return True if `text` is a declarative sentence, rather than a question or search keywords."""
    normalized_text = _normalize_prefix(text)
    word_count = len(_WORD.findall(normalized_text))
    return not is_question(text) and bool(
        (word_count >= 3 and _PREDICATE.search(normalized_text))
        or (word_count >= 6 and _CLAUSE.search(normalized_text))
    )


def _normalize_prefix(text: str) -> str:
    return normalize_text(text[:PREFIX_LENGTH])
