"""The Slack test driver: a fake server and real Bolt, by Socket Mode or HTTP."""

import threading
from functools import partial
from urllib.parse import urlsplit
from xml.sax.saxutils import escape

from bot import ingestion
from bot.slack import listener
from bot.slack.interactions import compute_request_id
from bot.slack.manifest import build_manifest
from tests.drivers.base import ADMIN, MENTION_PATTERN, ButtonHandle, SentMessage, Team, get_zone_name
from tests.fakes.slack import FakeSlack
from tests.fakes.slack_api import BOT
from tests.fakes.slack_blocks import find_nodes, render_text
from tests.fakes.wsgi import serve_application
from tuskmate.core.events import ConnectedEvent
from tuskmate.core.settings import Settings
from tuskmate.storage.models.outbox import PostedButton


def start_slack_listener(slack, settings, receive, cleanup, **options):
    """Start the listener that `settings` select, and wait until `slack` can deliver to it."""
    if settings.slack_app_token:
        connected_event = threading.Event()

        def handle_event(event):
            receive(event)
            if isinstance(event, ConnectedEvent):
                connected_event.set()

        cleanup.enter_context(listener.open_socket(settings, handle_event, **options))
        assert connected_event.wait(slack.timeout_seconds)
        return
    slack.events_port = cleanup.enter_context(serve_application(listener.create_webhook(settings, receive)))


