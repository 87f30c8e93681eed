"""Message search for a principal."""

from collections.abc import Collection
from datetime import datetime

from tuskmate.memory.access import Principal
from tuskmate.memory.records import entities
from tuskmate.memory.search import SearchResult, search_messages
from tuskmate.services import Services
from tuskmate.storage.session import Session
from tuskmate.text.sanitization import sanitize_text


def find_messages(
    session: Session,
    principal: Principal,
    services: Services,
    query: str,
    *,
    now: datetime,
    limit: int,
    excluded_ids: Collection[int] = (),
) -> SearchResult:
    """Rank the messages in `principal.scope`. Relative dates in `query` are resolved against `now`.

    `query` may be raw user input: it is sanitized before it reaches an embedding endpoint.
    """
    query = sanitize_text(query, services.settings)
    return search_messages(
        session,
        services,
        query,
        channel_ids=principal.scope.channel_ids,
        now=now,
        limit=limit,
        exclude=excluded_ids,
        aliases=entities.find_aliases(session, principal.scope, query),
    )
