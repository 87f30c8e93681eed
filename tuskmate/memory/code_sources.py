"""Use cases that decide where the code for a review or an explanation may come from."""

from sqlalchemy import select

from tuskmate.core.events import ChannelKind
from tuskmate.core.settings import Settings
from tuskmate.memory import messages
from tuskmate.memory.access import Principal
from tuskmate.storage.models.directory import Channel, Project
from tuskmate.storage.models.messages import Message
from tuskmate.storage.session import Session

MAX_PRECEDING_MESSAGES = 20


def list_preceding_messages(session: Session, principal: Principal, message: Message) -> list[Message]:
    """Return the audience's messages before `message`, in its thread or at the top level, newest first."""
    thread_filter = messages.build_thread_filter(message.thread)
    return messages.list_messages(
        session, principal.get_audience(), Message.id < message.id, thread_filter, last=MAX_PRECEDING_MESSAGES
    )[::-1]


def find_github_token(
    session: Session, principal: Principal, settings: Settings, host: str, repository: str
) -> str | None:
    """Return the token for `host`, if `repository` is configured for a project of the audience."""
    allowed_projects = settings.github_private_repos.get(f"{host}/{repository}", [])
    is_allowed = _list_private_code_projects(session, principal).intersection(allowed_projects)
    return settings.github_tokens.get(host) if is_allowed else None


def _list_private_code_projects(session: Session, principal: Principal) -> set[str]:
    """Return the names of the projects whose private repositories may be shown. Empty if guests can read."""
    channel = principal.get_audience()
    if principal.scope.level == "channel" or principal.get_person().guest is not False:
        return set()
    if channel.kind != ChannelKind.DIRECT:
        return {channel.project.name}
    is_visible = Channel.id.in_(principal.scope.channel_ids)
    return set(session.scalars(select(Project.name).join(Channel).where(is_visible, Channel.shared)))