class SlackTeam(Team):
    """`slack` is the fake server. `get_user_id` and `get_channel_id` map short names to its ids."""

    platform = "slack"

    def __init__(self, installation, transport="socket"):
        super().__init__(installation)
        self.transport = transport
        self._names_by_id, self._last_command_ids, self._read_count = {}, {}, 0

    def start_fake_server(self):
        environment = self.installation.variables
        command_names = {
            f"{builtin_name}_command": environment.get(
                f"TUSKMATE_{builtin_name.upper()}_COMMAND", builtin_name
            )
            for builtin_name in ("save", "summarize")
        }
        self.slack = self.installation.cleanup.enter_context(
            FakeSlack(build_manifest(Settings(**command_names)))
        )
        return self.slack.get_environment(self.transport)

    def start_listener(self, cleanup):
        start_slack_listener(
            self.slack, self.services.settings, partial(ingestion.ingest_event, self.services), cleanup
        )

    def get_user_id(self, name):
        if name.lower() == "tuskmate":
            return BOT
        user = self._build_id("U", name)
        if user not in self.slack.users:
            self.slack.add_user(user, name)
        return user

    def get_channel_id(self, name):
        return self._build_id("C", name)

    def set_channel(self, name, *, private=False, members=(), guests=(), project=None):
        channel, channel_type = self.get_channel_id(name), "group" if private else "channel"
        for guest in guests:
            self._update_user(guest, is_restricted=True)
        user_ids = [self.get_user_id(member) for member in [*members, *guests] or [ADMIN]]
        if conversation := self.slack.channels.get(channel):
            if private and conversation.type != channel_type:
                conversation.type = channel_type
                self.slack.send_message(
                    channel, user_ids[0], "made it private", subtype="channel_convert_to_private"
                )
            for user_id in [member for member in user_ids if member not in conversation.members]:
                self.slack.join_channel(channel, user_id)
        else:
            self.slack.add_channel(
                channel, name, type=channel_type, creator=self.get_user_id(ADMIN), members=user_ids
            )
            self.slack.join_channel(channel, BOT)
        self.installation.wait_until_idle()
        if project:
            self.link_channel(channel, project, share=not private)
        return self.wait_until_idle()

    def leave_channel(self, user, channel):
        self.departures.add((user, channel))
        self.slack.leave_channel(self.get_channel_id(channel), self.get_user_id(user))
        return self.wait_until_idle()

    def send_message(self, user, text, *, channel="dev", thread=None, at=None, **extra_fields):
        """`extra_fields` are passed to `FakeSlack.send_message`: message fields, or `events`."""
        self._ensure_member(user, channel)
        return self._send_to_channel(
            user, text, self.get_channel_id(channel), thread=thread, at=at, **extra_fields
        )

    def send_direct_message(self, user, text, *, at=None):
        return self._send_to_channel(
            user, text, self.slack.get_direct_channel(self.get_user_id(user)).id, thread=None, at=at
        )

    def use_shortcut(self, user, name, turn):
        self.slack.use_shortcut(self._get_turn_channel_id(turn), self.get_user_id(user), name, turn.id)
        return self.wait_until_idle()

    def click_button(self, user, button, text=""):
        card, element = button.handle
        channel = card and self._names_by_id.get(card["channel"])
        if channel and (user, channel) not in self.departures:
            self._ensure_member(user, channel)
        assert self.slack.click_button(self.get_user_id(user), element, card)
        if self.slack.modals:
            assert self.slack.submit_dialog(self.get_user_id(user), text)
        return self.wait_until_idle()

    def edit_message(self, turn, text):
        self.slack.edit_message(self._get_turn_channel_id(turn), turn.id, self._encode_mentions(text))
        return self.wait_until_idle(id=turn.id, user=turn.user, channel=turn.channel)

    def delete_message(self, turn):
        self.slack.delete_message(self._get_turn_channel_id(turn), turn.id)
        return self.wait_until_idle()

    def open_home(self, user):
        """Open the App Home of `user`, and return its view."""
        self.slack.emit_event({"type": "app_home_opened", "user": self.get_user_id(user), "tab": "home"})
        self.installation.wait_until_idle()
        return self.get_home_view(user)

    def get_home_view(self, user):
        blocks = self.slack.homes[self.get_user_id(user)]["blocks"]
        return SentMessage(
            render_text(blocks, self._names_by_id),
            None,
            only_to=user,
            buttons=self._list_buttons(blocks, None),
        )

    def get_new_messages(self):
        new_messages = self.slack.sent_messages[self._read_count :]
        self._read_count += len(new_messages)
        return [self._parse_sent_message(message) for message in new_messages]

    def _ensure_member(self, user, channel):
        conversation = self.slack.channels.get(self.get_channel_id(channel))
        if conversation is None or self.get_user_id(user) not in conversation.members:
            self.set_channel(channel, members=[user])

    def _send_to_channel(self, user, text, channel, *, thread, at, **extra_fields):
        if at:
            self._update_user(user, tz=get_zone_name(at))
        commands = [command["command"] for command in self.slack.manifest["features"]["slash_commands"]]
        if text.partition(" ")[0] in commands and not (thread or at):
            request = self.slack.send_command(channel, self.get_user_id(user), self._encode_mentions(text))
            message_id = self._last_command_ids[channel] = compute_request_id(request)
        else:
            extra_fields |= {"thread_ts": thread.id} if thread else {}
            message_id = self.slack.send_message(
                channel,
                self.get_user_id(user),
                self._encode_mentions(text),
                at=at and at.timestamp(),
                **extra_fields,
            )
        return self.wait_until_idle(id=message_id, user=user, channel=self._names_by_id.get(channel))

    def _update_user(self, name, **attributes):
        user = self.slack.users[self.get_user_id(name)]
        if attributes.items() - {key: user.get(key) for key in attributes}.items():
            user |= attributes
            self.slack.emit_event({"type": "user_change", "user": user})

    def _build_id(self, prefix, name):
        external_id = prefix + name.encode().hex().upper()
        self._names_by_id[external_id] = name
        return external_id

    def _get_turn_channel_id(self, turn):
        return (
            self.get_channel_id(turn.channel)
            if turn.channel
            else self.slack.get_direct_channel(self.get_user_id(turn.user)).id
        )

    def _encode_mentions(self, text):
        return MENTION_PATTERN.sub(lambda match: f"<@{self.get_user_id(match[1])}>", escape(text))

    def _parse_sent_message(self, message):
        channel, blocks = message["channel"], message["blocks"]
        recipient_id = message.get("only_to") or (channel[1:] if channel.startswith("D") else None)
        return SentMessage(
            text=render_text(blocks, self._names_by_id),
            channel=self._names_by_id.get(channel),
            thread=message.get("thread_ts"),
            only_to=self._names_by_id.get(recipient_id),
            sources=list(
                dict.fromkeys(self._parse_source_id(link["url"]) for link in find_nodes(blocks, "link"))
            ),
            buttons=self._list_buttons(blocks, message),
        )

    def _parse_source_id(self, url):
        """Return the message id in `url`. A channel link maps to that channel's last slash command."""
        last_segment = urlsplit(url).path.rpartition("/")[2]
        return (
            f"{last_segment[1:-6]}.{last_segment[-6:]}"
            if last_segment.startswith("p")
            else self._last_command_ids.get(last_segment, last_segment)
        )

    def _list_buttons(self, blocks, card):
        with self.services.database.begin_transaction() as session:
            elements = find_nodes(blocks, "button")
            rows = [
                session.get_one(PostedButton, element["action_id"].rpartition(":")[2]) for element in elements
            ]
            return [
                ButtonHandle(row.action, row.target, (card, element))
                for row, element in zip(rows, elements, strict=True)
            ]
