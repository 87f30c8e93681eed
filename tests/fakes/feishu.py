"""A fake Feishu server on loopback: the REST API, and simulated user actions delivered as events."""

import json
import re
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from bot.feishu.manifest import build_manifest
from tests.fakes.feishu_api import (
    ALL_GROUP_MESSAGES,
    APP_ID,
    APP_SECRET,
    BOT,
    TENANT,
    ApiError,
    Chat,
    FeishuApi,
    Person,
    build_common_fields,
    get_now_ms,
)
from tests.fakes.feishu_delivery import ENCRYPT_KEY, VERIFICATION_TOKEN, LongConnection
from tests.fakes.sparse import omit_fields

EDIT_EVENT = "im.message.updated_v1"


class FakeFeishu(FeishuApi):
    """Grants only the manifest's scopes and subscriptions. Set `transport` to deliver events."""

    def __init__(self):
        manifest = build_manifest()
        super().__init__(manifest["scopes"]["tenant"])
        self.subscriptions = {*manifest["events"], *manifest["callbacks"], EDIT_EVENT}
        self.transport = None
        self.delivered = []  # (payload, status, response body)
        self.omitted_fields = set()  # removed from every response and event
        self.connection_refusals = 0
        self.lock = threading.RLock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.feishu = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        if self.transport:
            self.transport.close()

    def get_environment(self, *, webhook=True):
        webhook_keys = {"FEISHU_ENCRYPT_KEY": ENCRYPT_KEY, "FEISHU_VERIFICATION_TOKEN": VERIFICATION_TOKEN}
        app_fields = {"FEISHU_APP_ID": APP_ID, "FEISHU_APP_SECRET": APP_SECRET, "FEISHU_DOMAIN": self.url}
        return app_fields | webhook_keys if webhook else app_fields

    def add_user(self, name, *, id=None, **attributes):
        person = Person(id or f"ou_{name}", name, **attributes)
        return self.people.setdefault(person.id, person).id

    def add_group(self, name, *members, id=None, **attributes):
        chat = Chat(id or f"oc_{name}", name, members=list(members), **attributes)
        return self.chats.setdefault(chat.id, chat).id

    def send_message(self, chat, sender, content, *, kind="text", mentions=(), **extra_fields):
        """Send `content`. In a string, "@ou_…" is a mention; a dict refers to `mentions` as @_user_N."""
        content, mentions = self._encode_content(content, mentions)
        with self.lock:
            message = self.store_message(chat, sender, kind, content, mentions=mentions, **extra_fields)
        self._emit_message_event("im.message.receive_v1", message)
        return message.id

    def edit_message(self, message_id, text):
        message = self.messages[message_id]
        message.content, message.mentions = self._encode_content(text, ())
        message.updated = max(get_now_ms(), (message.updated or message.created) + 1)
        self._emit_message_event(EDIT_EVENT, message)

    def recall_message(self, message_id):
        message = self.messages[message_id]
        message.deleted = True
        recall_fields = {"message_id": message.id, "chat_id": message.chat, "recall_time": str(get_now_ms())}
        self.emit_event("im.message.recalled_v1", {**recall_fields, "recall_type": "message_owner"})

    def click_button(self, message_id, person, button, *, text=None):
        message = self.messages[message_id]
        if button.input:
            input_text = button.input["default_value"] if text is None else text
            action = {"name": button.name, "form_value": {button.input["name"]: input_text}}
        else:
            action = {"value": button.value}
        event = {
            "operator": {"open_id": person, "tenant_key": self.people[person].tenant},
            "token": f"c-{secrets.token_hex(8)}",
            "action": {"tag": "button", **action},
            "context": {"open_message_id": message.id, "open_chat_id": message.chat},
        }
        rendered_before_click = message.rendered
        response_body = self.emit_event("card.action.trigger", event)
        message.rendered = rendered_before_click  # the click's response reverts any earlier update
        return response_body

    def add_bot(self, chat, *, by):
        self.chats[chat].has_bot = True
        self._emit_chat_event(
            "member.bot.added", chat, operator_id={"open_id": by}, operator_tenant_key=TENANT
        )

    def remove_bot(self, chat):
        self.chats[chat].has_bot = False
        self._emit_chat_event("member.bot.deleted", chat)

    def join_channel(self, chat, *user_ids):
        self.chats[chat].members += user_ids
        self._emit_chat_event(
            "member.user.added", chat, users=[self._build_user_payload(person) for person in user_ids]
        )

    def leave_channel(self, chat, person):
        self.chats[chat].members.remove(person)
        self._emit_chat_event("member.user.deleted", chat, users=[self._build_user_payload(person)])

    def rename_chat(self, chat, *, name):
        old_name, self.chats[chat].name = self.chats[chat].name, name
        event = {"chat_id": chat, "external": self.chats[chat].external}
        self.emit_event(
            "im.chat.updated_v1",
            {**event, "before_change": {"name": old_name}, "after_change": {"name": name}},
        )

    def disband_chat(self, chat):
        self.chats[chat].dissolved = True
        self._emit_chat_event("disbanded", chat)

    def open_direct_chat(self, person):
        chat = self.get_direct_chat(person).id
        creation_times = [message.created for message in list(self.messages.values()) if message.chat == chat]
        last_message_fields = {"last_message_create_time": str(max(creation_times))} if creation_times else {}
        event = {"chat_id": chat, "operator_id": {"open_id": person}, **last_message_fields}
        self.emit_event("im.chat.access_event.bot_p2p_chat_entered_v1", event)

    def emit_event(self, event_type, event):
        if not (self.transport and event_type in self.subscriptions):
            return None
        payload = omit_fields(self.omitted_fields, build_envelope(event_type, event))
        status, response_body = self.transport.deliver_payload(payload)
        self.delivered.append((payload, status, response_body))
        return response_body

    def get_socket_endpoint(self, body):
        refusal_count, self.connection_refusals = (
            self.connection_refusals,
            max(0, self.connection_refusals - 1),
        )
        if (
            refusal_count
            or not isinstance(self.transport, LongConnection)
            or body.get("AppSecret") != APP_SECRET
        ):
            return {"code": 1000040345, "msg": "app_id or app_secret is invalid"}
        client_config = {
            "ReconnectCount": 1,
            "ReconnectInterval": 0,
            "ReconnectNonce": 0,
            "PingInterval": 120,
        }
        return {"code": 0, "data": {"URL": self.transport.url, "ClientConfig": client_config}}

    def _encode_content(self, content, user_ids):
        user_ids = list(user_ids)

        def replace_mention(match):
            user_ids.append(match[1])
            return f"@_user_{len(user_ids)}"

        if isinstance(content, str):
            user_id_pattern = "|".join(sorted([BOT, *map(re.escape, self.people)], key=len, reverse=True))
            content = {"text": re.sub(f"@({user_id_pattern})", replace_mention, content)}
        mentioned_users = [self.people.get(person) or Person(BOT, "Tuskmate") for person in user_ids]
        mentions = [
            {"key": f"@_user_{number}", "id": person.id, "name": person.name, "tenant_key": person.tenant}
            for number, person in enumerate(mentioned_users, 1)
        ]
        return json.dumps(content, ensure_ascii=False), mentions

    def _emit_message_event(self, event_type, message):
        chat = self.chats[message.chat]
        is_addressed = chat.mode == "p2p" or any(mention["id"] == BOT for mention in message.mentions)
        if not (chat.has_bot and (is_addressed or ALL_GROUP_MESSAGES in self.scopes)):
            return
        tenant = self.people[message.sender].tenant
        sender = {"sender_id": {"open_id": message.sender}, "sender_type": "user", "tenant_key": tenant}
        body = {
            **build_common_fields(message),
            "chat_type": "p2p" if chat.mode == "p2p" else "group",
            "message_type": message.kind,
            "content": message.content,
            "mentions": [{**mention, "id": {"open_id": mention["id"]}} for mention in message.mentions],
        }
        self.emit_event(event_type, {"sender": sender, "message": body})

    def _emit_chat_event(self, event_type, chat_id, **extra_fields):
        chat = self.chats[chat_id]
        self.emit_event(
            f"im.chat.{event_type}_v1",
            {"chat_id": chat.id, "name": chat.name, "external": chat.external, **extra_fields},
        )

    def _build_user_payload(self, person_id):
        person = self.people[person_id]
        return {"name": person.name, "tenant_key": person.tenant, "user_id": {"open_id": person.id}}


