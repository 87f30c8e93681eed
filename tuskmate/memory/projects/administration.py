"""Use cases that create projects, move and share channels, and change project admins."""

import re
from collections.abc import Sequence

from sqlalchemy import delete

from tuskmate.core.errors import CommandError, PermissionDeniedError
from tuskmate.core.events import ChannelKind
from tuskmate.core.platforms import PLATFORM_TRAITS
from tuskmate.memory import access, directory
from tuskmate.memory.access import Principal
from tuskmate.storage.database import build_upsert
from tuskmate.storage.models.directory import Channel, Person, Project, ProjectAdmin
from tuskmate.storage.session import Session
from tuskmate.text.normalization import normalize_text

DEFAULT_PROJECT_NAMES = tuple(PLATFORM_TRAITS)  # a new channel joins the project of its platform
_NAME_PATTERN = re.compile(r"\w[\w .-]{0,39}")


def create_project(session: Session, principal: Principal, channel: Channel, name: str) -> Project:
    """Create a project with `channel` in it, and the principal's person as its admin.

    Default names are reserved, because their admins administer all the channels of a platform.
    """
    _require_channel_admin(session, principal, channel)
    name = _validate_name(name)
    statement = build_upsert(session, Project).values(name=name).on_conflict_do_nothing().returning(Project)
    if name in DEFAULT_PROJECT_NAMES or (project := session.scalar(statement)) is None:
        raise CommandError("projects.taken", project=name)
    if principal.person:
        directory.add_project_admin(session, project, principal.person)
    directory.link_channel(session, channel, project, share=directory.stays_shared(channel, project))
    return project


def move_channel(
    session: Session, principal: Principal, channel: Channel, project_name: str, *, share: bool | None = None
) -> Project:
    """Move `channel` to a project, which is created if necessary. Only the operator needs no link code.

    If `share` is None, `directory.stays_shared` decides.
    """
    access.require_operator(principal)
    require_group_channel(channel)
    project = directory.find_project(session, project_name) or directory.get_or_create_project(
        session, _validate_name(project_name)
    )
    directory.link_channel(
        session, channel, project, share=directory.stays_shared(channel, project) if share is None else share
    )
    return project


def leave_project(session: Session, principal: Principal, channel: Channel) -> Project:
    """Close `channel` and move it to its platform's default project. Return the previous project."""
    _require_channel_admin(session, principal, channel)
    previous_project = channel.project
    default_project = directory.get_or_create_project(session, channel.platform)
    if previous_project is default_project:
        raise CommandError("projects.not_linked")
    directory.link_channel(session, channel, default_project, share=False)
    return previous_project


def set_sharing(session: Session, principal: Principal, channel: Channel, *, shared: bool) -> None:
    _require_channel_admin(session, principal, channel)
    if shared and not channel.joined:
        raise CommandError("projects.not_joined")
    channel.shared = shared


def add_admins(session: Session, principal: Principal, project: Project, people: Sequence[Person]) -> None:
    require_project_admin(session, principal, project)
    for person in people:
        if person.guest or person.bot:
            raise CommandError("projects.not_a_full_member", who=person.name)
        directory.add_project_admin(session, project, person)


def remove_admins(session: Session, principal: Principal, project: Project, people: Sequence[Person]) -> None:
    """Revoke the role from all the accounts of `people`. Only the operator may remove the last admin."""
    require_project_admin(session, principal, project)
    for person in people:
        is_account = ProjectAdmin.person_id.in_(directory.list_account_ids(session, person))
        session.execute(delete(ProjectAdmin).where(ProjectAdmin.project_id == project.id, is_account))
        if access.is_project_admin(session, person, project):
            raise CommandError("projects.workspace_admin", who=person.name)
    if not (principal.is_operator or access.list_project_admins(session, project)):
        raise CommandError("projects.last_admin")


def require_project_admin(session: Session, principal: Principal, project: Project) -> None:
    if principal.is_operator:
        return
    if not (principal.is_authorized and access.is_project_admin(session, principal.get_person(), project)):
        is_default = project.name in DEFAULT_PROJECT_NAMES
        raise PermissionDeniedError(
            "projects.create_first" if is_default else "projects.admins_only", project=project.name
        )


def require_group_channel(channel: Channel) -> None:
    """Refuse a direct `channel`, which is always closed and has no project to administer."""
    if channel.kind == ChannelKind.DIRECT:
        raise CommandError("projects.channels_only")


def _require_channel_admin(session: Session, principal: Principal, channel: Channel) -> None:
    require_group_channel(channel)
    access.require_admin_rights(session, principal, channel)


def _validate_name(name: str) -> str:
    """Return the normalized `name`, or raise `CommandError` if it does not match `_NAME_PATTERN`."""
    if not _NAME_PATTERN.fullmatch(name := normalize_text(name)):
        raise CommandError("projects.bad_name")
    return name
