"""The commands that show, create and leave a project, share a channel, and change project admins."""

from skills.projects import notice
from skills.request import ArgumentMismatchError, ChannelContext, CommandRequest
from tuskmate.core.errors import CommandError
from tuskmate.core.replies import Reply, build_bullet, build_paragraph, build_reply
from tuskmate.memory.projects import administration, linking, listing
from tuskmate.storage.models.directory import Person
from tuskmate.text.normalization import normalize_text

MAX_LISTED_NAMES = 20
MAX_NAME_WORDS = 3  # so that "create project fails with an error" is not parsed as a command


def show_project(request: CommandRequest) -> Reply:
    if request.is_direct:
        return _show_personal_scope(request)
    translate = request.translate_string
    lines = [notice.describe_audience(request)]
    if request.scope.level == "project":
        admins = listing.list_admins(request.session, request.principal)
        admin_names = _join_names(request, [admin.name for admin in admins])
        lines += [
            _describe_other_channels(request) or translate("projects.only_one"),
            translate("projects.admins" if admins else "projects.no_admins", people=admin_names),
        ]
    else:
        lines.append(translate("projects.itself_alone"))
    title = translate("projects.title", project=request.channel.project.name)
    return build_reply(build_paragraph(title), *map(build_bullet, lines))


def create_project(request: CommandRequest) -> Reply:
    name = normalize_text(request.argument).strip("\"'“”「」`.。 ")
    if not request.slash and len(name.split()) > MAX_NAME_WORDS:
        raise ArgumentMismatchError
    project = administration.create_project(request.session, request.principal, request.channel, name)
    return notice.render_project_change(request, "projects.created", project)


def leave_project(request: CommandRequest) -> Reply:
    previous_project = administration.leave_project(request.session, request.principal, request.channel)
    return notice.render_project_change(request, "projects.left", previous_project)


def share_channel(request: CommandRequest, *, shared: bool = True) -> Reply:
    administration.set_sharing(request.session, request.principal, request.channel, shared=shared)
    return build_reply(build_paragraph(notice.describe_audience(request)))


def unshare_channel(request: CommandRequest) -> Reply:
    return share_channel(request, shared=False)


def add_admins(request: CommandRequest) -> Reply:
    people = _parse_admins(request)
    administration.add_admins(request.session, request.principal, request.channel.project, people)
    return _render_admin_change(request, "projects.named", people)


def remove_admins(request: CommandRequest) -> Reply:
    people = _parse_admins(request)
    administration.remove_admins(request.session, request.principal, request.channel.project, people)
    return _render_admin_change(request, "projects.unnamed", people)


def format_account_name(context: ChannelContext, person: Person) -> str:
    """Include the external id of `person`, because display names can be impersonated."""
    platform = context.translate_string(f"projects.platform_{person.platform}")
    return context.translate_string(
        "projects.account", name=person.name, platform=platform, id=person.external_id
    )


def _show_personal_scope(request: CommandRequest) -> Reply:
    accounts = linking.list_linked_accounts(request.session, request.principal)
    names = _join_names(request, [format_account_name(request, account) for account in accounts])
    return build_reply(
        build_paragraph(request.translate_string("projects.personal")),
        build_bullet(_describe_other_channels(request)),
        build_bullet(
            request.translate_string(
                "projects.accounts" if accounts else "projects.no_accounts", people=names
            )
        ),
    )


def _parse_admins(request: CommandRequest) -> list[Person]:
    """Return the mentioned people. Typed names are not accepted, because they can be impersonated."""
    if people := request.list_mentioned_people():
        administration.require_group_channel(request.channel)
        return people
    if len(request.argument.split()) > 1:
        raise ArgumentMismatchError
    raise CommandError("projects.mention_them")


def _render_admin_change(request: CommandRequest, locale_key: str, people: list[Person]) -> Reply:
    names = _join_names(request, [person.name for person in people])
    text = request.translate_string(locale_key, people=names, project=request.channel.project.name)
    return build_reply(build_paragraph(text))


def _describe_other_channels(request: CommandRequest) -> str:
    """Return a sentence that names the other channels in scope, or an empty string if there are none."""
    visible_channels = listing.list_channels(request.session, request.principal)
    channels = [channel for channel in visible_channels if channel.id != request.channel.id]
    request.dependency_set.add_sources(*channels)
    names = _join_names(request, [f"#{channel.name}" for channel in channels])
    return names and request.translate_string("projects.draws_on", channels=names)


def _join_names(context: ChannelContext, names: list[str]) -> str:
    if (omitted_count := len(names) - MAX_LISTED_NAMES) > 0:
        names = [*names[:MAX_LISTED_NAMES], context.translate_string("projects.more", count=omitted_count)]
    return context.translate_string("projects.comma").join(names)
