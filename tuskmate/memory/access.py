"""The access check: which channels a request may read, and who administers them. It uses SQL only."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from sqlalchemy import ColumnElement, and_, exists, or_, select

from tuskmate.core.clock import get_utc_now
from tuskmate.core.errors import PermissionDeniedError
from tuskmate.core.events import ChannelKind
from tuskmate.memory import directory
from tuskmate.storage.models.directory import (
    Channel,
    Membership,
    MembershipObservation,
    Person,
    Project,
    ProjectAdmin,
)
from tuskmate.storage.session import Session

# How long a message or a join event proves membership of a channel that has no complete member list.
OBSERVATION_TTL = timedelta(hours=24)
UNJOINED_OBSERVATION_TTL = timedelta(hours=1)  # the bot receives no leave events from such a channel


@dataclass(frozen=True)
class AccessScope:
    """The channels whose data a result may contain."""

    channel_ids: frozenset[int]
    level: Literal["channel", "project", "person", "everything"]

    def __contains__(self, channel_id: int) -> bool:
        return channel_id in self.channel_ids


@dataclass(frozen=True)
class Principal:
    """Who makes a request, and who will see its result. Use cases take one; only this module builds it."""

    person: Person | None  # None for the operator, and for the bot's background work
    audience: Channel | None  # None for the operator
    scope: AccessScope  # empty if `person` is not a member of `audience`

    @property
    def is_operator(self) -> bool:
        return self.audience is None

    @property
    def is_authorized(self) -> bool:
        return self.is_operator or bool(self.scope.channel_ids)

    def get_person(self) -> Person:
        """Return `person`, for a use case that only a person may run."""
        if self.person is None:
            raise PermissionDeniedError
        return self.person

    def get_audience(self) -> Channel:
        """Return `audience`, for a use case that acts on the channel of the request."""
        if self.audience is None or not self.is_authorized:
            raise PermissionDeniedError
        return self.audience


def build_principal(
    session: Session, person: Person | None, audience: Channel, *, sent_message: bool = False
) -> Principal:
    """Check the current membership of `person` in `audience`.

    Set `sent_message` if the request is a message that `person` sent in `audience`. It proves membership even
    if the member list lags, so only a later departure denies it. A click proves nothing: cards outlive
    membership.
    """
    if person and not _is_current_member(session, audience, person, sent_message=sent_message):
        return Principal(person, audience, AccessScope(frozenset(), "channel"))
    return Principal(person, audience, build_scope(session, audience, asker=person))


def build_operator_principal(session: Session, project: Project | None = None) -> Principal:
    """Return the command line's principal, whose scope is `project`, or every channel if that is None."""
    return Principal(None, None, build_operator_scope(session, project))


def build_channel_principal(channel: Channel) -> Principal:
    """Return a background principal whose results are valid for any audience that may see `channel`."""
    return Principal(None, channel, build_channel_scope(channel.id))


def build_channel_scope(channel_id: int) -> AccessScope:
    return AccessScope(frozenset({channel_id}), "channel")


def has_admin_rights(session: Session, principal: Principal, channel: Channel) -> bool:
    """Return False outside `principal.scope`, or a project admin could share a closed channel and read it."""
    if principal.person is None or channel.id not in principal.scope:
        return principal.is_operator
    return is_channel_admin(session, principal.person, channel)


def require_admin_rights(session: Session, principal: Principal, channel: Channel) -> None:
    if not has_admin_rights(session, principal, channel):
        raise PermissionDeniedError


def require_operator(principal: Principal) -> None:
    if not principal.is_operator:
        raise PermissionDeniedError


def require_own_accounts(session: Session, principal: Principal, person: Person) -> Sequence[Person]:
    """Return the accounts of `person`. Raise unless `principal` is one of them, or the operator."""
    accounts = directory.list_accounts(session, person)
    if not (principal.is_authorized and (principal.is_operator or principal.person in accounts)):
        raise PermissionDeniedError
    return accounts


