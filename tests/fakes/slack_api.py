"""An in-memory Slack workspace and Web API, with the documented errors."""

import itertools
import time
from collections import Counter
from dataclasses import dataclass, field

from tests.fakes.slack_blocks import RejectedError, check_message, check_view, find_nodes

BOT, BOT_ID, TEAM = "UTUSK", "BTUSK", "T1"
BOT_TOKEN, APP_TOKEN = "xoxb-test", "xapp-test"
WORKSPACE = "https://acme.slack.test/"
SCOPES = {
    "chat": "chat:write",
    "conversations.open": "im:write",
    "files": "files:read",
    "reactions": "reactions:write",
    "users": "users:read",
}
SCOPE_PREFIXES = {"channel": "channels", "group": "groups", "im": "im", "mpim": "mpim"}
API_TYPE_NAMES = {"channel": "public_channel", "group": "private_channel", "im": "im", "mpim": "mpim"}


@dataclass
class Conversation:
    id: str
    name: str
    type: str = "channel"
    creator: str = ""
    external: bool = False
    members: list = field(default_factory=list)
    messages: dict = field(default_factory=dict)

    def list_replies(self, root):
        return sorted(ts for ts, message in self.messages.items() if message.get("thread_ts") == root != ts)

    def get_message(self, ts):
        message, replies = self.messages[ts], self.list_replies(ts)
        thread = (
            {"thread_ts": ts, "reply_count": len(replies), "latest_reply": replies[-1]} if replies else {}
        )
        return message | thread

    def get_info(self):
        if self.type == "im":
            return {
                "id": self.id,
                "is_im": True,
                "user": next(member for member in self.members if member != BOT),
            }
        flags = {"is_private": self.type != "channel", "is_mpim": self.type == "mpim", "is_im": False}
        common_fields = {
            "id": self.id,
            "name": self.name,
            "creator": self.creator,
            "is_member": BOT in self.members,
        }
        return common_fields | flags | {"is_ext_shared": self.external}


