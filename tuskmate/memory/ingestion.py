"""Stores messages and applies their edits and deletions, subject to consent and erasure."""

from collections.abc import Sequence
from os.path import commonprefix

from sqlalchemy import func, select

from tuskmate.core.events import ChannelKind, CommandEvent, MessageDeletedEvent, MessageEvent, UserInfo
from tuskmate.core.settings import Settings
from tuskmate.memory import dependencies, directory, forwards, locking, messages
from tuskmate.memory.consent import enforcement
from tuskmate.memory.consent.timeline import Timeline, load_timelines
from tuskmate.memory.erasure import deletion, forward_removal, transient_requests
from tuskmate.memory.search import index_terms
from tuskmate.storage.models.directory import Channel, Person
from tuskmate.storage.models.messages import Message, Stage
from tuskmate.storage.models.outbox import Dependency
from tuskmate.storage.session import Session
from tuskmate.text.normalization import normalize_text, strip_invalid_characters
from tuskmate.text.redaction import redact_file_name
from tuskmate.text.sanitization import sanitize_text


def store_messages(
    session: Session,
    settings: Settings,
    channel: Channel,
    events: Sequence[MessageEvent],
    *,
    live: bool = False,
    is_gap_backfill: bool = False,
) -> list[Message]:
    """Insert and return the new messages among `events`, and apply newer edits to the stored ones.

    `is_gap_backfill` marks history that would have arrived live but for a gap.
    Enqueue `IndexMessages` afterwards, to embed and classify the result.
    """
    if any(event.forwards for event in events):
        # An original, in any project, is erased either before the check or after its link is saved.
        locking.lock_ledgers(session)
    stored_messages = messages.find_messages(session, channel, [event.id for event in events])
    users = {user for event in events for user in (event.author, *event.mentions)}
    people = {user: directory.upsert_person(session, channel.platform, user, current=live) for user in users}
    timelines = load_timelines(session, channel, list({people[event.author] for event in events}))
    refillable_ids = enforcement.filter_excluded_ids(session, stored_messages.values())
    added_messages: dict[str, tuple[Message, MessageEvent]] = {}
    for event in events:
        author, message = people[event.author], stored_messages.get(event.id)
        applicable_timelines = (timelines[channel], timelines[author])
        if message and message.id not in refillable_ids:
            _update_stored_message(session, settings, message, event, people, applicable_timelines)
        elif event.id not in added_messages:
            is_new_live = _is_new_live_message(event, live=live)
            is_excluded = _is_excluded(
                event, applicable_timelines, is_backfill=not (is_new_live or is_gap_backfill)
            )
            cutoffs = [channel.erased_until, None if is_new_live else author.erased_until]
            is_erased = any(cutoff and event.at <= cutoff for cutoff in cutoffs)
            # A request is always stored, so that it can be answered.
            if (is_new_live and is_addressed(event, channel)) or not (is_excluded or is_erased):
                prepared_event = _prepare_text(
                    forwards.drop_blocked_forwards(session, event), people, settings
                )
                new_message = _build_message(prepared_event, channel, people, live=live)
                added_messages[event.id] = (
                    _refill_tombstone(session, message, new_message) if message else new_message,
                    prepared_event,
                )
            elif message is None:
                added_messages[event.id] = (deletion.build_tombstone(channel, event.id, event.at), event)
    session.add_all(message for message, _ in added_messages.values())
    session.flush()
    index_terms(session, [message for message, _ in added_messages.values() if message.searchable], new=True)
    for message, event in added_messages.values():
        applicable_timelines = (timelines[channel], timelines[people[event.author]])
        if message.erased:
            if any(
                timeline.excludes_timestamp(event.at) or timeline.blocks_backfill
                for timeline in applicable_timelines
            ):
                enforcement.mark_messages_excluded(session, [message.id])
            continue
        forwards.save_links(session, message, event)
        if _is_excluded(event, applicable_timelines, is_backfill=False):
            transient_requests.register_request(session, message)
    for event in events:
        if event.edited_at:
            forwards.remove_outdated_forwards(
                session, stored_messages.get(event.id) or added_messages[event.id][0], event.edited_at
            )
    return [message for message, _ in added_messages.values() if not message.erased]


def erase_deleted_message(session: Session, channel: Channel, event: MessageDeletedEvent) -> None:
    """Erase the message that `event` names, and its forwards. An unknown message gets a tombstone."""
    if (message := messages.find_message(session, channel, event.id)) is None:
        session.add(message := deletion.build_tombstone(channel, event.id, event.at))
        session.flush()
    deletion.lock_message_ledgers(session, [message.id])
    deletion.erase_message(session, message)
    enforcement.unmark_excluded_message(session, message.id)
    forward_removal.remove_forwards(session, forward_removal.match_originals([message]))


def is_addressed(event: MessageEvent, channel: Channel) -> bool:
    """Return True if `event` explicitly addresses the bot. The router also accepts implicit requests."""
    if event.author.bot:
        return False
    return event.mentions_bot or isinstance(event, CommandEvent) or channel.kind == ChannelKind.DIRECT