def _is_current_member(session: Session, channel: Channel, person: Person, *, sent_message: bool) -> bool:
    account_ids = directory.list_account_ids(session, person)
    if channel.kind == ChannelKind.DIRECT:
        return channel.direct_user_id in account_ids
    if session.scalar(select(exists().where(Channel.id == channel.id, _build_member_filter(account_ids)))):
        return True
    return sent_message and not has_departed(session, channel, person)


def has_departed(session: Session, channel: Channel, person: Person) -> bool:
    """Return True if the latest observation of `person` in `channel` is a departure."""
    departure = select(MembershipObservation).filter_by(
        channel_id=channel.id, person_id=person.id, is_member=False
    )
    return bool(session.scalar(select(departure.exists())))


def build_scope(session: Session, channel: Channel, *, asker: Person | None = None) -> AccessScope:
    if channel.kind == ChannelKind.DIRECT and channel.direct_user:
        return _build_personal_scope(session, channel.direct_user)
    is_asker_internal = asker is None or asker.guest is False
    if is_asker_internal and session.scalar(select(_build_internal_filter()).where(Channel.id == channel.id)):
        shared_ids = session.scalars(
            select(Channel.id).where(Channel.project_id == channel.project_id, Channel.shared)
        )
        return AccessScope(frozenset({channel.id, *shared_ids}), "project")
    return build_channel_scope(channel.id)


def build_operator_scope(session: Session, project: Project | None = None) -> AccessScope:
    channel_ids = (
        select(Channel.id).where(Channel.project_id == project.id) if project else select(Channel.id)
    )
    return AccessScope(frozenset(session.scalars(channel_ids)), "everything")


def covers_audience(session: Session, channel: Channel, other_channel: Channel) -> bool:
    """Return True if every scope that includes `other_channel` also includes `channel`."""
    return channel.id == other_channel.id or (
        channel.shared and channel.id in build_scope(session, other_channel)
    )


def is_channel_admin(session: Session, person: Person, channel: Channel) -> bool:
    is_admin = _build_administered_channel_filter(session, person)
    return session.scalar(select(Channel.id).where(Channel.id == channel.id, is_admin)) is not None


def list_administered_channel_ids(session: Session, principal: Principal) -> Sequence[int]:
    """Return the channels in `principal.scope` for which `has_admin_rights` is True."""
    if principal.person is None:
        return list(principal.scope.channel_ids) if principal.is_operator else []
    is_admin = _build_administered_channel_filter(session, principal.person)
    return session.scalars(
        select(Channel.id).where(Channel.id.in_(principal.scope.channel_ids), is_admin)
    ).all()


def is_project_admin(session: Session, person: Person, project: Project) -> bool:
    is_admin = exists().where(
        _build_project_admin_filter(project), Person.id.in_(_list_full_account_ids(session, person))
    )
    return bool(session.scalar(select(is_admin)))


def list_channel_admins(session: Session, channel: Channel) -> Sequence[Person]:
    """Return the admins who are members of `channel`, and so may be notified about it."""
    is_member = and_(Membership.channel_id == channel.id, Membership.person_id == Person.id)
    is_admin = or_(_build_channel_admin_filter(channel), _build_project_admin_filter(channel.project))
    return session.scalars(
        select(Person).where(is_member, is_admin, Person.guest.is_(False), ~Person.bot)
    ).all()


def list_admins_by_project(session: Session) -> dict[int, list[Person]]:
    """Return `list_project_admins` of every project that has admins, by project id, with one query."""
    statement = (
        select(Project.id, Person)
        .join(Person, _build_project_admin_filter(Project))
        .where(Person.guest.is_(False))
    )
    admins: dict[int, list[Person]] = {}
    for project_id, admin in session.execute(statement.order_by(Person.id)):
        admins.setdefault(project_id, []).append(admin)
    return admins


def list_project_admins(session: Session, project: Project) -> Sequence[Person]:
    return session.scalars(
        select(Person).where(_build_project_admin_filter(project), Person.guest.is_(False))
    ).all()


