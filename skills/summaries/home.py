"""The home page: a person's tasks, the records pending their review, and recent decisions."""

from skills import cards
from skills.records import pending
from skills.request import CommandRequest
from skills.tasks import tasks
from tuskmate.core.replies import Block, Reply, build_heading, build_note, build_reply
from tuskmate.memory.summaries.home import get_home_page


def show_home(request: CommandRequest) -> Reply:
    page = get_home_page(request.session, request.principal)
    return build_reply(
        *_render_section(request, "tasks", tasks.render_task_list(request, page.tasks)),
        *_render_section(request, "pending", pending.render_entries(request, page.pending_records)),
        *_render_section(
            request, "decisions", [cards.render_line(request, record) for record in page.recent_decisions]
        ),
        build_note(request.translate_string("home.hint")),
        private=not request.is_direct,
    )


def _render_section(request: CommandRequest, name: str, blocks: list[Block]) -> list[Block]:
    return [
        build_heading(request.translate_string(f"home.{name}")),
        *(blocks or [build_note(request.translate_string(f"home.no_{name}"))]),
    ]
