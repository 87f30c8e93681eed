"""A fake Slack server on loopback: Web API, response URLs, files, and Socket Mode or HTTP events."""

import hashlib
import hmac
import json
import queue
import threading
import time
import uuid
from collections import Counter, defaultdict
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.fakes.slack_api import APP_TOKEN, BOT, BOT_TOKEN, TEAM, Workspace
from tests.fakes.slack_blocks import RejectedError, check_message
from tests.fakes.sparse import omit_fields

SIGNING_SECRET = "signing-secret"
MAX_RETRIES = 3


class FakeSlack(Workspace):
    """Grants only the scopes in `manifest`, and sends only its events and commands."""

    def __init__(self, manifest):
        super().__init__(manifest["oauth_config"]["scopes"]["bot"])
        self.manifest = manifest
        self.events_port = None  # set it to deliver by HTTP
        self.timeout_seconds = 10  # Slack's ack timeout is 3 s; allow more under test load
        self.omitted_fields = set()  # removed from every response and event
        self.error_statuses = {}  # a permanent HTTP error status by method
        self.connections = queue.Queue()
        self._socket = None
        self._acks = defaultdict(threading.Event)
        self._faults = defaultdict(list)
        self._urls, self._url_use_counts = {}, Counter()
        self._lock = threading.RLock()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.slack = self
        self._websockets = serve(
            self._handle_connection, "127.0.0.1", 0, ping_interval=None, close_timeout=0.1
        )
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        threading.Thread(target=self._websockets.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._websockets.shutdown()
        self._http.shutdown()
        self._http.server_close()

    def get_environment(self, transport="socket"):
        secret = (
            {"SLACK_APP_TOKEN": APP_TOKEN}
            if transport == "socket"
            else {"SLACK_SIGNING_SECRET": SIGNING_SECRET}
        )
        return {"SLACK_BOT_TOKEN": BOT_TOKEN, "SLACK_API_URL": f"{self.url}/api/"} | secret

    def inject_fault(self, method, *faults):
        """Queue `faults` for `method`: "limit" is 429, "down" is 503, "drop" executes, then disconnects."""
        self._faults[method].extend(faults)

    def add_file(self, name, content, **attributes):
        file_id = f"F{len(self.files)}"
        file_info = {
            "id": file_id,
            "name": name,
            "title": name,
            "size": len(content),
            "mimetype": "text/plain",
        }
        self.files[file_id] = (
            file_info | {"url_private_download": f"{self.url}/files/{file_id}"} | attributes,
            content,
        )
        return self.files[file_id][0]

    # User actions.

    def store_message(self, channel, user, text, *, at=None, **extra_fields):
        """Add a message to the history of `channel` without emitting an event."""
        with self._lock:
            message = {
                "type": "message",
                "user": user,
                "text": text,
                "ts": self.create_timestamp(at),
            } | extra_fields
            self.channels[channel].messages[message["ts"]] = message
        return message

    def send_message(self, channel, user, text, *, events=("message", "app_mention"), **extra_fields):
        message = self.store_message(channel, user, text, **extra_fields)
        for event_type in events:
            if event_type == "message":
                self.emit_message_event(channel, message)
            elif f"<@{BOT}>" in text and self.channels[channel].type != "im":
                self.emit_event(message | {"type": "app_mention", "channel": channel})
        return message["ts"]

    def edit_message(self, channel, ts, text):
        messages = self.channels[channel].messages
        previous_message = messages[ts]
        messages[ts] = previous_message | {
            "text": text,
            "edited": {"user": previous_message["user"], "ts": self.create_timestamp()},
        }
        self._emit_change_event(
            channel, subtype="message_changed", message=messages[ts], previous_message=previous_message
        )
        if f"<@{BOT}>" in text:
            self.emit_event(messages[ts] | {"type": "app_mention", "channel": channel})

    def delete_message(self, channel, ts):
        conversation = self.channels[channel]
        previous_message = conversation.messages.pop(ts)
        if not conversation.list_replies(ts):
            return self._emit_change_event(
                channel, subtype="message_deleted", deleted_ts=ts, previous_message=previous_message
            )
        tombstone = {
            "subtype": "tombstone",
            "user": "USLACKBOT",
            "text": "This message was deleted.",
            "ts": ts,
        }
        conversation.messages[ts] = tombstone
        return self._emit_change_event(
            channel, subtype="message_changed", message=tombstone, previous_message=previous_message
        )

    def join_channel(self, channel, user, **extra_fields):
        self.channels[channel].members.append(user)
        self.emit_event(
            {"type": "member_joined_channel", "user": user, "channel": channel, "channel_type": "C"}
            | extra_fields
        )

    def leave_channel(self, channel, user):
        conversation = self.channels[channel]
        conversation.members.remove(user)
        if user == BOT:
            return self.emit_event({"type": f"{conversation.type}_left", "channel": channel})
        return self.emit_event({"type": "member_left_channel", "user": user, "channel": channel})

    def send_command(self, channel, user, command_line):
        name, _, text = command_line.partition(" ")
        assert name in [command["command"] for command in self.manifest["features"]["slash_commands"]]
        body = {"command": name, "text": text, "channel_id": channel, "user_id": user, "team_id": TEAM}
        body |= {
            "trigger_id": self.create_trigger_id(),
            "response_url": self._create_response_url(channel, user),
        }
        return self.deliver_payload("slash_commands", body) and body

    def use_shortcut(self, channel, user, callback_id, ts):
        assert callback_id in [shortcut["callback_id"] for shortcut in self.manifest["features"]["shortcuts"]]
        body = {
            "callback_id": callback_id,
            "channel": {"id": channel},
            "message": self.channels[channel].get_message(ts),
        }
        return self._deliver_interaction(
            "message_action", user, response_url=self._create_response_url(channel, user), **body
        )

    def click_button(self, user, button, card=None):
        """Click `button` on `card` (from `sent_messages`), or on App Home if `card` is None."""
        if card is None:
            return self._deliver_interaction(
                "block_actions", user, actions=[button], container={"type": "view"}
            )
        container = {
            "channel_id": card["channel"],
            "message_ts": card["ts"],
            "is_ephemeral": "only_to" in card,
        }
        url = self._create_response_url(card["channel"], user, card)
        return self._deliver_interaction(
            "block_actions", user, actions=[button], container=container, response_url=url
        )

    def submit_dialog(self, user, text):
        """Submit the open dialog with `text`."""
        view = self.modals.pop()
        block = view["blocks"][0]
        state = {"values": {block["block_id"]: {block["element"]["action_id"]: {"value": text}}}}
        return self._deliver_interaction("view_submission", user, view=view | {"state": state})

    # Event delivery. Each method returns whether the bot acknowledged.

    def emit_message_event(self, channel, message):
        conversation = self.channels[channel]
        event = message | {"channel": channel, "channel_type": conversation.type}
        event_suffix = {"channel": "channels", "group": "groups"}.get(conversation.type, conversation.type)
        return BOT in conversation.members and self.emit_event(
            event, f"message.{event_suffix}", external=conversation.external
        )

    def emit_event(self, event, name=None, *, external=False):
        if (name or event["type"]) not in self.manifest["settings"]["event_subscriptions"]["bot_events"]:
            return False
        body = {
            "type": "event_callback",
            "team_id": TEAM,
            "event_id": f"Ev{uuid.uuid4().hex}",
            "event": event,
        }
        body["is_ext_shared_channel"] = external
        return any(self.deliver_payload("events_api", body, retry=retry) for retry in range(MAX_RETRIES + 1))

    def deliver_payload(self, payload_type, body, *, retry=0):
        body = omit_fields(self.omitted_fields, body)
        if self.events_port:
            form = body if payload_type == "slash_commands" else {"payload": json.dumps(body)}
            raw_body = json.dumps(body) if payload_type == "events_api" else urlencode(form)
            return self.send_signed_request(raw_body, retry=retry)[0] == 200
        envelope = {
            "envelope_id": uuid.uuid4().hex,
            "type": payload_type,
            "payload": body,
            "retry_attempt": retry,
        }
        ack = self._acks[envelope["envelope_id"]]
        self._socket.send(json.dumps(envelope, ensure_ascii=False))
        return ack.wait(self.timeout_seconds)

    def send_signed_request(self, raw_body, *, retry=0, secret=SIGNING_SECRET, age=0):
        """Post the body `raw_body` with a signature, and return the response's status and body."""
        now = int(time.time() - age)
        digest = hmac.new(secret.encode(), f"v0:{now}:{raw_body}".encode(), hashlib.sha256).hexdigest()
        content_type = "application/json" if raw_body.startswith("{") else "application/x-www-form-urlencoded"
        headers = {
            "Content-Type": content_type,
            "X-Slack-Request-Timestamp": now,
            "X-Slack-Signature": f"v0={digest}",
        }
        retry_headers = {"X-Slack-Retry-Num": retry, "X-Slack-Retry-Reason": "http_error"} if retry else {}
        connection = HTTPConnection("127.0.0.1", self.events_port, timeout=self.timeout_seconds)
        try:
            connection.request("POST", "/slack/events", raw_body.encode(), headers | retry_headers)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def refresh_socket(self):
        self._socket.send(json.dumps({"type": "disconnect", "reason": "refresh_requested"}))

    def stall_socket(self):
        """Keep the connection open but send nothing more, including pongs."""
        self._socket.protocol.data_to_send = list

    def api_apps_connections_open(self):
        return {"url": f"ws://127.0.0.1:{self._websockets.socket.getsockname()[1]}/link/?ticket=1"}

    def handle_request(self, path, token, arguments):
        """Return the status, headers and body for a POST to `path`, or None to disconnect."""
        method = path.removeprefix("/api/") if path.startswith("/api/") else "response_url"
        with self._lock:
            fault = self._faults[method].pop(0) if self._faults[method] else None
            if method in self.error_statuses:
                return self.error_statuses[method], {}, "<html>Error</html>"
            if fault == "limit":
                return 429, {"Retry-After": "1"}, json.dumps({"ok": False, "error": "ratelimited"})
            if fault == "down":
                return 503, {}, "<html>Service Unavailable</html>"
            try:
                result = (
                    self._handle_response_url(path, arguments)
                    if method == "response_url"
                    else self.call_method(method, token, arguments)
                )
                status, body = 200, {"ok": True} | omit_fields(self.omitted_fields, result)
            except RejectedError as error:
                status, body = 404 if method == "response_url" else 200, {"ok": False, "error": str(error)}
        return (
            None if fault == "drop" else (status, {"X-OAuth-Scopes": ",".join(self.scopes)}, json.dumps(body))
        )

    def _emit_change_event(self, channel, **event):
        return self.emit_message_event(
            channel, {"type": "message", "hidden": True, "ts": self.create_timestamp()} | event
        )

    def _deliver_interaction(self, payload_type, user, **body):
        body |= {
            "type": payload_type,
            "user": {"id": user},
            "team": {"id": TEAM},
            "trigger_id": self.create_trigger_id(),
        }
        return self.deliver_payload("interactive", body) and body

    def _create_response_url(self, channel, user, card=None):
        path = f"/respond/{uuid.uuid4().hex}"
        self._urls[path] = (channel, user, card)
        return self.url + path

    def _handle_response_url(self, path, message):
        self._url_use_counts[path] += 1
        if path not in self._urls or self._url_use_counts[path] > 5:
            raise RejectedError("used_url")
        check_message(message)
        channel, user, card = self._urls[path]
        if card and message.get("replace_original", True):
            self.sent_messages.append(card | message | {"updated": True})
        else:
            audience = {} if message.get("response_type") == "in_channel" else {"only_to": user}
            self.sent_messages.append(
                message | {"channel": channel, "ts": self.create_timestamp()} | audience
            )
        return {}

    def _handle_connection(self, socket):
        previous_socket, self._socket = self._socket, socket
        if previous_socket:
            previous_socket.close_socket()
        with suppress(ConnectionClosed):
            socket.send(json.dumps({"type": "hello", "num_connections": 1}))
            self.connections.put(socket)
            for message in socket:
                self._acks[json.loads(message)["envelope_id"]].set()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        raw_body = self.rfile.read(int(self.headers.get("Content-Length") or 0)).decode()
        is_json = self.headers.get_content_type() == "application/json"
        arguments = json.loads(raw_body or "{}") if is_json else dict(parse_qsl(raw_body))
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        arguments.pop("token", None)
        if response := self.server.slack.handle_request(self.path, token, arguments):
            status, headers, body = response
            self._send_response(status, {"Content-Type": "application/json"} | headers, body.encode())

    def do_GET(self):
        _, content = self.server.slack.files.get(self.path.removeprefix("/files/"), (None, None))
        if content is None or self.headers.get("Authorization") != f"Bearer {BOT_TOKEN}":
            self._send_response(200, {"Content-Type": "text/html"}, b"<html>Sign in</html>")
        else:
            self._send_response(200, {"Content-Type": "text/plain"}, content)

    def _send_response(self, status, headers, body):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body)

    def log_message(self, *_):
        pass
