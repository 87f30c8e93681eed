"""Projects, channels, people and memberships, synchronized with the platforms."""

from collections.abc import Collection, Sequence
from datetime import timedelta, tzinfo
from typing import Any

from sqlalchemy import ColumnElement, bindparam, delete, or_, select, update

from tuskmate.core.clock import find_timezone, get_utc_now
from tuskmate.core.events import ChannelInfo, ChannelKind, UserInfo
from tuskmate.core.settings import Settings
from tuskmate.memory import locking
from tuskmate.storage import locks
from tuskmate.storage.database import build_upsert
from tuskmate.storage.models.directory import Channel, Membership, Person, Project, ProjectAdmin
from tuskmate.storage.session import Session
from tuskmate.text.normalization import normalize_text

MEMBER_LIST_TTL = timedelta(hours=6)
UNJOINED_MEMBER_LIST_TTL = timedelta(minutes=1)  # the bot receives no membership events from such a channel

# Prebuilt, because every event executes these, and building a statement costs more than executing it.
_PERSON_QUERY = select(Person).filter_by(platform=bindparam("platform"), external_id=bindparam("id"))
_CHANNEL_QUERY = select(Channel).where(
    Channel.platform == bindparam("platform"),
    or_(Channel.external_id == bindparam("id"), Channel.former_id == bindparam("id")),
)
_MEMBERSHIP_QUERY = select(Membership.person_id).filter_by(
    channel_id=bindparam("channel"), person_id=bindparam("person")
)


def find_project(session: Session, name: str) -> Project | None:
    return session.scalar(select(Project).where(Project.name == normalize_text(name)))


def get_or_create_project(session: Session, name: str) -> Project:
    return find_project(session, name) or _insert_row(session, Project, {"name": normalize_text(name)})


def find_person(session: Session, platform: str, external_id: str) -> Person | None:
    return session.scalar(_PERSON_QUERY, {"platform": platform, "id": external_id})


def upsert_person(session: Session, platform: str, user: UserInfo, *, current: bool = True) -> Person:
    """Find or insert `user`. Data that is not `current`, such as an export, only fills missing fields."""
    identity = {"platform": platform, "external_id": user.id}
    person = find_person(session, platform, user.id) or _insert_row(session, Person, identity, name=user.id)
    if user.name and (current or person.name == user.id):
        person.name = user.name
    if user.zone and (current or not person.zone):
        person.zone = user.zone
    for attribute in ("bot", "guest", "workspace_admin") if current else ("bot",):
        if (value := getattr(user, attribute)) is not None:
            setattr(person, attribute, value)
    return person


def find_channel(session: Session, platform: str, external_id: str) -> Channel | None:
    return session.scalar(_CHANNEL_QUERY, {"platform": platform, "id": external_id})


def upsert_channel(
    session: Session, platform: str, channel_info: ChannelInfo, *, current: bool = True
) -> Channel:
    """Find or insert a channel. Data that is not `current`, such as an export, never updates one."""
    channel = find_channel(session, platform, channel_info.id)
    if channel and not current:
        return channel
    identity = {"platform": platform, "external_id": channel_info.id}
    channel = channel or _insert_row(
        session,
        Channel,
        identity,
        name=channel_info.id,
        project_id=get_or_create_project(session, platform).id,
    )
    return update_channel(channel, channel_info)


def update_channel(channel: Channel, channel_info: ChannelInfo) -> Channel:
    channel.name = channel_info.name or channel.name
    if channel_info.external is not None:
        channel.external = channel_info.external
    if channel_info.kind and channel_info.kind != channel.kind:
        # Only a channel that is public from the start is shared without an admin's consent.
        channel.shared = channel_info.kind == ChannelKind.PUBLIC and (
            channel.shared or channel.kind == ChannelKind.UNKNOWN
        )
        channel.kind = channel_info.kind
    return channel


def lock_channel(session: Session, channel: Channel) -> None:
    """Lock `channel` until the transaction ends. Required for writing its messages or members."""
    locks.acquire_locks(session, [f"channel:{channel.id}"])


def invalidate_members(session: Session, *conditions: ColumnElement[bool]) -> None:
    """Make the access check ignore the matching channels' member lists, until they are synchronized."""
    session.execute(
        update(Channel)
        .where(*conditions)
        .values(members_synced_at=None, membership_version=Channel.membership_version + 1)
    )


