"""Builds the Slack app manifest, and checks the installed app against it."""

from bot.platform import CheckResult, Json, PermanentPlatformError, get_header
from bot.slack.api import Api
from bot.slack.interactions import get_command_names
from tuskmate.core.locales import translate_string
from tuskmate.core.settings import Settings
from tuskmate.jobs.job_queue import RetryLaterError

# The events that each OAuth scope allows the app to subscribe to.
_EVENTS_BY_SCOPE = {
    "app_mentions:read": ["app_mention"],
    "channels:history": ["message.channels"],
    "channels:read": [
        "channel_deleted",
        "channel_id_changed",
        "channel_left",
        "channel_rename",
        "channel_shared",
        "channel_unshared",
        "member_joined_channel",
        "member_left_channel",
    ],
    "chat:write": [],
    "commands": [],
    "files:read": [],
    "groups:history": ["message.groups"],
    "groups:read": ["group_deleted", "group_left", "group_rename"],
    "im:history": ["message.im"],
    "im:read": [],
    "im:write": [],
    "mpim:history": ["message.mpim"],
    "mpim:read": [],
    "reactions:write": [],
    "users:read": ["user_change"],
}
_BOT_TOKEN_FIX = "Copy the Bot User OAuth Token (xoxb-…) from OAuth & Permissions into SLACK_BOT_TOKEN."
_APP_TOKEN_FIX = (
    "Under Basic Information, make an app-level token (xapp-…) with connections:write for SLACK_APP_TOKEN."
)


def build_manifest(settings: Settings, url: str | None = None) -> Json:
    """Return the manifest for HTTP delivery to the public `url`, or for Socket Mode if it is None."""
    endpoint = url and url.rstrip("/").removesuffix("/slack/events") + "/slack/events"
    request_settings = {"request_url": endpoint} if endpoint else {}
    command_names = get_command_names(settings)

    def translate_key(key: str) -> str:
        return translate_string(settings.language, f"slack.{key}")

    commands = [
        {
            "command": name,
            "description": translate_key(f"{builtin_name}_command"),
            "usage_hint": translate_key(f"{builtin_name}_hint"),
        }
        | {"should_escape": True}
        | ({"url": endpoint} if endpoint else {})
        for builtin_name, name in command_names.items()
    ]
    shortcuts = [
        {
            "type": "message",
            "callback_id": builtin_name,
            "name": translate_key(f"{builtin_name}_name"),
            "description": translate_key(f"{builtin_name}_shortcut"),
        }
        for builtin_name in command_names
    ]
    tabs = {"home_tab_enabled": True, "messages_tab_enabled": True, "messages_tab_read_only_enabled": False}
    events = sorted(
        ["app_home_opened", *(event for scope_events in _EVENTS_BY_SCOPE.values() for event in scope_events)]
    )
    return {
        "display_information": {"name": "Tuskmate", "description": translate_key("description")},
        "features": {
            "app_home": tabs,
            "bot_user": {"display_name": "tuskmate", "always_online": True},
            "slash_commands": commands,
            "shortcuts": shortcuts,
        },
        "oauth_config": {"scopes": {"bot": list(_EVENTS_BY_SCOPE)}},
        "settings": {
            "event_subscriptions": {"bot_events": events} | request_settings,
            "interactivity": {"is_enabled": True} | request_settings,
            "socket_mode_enabled": not endpoint,
            "org_deploy_enabled": False,
            "token_rotation_enabled": False,
        },
    }


def run_checks(settings: Settings) -> list[CheckResult]:
    api = Api(settings)
    try:
        return [*_check_bot_token(api), _check_transport(api, settings)]
    except RetryLaterError:
        return [build_unreachable_result(settings)]


def build_unreachable_result(settings: Settings) -> CheckResult:
    return CheckResult(
        "Slack", f"no answer from {settings.slack_api_url}", "Check the network and SLACK_API_URL."
    )


def build_bot_token_failure(error: object) -> CheckResult:
    return CheckResult("Slack bot token", f"refused ({error})", _BOT_TOKEN_FIX)


def build_app_token_failure(error: object) -> CheckResult:
    return CheckResult("Slack app token", f"refused ({error})", _APP_TOKEN_FIX)


def _check_bot_token(api: Api) -> list[CheckResult]:
    try:
        auth_response = api.call_method("auth.test")
        api.parse_identity(auth_response)
    except PermanentPlatformError as error:
        return [build_bot_token_failure(error)]
    token_result = CheckResult("Slack bot token", f"@{auth_response['user']} in {auth_response['team']}")
    return [token_result, _check_scopes(get_header(auth_response.headers, "x-oauth-scopes"))]


def _check_scopes(granted_scopes: str) -> CheckResult:
    if not granted_scopes:
        return CheckResult("Slack scopes", "not listed in Slack's answer, so not checked")
    missing_scopes = ", ".join(
        sorted(_EVENTS_BY_SCOPE.keys() - {scope.strip() for scope in granted_scopes.split(",")})
    )
    fix = "Paste the output of `tuskmate manifest` under App Manifest, then reinstall the app."
    return (
        CheckResult("Slack scopes", f"missing {missing_scopes}", fix)
        if missing_scopes
        else CheckResult("Slack scopes", "all granted")
    )


def _check_transport(api: Api, settings: Settings) -> CheckResult:
    if settings.slack_app_token:
        try:
            api.call_method("apps.connections.open", app_token=settings.slack_app_token)
        except PermanentPlatformError as error:
            return build_app_token_failure(error)
        return CheckResult("Slack app token", "opens Socket Mode")
    if settings.slack_signing_secret:
        return CheckResult(
            "Slack events", "by HTTP at /slack/events; only a request from Slack can test the secret"
        )
    fix = "Set SLACK_APP_TOKEN for Socket Mode, or SLACK_SIGNING_SECRET for HTTP."
    return CheckResult("Slack events", "no way to receive them", fix)
