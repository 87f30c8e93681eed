"""A team whose channels and members change at random, and a reference model of access control for it.

The reference model is independent of the bot: it depends only on the test's own actions.
"""

import re
from dataclasses import dataclass, field

from tests.drivers.base import ADMIN

USERS = ["ana", "bo", "cy", "di"]
GUEST = "gus"
_MARKER = re.compile(r"mark([a-z0-9]+?)qx", re.IGNORECASE)


def build_marker(name):
    return f"mark{name}qx"


def find_markers(text):
    """Return the names of the channels and direct chats whose markers occur in `text`."""
    return {name.lower() for name in _MARKER.findall(text)}


@dataclass
class ChannelState:
    private: bool
    shared: bool
    project: str | None = None
    members: set = field(default_factory=set)
    is_list_capped: bool = False


class AccessModel:
    def __init__(self, team, random):
        self.team, self.random = team, random
        self.channels, self.linked_accounts = {}, {}
        self.is_feishu = team.platform == "feishu"
        # Feishu delivers no direct message, and so no private reply, to another organisation's user.
        self.reachable_people = USERS if self.is_feishu else [*USERS, GUEST]

    def get_visible_names(self, location):
        """Return the channels and direct chats visible from `location`: a channel name or a user name."""
        if location not in self.channels:
            accounts = self.linked_accounts.get(location, {location})
            member_channels = [
                name for name, other_channel in self.channels.items() if other_channel.members & accounts
            ]
            return accounts.union(*map(self.get_visible_names, member_channels))
        channel = self.channels[location]
        if GUEST in channel.members or channel.is_list_capped:
            return {location}
        return {location} | {
            name
            for name, other_channel in self.channels.items()
            if other_channel.shared and other_channel.project == channel.project
        }

    def create_channel(self, name, *, private, project=None, guests=()):
        members = [ADMIN, *self.random.sample(USERS, 2)]
        self.channels[name] = ChannelState(
            private or self.is_feishu, shared=not private, project=project, members={*members, *guests}
        )
        self.team.set_channel(name, private=private, members=members, guests=guests, project=project)

    def choose_member(self, name):
        return self.random.choice(sorted(self.channels[name].members & {ADMIN, *self.reachable_people}))

    def add_member(self, name, person):
        channel = self.channels[name]
        channel.members.add(person)
        role = "guests" if person == GUEST else "members"
        # The Feishu driver unshares a group when it is passed `private`.
        result = self.team.set_channel(
            name, private=channel.private and not self.is_feishu, **{role: [person]}
        )
        return result or self.team.wait_until_idle()

    def remove_member(self, name, person):
        self.channels[name].members.remove(person)
        return self.team.leave_channel(person, name)

    def list_mutations(self):
        """Return generators that take a channel name and yield the bot's replies to each step."""
        return [
            self._add_random_member,
            self._remove_random_member,
            self._invite_guest,
            self._cap_member_list if self.is_feishu else self._make_channel_private,
            self._share_channel,
            self._unshare_channel,
            self._unlink_channel,
            self._link_channel,
            self._link_accounts,
            self._unlink_accounts,
        ]

    def _add_random_member(self, name):
        yield self.add_member(name, self.random.choice(USERS))

    def _remove_random_member(self, name):
        if candidates := sorted(self.channels[name].members - {ADMIN}):
            yield self.remove_member(name, self.random.choice(candidates))

    def _invite_guest(self, name):
        yield self.add_member(name, GUEST)

    def _cap_member_list(self, name):
        self.channels[name].is_list_capped = True
        self.team.feishu.chats[self.team.get_channel_id(name)].member_limit = 0
        self.team.feishu.rename_chat(self.team.get_channel_id(name), name=name)
        yield self.team.wait_until_idle()

    def _make_channel_private(self, name):
        channel = self.channels[name]
        channel.shared, channel.private = channel.shared and channel.private, True
        yield self.team.set_channel(name, private=True)

    def _share_channel(self, name):
        self.channels[name].shared = True
        yield self.team.mention_bot(ADMIN, "share", channel=name)

    def _unshare_channel(self, name):
        self.channels[name].shared = False
        yield self.team.mention_bot(ADMIN, "unshare", channel=name)

    def _unlink_channel(self, name):
        if self.channels[name].project:
            self.channels[name].project, self.channels[name].shared = None, False
        yield self.team.mention_bot(ADMIN, "unlink", channel=name)

    def _link_channel(self, name):
        """Create a project in channel `name`, and link a random other channel to it."""
        channel, other_name = self.channels[name], self.random.choice(sorted(self.channels.keys() - {name}))
        channel.project, channel.shared = (
            f"p{self.random.getrandbits(24)}",
            channel.shared and not channel.private,
        )
        yield self.team.mention_bot(ADMIN, f"create project {channel.project}", channel=name)
        yield (turn := self.team.mention_bot(ADMIN, "link", channel=name))
        yield (turn := self.team.mention_bot(ADMIN, turn.text.splitlines()[-1], channel=other_name))
        is_shared = "link_agree" not in turn.actions or self.random.random() < 0.5
        if "link_agree" in turn.actions:
            yield (
                turn := self.team.click_button(
                    ADMIN, turn.get_button("link_agree", "shared" if is_shared else "closed")
                )
            )
        self.channels[other_name].project, self.channels[other_name].shared = channel.project, is_shared
        yield self.team.click_button(ADMIN, turn.get_button("link_confirm"))

    def _link_accounts(self, _name):
        issuer, recipient = self.random.sample(USERS, 2)
        if issuer not in self.linked_accounts and recipient not in self.linked_accounts:
            yield (turn := self.team.send_direct_message(issuer, "link account"))
            yield (turn := self.team.send_direct_message(recipient, turn.text.splitlines()[-1]))
            yield (turn := self.team.click_button(recipient, turn.get_button("link_agree")))
            self.linked_accounts |= dict.fromkeys([issuer, recipient], frozenset({issuer, recipient}))
            yield self.team.click_button(issuer, turn.get_button("link_confirm"))

    def _unlink_accounts(self, _name):
        person = self.random.choice(sorted(self.linked_accounts) or USERS)
        for account in self.linked_accounts.get(person, ()):
            del self.linked_accounts[account]
        yield self.team.send_direct_message(person, "unlink account")
