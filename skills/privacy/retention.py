"""The `retention` commands. Their replies are visible to the whole channel."""

import re

from skills.request import ActionRequest, ArgumentMismatchError, CommandRequest
from tuskmate.core.errors import CommandError
from tuskmate.core.replies import Button, Reply, build_button_row, build_paragraph, build_reply
from tuskmate.memory import outbox
from tuskmate.memory.erasure import retention
from tuskmate.text.normalization import normalize_text

_DAYS_BY_UNIT = {"d": 1, "天": 1, "日": 1, "w": 7, "周": 7, "m": 30, "月": 30, "y": 365, "年": 365}
_PERIOD_PATTERN = re.compile(
    r"(?:to |[设改]?为 ?)?(\d{1,9}) ?个?(d|days?|weeks?|months?|years?|[天日周月年]|)[.!。]?"
)


def set_retention(request: CommandRequest) -> Reply:
    """Set the period, after a confirmation if it erases messages. Without an argument, show the period."""
    if not request.argument.strip(" ?？"):
        return _render_period(request)
    period = _PERIOD_PATTERN.fullmatch(normalize_text(request.argument))
    if period is None:
        raise ArgumentMismatchError
    days = int(period[1]) * _DAYS_BY_UNIT[period[2][:1] or "d"]
    session, principal, channel = request.session, request.principal, request.channel
    if expired_count := retention.preview_retention(session, principal, channel, days, now=request.now):
        question = request.translate_string("privacy.retention_due", count=expired_count, days=days)
        label = request.translate_string("privacy.button_retention")
        button = Button(label=label, action="retention", target=str(days), style="danger")
        return build_reply(build_paragraph(question), build_button_row(button))
    retention.set_retention(session, principal, channel, days)
    return _render_period(request)


def confirm_retention(click: ActionRequest) -> Reply:
    retention.set_retention(click.session, click.principal, click.channel, int(click.target))
    if not outbox.claim_card(click.session, click.card):
        raise CommandError("answer.already_done")
    return _render_period(click).model_copy(update={"updates_card": True})


def disable_retention(request: CommandRequest) -> Reply:
    retention.set_retention(request.session, request.principal, request.channel, None)
    return _render_period(request)


def _render_period(request: CommandRequest) -> Reply:
    days = request.channel.retention_days
    if days is None:
        return build_reply(build_paragraph(request.translate_string("privacy.retention_off")))
    return build_reply(build_paragraph(request.translate_string("privacy.retention", days=days)))