def resolve_mentions(session: Session, people: Sequence[Person]) -> None:
    """Replace the external ids of `people` with their names, in messages stored before those were fetched."""
    people_by_id = {person.id: person for person in people}
    prefix = commonprefix([f"@{person.external_id}" for person in people])  # noqa: RUF071 (these are not paths)
    is_recent = Message.id > select(func.max(Message.id) - 50_000).scalar_subquery()
    candidates = select(Message).where(is_recent, Message.text.contains(prefix, autoescape=True))
    changed_messages = []
    for message in session.scalars(candidates).all():
        text = message.text
        for person in filter(None, map(people_by_id.get, message.mentions)):
            text = text.replace(f"@{person.external_id}", f"@{person.name}")
        if text != message.text:
            message.text, message.embedded_with = text, None
            changed_messages.append(message)
    if searchable_messages := [message for message in changed_messages if message.searchable]:
        index_terms(session, searchable_messages)


def redact_post(event: MessageEvent, settings: Settings) -> MessageEvent:
    """Return `event` with secrets masked in its text and file names."""
    files = tuple(
        file.model_copy(
            update={
                "name": redact_file_name(strip_invalid_characters(file.name), contacts=settings.mask_contacts)
            }
        )
        for file in event.files
    )
    redacted_event = forwards.transform_text(event, lambda text: sanitize_text(text, settings))
    return redacted_event.model_copy(update={"files": files})


def _prepare_text(event: MessageEvent, people: dict[UserInfo, Person], settings: Settings) -> MessageEvent:
    """Return `event` as it is stored: mentions resolved to names, secrets masked in text and file names."""

    def substitute_names(text: str) -> str:
        text = text[: messages.MAX_CHARACTERS]
        for user in sorted(event.mentions, key=lambda user: -len(user.id)):
            text = text.replace(f"@{user.id}", f"@{people[user].name}")
        return text

    return redact_post(forwards.transform_text(event, substitute_names), settings)


def _build_message(
    event: MessageEvent, channel: Channel, people: dict[UserInfo, Person], *, live: bool
) -> Message:
    author, is_for_bot = people[event.author], is_addressed(event, channel)
    return Message(
        channel=channel,
        external_id=event.id,
        thread=None if event.thread == event.id else event.thread,
        author=author,
        text=event.text,
        mentions=[people[user].id for user in event.mentions],
        files=[file.model_dump() for file in event.files],
        sent_at=event.at,
        edited_at=event.edited_at,
        live=_is_new_live_message(event, live=live),
        addressed=is_for_bot,
        # A request must not be retrieved as evidence for its own answer.
        searchable=not (is_for_bot and (live or event.mentions_bot)),
        stage=Stage.NEW,
    )


def _refill_tombstone(session: Session, tombstone: Message, new_message: Message) -> Message:
    """Copy the content of the transient `new_message` into the row of `tombstone`."""
    enforcement.unmark_excluded_message(session, tombstone.id)
    content_fields = ("thread", "author", "text", "mentions", "files", "edited_at")
    for name in (*content_fields, "live", "addressed", "searchable", "stage"):
        setattr(tombstone, name, getattr(new_message, name))
    tombstone.erased, tombstone.embedded_with = False, None
    return tombstone


def _is_excluded(event: MessageEvent, timelines: Sequence[Timeline], *, is_backfill: bool) -> bool:
    return any(
        timeline.excludes_timestamp(event.at)
        or timeline.excludes_timestamp(event.edited_at or event.at)
        or (is_backfill and timeline.blocks_backfill)
        for timeline in timelines
    )


def _is_new_live_message(event: MessageEvent, *, live: bool) -> bool:
    return live and event.edited_at is None


def _is_later_edit(event: MessageEvent, message: Message) -> bool:
    if message.erased or event.edited_at is None:
        return False
    return message.edited_at is None or event.edited_at >= message.edited_at


def _update_stored_message(
    session: Session,
    settings: Settings,
    message: Message,
    event: MessageEvent,
    people: dict[UserInfo, Person],
    timelines: Sequence[Timeline],
) -> None:
    if not _is_later_edit(event, message):
        if event.forwards:
            forwards.add_missing_links(session, message, _prepare_text(event, people, settings))
        return
    deletion.lock_message_ledgers(session, [message.id])  # before the message's row, as everywhere else
    event = _prepare_text(forwards.drop_blocked_forwards(session, event, message), people, settings)
    if not _is_excluded(event, timelines, is_backfill=False):
        forward_removal.delete_links(session, [message.id])
        forwards.save_links(session, message, event)
        _apply_edit(session, message, event, people)
    elif normalize_text(event.text) != normalize_text(message.text):
        deletion.erase_message(session, message)  # the old text is withdrawn, and the new text is excluded


def _apply_edit(
    session: Session, message: Message, event: MessageEvent, people: dict[UserInfo, Person]
) -> None:
    message.edited_at = event.edited_at
    if (files := [file.model_dump() for file in event.files]) != message.files:
        message.files = files
        dependencies.invalidate_derived_texts(session, Dependency.message_id == message.id)
    if normalize_text(event.text) != normalize_text(message.text):
        message.mentions = [people[user].id for user in event.mentions]
        deletion.apply_edit(session, message, event.text)
