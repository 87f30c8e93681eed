"""Use cases that list projects, channels and people."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select

from tuskmate.core.errors import PermissionDeniedError
from tuskmate.core.events import ChannelKind
from tuskmate.memory import access
from tuskmate.memory.access import Principal
from tuskmate.storage.models.directory import Channel, Person, Project
from tuskmate.storage.session import Session
from tuskmate.text.normalization import normalize_text


@dataclass(frozen=True)
class ProjectOverview:
    project: Project
    admins: Sequence[Person]
    channels: Sequence[Channel]


def list_channels(session: Session, principal: Principal) -> Sequence[Channel]:
    """Return the group channels in the scope of `principal`, ordered by name."""
    statement = select(Channel).where(
        Channel.id.in_(principal.scope.channel_ids), Channel.kind != ChannelKind.DIRECT
    )
    return session.scalars(statement.order_by(Channel.name)).all()


def list_admins(session: Session, principal: Principal) -> Sequence[Person]:
    """Return the admins of the audience's project. An audience limited to its own channel is refused."""
    if principal.scope.level != "project":
        raise PermissionDeniedError
    return access.list_project_admins(session, principal.get_audience().project)


def list_projects(session: Session, principal: Principal) -> list[ProjectOverview]:
    """Return every project, ordered by name. Only the operator may list them."""
    access.require_operator(principal)
    channels_by_project = defaultdict(list)
    for channel in list_channels(session, principal):
        channels_by_project[channel.project_id].append(channel)
    admins_by_project = access.list_admins_by_project(session)
    return [
        ProjectOverview(project, admins_by_project.get(project.id, []), channels_by_project[project.id])
        for project in session.scalars(select(Project).order_by(Project.name))
    ]


def list_projects_with_channels(session: Session, principal: Principal) -> Sequence[Project]:
    access.require_operator(principal)
    statement = select(Project).where(Project.id.in_(select(Channel.project_id))).order_by(Project.name)
    return session.scalars(statement).all()


def list_by_name_or_id[Entity: (Channel, Person)](
    session: Session, principal: Principal, orm_class: type[Entity], query: str
) -> list[Entity]:
    """Return the entities whose qualified id is `query`, or else those with that external id or name."""
    access.require_operator(principal)
    key, entities = normalize_text(query).lstrip("#@"), session.scalars(select(orm_class)).all()
    return [entity for entity in entities if key == normalize_text(format_qualified_id(entity))] or [
        entity for entity in entities if key in map(normalize_text, (entity.external_id, entity.name))
    ]


def format_qualified_id(entity: Channel | Person) -> str:
    return f"{entity.platform}:{entity.external_id}"
