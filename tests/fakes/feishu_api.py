"""An in-memory implementation of Feishu's REST API, with its documented errors."""

import json
import re
import secrets
import time
from dataclasses import dataclass, field, replace

from tests.fakes.feishu_cards import InvalidCardError, RenderedMessage, render_card, render_text

APP_ID, APP_SECRET, BOT, TENANT = "cli_tuskmate", "app-secret", "ou_bot", "home"
ALL_GROUP_MESSAGES = "im:message.group_msg"
DAY_MS = 86_400_000


class ApiError(Exception):
    def __init__(self, code, message="refused", *, status=400, headers=None):
        self.code, self.message, self.status, self.headers = code, message, status, headers or {}


@dataclass
class Person:
    id: str
    name: str
    tenant: str = TENANT
    reachable: bool = True  # within the app's availability


@dataclass
class Chat:
    id: str
    name: str
    mode: str = "group"  # or "topic" or "p2p"
    members: list = field(default_factory=list)
    owner: str | None = None
    managers: list = field(default_factory=list)
    external: bool = False
    has_bot: bool = True
    dissolved: bool = False
    member_limit: int | None = None  # the tenant's security limit on listed members


@dataclass
class Message:
    id: str
    chat: str
    sender: str
    kind: str
    content: str
    created: int = field(default_factory=lambda: get_now_ms())
    root: str | None = None
    topic: str | None = None
    mentions: list = field(default_factory=list)
    updated: int | None = None
    deleted: bool = False
    rendered: RenderedMessage | None = None  # set only for the bot's messages
    reactions: set = field(default_factory=set)


def get_now_ms():
    return int(time.time() * 1000)


def register_route(method, pattern, scope=None):
    def register_handler(handler):
        ROUTES.append((method, re.compile(f"/open-apis/{pattern}"), scope, handler))
        return handler

    return register_handler


ROUTES = []