def build_envelope(event_type, event, *, created=None):
    timestamp = (created or get_now_ms()) * (1000 if event_type == "card.action.trigger" else 1)
    header = {"event_id": secrets.token_hex(16), "event_type": event_type, "create_time": str(timestamp)}
    app_fields = {"token": VERIFICATION_TOKEN, "app_id": APP_ID, "tenant_key": TENANT}
    return {"schema": "2.0", "header": header | app_fields, "event": event}


class _Handler(BaseHTTPRequestHandler):
    def _handle_request(self):
        feishu, url = self.server.feishu, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length") or 0)) or "{}")
        status, headers = 200, {}
        try:
            with feishu.lock:
                if url.path == "/callback/ws/endpoint":
                    response_body = feishu.get_socket_endpoint(body)
                else:
                    response_body = feishu.handle_request(
                        self.command, url.path, dict(parse_qsl(url.query)), self.headers, body
                    )
        except ApiError as error:
            status, headers = error.status, error.headers
            response_body = (
                {"code": error.code, "msg": error.message} if error.code else b"<html>Error</html>"
            )
        if isinstance(response_body, dict):
            response_body = json.dumps(omit_fields(feishu.omitted_fields, response_body)).encode()
            headers = {**headers, "Content-Type": "application/json"}
        elif status == 200 and "Range" in self.headers:
            status, response_body = 206, response_body[: int(self.headers["Range"].rpartition("-")[2]) + 1]
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(response_body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(response_body)

    do_GET = do_POST = do_PATCH = do_DELETE = _handle_request  # noqa: N815

    def log_message(self, *_):
        pass
