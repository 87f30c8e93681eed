"""The inputs of a skill: the channel context, and the request of a person."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self, TypedDict, Unpack, override

from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import ChannelKind, File
from tuskmate.core.locales import Language, translate_string
from tuskmate.core.replies import Reply
from tuskmate.jobs.payloads import Payload
from tuskmate.llm.budgeted_llm import BudgetedLLM
from tuskmate.memory import access, directory, messages, outbox
from tuskmate.memory.dependencies import DependencySet
from tuskmate.memory.records import queries
from tuskmate.services import Services
from tuskmate.storage.models.directory import Channel, Person
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.outbox import Post
from tuskmate.storage.models.records import Record
from tuskmate.storage.session import Session
from tuskmate.text.normalization import normalize_text
from tuskmate.text.record_keys import KEY_PATTERN, find_keys


class ArgumentMismatchError(Exception):
    """The argument does not fit the command. Without a slash, the text is treated as a question."""


class PostOptions(TypedDict, total=False):
    """The optional columns of a `Post`."""

    asker: Person | None
    answers_id: int
    reply_url: str | None
    replaces: str | None  # the platform's id of a message to update
    private: bool
    home: bool


@dataclass(kw_only=True)
class ChannelContext:
    """A channel that the bot posts in, and its access scope.

    Add everything that is displayed or sent to an LLM to `dependency_set`. The functions in `cards` do so.
    """

    services: Services
    session: Session
    channel: Channel
    principal: access.Principal
    language: Language
    now: datetime  # in the recipient's time zone
    thread: str | None = None
    dependency_set: DependencySet = field(default_factory=DependencySet)

    @classmethod
    def for_channel(
        cls,
        services: Services,
        session: Session,
        channel: Channel,
        *,
        now: datetime | None = None,
        **fields: Any,
    ) -> Self:
        """Return a context for an unsolicited post, in the language and time zone of `channel`."""
        preferred_language = channel.direct_user and channel.direct_user.preferences.get("language")
        return cls(
            services=services,
            session=session,
            channel=channel,
            principal=access.build_principal(session, fields.get("person"), channel),
            language=preferred_language
            or messages.detect_channel_language(session, channel)
            or services.settings.language,
            now=(now or get_utc_now()).astimezone(
                directory.get_channel_timezone(session, services.settings, channel)
            ),
            **fields,
        )

    @classmethod
    def for_direct_chat(
        cls, services: Services, session: Session, person: Person, *, now: datetime | None = None
    ) -> Self:
        return cls.for_channel(services, session, directory.get_direct_channel(session, person), now=now)

    @property
    def scope(self) -> access.AccessScope:
        return self.principal.scope

    @property
    def is_direct(self) -> bool:
        return self.channel.kind == ChannelKind.DIRECT

    def translate_string(self, string_key: str, /, **values: object) -> str:
        return translate_string(self.language, string_key, **values)

    def format_date(self, timestamp: datetime) -> str:
        return timestamp.astimezone(self.now.tzinfo).date().isoformat()

    def get_llm(self, skill: str, *, background: bool = False) -> BudgetedLLM:
        return self.services.get_llm(self.channel.project_id, skill, background=background)

    def get_record(self, key: str) -> Record:
        return queries.get_record(self.session, self.scope, key)

    def post_reply(self, reply: Reply, **options: Unpack[PostOptions]) -> Post:
        """Add `reply` to the outbox."""
        post = Post(channel=self.channel, thread=self.thread, language=self.language, **options)
        return outbox.add_post(self.session, post, reply, self.dependency_set)


@dataclass(kw_only=True)
class CommandRequest(ChannelContext):
    person: Person
    message: Message | None = None  # None for a click or the home page
    argument: str = ""  # the text after the command's name, or a button's text input
    slash: bool = False  # typed as "/command", so never treated as a question
    target_message: Message | None = None  # the message that a shortcut was used on
    download_file: Callable[[File], bytes | None] = lambda _file: None  # None if the platform refuses
    # Jobs to run once the next post is delivered. Each function builds a payload from that post's id.
    follow_up_jobs: list[Callable[[int], Payload]] = field(default_factory=list)

    def get_named_record(self) -> Record:
        """Return the record whose key is the whole of `argument`."""
        if not KEY_PATTERN.fullmatch(normalize_text(self.argument).strip(" ?!.。")):
            raise ArgumentMismatchError
        (key,) = find_keys(self.argument, hyphen_optional=True)
        if not (find_keys(self.argument) or queries.find_record(self.session, self.scope, key)):
            raise ArgumentMismatchError  # probably a term such as "S3"
        return self.get_record(key)

    def list_mentioned_people(self) -> list[Person]:
        return messages.list_mentioned_people(self.session, self.message) if self.message else []

    @override
    def post_reply(self, reply: Reply, **options: Unpack[PostOptions]) -> Post:
        """Post `reply` as the answer to `message`. `asker` defaults to `person`."""
        options["asker"] = options.get("asker") or self.person
        if self.message:
            self.dependency_set.add_sources(self.message)
            options["answers_id"] = self.message.id
        post = super().post_reply(reply, **options)
        for build_payload in self.follow_up_jobs:
            outbox.enqueue_post_job(self.session, post, build_payload(post.id))
        self.follow_up_jobs.clear()
        return post


@dataclass(kw_only=True)
class ActionRequest(CommandRequest):
    target: str
    detail: dict[str, Any]
    card: Post  # the post that holds the button