class FeishuApi:
    def __init__(self, scopes):
        self.scopes = set(scopes)
        self.people, self.chats, self.messages, self.files = {}, {}, {}, {}
        self.tokens, self.uuids = set(), {}
        self.calls = []  # "METHOD path"
        self.sent_messages = []  # a snapshot of each message that the bot sent or updated
        self.failures = []  # (substring of "METHOD path", error, whether to apply the call before failing)
        self.rejects_cards = False

    def inject_fault(self, call_substring, code, *, times=1, after_effect=False, **error_options):
        self.failures += [(call_substring, ApiError(code, **error_options), after_effect)] * times

    def get_direct_chat(self, person):
        chat = f"oc_direct_{person}"
        return self.chats.setdefault(chat, Chat(chat, "", mode="p2p", members=[person]))

    def store_message(self, chat, sender, kind, content, *, id=None, root=None, **extra_fields):
        """Store a message. A reply inherits its parent's topic; in a topic group, any other starts one."""
        message = Message(id or f"om_{secrets.token_hex(8)}", chat, sender, kind, content, **extra_fields)
        if parent := self.messages.get(root):
            message.root, message.topic = parent.root or parent.id, parent.topic
        elif root:
            message.root = root
        elif self.chats[chat].mode == "topic":
            message.topic = f"omt_{message.id}"
        self.messages[message.id] = message
        return message

    def handle_request(self, method, path, query, headers, body):
        call = f"{method} {path}"
        self.calls.append(call)
        failure = next((failure for failure in self.failures if failure[0] in call), None)
        if failure is None:
            return self._dispatch_request(method, path, query, headers, body)
        self.failures.remove(failure)
        if failure[2]:
            self._dispatch_request(method, path, query, headers, body)
        raise failure[1]

    def _dispatch_request(self, method, path, query, headers, body):
        if body and not headers.get("Content-Type", "").startswith("application/json"):
            raise ApiError(9499, "Bad Request")
        if path == "/open-apis/auth/v3/tenant_access_token/internal":
            return self._issue_token(body)
        if headers.get("Authorization", "").removeprefix("Bearer ") not in self.tokens:
            raise ApiError(99991663, "Invalid access token for authorization")
        for route_method, pattern, scope, handler in ROUTES:
            if route_method == method and (match := pattern.fullmatch(path)):
                if scope and scope not in self.scopes:
                    raise ApiError(99991672, f"Access denied. Required: [{scope}]")
                response_body = handler(self, *match.groups(), {**query, **body})
                return (
                    response_body
                    if isinstance(response_body, bytes) or "code" in response_body
                    else {"code": 0, "data": response_body}
                )
        raise ApiError(None, status=404)

    def _issue_token(self, body):
        if (body.get("app_id"), body.get("app_secret")) != (APP_ID, APP_SECRET):
            raise ApiError(10014, "app secret invalid", status=200)
        token = f"t-{secrets.token_hex(8)}"
        self.tokens.add(token)
        return {"code": 0, "tenant_access_token": token, "expire": 7200}

    @register_route("GET", "bot/v3/info")
    def _get_bot_info(self, _):
        return {"code": 0, "bot": {"activate_status": 2, "app_name": "Tuskmate", "open_id": BOT}}

    @register_route("GET", "application/v6/scopes")
    def _list_scopes(self, _):
        return {
            "scopes": [
                {"scope_name": scope, "grant_status": 1, "scope_type": "tenant"} for scope in self.scopes
            ]
        }

    @register_route("GET", "im/v1/chats", "im:chat:read")
    def _list_chats(self, params):
        groups = [chat for chat in self.chats.values() if chat.has_bot and chat.mode != "p2p"]
        return build_page(
            [{"chat_id": chat.id, **self._build_chat_fields(chat)} for chat in groups],
            params,
            max_page_size=100,
        )

    @register_route("GET", "im/v1/chats/([^/]+)", "im:chat:read")
    def _get_chat(self, chat_id, _):
        chat = self._require_joined_chat(chat_id, error_code=232011)
        if chat.mode == "p2p":
            return {"chat_mode": "p2p", "external": False}
        return {
            **self._build_chat_fields(chat),
            "chat_mode": chat.mode,
            "user_manager_id_list": chat.managers,
        }

    @register_route("GET", "im/v1/chats/([^/]+)/members", "im:chat.members:read")
    def _list_members(self, chat_id, params):
        chat = self._require_joined_chat(chat_id, error_code=232011)
        members = [self.people[person] for person in chat.members[: chat.member_limit]]
        items = [
            {"member_id": member.id, "name": member.name, "tenant_key": member.tenant} for member in members
        ]
        return build_page(items, params, 100) | {
            "trigger_security_conf_limit": len(members) < len(chat.members)
        }

    @register_route("POST", "im/v1/messages", "im:message:send_as_bot")
    def _create_message(self, params):
        if params["receive_id_type"] == "chat_id":
            return self._store_bot_message(self._require_joined_chat(params["receive_id"]), params)
        person = self.people.get(params["receive_id"])
        if not (person and person.reachable):
            raise ApiError(230013, "Bot has NO availability to this user")
        if person.tenant != TENANT:
            raise ApiError(230038, "Cross tenant p2p chat operate forbid")
        return self._store_bot_message(self.get_direct_chat(person.id), params)

    @register_route("POST", "im/v1/messages/([^/]+)/reply", "im:message:send_as_bot")
    def _reply_to_message(self, message_id, params):
        return self._store_bot_message(
            self._require_joined_chat(self._require_message(message_id).chat), params, root=message_id
        )

    @register_route("PATCH", "im/v1/messages/([^/]+)", "im:message:update")
    def _update_message(self, message_id, params):
        message = self._require_message(message_id)
        if message.sender != BOT or message.kind != "interactive":
            raise ApiError(230001, "not one of the bot's cards")
        if get_now_ms() - message.created > 14 * DAY_MS:
            raise ApiError(230031, "Message has expired when updating message")
        message.rendered = self._render_content("interactive", params["content"])
        self.sent_messages.append(replace(message))
        return {}

    @register_route("GET", "im/v1/messages/([^/]+)", "im:message:readonly")
    def _get_message(self, message_id, _):
        message = self._require_message(message_id)
        self._require_readable_chat(message.chat)
        return {"items": [self._build_history_item(message)]}

    @register_route("GET", "im/v1/messages", "im:message:readonly")
    def _list_messages(self, params):
        container_id, start_ms = params["container_id"], int(params.get("start_time", 0)) * 1000
        if params["container_id_type"] == "thread":
            messages = [message for message in self.messages.values() if message.topic == container_id]
            self._require_readable_chat(messages[0].chat if messages else "")
        else:
            includes_topic_replies = self._require_readable_chat(container_id).mode == "topic"
            messages = [
                message
                for message in self.messages.values()
                if message.chat == container_id and message.created >= start_ms
            ]
            messages = [
                message
                for message in messages
                if includes_topic_replies or not (message.topic and message.root)
            ]
        messages.sort(key=lambda message: message.created)
        messages = messages[::-1] if params.get("sort_type") == "ByCreateTimeDesc" else messages
        return build_page(
            [self._build_history_item(message) for message in messages], params, max_page_size=50
        )

    @register_route("GET", "im/v1/messages/([^/]+)/resources/([^/]+)", "im:message:readonly")
    def _download_resource(self, message_id, key, params):
        if key not in self._require_message(message_id).content or params.get("type") != "file":
            raise ApiError(234003, "File not in message")
        return self.files[key]

    @register_route("POST", "im/v1/messages/([^/]+)/reactions", "im:message.reactions:write_only")
    def _add_reaction(self, message_id, params):
        self._require_message(message_id).reactions.add(params["reaction_type"]["emoji_type"])
        return {"reaction_id": params["reaction_type"]["emoji_type"]}

    @register_route("DELETE", "im/v1/messages/([^/]+)/reactions/([^/]+)", "im:message.reactions:write_only")
    def _remove_reaction(self, message_id, reaction, _):
        self._require_message(message_id).reactions.discard(reaction)
        return {}

    def _store_bot_message(self, chat, params, *, root=None):
        uuid = params["uuid"]
        if len(uuid) > 50:
            raise ApiError(99992402, "field validation failed")
        if uuid not in self.uuids:
            rendered_message = self._render_content(params["msg_type"], params["content"])
            message = self.store_message(
                chat.id, BOT, params["msg_type"], params["content"], root=root, rendered=rendered_message
            )
            self.uuids[uuid] = message
            self.sent_messages.append(replace(message))
        return self._build_history_item(self.uuids[uuid])

    def _render_content(self, kind, content):
        if len(json.dumps(content, ensure_ascii=False).encode()) > (150_000 if kind == "text" else 30_000):
            raise ApiError(230025, "The length of the message content reaches its limit")
        if kind == "text":
            return render_text(json.loads(content)["text"])
        try:
            rendered_message = render_card(json.loads(content))
        except InvalidCardError as error:
            raise ApiError(230099, f"Failed to create card content, ext={error}") from None
        if self.rejects_cards or not set(rendered_message.mentioned_ids) <= {*self.people, "all"}:
            raise ApiError(230099, "Failed to create card content, ext=ErrCode: 100290")
        return rendered_message

    def _require_joined_chat(self, chat_id, *, error_code=230002):
        chat = self.chats.get(chat_id)
        if chat and chat.dissolved:
            raise ApiError(232009, "The chat has been dissolved")
        if not (chat and chat.has_bot):
            raise ApiError(error_code, "The bot is not in the chat")
        return chat

    def _require_readable_chat(self, chat_id):
        chat = self._require_joined_chat(chat_id)
        if chat.mode != "p2p" and ALL_GROUP_MESSAGES not in self.scopes:
            raise ApiError(230027, f"Lack of necessary permissions, ext=need scope: {ALL_GROUP_MESSAGES}")
        return chat

    def _require_message(self, message_id):
        if message_id not in self.messages:
            raise ApiError(99992354, "not a valid open_message_id")
        if self.messages[message_id].deleted:
            raise ApiError(230011, "The message was withdrawn")
        return self.messages[message_id]

    def _build_chat_fields(self, chat):
        chat_fields = {
            "name": chat.name,
            "external": chat.external,
            "tenant_key": "away" if chat.external else TENANT,
        }
        status = "dissolved_save" if chat.dissolved else "normal"
        return {**chat_fields, "chat_status": status, **({"owner_id": chat.owner} if chat.owner else {})}

    def _build_history_item(self, message):
        if message.sender == BOT:
            sender = {"id": APP_ID, "id_type": "app_id", "sender_type": "app", "tenant_key": TENANT}
        else:
            tenant = self.people[message.sender].tenant
            sender = {"id": message.sender, "id_type": "open_id", "sender_type": "user", "tenant_key": tenant}
        return {
            **build_common_fields(message),
            "msg_type": message.kind,
            "deleted": message.deleted,
            "updated": message.updated is not None,
            "sender": sender,
            "body": {"content": "This message was recalled" if message.deleted else message.content},
            "mentions": [{**mention, "id_type": "open_id"} for mention in message.mentions],
        }


def build_common_fields(message):
    """Return the fields of `message` that both events and history items contain."""
    fields = {
        "message_id": message.id,
        "chat_id": message.chat,
        "root_id": message.root,
        "parent_id": message.root,
        "thread_id": message.topic,
        "create_time": str(message.created),
        "update_time": str(message.updated or message.created),
    }
    return {name: value for name, value in fields.items() if value}


def build_page(items, params, max_page_size):
    page_size, start = int(params.get("page_size", 20)), int(params.get("page_token", 0))
    if page_size > max_page_size:
        raise ApiError(99992402, "field validation failed")
    has_more = start + page_size < len(items)
    return {
        "items": items[start : start + page_size],
        "has_more": has_more,
        "page_token": str(start + page_size) * has_more,
    }
