"""The replies to `opt out`, `opt in`, `pause` and `resume`. Ingestion has usually applied them already."""

from skills.request import ChannelContext, CommandRequest
from tuskmate.core.replies import Reply, build_paragraph, build_private_reply, build_reply
from tuskmate.memory.consent import commands
from tuskmate.services import Services
from tuskmate.storage.models.consent import CommandStatus, ConsentAction, ConsentCommand
from tuskmate.storage.session import Session

_LOCALE_KEYS = {
    ConsentAction.OPT_OUT: "privacy.opted_out",
    ConsentAction.OPT_IN: "privacy.opted_in",
    ConsentAction.PAUSE: "privacy.paused",
    ConsentAction.RESUME: "privacy.resumed",
}


def post_acknowledgement(services: Services, session: Session, command: ConsentCommand) -> None:
    """Reply to a `command` that the router did not receive, unless a later command has overridden it."""
    if commands.is_overridden(session, command):
        return
    context = ChannelContext.for_channel(services, session, command.channel, thread=command.thread)
    language = command.author.preferences.get("language") or command.language or context.language
    context.language = "zh" if language == "zh" else "en"
    is_refused = command.status == CommandStatus.REFUSED
    reply = (
        build_private_reply(context.translate_string("common.admins_only"))
        if is_refused
        else _build_reply(context, command.action)
    )
    context.post_reply(reply, asker=command.author)


def opt_out(request: CommandRequest) -> Reply:
    return _run_command(request, ConsentAction.OPT_OUT)


def opt_in(request: CommandRequest) -> Reply:
    return _run_command(request, ConsentAction.OPT_IN)


def pause_channel(request: CommandRequest) -> Reply:
    return _run_command(request, ConsentAction.PAUSE)


def resume_channel(request: CommandRequest) -> Reply:
    return _run_command(request, ConsentAction.RESUME)


def _run_command(request: CommandRequest, action: ConsentAction) -> Reply:
    commands.submit_command(
        request.session, request.principal, request.channel, action, now=request.now, message=request.message
    )
    return _build_reply(request, action)


def _build_reply(context: ChannelContext, action: ConsentAction) -> Reply:
    return build_reply(
        build_paragraph(context.translate_string(_LOCALE_KEYS[action])), private=not action.targets_channel
    )
