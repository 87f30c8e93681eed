"""The `help` and `commands` commands."""

from skills.request import CommandRequest
from tuskmate.core.markdown import parse_markdown
from tuskmate.core.replies import Block, Reply, build_reply


def show_help(request: CommandRequest) -> Reply:
    return build_reply(*_render_help(request, "help.short"))


def show_commands(request: CommandRequest) -> Reply:
    return build_reply(*_render_help(request, "help.all"), private=True)


def _render_help(request: CommandRequest, string_key: str) -> list[Block]:
    settings = request.services.settings
    return parse_markdown(
        request.translate_string(string_key, save=settings.save_command, summarize=settings.summarize_command)
    )