class Workspace:
    """Each `api_` method implements the Web API method of the same name."""

    def __init__(self, scopes):
        self.scopes = set(scopes)
        self.users, self.channels, self.files, self.homes, self.triggers = {}, {}, {}, {}, {}
        self.sent_messages = []  # every post, update and ephemeral message from the bot
        self.modals, self.reactions = [], set()
        self.calls = Counter()
        self.page_size = 999
        self.rejects_rich_text = False
        self._serial = itertools.count(1)
        self._last_timestamp = ""
        self.add_user(BOT, "tuskmate", is_bot=True)

    def add_user(self, user, name, **attributes):
        self.users[user] = {
            "id": user,
            "team_id": TEAM,
            "name": name.lower(),
            "profile": {"display_name": name},
        }
        self.users[user] |= attributes

    def add_channel(self, channel, name, *, members=(), **attributes):
        self.channels[channel] = Conversation(channel, name, members=list(members), **attributes)
        return self.channels[channel]

    def get_direct_channel(self, user):
        channel = f"D{user}"
        return self.channels.get(channel) or self.add_channel(channel, "", type="im", members=[user, BOT])

    def create_timestamp(self, at=None):
        if at is not None:
            return f"{int(at)}.{next(self._serial):06}"
        while (
            now := f"{time.time():.6f}"
        ) == self._last_timestamp:  # timestamps are message ids, so they must be unique
            pass
        self._last_timestamp = now
        return now

    def create_trigger_id(self):
        trigger_id = f"1334.7384.{next(self._serial):x}f0"
        self.triggers[trigger_id] = time.monotonic()
        return trigger_id

    def call_method(self, method, token, arguments):
        self.calls[method] += 1
        if token != (APP_TOKEN if method.startswith("apps.") else BOT_TOKEN):
            raise RejectedError(
                "not_allowed_token_type" if token in (APP_TOKEN, BOT_TOKEN) else "invalid_auth"
            )
        if method != "users.conversations":
            self._require_scope(SCOPES.get(method) or SCOPES.get(method.partition(".")[0]))
        return getattr(self, "api_" + method.replace(".", "_").lower())(**arguments)

    def api_auth_test(self):
        return {
            "url": WORKSPACE,
            "team": "Acme",
            "user": "tuskmate",
            "team_id": TEAM,
            "user_id": BOT,
            "bot_id": BOT_ID,
        }

    def api_users_info(self, user):
        if user not in self.users:
            raise RejectedError("user_not_found")
        return {"user": self.users[user]}

    def api_users_list(self, **paging):
        return self._build_page(
            "members", [user for user in self.users.values() if user["team_id"] == TEAM], **paging
        )

    def api_users_conversations(self, types, **paging):
        joined_channels = [
            conversation
            for conversation in self.channels.values()
            if BOT in conversation.members and API_TYPE_NAMES[conversation.type] in types
        ]
        return self._build_page(
            "channels",
            [self._require_channel(conversation.id, "read").get_info() for conversation in joined_channels],
            **paging,
        )

    def api_conversations_open(self, users):
        return {"channel": {"id": self.get_direct_channel(self.api_users_info(users)["user"]["id"]).id}}

    def api_conversations_list(self, types, **paging):
        self._require_scope("channels:read")
        assert types == "public_channel"
        public_channels = [
            conversation.get_info()
            for conversation in self.channels.values()
            if conversation.type == "channel"
        ]
        return self._build_page("channels", public_channels, **paging)

    def api_conversations_info(self, channel):
        return {"channel": self._require_channel(channel, "read").get_info()}

    def api_conversations_members(self, channel, **paging):
        return self._build_page("members", self._require_channel(channel, "read").members, **paging)

    def api_conversations_history(self, channel, **options):
        conversation = self._require_joined_channel(channel, "history")
        top_level_timestamps = [
            ts
            for ts, message in conversation.messages.items()
            if message.get("thread_ts", ts) == ts or message.get("subtype") == "thread_broadcast"
        ]
        return self._build_message_page(conversation, sorted(top_level_timestamps, reverse=True), **options)

    def api_conversations_replies(self, channel, ts, **options):
        conversation = self._require_joined_channel(channel, "history")
        if ts not in conversation.messages:
            raise RejectedError("thread_not_found")
        return self._build_message_page(conversation, [ts, *conversation.list_replies(ts)], **options)

    def api_chat_postmessage(self, channel, **message):
        conversation, ts = self._require_joined_channel(channel), self.create_timestamp()
        check_message(message)
        if self.rejects_rich_text and find_nodes(message["blocks"], "rich_text"):
            raise RejectedError("invalid_blocks")
        conversation.messages[ts] = message | {"type": "message", "ts": ts, "user": BOT, "bot_id": BOT_ID}
        self.sent_messages.append(conversation.messages[ts] | {"channel": channel})
        return {"channel": channel, "ts": ts}

    def api_chat_update(self, channel, ts, **message):
        stored_message = self._require_joined_channel(channel).messages.get(ts)
        if not stored_message or stored_message.get("user") != BOT:
            raise RejectedError("cant_update_message" if stored_message else "message_not_found")
        check_message(message)
        stored_message |= message
        self.sent_messages.append(stored_message | {"channel": channel, "updated": True})
        return {"ts": ts}

    def api_chat_postephemeral(self, channel, user, **message):
        conversation, ts = self._require_joined_channel(channel), self.create_timestamp()
        if user not in conversation.members:
            raise RejectedError("user_not_in_channel")
        check_message(message)
        if "thread_ts" not in message or conversation.list_replies(message["thread_ts"]):
            self.sent_messages.append(message | {"channel": channel, "ts": ts, "only_to": user})
        return {"message_ts": ts}

    def api_reactions_add(self, channel, timestamp, name):
        if timestamp not in self._require_joined_channel(channel).messages:
            raise RejectedError("message_not_found")
        self.reactions.add((channel, timestamp, name))
        return {}

    def api_reactions_remove(self, channel, timestamp, name):
        if (channel, timestamp, name) not in self.reactions:
            raise RejectedError("no_reaction")
        self.reactions.remove((channel, timestamp, name))
        return {}

    def api_views_publish(self, user_id, view):
        check_view(view)
        self.homes[user_id] = view
        return {}

    def api_views_open(self, trigger_id, view):
        if time.monotonic() - self.triggers.pop(trigger_id, float("-inf")) > 3:
            raise RejectedError("expired_trigger_id")
        check_view(view)
        self.modals.append(view)
        return {}

    def api_files_info(self, file):
        if file not in self.files:
            raise RejectedError("file_not_found")
        return {"file": self.files[file][0]}

    def _require_scope(self, scope):
        if scope and scope not in self.scopes:
            raise RejectedError("missing_scope")

    def _require_channel(self, channel, access=None):
        conversation = self.channels.get(channel)
        if not conversation or (conversation.type != "channel" and BOT not in conversation.members):
            raise RejectedError("channel_not_found")
        self._require_scope(access and f"{SCOPE_PREFIXES[conversation.type]}:{access}")
        return conversation

    def _require_joined_channel(self, channel, access=None):
        conversation = self._require_channel(channel, access)
        if BOT not in conversation.members:
            raise RejectedError("not_in_channel")
        return conversation

    def _build_message_page(
        self, conversation, timestamps, *, oldest="0", latest="inf", inclusive="0", **paging
    ):
        is_inclusive = str(inclusive).lower() in ("1", "true")
        timestamps = [ts for ts in timestamps if float(ts) < float(latest) or (is_inclusive and ts == latest)]
        messages = [conversation.get_message(ts) for ts in timestamps if float(ts) > float(oldest)]
        return self._build_page("messages", messages, **paging)

    def _build_page(self, key, items, *, limit=100, cursor=None):
        if int(limit) > 999:
            raise RejectedError("invalid_limit")
        start = int(cursor or 0)
        end = start + min(int(limit), self.page_size)
        return {
            key: items[start:end],
            "response_metadata": {"next_cursor": str(end) if end < len(items) else ""},
        }
