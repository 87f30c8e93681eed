"""Stores user profiles: in bulk if the platform has described them, otherwise with one lookup each."""

from collections.abc import Collection, Iterable
from itertools import batched

from sqlalchemy import bindparam, func, select, update

from bot.platform import Bot, PermanentPlatformError
from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import UserInfo
from tuskmate.core.logging import log
from tuskmate.memory import ingestion
from tuskmate.storage.database import build_upsert
from tuskmate.storage.models.directory import Person, compute_name_key
from tuskmate.storage.session import CommitPoints, Session

MAX_IDS_PER_QUERY = 30_000  # SQLite allows 32,766 bind parameters
_PROFILE_COLUMNS = (
    Person.name,
    Person.name_key,
    Person.zone,
    Person.bot,
    Person.guest,
    Person.workspace_admin,
    Person.synced_at,
)
# A NULL parameter keeps the stored value, so one statement fits every profile.
_UPDATE_PROFILE = (
    update(Person)
    .where(Person.id == bindparam("person_id"))
    .values(
        {
            column: func.coalesce(bindparam(f"new_{column.key}", type_=column.type), column)
            for column in _PROFILE_COLUMNS
        }
    )
)


def load_people(session: Session, platform: str, external_ids: Iterable[str]) -> dict[str, Person]:
    """Return the stored people with `external_ids`, freshly loaded, by external id."""
    statement = select(Person).filter_by(platform=platform).execution_options(populate_existing=True)
    return {
        person.external_id: person
        for batch in batched(external_ids, MAX_IDS_PER_QUERY, strict=False)
        for person in session.scalars(statement.where(Person.external_id.in_(batch)))
    }


def sync_people(bot: Bot, session: Session, platform: str, users: Collection[UserInfo]) -> CommitPoints:
    """Store `users` in one transaction, except those with an unknown guest status, who are looked up."""
    people = load_people(session, platform, [user.id for user in users if user.guest is None])
    synced_ids = {external_id for external_id, person in people.items() if person.guest is not None}
    if described_users := [user for user in users if user.guest is not None or user.id in synced_ids]:
        _store_profiles(session, platform, described_users)
        yield
    unknown_users = [user for user in users if user.guest is None and user.id not in synced_ids]
    yield from look_up_people(bot, session, platform, unknown_users)


def look_up_people(bot: Bot, session: Session, platform: str, users: Iterable[UserInfo]) -> CommitPoints:
    """Fetch and commit each profile separately, so that a rate limit loses no completed lookup."""
    for user in users:
        try:
            profile = bot.platforms[platform].fetch_user(user.id)
        except PermanentPlatformError as error:
            log.warning("user profile lookup failed", code=str(error))
            profile = user
        _store_profiles(session, platform, [profile], was_looked_up=True)
        yield


def _store_profiles(
    session: Session, platform: str, users: Collection[UserInfo], *, was_looked_up: bool = False
) -> None:
    external_ids = sorted({user.id for user in users})  # a fixed lock order prevents deadlocks
    people = load_people(session, platform, external_ids)
    unnamed_people = [person for person in people.values() if person.name == person.external_id]
    if new_rows := [
        {"platform": platform, "external_id": external_id, "name": external_id}
        for external_id in external_ids
        if external_id not in people
    ]:
        session.execute(build_upsert(session, Person).on_conflict_do_nothing(), new_rows)
        people = load_people(session, platform, external_ids)
    now = get_utc_now()
    profile_rows = [
        {
            "person_id": people[user.id].id,
            "new_name": user.name or None,
            "new_name_key": compute_name_key(user.name) if user.name else None,
            "new_zone": user.zone or None,
            "new_bot": user.bot,
            "new_guest": user.guest,
            "new_workspace_admin": user.workspace_admin,
            "new_synced_at": now if was_looked_up or user.guest is not None else None,
        }
        for user in sorted(users, key=lambda user: user.id)
        if was_looked_up or user != UserInfo(id=user.id)
    ]
    if profile_rows:
        session.connection().execute(_UPDATE_PROFILE, profile_rows)
        load_people(session, platform, external_ids)  # refreshes the objects in `session`
    if renamed_people := [person for person in unnamed_people if person.name != person.external_id]:
        ingestion.resolve_mentions(session, renamed_people)
