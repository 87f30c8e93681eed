"""The scopes and events that the Feishu app requires, and checks that they are granted."""

from dataclasses import dataclass

from bot.feishu.api import Api, QuotaExceededError
from bot.feishu.parser import CHAT_ENTERED_EVENT, CLICK_EVENT
from bot.platform import CheckResult, Json, PermanentPlatformError
from tuskmate.core.errors import OperatorError
from tuskmate.core.logging import log
from tuskmate.core.settings import Settings
from tuskmate.jobs.job_queue import RetryLaterError

GRANTED_STATUS = 1


@dataclass(frozen=True)
class Scope:
    name: str
    effect_if_missing: str
    superset_scopes: tuple[str, ...] = ()


_MESSAGE_SCOPES = ("im:message",)
_CHAT_SCOPES = ("im:chat", "im:chat:readonly")

SCOPES = (
    Scope("im:message.group_msg", "Feishu delivers only mentions", ("im:message.group_msg:readonly",)),
    Scope("im:message.group_at_msg:readonly", "Mentions may not be delivered", ("im:message.group_msg",)),
    Scope("im:message.p2p_msg:readonly", "Direct messages are not delivered"),
    Scope("im:message:send_as_bot", "The bot cannot answer", _MESSAGE_SCOPES),
    Scope("im:message:readonly", "The bot misses history, files and recalls", _MESSAGE_SCOPES),
    Scope(
        "im:message:update",
        "Cards may not update after a click",
        (*_MESSAGE_SCOPES, "im:message:send_as_bot"),
    ),
    Scope("im:message.reactions:write_only", "Nothing shows that a slow answer is coming", _MESSAGE_SCOPES),
    Scope("im:chat:read", "Groups' names and admins are unknown", _CHAT_SCOPES),
    Scope("im:chat.members:read", "Members and their names are unknown", _CHAT_SCOPES),
    Scope("im:chat.members:bot_access", "The bot is not told when it is added or removed", _CHAT_SCOPES),
    Scope("im:chat.access_event.bot_p2p_chat:read", "Opening the direct chat shows no overview"),
)

EVENTS = (
    "im.message.receive_v1",
    "im.message.recalled_v1",
    "im.chat.member.bot.added_v1",
    "im.chat.member.bot.deleted_v1",
    "im.chat.member.user.added_v1",
    "im.chat.member.user.deleted_v1",
    "im.chat.member.user.withdrawn_v1",
    "im.chat.updated_v1",
    "im.chat.disbanded_v1",
    CHAT_ENTERED_EVENT,
)


def build_manifest() -> Json:
    return {
        "scopes": {"tenant": [scope.name for scope in SCOPES], "user": []},
        "events": list(EVENTS),
        "callbacks": [CLICK_EVENT],
    }


def run_checks(settings: Settings) -> list[CheckResult]:
    try:
        return _check_app(Api(settings))
    except OperatorError as error:
        summary, _, fix = str(error).partition(". ")
        return [CheckResult("Feishu", summary, fix)]


def check_at_start(settings: Settings) -> None:
    """Raise `OperatorError` for invalid credentials. Log other failed checks, which are not fatal."""
    for check_result in _check_app(Api(settings)):
        if check_result.fix:
            log.warning(check_result.result, subject=check_result.subject, fix=check_result.fix)


def _check_app(api: Api) -> list[CheckResult]:
    try:
        return [_check_bot(api), *_check_scopes(api)]
    except QuotaExceededError:
        fix = "Wait for the new month, or raise the quota in the admin console"
        return [CheckResult("Feishu", "The organisation's monthly API quota is spent", fix)]
    except RetryLaterError:
        fix = "Check the network and FEISHU_DOMAIN, then try again"
        return [CheckResult("Feishu", "Unreachable or busy", fix)]


def _check_bot(api: Api) -> CheckResult:
    try:
        _ = api.bot_id
    except PermanentPlatformError as error:
        fix = "Add the Bot feature in the developer console, then publish a version"
        return CheckResult("Feishu", f"The app has no bot (code {error})", fix)
    return CheckResult("Feishu", "The credentials work")


def _check_scopes(api: Api) -> list[CheckResult]:
    try:
        app_scopes = api.fetch_data("application/v6/scopes").get("scopes") or []
    except PermanentPlatformError as error:
        fix = "Compare them with `tuskmate manifest feishu`"
        return [CheckResult("Feishu scopes", f"They could not be read (code {error})", fix)]
    granted_names = {
        scope["scope_name"]
        for scope in app_scopes
        if scope.get("grant_status") == GRANTED_STATUS and scope.get("scope_type") != "user"
    }
    fix = "Add it, then publish a new version"
    return [
        CheckResult("Feishu scopes", f"{scope.effect_if_missing}: add {scope.name}", fix)
        for scope in SCOPES
        if granted_names.isdisjoint({scope.name, *scope.superset_scopes})
    ] or [CheckResult("Feishu scopes", "All are granted")]
