"""Resolution of mentions, names and first-person pronouns to people."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

from tuskmate.memory.records import tasks
from tuskmate.memory.records.entities import find_name_index
from tuskmate.storage.models.directory import Channel, Person
from tuskmate.storage.session import Session
from tuskmate.text.normalization import normalize_text
from tuskmate.text.tokenization import extract_terms

_PREFIX_LENGTH = 60

_CHINESE_NAME = re.compile(r"[\u3400-\u9fff]{2,3}")
_NICKNAMES = ("小{}", "老{}", "{}工", "{}总", "{}哥", "{}姐")
_SELF_ASSIGNMENT = re.compile(
    r"\b(?:i'?ll|i will|i can|i shall|let me(?! know)|on me|leave (?:it|that|this) (?:to|with) me|is mine"
    r"|i(?:'?m| am) (?:on|going to|gonna|taking|the|now|responsible|in charge)"
    r"|i (?:now )?(?:own|take|maintain))\b"
    r"|^(?:will do|on it)\b|(?:交给|由|归|找|包在)我(?!们)"
    r"|(?<![帮给发跟和替诉知等])我(?![们的需想希觉看这])[^,.;。@你]{0,10}?(?:来|会|去|把|负责|接|搞|做|写|改|发|补|修|出|跟|处理)",
    re.ASCII,
)
_TRANSFER_PREFIX = re.compile(
    r"(?:\b(?:assign|hand|transfer|pass|mov|go|belong)\w*\b[^,.;]* to |(?:owned|maintained|handled) by "
    r"|交接?给|转给|[由归]|换成|改[为成])\s*$"
)
_NON_ASSIGNEE_PREFIX = re.compile(
    r"(?:\b(?:to|for|from|with|cc|of|thanks|replaces|replacing):? |[给跟和从替]|抄送|谢谢)\s*$"
)


class Reference(NamedTuple):
    start: int
    end: int
    people: tuple[Person, ...]


@dataclass(frozen=True)
class MemberList:
    """The people that a name can refer to in a channel."""

    session: Session
    people: Sequence[Person]

    @classmethod
    def from_channel(cls, session: Session, channel: Channel) -> Self:
        return cls(session, tasks.list_assignable_members(session, channel))

    def find_references(self, text: str, mentions: Sequence[int] = ()) -> list[Reference]:
        """Return the references in the normalized `text`. Unlike a mention, a name may be ambiguous."""
        mentioned_people = (self.session.get_one(Person, person_id) for person_id in mentions)
        names = [
            (f"@{normalize_text(person.name)}", person)
            for person in mentioned_people
            if not (person.bot or person.opted_out)
        ]
        names += [(name, person) for person in self.people for name in _get_name_variants(person.name)]
        spans: dict[tuple[int, int], list[Person]] = {}
        for name, person in names:
            if (start := find_name_index(name, text)) is not None:
                spans.setdefault((start, start + len(name)), []).append(person)
        references: list[Reference] = []
        for (start, end), people in sorted(spans.items(), key=lambda span: (span[0][0], -span[0][1])):
            if not references or start >= references[-1].end:
                references.append(Reference(start, end, tuple(people)))
        return references

    def find_assignees(
        self, text: str, *, speaker: Person | None, mentions: Sequence[int] = ()
    ) -> Sequence[Person]:
        """Return the assignee in `text`, or all who match its name. `speaker` is None for pasted text."""
        text = normalize_text(text)
        prefixed_references = [
            (_get_prefix(text, reference), reference) for reference in self.find_references(text, mentions)
        ]
        if transfer_targets := [
            reference for prefix, reference in prefixed_references if _TRANSFER_PREFIX.search(prefix)
        ]:
            return transfer_targets[0].people
        candidates = [
            reference for prefix, reference in prefixed_references if not _NON_ASSIGNEE_PREFIX.search(prefix)
        ]
        assignee_reference = min(candidates, key=lambda reference: text[reference.start] != "@", default=None)
        self_assignment = _SELF_ASSIGNMENT.search(text)
        # In "@lin I'll send it", lin is the addressee, not the assignee.
        if (
            speaker
            and self_assignment
            and not (
                assignee_reference and extract_terms(text[assignee_reference.end : self_assignment.start()])
            )
        ):
            return [speaker]
        return assignee_reference.people if assignee_reference else []


def _get_prefix(text: str, reference: Reference) -> str:
    return text[max(0, reference.start - _PREFIX_LENGTH) : reference.start].removesuffix("@")


@lru_cache(maxsize=10_000)
def _get_name_variants(display_name: str) -> frozenset[str]:
    """Return the variants of `display_name`, except stop words such as "Will"."""
    return frozenset(
        name
        for name in _generate_short_names(normalize_text(display_name))
        if len(name) > 1 and extract_terms(name)
    )


def _generate_short_names(name: str) -> Iterator[str]:
    first_name = re.split(r"[\W_]|(?<=[\u3400-\u9fff])(?=[a-z0-9])", name)[0]
    yield from (name, first_name)
    if _CHINESE_NAME.fullmatch(first_name) and first_name[0] not in "小老":
        yield first_name[1:]
        yield from (nickname.format(first_name[0]) for nickname in _NICKNAMES)