def _build_personal_scope(session: Session, person: Person) -> AccessScope:
    """Return the union of the scopes of the channels that `person` is currently a member of."""
    account_ids = directory.list_account_ids(session, person)
    is_member = and_(
        _build_member_filter(account_ids),
        Channel.joined,  # otherwise the bot receives no leave events
        Channel.members_synced_at.is_not(None),
    )
    project_ids = set(session.scalars(select(Channel.project_id).where(is_member, _build_internal_filter())))
    is_in_scope = or_(
        is_member,
        Channel.direct_user_id.in_(account_ids),
        and_(Channel.shared, Channel.project_id.in_(project_ids)),
    )
    return AccessScope(frozenset(session.scalars(select(Channel.id).where(is_in_scope))), "person")


def _build_member_filter(account_ids: Sequence[int]) -> ColumnElement[bool]:
    """Match channels that list one of `account_ids`, or have no complete list and recently observed one."""
    listed_ids = select(Membership.channel_id).where(Membership.person_id.in_(account_ids))
    is_list_unavailable = and_(Channel.members_partial, Channel.members_synced_at.is_(None))

    def build_observed_filter(ttl: timedelta) -> ColumnElement[bool]:
        observed_ids = select(MembershipObservation.channel_id).where(
            MembershipObservation.person_id.in_(account_ids),
            MembershipObservation.is_member,
            MembershipObservation.observed_at > get_utc_now() - ttl,
        )
        return Channel.id.in_(observed_ids)

    return or_(
        and_(Channel.id.in_(listed_ids), ~is_list_unavailable),
        and_(Channel.joined, Channel.members_partial, build_observed_filter(OBSERVATION_TTL)),
        and_(~Channel.joined, build_observed_filter(UNJOINED_OBSERVATION_TTL)),
    )


def _build_internal_filter() -> ColumnElement[bool]:
    """Match channels known to have no guests or external users. An unknown guest status counts as guest."""
    has_guests = exists().where(
        Membership.channel_id == Channel.id, Membership.person_id == Person.id, Person.guest.is_not(False)
    )
    is_regular_channel = Channel.kind.in_([ChannelKind.PUBLIC, ChannelKind.PRIVATE])
    is_list_complete = and_(Channel.members_synced_at.is_not(None), ~Channel.members_partial)
    return and_(is_regular_channel, is_list_complete, ~Channel.external, ~has_guests)


def _list_full_account_ids(session: Session, person: Person) -> list[int]:
    return [account.id for account in directory.list_accounts(session, person) if account.guest is False]


def _build_administered_channel_filter(session: Session, person: Person) -> ColumnElement[bool]:
    is_full_account = Person.id.in_(_list_full_account_ids(session, person))
    is_admin = exists().where(is_full_account, _build_channel_admin_filter(Channel)).correlate(Channel)
    project_ids = select(Project.id).where(
        exists().where(is_full_account, _build_project_admin_filter(Project))
    )
    is_direct = Channel.kind == ChannelKind.DIRECT
    return or_(
        and_(is_direct, Channel.direct_user_id.in_(directory.list_account_ids(session, person))),
        and_(~is_direct, or_(is_admin, Channel.project_id.in_(project_ids))),
    )


def _build_channel_admin_filter(channel: Channel | type[Channel]) -> ColumnElement[bool]:
    is_member = and_(Membership.channel_id == channel.id, Membership.person_id == Person.id)
    return and_(is_member, or_(Membership.admin, Person.id == channel.inviter_id))


def _build_project_admin_filter(project: Project | type[Project]) -> ColumnElement[bool]:
    appointed_ids = (
        select(ProjectAdmin.person_id).where(ProjectAdmin.project_id == project.id).correlate(Project)
    )
    platforms = select(Channel.platform).where(Channel.project_id == project.id).correlate(Project)
    return or_(Person.id.in_(appointed_ids), and_(Person.workspace_admin, Person.platform.in_(platforms)))
