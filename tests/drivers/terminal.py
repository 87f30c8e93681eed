"""The terminal test driver, which sends the input lines of `tuskmate chat --json`."""

from itertools import count

from bot import ingestion
from bot.terminal import listener, renderer
from bot.terminal.parser import InputLine
from tests.drivers.base import ADMIN, ButtonHandle, SentMessage, Team
from tuskmate.core.events import ChannelInfo, MemberLeftEvent, UserInfo


class TerminalTeam(Team):
    platform = "terminal"

    def __init__(self, installation):
        super().__init__(installation)
        self._message_ids = (f"m{number}" for number in count(1))
        self._last_post_id = 0

    def set_channel(self, name, *, private=False, members=(), guests=(), project=None):
        for user in [*members, *guests] or [ADMIN]:
            # Deleting a nonexistent message has no effect other than adding `user` as a member.
            self._send_line(
                user,
                name,
                delete=next(self._message_ids),
                private=private,
                guest=user in guests,
                project=project,
            )

    def leave_channel(self, user, channel):
        ingestion.ingest_event(
            self.services,
            MemberLeftEvent(
                platform=self.platform, channel=ChannelInfo(id=channel), person=UserInfo(id=user)
            ),
        )
        return self.wait_until_idle()

    def send_message(self, user, text, *, channel="dev", thread=None, at=None):
        return self._send_line(
            user, channel, id=next(self._message_ids), text=text, thread=thread and thread.id, time=at
        )

    def send_direct_message(self, user, text, *, at=None):
        return self._send_line(
            user, f"dm-{user}", id=next(self._message_ids), text=text, time=at, direct=True
        )

    def click_button(self, user, button, text=""):
        channel, button_id = button.handle
        return self._send_line(user, channel, click=button_id, text=text)

    def edit_message(self, turn, text):
        return self._send_line(turn.user, turn.channel, id=turn.id, text=text)

    def delete_message(self, turn):
        return self._send_line(turn.user, turn.channel, delete=turn.id)

    def get_new_messages(self):
        with self.services.database.begin_transaction() as session:
            posts = listener.list_posts_after(session, self._last_post_id)
            self._last_post_id = max([self._last_post_id, *(post.id for post in posts)])
            return [
                _build_sent_message(post, terminal_reply)
                for post in posts
                if (terminal_reply := renderer.TerminalReply.from_post(post))
            ]

    def _send_line(self, user, channel, **fields):
        line = InputLine(user=user, channel=channel, admin=user == ADMIN, **fields)
        worker = self.installation.worker
        listener.ingest_line(self.services, line, correlation_id=worker.correlation_id)
        worker.wait_for_jobs(worker.correlation_id)
        return self.wait_until_idle(id=line.id, user=user, channel=channel)


def _build_sent_message(post, terminal_reply):
    return SentMessage(
        text=terminal_reply.reply.text,
        channel=None if terminal_reply.direct else terminal_reply.channel,
        thread=terminal_reply.thread,
        only_to=post.channel.direct_user.external_id if terminal_reply.direct else terminal_reply.only_to,
        sources=terminal_reply.to_json()["sources"],
        buttons=[
            ButtonHandle(button.action, button.target, (terminal_reply.channel, button.id))
            for button in terminal_reply.reply.buttons
        ],
    )
