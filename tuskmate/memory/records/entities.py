"""The entities that records refer to, and their aliases."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import and_, literal, select
from sqlalchemy.orm import aliased

from tuskmate.memory import dependencies
from tuskmate.memory.access import AccessScope
from tuskmate.memory.records import queries
from tuskmate.storage.models.entities import EntityKind, EntityName
from tuskmate.storage.models.records import Record, Status
from tuskmate.storage.session import Session
from tuskmate.text.normalization import normalize_text

MAX_ENTITIES = 8
MAX_NAMES = 4
MAX_NAME_LENGTH = 60
_MAX_QUERY_LENGTH = 500
_REJECTED_STATUSES = (Status.DISMISSED, Status.DELETED)
_IS_CURRENT_NAME = and_(Record.id == EntityName.record_id, Record.entity_set == EntityName.entity_set)

_IDENTIFIER = re.compile(
    r"`([^`\n]{2,60})`|(?<![\w@./:-])([A-Za-z]\w+(?:[_./]\w+)+|[A-Z][a-z]*[A-Z]\w+)", re.ASCII
)
_FILE = re.compile(r"\.[a-z]{1,5}$")
# A name with its translation in brackets, as in "灰度（canary）".
_TRANSLATED_NAME = re.compile(
    r"(?<![\u3400-\u9fff])([\u3400-\u9fff]{2,6}) ?\(([a-z][a-z -]{1,30})\)"
    r"|\b([a-z][a-z-]{1,30}) ?\(([\u3400-\u9fff]{2,6})\)"
)


@dataclass(frozen=True)
class Entity:
    kind: EntityKind
    names: Sequence[str]  # the original name, then its aliases


def extract_entities(text: str) -> list[Entity]:
    """Return the identifiers, file names and names with a bracketed translation in `text`."""
    translated_entities = [
        Entity(EntityKind.COMPONENT, list(filter(None, pair)))
        for pair in _TRANSLATED_NAME.findall(normalize_text(text))
    ]
    names = dict.fromkeys(quoted_name or bare_name for quoted_name, bare_name in _IDENTIFIER.findall(text))
    return translated_entities + [
        Entity(EntityKind.FILE if _FILE.search(name) else EntityKind.TECHNOLOGY, [name]) for name in names
    ]


def extract_from_fields(record: Record) -> list[Entity]:
    """Return the entities in the record's assignee, subject and text."""
    people = [Entity(EntityKind.PERSON, [record.assignee.name])] if record.assignee else []
    return [*people, Entity(EntityKind.COMPONENT, [record.subject]), *extract_entities(record.text)]


def list_entities_named_in(session: Session, record: Record, text: str) -> list[Entity]:
    """Return the record's current entities that have at least one name in `text`."""
    statement = select(EntityName).filter_by(record_id=record.id, entity_set=record.entity_set)
    names_by_entity: dict[tuple[int, EntityKind], list[str]] = {}
    for row in session.scalars(statement.order_by(EntityName.id)):
        if row.body:
            names_by_entity.setdefault((row.entity, row.kind), []).append(row.body)
    return [
        Entity(kind, names)
        for (_, kind), names in names_by_entity.items()
        if any(find_name_index(name, normalize_text(text)) is not None for name in names)
    ]


def link_entities(session: Session, record: Record, entities: Iterable[Entity]) -> None:
    dependency_set = dependencies.DependencySet()
    dependency_set.add_sources(record)
    unique_entities = {
        (entity.kind, names): None for entity in entities if (names := _normalize_names(entity.names))
    }
    rows = [
        EntityName(record_id=record.id, entity_set=record.entity_set, entity=index, kind=kind, body=name)
        for index, (kind, names) in enumerate(list(unique_entities)[:MAX_ENTITIES])
        for name in names
    ]
    session.add_all(rows)
    session.flush()
    for row in rows:
        dependencies.save_dependencies(session, row, dependency_set)


def find_aliases(session: Session, scope: AccessScope, query: str) -> dict[str, list[str]]:
    """Return the aliases of each entity name in `query`, from the records in `scope`."""
    query, alias_row = normalize_text(query)[:_MAX_QUERY_LENGTH], aliased(EntityName)
    is_same_entity = and_(
        alias_row.record_id == EntityName.record_id,
        alias_row.entity_set == EntityName.entity_set,
        alias_row.entity == EntityName.entity,
    )
    statement = (
        select(EntityName.body, alias_row.body)
        .join(alias_row, and_(is_same_entity, alias_row.body != EntityName.body))
        .join(Record, _IS_CURRENT_NAME)
        .where(Record.channel_id.in_(scope.channel_ids), Record.status.not_in(_REJECTED_STATUSES))
        .where(literal(query).contains(EntityName.body, escape="\x01"))
    )
    aliases: dict[str, list[str]] = {}
    for name, alias in session.execute(statement.distinct().order_by(EntityName.body, alias_row.body)):
        if name and alias and find_name_index(name, query) is not None:
            aliases.setdefault(name, []).append(alias)
    return aliases


def list_records_about(session: Session, scope: AccessScope, name: str, *, limit: int) -> Sequence[Record]:
    """Return the newest current records that are linked to `name` or one of its aliases."""
    names = [normalize_text(name), *find_aliases(session, scope, name).get(normalize_text(name), [])]
    linked_ids = (
        select(EntityName.record_id)
        .join(Record, _IS_CURRENT_NAME)
        .correlate(None)
        .where(EntityName.body.in_(names))
    )
    return queries.list_records(session, scope, Record.id.in_(linked_ids), limit=limit)


def find_name_index(name: str, text: str) -> int | None:
    """Return the index of the first whole-word occurrence of `name` in `text`. Both must be normalized."""
    if name not in text:
        return None
    word_character = "[a-z0-9_]"
    lookbehind = f"(?<!{word_character})" if name[:1].isascii() else ""
    lookahead = f"(?!{word_character})" if name[-1:].isascii() else ""
    match = re.search(lookbehind + re.escape(name) + lookahead, text)
    return match.start() if match else None


def _normalize_names(names: Sequence[str]) -> tuple[str, ...]:
    normalized_names = dict.fromkeys(map(normalize_text, names))
    return tuple(name for name in normalized_names if 1 < len(name) <= MAX_NAME_LENGTH)[:MAX_NAMES]
