"""English and Chinese date vocabulary, and text normalization for the grammar."""

import re
from collections.abc import Iterable


def _number_synonyms(synonyms: str, *, first: int) -> dict[str, int]:
    groups = enumerate(synonyms.split(), first)
    return {word: number for number, group in groups for word in group.split("|")}


def _map_synonyms(**synonyms: str) -> dict[str, str]:
    return {word: canonical_name for canonical_name, group in synonyms.items() for word in group.split("|")}


def build_alternation(words: Iterable[str]) -> str:
    """Return a pattern that matches any of `words`, longest first."""
    return "(?:" + "|".join(sorted(map(re.escape, words), key=len, reverse=True)) + ")"


WEEKDAYS = _number_synonyms(
    "monday|mon|一|1 tuesday|tues|tue|二|2 wednesday|weds|wed|三|3 thursday|thurs|thur|thu|四|4 "
    "friday|fri|五|5 saturday|sat|六|6 sunday|sun|日|天|7",
    first=0,
)
MONTHS = _number_synonyms(
    "january|jan february|feb march|mar april|apr may june|jun july|jul august|aug "
    "september|sept|sep october|oct november|nov december|dec",
    first=1,
)
SEASONS = _number_synonyms("spring|春 summer|夏 autumn|fall|秋 winter|冬", first=1)
NAMED_DAYS = {
    **_number_synonyms(
        "大前天 前天 yesterday|昨天|昨日|昨晚 today|tonight|今天|今日|今晚|今早|今儿 "
        "tomorrow|tomorow|tmrw|tmr|明天|明日|明早|明晚|明儿|今明两天 后天 大后天",
        first=-3,
    ),
    **dict.fromkeys(["this morning", "this afternoon", "this evening"], 0),
    "day before yesterday": -2,
    "last night": -1,
    "day after tomorrow": 2,
}
ORDINALS = _number_synonyms("first|1st second|2nd third|3rd fourth|4th", first=1) | {"last": -1}
SHIFTS = _number_synonyms("上上|前 last|previous|上|去 this|current|本|这|今 next|下|明 下下|后", first=-2)
UNITS = _map_synonyms(
    minute="minute|min|m|分钟",
    hour="hour|hr|h|小时|钟头",
    day="day|d|天|日",
    workday="business day|working day|work day|workday|工作日",
    week="week|wk|w|eow|周|星期|礼拜",
    fortnight="fortnight",
    month="month|mo|eom|月",
    quarter="quarter|eoq|季度",
    year="year|yr|eoy|年",
)

_ENGLISH_NUMBERS = {
    **_number_synonyms(
        "one|a|an two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen",
        first=1,
    ),
    **dict.fromkeys(["a couple of", "a couple", "couple of"], 2),
    "twenty": 20,
    "twenty-one": 21,
    "twenty-four": 24,
    "thirty": 30,
}
_CHINESE_DIGITS = str.maketrans("〇零一二两俩三四五六七八九", "0012223456789")
COUNT = rf"(?:\d{{1,3}}|{build_alternation(_ENGLISH_NUMBERS)})"
NUMERAL = r"(?:\d{1,3}|[一二三四五六七八九]?十[一二三四五六七八九]?|[一二两俩三四五六七八九])"


def parse_number(word: str) -> int:
    """Parse `word` as digits, an English number word or Chinese numerals (二十三, 二〇二七)."""
    if word in _ENGLISH_NUMBERS:
        return _ENGLISH_NUMBERS[word]
    tens, ten_character, ones = word.translate(_CHINESE_DIGITS).partition("十")
    return int(tens or 1) * 10 + int(ones or 0) if ten_character else int(tens)


_FULL_WIDTH = {code: ord(chr(code - 0xFEE0).lower()) for code in range(0xFF01, 0xFF5F)}
_LOWER_CASE = {code: code + 32 for code in range(ord("A"), ord("Z") + 1)}
_VARIANTS = str.maketrans("週禮個後號兩這內過來點時鐘與\u3000\xa0\t’–", "周礼个后号两这内过来点时钟与   '-")
_TRANSLATION_TABLE = _FULL_WIDTH | _LOWER_CASE | _VARIANTS
_NOT_PROSE = re.compile(r"https?://[!-~]+|```.*?```|(?<![\w.-])@[\w.-]+", re.ASCII | re.DOTALL)


def normalize_date_text(text: str) -> str:
    """Return `text` in lower case, half width and simplified Chinese, with offsets unchanged.

    URLs, code blocks and mentions are masked with NULs.
    """
    return _NOT_PROSE.sub(lambda match: "\0" * len(match[0]), text.translate(_TRANSLATION_TABLE))