def is_member_list_stale(channel: Channel) -> bool:
    ttl = MEMBER_LIST_TTL if channel.joined else UNJOINED_MEMBER_LIST_TTL
    return channel.members_synced_at is None or get_utc_now() - channel.members_synced_at > ttl


def get_direct_channel(session: Session, direct_user: Person) -> Channel:
    """Return the direct channel of `direct_user`, or a placeholder if they have never sent a message."""
    statement = select(Channel).where(Channel.direct_user_id == direct_user.id).order_by(Channel.id.desc())
    channel = session.scalar(statement) or upsert_channel(
        session, direct_user.platform, ChannelInfo(id=f"@{direct_user.external_id}", kind=ChannelKind.DIRECT)
    )
    channel.direct_user = direct_user
    session.flush()  # sets `direct_user_id`, which the access check reads
    return channel


def get_channel_timezone(session: Session, settings: Settings, channel: Channel) -> tzinfo:
    """Return the most common time zone among the members of `channel`, or else the configured one."""
    member_ids = select(Membership.person_id).where(Membership.channel_id == channel.id)
    is_member = Person.id == channel.direct_user_id if channel.direct_user_id else Person.id.in_(member_ids)
    zones = session.scalars(select(Person.zone).where(is_member, Person.zone.is_not(None))).all()
    return find_timezone(max(sorted(set(zones), key=str), key=zones.count, default=None)) or settings.zone


def is_placeholder(channel: Channel) -> bool:
    return channel.kind == ChannelKind.DIRECT and channel.external_id.startswith("@")


def link_channel(session: Session, channel: Channel, project: Project, *, share: bool) -> None:
    if channel.project_id != project.id:
        locking.lock_channel_move(session, channel, project)
    channel.project = project
    channel.shared = share and channel.kind != ChannelKind.DIRECT


def stays_shared(channel: Channel, project: Project) -> bool:
    """Return True if `channel` is shared in `project` by default. A private one closes when it moves."""
    return channel.shared and (channel.kind == ChannelKind.PUBLIC or channel.project_id == project.id)


def add_project_admin(session: Session, project: Project, admin: Person) -> None:
    statement = build_upsert(session, ProjectAdmin).values(project_id=project.id, person_id=admin.id)
    session.execute(statement.on_conflict_do_nothing())


def is_member(session: Session, channel: Channel, member: Person) -> bool:
    return session.scalar(_MEMBERSHIP_QUERY, {"channel": channel.id, "person": member.id}) is not None


def add_member(session: Session, channel: Channel, member: Person, *, admin: bool | None = None) -> None:
    membership = session.get(Membership, (channel.id, member.id)) or Membership(
        channel_id=channel.id, person_id=member.id
    )
    if admin is not None:
        membership.admin = admin
    session.add(membership)


def remove_member(session: Session, channel: Channel, member: Person) -> None:
    session.execute(delete(Membership).filter_by(channel_id=channel.id, person_id=member.id))


def set_members(
    session: Session, channel: Channel, members: Collection[Person], *, admins: Collection[str]
) -> None:
    session.execute(delete(Membership).filter_by(channel_id=channel.id))
    rows = [
        {"channel_id": channel.id, "person_id": member.id, "admin": member.external_id in admins}
        for member in members
    ]
    if rows:
        session.execute(build_upsert(session, Membership).on_conflict_do_nothing(), rows)


def mark_bot_removed(session: Session, channel: Channel) -> None:
    """Close `channel` and clear its member list, which the bot can no longer synchronize."""
    set_members(session, channel, [], admins=[])
    channel.joined, channel.shared = False, False
    invalidate_members(session, Channel.id == channel.id)


def list_accounts(session: Session, person: Person) -> Sequence[Person]:
    """Return `person` and their linked accounts on every platform."""
    if person.identity is None:
        return [person]
    return session.scalars(
        select(Person).where(or_(Person.id == person.id, Person.identity == person.identity))
    ).all()


def list_account_ids(session: Session, person: Person) -> list[int]:
    return [account.id for account in list_accounts(session, person)]


def _insert_row[Row: (Project, Channel, Person)](
    session: Session, orm_class: type[Row], identity: dict[str, Any], **values: Any
) -> Row:
    """Insert and return a row, or the row with the same `identity` that another process inserted."""
    session.execute(build_upsert(session, orm_class).values(**identity, **values).on_conflict_do_nothing())
    return session.scalars(select(orm_class).filter_by(**identity)).one()
