"""The patterns of date phrases, and the scanner that applies them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from tuskmate.text.dates import resolvers
from tuskmate.text.dates.lexicon import COUNT, MONTHS, NAMED_DAYS, NUMERAL, ORDINALS, UNITS, build_alternation
from tuskmate.text.dates.spans import ReferenceTime, TimeSpan

Resolver = Callable[[resolvers.MatchGroups, ReferenceTime], TimeSpan]


def _build_lookbehind(words: str) -> str:
    """Return a pattern that matches after any of the space-separated `words`, or at the start of the text."""
    return "(?:^|" + "|".join(rf"(?<=\b{word}[ :-])" for word in words.split()) + ")"


_CUED = _build_lookbehind(
    "by due on in of since during before after until till from to for and between early mid late"
)
_DAY_NAMES = "(?:mon|tues|wednes|thurs|fri|satur|sun)day|mon|tues?|weds?|thu(?:rs?)?|fri"
# Subpatterns, referenced in the rules as <NAME>. A space in a rule is optional.
_SUBPATTERNS = {
    "CUED": _CUED,
    "DUE_CUE": _build_lookbehind("due eta deadline") + "(?<=.)",
    "SLASH_CUE": "(?:"
    rf"{_build_lookbehind('by due on since before after until from to is deadline eta eod target')}"
    r"|(?<=[止到在于晚迟:]))",
    "SLASHED": r"(?!24/7|1/[234](?! ?[之以]?前) ?[a-z的])(?P<first>[0-3]?\d)/(?P<second>[0-3]?\d)(?! of\b)",
    "DAY_ENDS": r"(?![ -](?!(?:at|and|or|so|to|please|pls|if|for|we|i|eod|then)\b)[a-z])",
    "SEASON": r"(?P<season>spring|summer|autumn|fall|winter)",
    "STOP": r"(?![ ]?[a-z0-9])",
    "NAME": rf"(?P<name>{build_alternation(NAMED_DAYS)})",
    "WEEKDAY": rf"(?P<weekday>{_DAY_NAMES}|"
    rf"{_build_lookbehind('by due on this next last until since')}(?:sat|sun)(?![ ]\d))",
    "ON_DAY": rf"(?:(?:(?:this|next)[ ])?(?:{_DAY_NAMES}|sat|sun)\b[., (]{{1,3}})?",
    "MONTH": rf"(?P<month>{build_alternation(MONTHS)})\b",
    "DAY": r"(?P<day>\d\d?)(?:st|nd|rd|th)?",
    "YEAR": r"(?P<year>(?:19|20)\d\d)",
    "IN_YEAR": r"(?:,?[ ]?(?:of[ ])?(?:(?P<year>(?:19|20)\d\d)|(?P<shift>last|this|next)[ ]year))",
    "SHIFT": r"(?P<shift>this|next|last|previous|current)",
    "BARE_SHIFT": r"(?:(?:this[ ])?(?P<bare_shift>this|next|last|coming|past)[ ])",
    "PERIOD": r"(?P<unit>week|month|quarter|year)",
    "COUNT": rf"(?:\d\d?(?:-|[ ]to[ ]|[ ]or[ ]))?(?P<count>{COUNT})",
    "UNIT": rf"(?P<unit>{build_alternation(unit for unit in UNITS if unit.isascii() and len(unit) > 1)}"
    r"|(?<=\d)[hdw])s?",
    "ZH_SHIFT": r"(?P<shift>(?<![一线])下下?|(?<![线马晚早加以])上上?|(?<![版成脚基])本|这)一?个?",
    "ZH_WEEK": r"(?:周(?![期报会边围年转])|星期|礼拜)",
    # 下周一定 is "next week for sure", and 本周三个 is "three this week".
    "ZH_WEEKDAY": r"(?P<weekday>一(?![定起直些共般样]|下(?![午班]))|日(?![志报程常])|天(?![气天])"
    r"|[二三四五六]|[1-7](?![\d月号:]))(?![个次])",
    "ZH_ON_DAY": r"(?:[ ,(]{0,2}(?:周|星期)[一二三四五六日天]\)?)?",
    "ZH_YEAR": r"(?:(?:(?P<year>(?:19|20)?\d\d|[一二][〇零九][〇零一二三四五六七八九]{2})"
    r"|(?P<shift>[前去今明后]))[ ]?年的?)",
    "ZH_MONTH": rf"(?P<month>{NUMERAL})[ ]?月份?",
    "ZH_DAY": rf"(?P<day>{NUMERAL})",
    "ZH_LENGTH": rf"(?:(?:\d\d?[-~到至]|两(?=三))?(?P<count>{NUMERAL})[ ]?个?)?(?P<half>半个?(?=[天月年小]))?"
    r"(?<=[\d 一二两俩三四五六七八九十个半])"
    r"(?P<unit>分钟|小时|钟头|工作日|天|日(?=之?内|后)|周|星期|礼拜|(?<=[个半])月|年)",
}

# Each resolver, with the patterns that it handles.
_COMMON_RULES: dict[Resolver, list[str]] = {
    resolvers.resolve_named_day: [
        r"(?!(?<=[以之然最今此随])后天|(?<=[之以目当提])前天)<NAME>(?!志|头条)",
        rf"(?P<weeks>{COUNT}) weeks? from <NAME>",
    ],
    resolvers.resolve_weekday: [
        r"<BARE_SHIFT>?<WEEKDAY>(?P<after_next> after next)?",
        r"(?:next )?<WEEKDAY>,? (?:of )?<SHIFT> week",
        r"<SHIFT> week(?:'s|,)? (?:on |by )?<WEEKDAY>",
        rf"(?P<weeks>{COUNT}) weeks? (?:from|on) <WEEKDAY>",
        r"(?:<ZH_SHIFT>|(?<![每两]))<ZH_WEEK>(?:的?<ZH_WEEK>)?<ZH_WEEKDAY>",
    ],
    resolvers.resolve_weekend: [r"(?:<SHIFT>|the) weekend", r"(?:<ZH_SHIFT>|(?<!每))周周?末"],
    resolvers.resolve_calendar_unit: [
        r"<SHIFT> <PERIOD>(?![ ]of\b)",
        r"<PERIOD>(?P<after_next> after next)",
        r"(?:(?<=end[ ]of[ ])|(?<=last[ ]day[ ]of[ ])|(?<=start[ ]of[ ])|(?<=mid[ -]))(?:the )?<PERIOD>",
        r"<PERIOD>[ -]end",
        r"(?P<unit>eo[wmqy])",
        r"<ZH_SHIFT>(?P<unit>周(?![期边围])|星期|礼拜|月|季度)",
        r"(?<![之以目提然最])(?P<shift>[前去今明后本])(?P<unit>年)",
        r"(?<![每个半])(?P<unit>月|年|季度|周(?=内))(?=[底末内]|中(?!国))",
    ],
    resolvers.resolve_calendar_date: [
        r"<ON_DAY><YEAR>(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)(?:t[\d:]+z?)?",
        r"<YEAR>[-/](?P<month>0[1-9]|1[0-2])",
        r"<ON_DAY><MONTH>\.? (?:the )?<DAY><IN_YEAR>?",
        r"<ON_DAY>(?:the )?<DAY>(?: of |[ -]?)(?!(?<=\d[ ])may[ ](?!at|and|to)[a-z])<MONTH><IN_YEAR>?",
        r"<MONTH><IN_YEAR>",
        r"(?:<CUED>(?!may[ ](?:i|we|be|not|have)\b|(?<!of[ ])(?<!in[ ])jan\b)"
        r"|(?=\w+(?:uary|ber)|july))<MONTH>",
        r"(?!this[ ]may)<BARE_SHIFT><MONTH>",
        r"<ZH_YEAR>? <ZH_MONTH>(?: <ZH_DAY>(?: [日号]|(?![\d个])))?<ZH_ON_DAY>",
        r"(?P<month>\d\d?)[./-](?P<day>\d\d?)[日号]<ZH_ON_DAY>",
        r"(?<![a-z][ ])(?P<month>1[0-2]|0?[1-9])[.-](?P<day>[1-3]\d)(?= [之以]?前(?![端台的]))",
    ],
    resolvers.resolve_unordered_date: [
        r"<ON_DAY>(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)<YEAR>",
        r"<ON_DAY>(?P<first>\d\d?)/(?P<second>\d\d?)/(?P<year>\d\d)",
        r"(?:<SLASH_CUE>|(?=0\d/|\d\d?/0\d|[\d/]{3,5} [之以]?前))<ON_DAY><SLASHED>",
    ],
    resolvers.resolve_day_of_month: [
        r"<ON_DAY>the (?P<day>\d\d?)(?:st|nd|rd|th)(?:(?: of)? <SHIFT> month|<DAY_ENDS>)",
        r"<CUED><ON_DAY>(?P<day>\d\d?)(?:st|nd|rd|th)(?:(?: of)? <SHIFT> month|<DAY_ENDS>)",
        r"<ZH_SHIFT>月的? <ZH_DAY> [日号]",
        r"(?<![第月])<ZH_DAY> (?:号(?![机线楼位门厅服节会仓库房店方文码])|日(?=[之以]?前))<ZH_ON_DAY>",
    ],
    resolvers.resolve_nth_weekday: [
        rf"(?P<ordinal>{build_alternation(ORDINALS)}) <WEEKDAY> (?:of|in) "
        r"(?:<MONTH>|(?:the|<SHIFT>) (?P<unit>month))"
    ],
    resolvers.resolve_last_workday: [
        r"last (?:working|business|work) day of (?:<MONTH>|(?:the|<SHIFT>) (?P<unit>month))",
        r"(?:<ZH_SHIFT>)?(?P<unit>月)底?的?最后一个工作日",
    ],
    resolvers.resolve_quarter: [
        r"q(?P<quarter>[1-4])<IN_YEAR>?",
        r"<ZH_YEAR>? (?:第?(?=.季度)|q)(?P<quarter>[1-4一二三四])(?:季度)?",
    ],
}
_FUTURE_RULES: dict[Resolver, list[str]] = {
    resolvers.resolve_future_offset: [
        r"(?:in|within|next) (?:the next |about )?<COUNT> <UNIT>",
        r"(?:within the (?:next )?|in (?P<half>half) an )(?P<unit>hour)",
        r"<COUNT> <UNIT> (?:from (?:now|today)|later)",
        r"<COUNT> (?P<unit>(?:business|working)[ ]day|workday)s?",
        r"next (?P<unit>(?:business|working)[ ]day|workday)",
        r"(?:<DUE_CUE>|^(?=.{1,16}$))<COUNT> <UNIT>",
        r"<ZH_LENGTH>(?:[之以]?[内后](?![未没])|(?<=工作日)|(?=搞定|完成))",
        r"(?:(?<![超不])过|未来|接下来|这(?=两天))<ZH_LENGTH>",
        r"下一?个(?P<unit>工作日)",
    ],
    resolvers.resolve_time_of_day: [
        r"eod|cob|eob|end of (?:the )?(?:work)?(?:day|business|play)|close of business|下班之?前",
        r"(?:by|before) (?:noon|lunch|midnight|(?P<morning_hour>\d\d?)(?::\d\d)? am|\d\d?(?::\d\d| pm)+)",
        rf"(?:(?:早上|上午)(?P<morning_hour>{NUMERAL})点|{NUMERAL}点|\d\d?:\d\d|中午)半?[之以]?前",
    ],
}
_PAST_RULES: dict[Resolver, list[str]] = {
    resolvers.resolve_rolling_window: [
        r"(?:last|past|previous) <COUNT> <UNIT>",
        r"(?:the past|past|the last|last(?=[ ](?:hour|day))) <UNIT>(?![ ]of)",
        r"(?=\d+[hdw]\b(?![ ](?!in\b|of\b|about\b|please\b)[a-z]))<COUNT><UNIT>",
        r"^(?:<COUNT> <UNIT>)$",
        r"^(?P<count>\d{1,3})(?P<unit>m)$",
        r"(?:最近|过去|近|这|(?<![之以目提])前)的? <ZH_LENGTH>",
        r"<ZH_LENGTH>(?:[之以]?内|以?来)",
        r"^<ZH_LENGTH>$",
    ],
    resolvers.resolve_past_offset: [r"<COUNT> <UNIT> ago", r"<ZH_LENGTH>[之以]?前"],
    resolvers.resolve_year: [
        r"(?:<CUED>|(?<![#a-z:=])(?<!port[ ])(?=20[12]\d<STOP>))<YEAR>(?![ ]?(?:ms|rows|users|个|条|次))",
        r"(?P<year>(?:19|20)\d\d|二[〇零][〇零一二三四五六七八九]{2}) 年",
    ],
    resolvers.resolve_season: [
        r"(?:<BARE_SHIFT>|(?<=\bthe[ ])(?=summer|winter|autumn))<SEASON>",
        r"<SEASON><IN_YEAR>",
        r"<ZH_YEAR>?(?P<season>[春夏秋冬])[天季]",
    ],
}

# A phrase is never part of a longer word, number, version, path or identifier.
_LEFT_BOUNDARY = r"(?![ ])(?:(?![a-z0-9])|(?<![a-z0-9_#$/])(?<!\d[.:-])(?<![a-z]-(?=\d)))"
_RIGHT_BOUNDARY = r"(?:(?<![a-z0-9])|(?![a-z0-9_%]|[./:]\d|\.[a-z]{2,4}\b))"


@dataclass(frozen=True)
class DateMatch:
    """A date phrase at `start:end` of the text. `span` is None if the date is ambiguous or invalid."""

    start: int
    end: int
    span: TimeSpan | None


@cache
def _compile_rules(*, forward: bool) -> list[tuple[re.Pattern[str], Resolver]]:
    def compile_phrase(phrase: str) -> re.Pattern[str]:
        spaced_pattern = re.sub(r"(?<!\[) ", "[ ]{0,2}", phrase)
        expanded_pattern = re.sub(
            r"<([A-Z_]+)>", lambda reference_match: _SUBPATTERNS[reference_match[1]], spaced_pattern
        )
        return re.compile(f"{_LEFT_BOUNDARY}(?:{expanded_pattern}){_RIGHT_BOUNDARY}", re.ASCII)

    rules = _COMMON_RULES | (_FUTURE_RULES if forward else _PAST_RULES)
    return [(compile_phrase(phrase), resolver) for resolver, phrases in rules.items() for phrase in phrases]


def _resolve_match(match: re.Match[str], resolver: Resolver, reference: ReferenceTime) -> TimeSpan | None:
    try:
        return resolver({name: part for name, part in match.groupdict().items() if part}, reference)
    except ValueError, OverflowError:
        return None


def find_date_matches(text: str, reference: ReferenceTime) -> list[DateMatch]:
    """Return the date phrases of normalized `text`, in order. Overlaps resolve leftmost, then longest."""
    matches = [
        (match, resolver)
        for pattern, resolver in _compile_rules(forward=reference.forward)
        for match in pattern.finditer(text)
    ]
    date_matches: list[DateMatch] = []
    for match, resolver in sorted(matches, key=lambda pair: (pair[0].start(), -pair[0].end())):
        if not date_matches or match.start() >= date_matches[-1].end:
            date_matches.append(
                DateMatch(match.start(), match.end(), _resolve_match(match, resolver, reference))
            )
    return date_matches
