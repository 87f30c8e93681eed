"""The Feishu test driver: a fake server and the real SDK, by webhook or WebSocket."""

import re
from functools import partial

from sqlalchemy import select

from bot import ingestion
from bot.feishu import listener
from cli.listeners import start_listeners
from tests.drivers.base import ADMIN, MENTION_PATTERN, ButtonHandle, SentMessage, Team, get_zone_name
from tests.fakes.feishu import FakeFeishu, build_envelope
from tests.fakes.feishu_api import BOT
from tests.fakes.feishu_app import connect_webhook
from tests.fakes.feishu_delivery import LongConnection
from tuskmate.core.events import UserChangedEvent, UserInfo
from tuskmate.memory import outbox
from tuskmate.storage.models.outbox import Post, PostedButton


class FeishuTeam(Team):
    """`feishu` is the fake server. `get_user_id` and `get_channel_id` map short names to its ids."""

    platform = "feishu"

    def __init__(self, installation, transport="webhook"):
        super().__init__(installation)
        self.transport = transport
        self._names_by_id, self._read_count = {}, 0

    def start_fake_server(self):
        self.feishu = self.installation.cleanup.enter_context(FakeFeishu())
        uses_webhook = self.transport == "webhook"
        return self.feishu.get_environment(webhook=uses_webhook) | ({} if uses_webhook else {"PORT": "0"})

    def start_listener(self, cleanup):
        if self.transport == "webhook":
            application = listener.create_webhook(
                self.services.settings, partial(ingestion.ingest_event, self.services)
            )
            cleanup.enter_context(connect_webhook(self.feishu, application))
            return
        connection = self.feishu.transport = LongConnection()
        cleanup.callback(setattr, self.feishu, "transport", None)
        cleanup.callback(connection.close)
        cleanup.enter_context(start_listeners(self.services))
        ignored_event = build_envelope("im.message.message_read_v1", {})
        assert connection.deliver_payload(ignored_event) == (200, {})  # returns once the listener is ready

    def get_user_id(self, name):
        return (
            BOT if name.lower() == "tuskmate" else self.feishu.add_user(name, id=self._build_id("ou", name))
        )

    def get_channel_id(self, name):
        return self._build_id("oc", name)

    def set_channel(self, name, *, private=False, members=(), guests=(), project=None, mode="group"):
        """Feishu groups start closed, so share the group with its project unless `private`."""
        chat_id, is_new = self.get_channel_id(name), self.get_channel_id(name) not in self.feishu.chats
        user_ids = [self.get_user_id(member) for member in [*members, *guests] or [ADMIN]]
        for guest in guests:
            self.feishu.people[self.get_user_id(guest)].tenant = "away"
        self.feishu.add_group(name, *user_ids, id=chat_id, owner=self.get_user_id(ADMIN), mode=mode)
        self.feishu.chats[chat_id].external |= bool(guests)
        if is_new:
            self.feishu.add_bot(chat_id, by=self.get_user_id(ADMIN))
        elif new_member_ids := [
            member for member in user_ids if member not in self.feishu.chats[chat_id].members
        ]:
            self.feishu.join_channel(chat_id, *new_member_ids)
        self.installation.wait_until_idle()
        if is_new or private or project:
            self.link_channel(chat_id, project, share=not private)
        return self.wait_until_idle()

    def leave_channel(self, user, channel):
        self.departures.add((user, channel))
        self.feishu.leave_channel(self.get_channel_id(channel), self.get_user_id(user))
        return self.wait_until_idle()

    def send_message(self, user, text, *, channel="dev", thread=None, at=None):
        self._ensure_member(user, channel)
        return self._send_to_chat(user, text, self.get_channel_id(channel), thread=thread, at=at)

    def send_direct_message(self, user, text, *, at=None):
        return self._send_to_chat(
            user, text, self.feishu.get_direct_chat(self.get_user_id(user)).id, thread=None, at=at
        )

    def click_button(self, user, button, text=""):
        card_id, element = button.handle
        channel = self._names_by_id.get(self.feishu.messages[card_id].chat)
        if channel and (user, channel) not in self.departures:
            self._ensure_member(user, channel)
        response = self.feishu.click_button(card_id, self.get_user_id(user), element, text=text or None)
        assert response["toast"]["type"] == "info"
        return self.wait_until_idle()

    def edit_message(self, turn, text):
        self.feishu.edit_message(turn.id, self._encode_mentions(text))
        return self.wait_until_idle(id=turn.id, user=turn.user, channel=turn.channel)

    def delete_message(self, turn):
        self.feishu.recall_message(turn.id)
        return self.wait_until_idle()

    def open_home(self, user):
        """Open the direct chat of `user` and return the home card, or None if one was sent today."""
        self.feishu.open_direct_chat(self.get_user_id(user))
        return next(iter(self.wait_until_idle().replies), None)

    def get_new_messages(self):
        new_messages = self.feishu.sent_messages[self._read_count :]
        self._read_count += len(new_messages)
        with self.services.database.begin_transaction() as session:
            return [self._parse_sent_message(session, message) for message in new_messages]

    def _ensure_member(self, user, channel):
        chat = self.feishu.chats.get(self.get_channel_id(channel))
        if chat is None or self.get_user_id(user) not in chat.members:
            self.set_channel(channel, members=[user])

    def _send_to_chat(self, user, text, chat_id, *, thread, at):
        time_fields = {"created": int(at.timestamp() * 1000)} if at else {}
        if at:
            # Feishu does not report time zones, so store the sender's directly.
            person = UserInfo(id=self.get_user_id(user), zone=get_zone_name(at))
            ingestion.ingest_event(self.services, UserChangedEvent(platform=self.platform, person=person))
        message_id = self.feishu.send_message(
            chat_id,
            self.get_user_id(user),
            self._encode_mentions(text),
            root=thread and thread.id,
            **time_fields,
        )
        assert all(status == 200 for _, status, _ in self.feishu.delivered[-1:])
        return self.wait_until_idle(id=message_id, user=user, channel=self._names_by_id.get(chat_id))

    def _build_id(self, prefix, name):
        external_id = f"{prefix}_{name.encode().hex()}"
        self._names_by_id[external_id] = name
        return external_id

    def _encode_mentions(self, text):
        return MENTION_PATTERN.sub(lambda match: f"@{self.get_user_id(match[1])}", text)

    def _parse_sent_message(self, session, message):
        chat = self.feishu.chats[message.chat]
        return SentMessage(
            text=re.sub(
                r"(?<=@)ou_[0-9a-f]+",
                lambda match: self._names_by_id.get(match[0], match[0]),
                message.rendered.text,
            ),
            channel=self._names_by_id.get(chat.id),
            thread=message.root,
            only_to=self._names_by_id[chat.members[0]] if chat.mode == "p2p" else None,
            sources=self._list_source_ids(session, message),
            buttons=self._list_buttons(session, message),
        )

    def _list_source_ids(self, session, message):
        """Return the source message ids from the outbox, since a card's links identify only chats."""
        post = session.scalar(select(Post).filter_by(external_id=message.id).order_by(Post.id.desc()))
        reply = post and outbox.load_reply(post)
        linked_chat_ids = {link.rpartition("=")[2] for link in message.rendered.links}
        return [
            source.message for source in (reply.sources if reply else []) if source.channel in linked_chat_ids
        ]

    def _list_buttons(self, session, message):
        """Return the buttons in the reply's order, although a card moves text input buttons to the end."""
        elements_by_id = {
            button.value["button"] if button.value else button.name.removeprefix("submit_"): button
            for button in message.rendered.buttons
        }
        if not elements_by_id:
            return []
        reply = outbox.load_reply(session.get_one(PostedButton, next(iter(elements_by_id))).post)
        ordered_buttons = [button for button in reply.buttons if button.id in elements_by_id] if reply else []
        return [
            ButtonHandle(button.action, button.target, (message.id, elements_by_id[button.id]))
            for button in ordered_buttons
        ]
