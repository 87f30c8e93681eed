"""`tuskmate project`."""

from collections.abc import Iterator
from contextlib import contextmanager

import click
from rich.console import Console
from rich.table import Table

from bot.terminal.renderer import build_plain_text
from cli import dependencies
from tuskmate.core.errors import CommandError, OperatorError
from tuskmate.memory import access
from tuskmate.memory.projects import administration, listing
from tuskmate.memory.projects.listing import format_qualified_id
from tuskmate.storage.models.directory import Channel, Person
from tuskmate.storage.session import Session

# By `CommandError.code`. The chat's strings for these codes refer to chat commands.
_ERROR_MESSAGES = {
    "projects.channels_only": "A direct chat is always closed, and joins no project.",
    "projects.bad_name": "A project's name is up to 40 letters, digits, spaces, dots or hyphens.",
    "projects.workspace_admin": "{who} is a workspace admin, and so stays an admin of this project.",
    "projects.not_a_full_member": "{who} is a guest or a bot, and can't be an admin.",
}


@click.group("project")
def manage_projects() -> None:
    """List projects, link channels and name admins."""


@manage_projects.command("list")
@click.option("--json", "as_json", is_flag=True, help="One JSON line a project.")
def list_projects(as_json: bool) -> None:
    """Show each project's admins and channels."""
    with _begin_operator_transaction() as (session, principal):
        overviews = listing.list_projects(session, principal)
    if not (overviews or as_json):
        click.echo("No projects yet.")
    for overview in overviews:
        name, admin_names = overview.project.name, [admin.name for admin in overview.admins]
        rows = list(map(_build_row, overview.channels))
        if as_json:
            dependencies.print_json({"project": name, "admins": admin_names, "channels": rows})
        elif rows or admin_names:
            _print_project(name, admin_names, rows)


@manage_projects.command("link")
@click.argument("channel_name", metavar="CHANNEL")
@click.argument("project_name", metavar="PROJECT")
@click.option(
    "--share/--closed", default=None, help="Without either, only a shared public channel is shared."
)
def link_channel(channel_name: str, project_name: str, share: bool | None) -> None:
    """Put CHANNEL (a name or an id) into PROJECT, which is created if it is new."""
    with _begin_operator_transaction() as (session, principal):
        channel = _get_by_name_or_id(session, principal, Channel, channel_name)
        target = administration.move_channel(session, principal, channel, project_name, share=share)
    click.echo(f'#{channel.name} is in project "{target.name}", {_build_row(channel)["sharing"]}.')


@manage_projects.command("admin")
@click.argument("project_name", metavar="PROJECT")
@click.argument("person_name", metavar="PERSON")
@click.option("--remove", is_flag=True, help="Take the role away.")
def set_admin(project_name: str, person_name: str, remove: bool) -> None:
    """Make PERSON (a name or an id) an admin of PROJECT."""
    with _begin_operator_transaction() as (session, principal):
        target = dependencies.get_named_project(session, project_name)
        person = _get_by_name_or_id(session, principal, Person, person_name)
        if target is None:
            raise OperatorError("The project's name is empty.")
        change_admins = administration.remove_admins if remove else administration.add_admins
        change_admins(session, principal, target, [person])
    person_id = format_qualified_id(person)
    click.echo(f'{person.name} ({person_id}) is {"not " * remove}an admin of project "{target.name}".')


@contextmanager
def _begin_operator_transaction() -> Iterator[tuple[Session, access.Principal]]:
    try:
        with dependencies.open_services().database.begin_transaction() as session:
            yield session, access.build_operator_principal(session)
    except CommandError as error:
        raise OperatorError(_ERROR_MESSAGES[error.code].format_map(error.values)) from None


def _get_by_name_or_id[Entity: (Channel, Person)](
    session: Session, principal: access.Principal, orm_class: type[Entity], query: str
) -> Entity:
    matches = listing.list_by_name_or_id(session, principal, orm_class, query)
    kind = orm_class.__name__.lower()
    if not matches:
        raise OperatorError(f'Tuskmate knows no {kind} called "{query}".')
    if len(matches) > 1:
        ids = ", ".join(map(format_qualified_id, matches))
        raise OperatorError(f'More than one {kind} is called "{query}". Use one of: {ids}')
    return matches[0]


def _build_row(channel: Channel) -> dict[str, str]:
    sharing = "shared" if channel.shared else "closed"
    return {
        "name": channel.name,
        "id": format_qualified_id(channel),
        "kind": channel.kind,
        "sharing": sharing,
    }


def _print_project(name: str, admin_names: list[str], rows: list[dict[str, str]]) -> None:
    table = Table(box=None, show_header=False)
    for row in rows:
        table.add_row(*map(build_plain_text, row.values()))
    Console().print(build_plain_text(f"{name} (admins: {', '.join(admin_names) or 'none'})"), table)
