"""Commits an event and its jobs in one transaction. A listener acknowledges the event only afterwards."""

from datetime import timedelta

from bot import addressing, consent
from bot.sync import membership, reconnect
from tuskmate.core import events
from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import ChannelKind
from tuskmate.core.settings import Settings
from tuskmate.jobs import job_queue
from tuskmate.jobs.payloads import HandleAction, HandleMessage, IndexMessages, Payload, PublishHome
from tuskmate.memory import channel_merging, directory, messages
from tuskmate.memory.ingestion import erase_deleted_message, is_addressed, store_messages
from tuskmate.services import Services
from tuskmate.storage.models.directory import Channel
from tuskmate.storage.models.messages import Message, Stage
from tuskmate.storage.models.outbox import PostedButton
from tuskmate.storage.session import Session
from tuskmate.text.sanitization import sanitize_text

# A message that a backfill stored first is still answered if its event arrives within this time.
MAX_REPLY_AGE = timedelta(minutes=10)  # Slack's last retry comes after about six


def ingest_event(services: Services, event: events.Event, *, correlation_id: str | None = None) -> None:
    """`correlation_id` identifies the terminal chat that waits for the results of `event`."""
    with services.database.begin_transaction() as session:
        session.correlation_id, session.interactive = correlation_id, correlation_id is not None
        match event:
            case events.ChannelEvent():
                _ingest_channel_event(session, services.settings, event)
            case events.ActionEvent():
                _ingest_action(session, services.settings, event)
            case events.UserChangedEvent():
                membership.apply_user_event(session, event)
            case events.HomeOpenedEvent():
                person = directory.upsert_person(session, event.platform, event.person)
                job_queue.enqueue_job(session, PublishHome(person_id=person.id), platform=event.platform)
            case events.ConnectedEvent():
                reconnect.record_gap(session, event)


def _ingest_channel_event(session: Session, settings: Settings, event: events.ChannelEvent) -> None:
    if isinstance(event, events.ChannelIdChangedEvent) and (
        renamed_channel := directory.find_channel(session, event.platform, event.old_id)
    ):
        channel_merging.change_channel_id(session, renamed_channel, event.channel.id)
    channel = membership.apply_channel_info(session, event.platform, event.channel)
    match event:
        case events.MessageEvent():
            ingest_post(session, settings, channel, event)
        case events.MessageDeletedEvent():
            erase_deleted_message(session, channel, event)
        case events.BotJoinedEvent():
            reconnect.record_join(session, channel)
            membership.apply_channel_event(session, channel, event)
        case _:
            membership.apply_channel_event(session, channel, event)


def ingest_post(session: Session, settings: Settings, channel: Channel, post: events.MessageEvent) -> None:
    post = _normalize_post(settings, post)
    if not consent.apply_commands(session, settings, channel, [post], live=True):
        return  # deferred
    target_message = _store_target_message(session, settings, channel, post)
    new_messages = store_messages(session, settings, channel, [post], live=True)
    stored_message = None if new_messages else messages.find_message(session, channel, post.id)
    message = new_messages[0] if new_messages else stored_message
    should_handle = _should_handle(post, stored_message)
    if message is None or message.author is None:
        return  # erased, or excluded by a consent command
    membership.check_author_membership(session, channel, message.author, sent_at=message.sent_at)
    if session.interactive:
        message.correlation_id = session.correlation_id
    should_handle = should_handle and consent.claim_reply(session, settings, channel, post)
    if should_handle:
        message.live, message.addressed = True, is_addressed(post, channel)
        _enqueue_routing(session, post, message, target_message)
    if not (should_handle and message.stage == Stage.AWAITING_ROUTING):  # else the router enqueues it
        job_queue.enqueue_job(session, IndexMessages())


def _normalize_post(settings: Settings, post: events.MessageEvent) -> events.MessageEvent:
    """Move a shortcut to the thread of its target message, and treat a typed slash command as a mention."""
    if isinstance(post, events.CommandEvent) and post.target_message:
        post = post.model_copy(update={"thread": post.target_message.thread or post.target_message.id})
    if addressing.is_slash_command(settings, post.text):
        post = post.model_copy(update={"mentions_bot": True})
    return post


def _store_target_message(
    session: Session, settings: Settings, channel: Channel, post: events.MessageEvent
) -> Message | None:
    """Store and return the target message of a shortcut, for which no event may have been received."""
    if not (isinstance(post, events.CommandEvent) and post.target_message):
        return None
    store_messages(session, settings, channel, [post.target_message])
    return messages.find_message(session, channel, post.target_message.id)


def _should_handle(post: events.MessageEvent, stored_message: Message | None) -> bool:
    """Return True if `post` is not handled yet. Events can be duplicated, or arrive after a backfill."""
    if stored_message is None:
        return post.edited_at is None
    if get_utc_now() - (post.edited_at or post.at) > MAX_REPLY_AGE:
        return False
    gains_mention = post.mentions_bot and not stored_message.addressed
    return gains_mention or not (stored_message.live or post.edited_at)


def _enqueue_routing(
    session: Session, post: events.MessageEvent, message: Message, target_message: Message | None
) -> None:
    if not (message.addressed or addressing.may_follow_up(session, message)):
        return
    message.stage = Stage.AWAITING_ROUTING
    is_top_level = isinstance(post, events.CommandEvent) or message.channel.kind == ChannelKind.DIRECT
    payload = HandleMessage(
        message_id=message.id,
        was_addressed=message.addressed,
        thread=message.thread if is_top_level else message.root,
        target_message_id=target_message.id if target_message else None,
        reply_url=post.reply_url if isinstance(post, events.CommandEvent) else None,
    )
    # A slash command in a channel has no thread, so its own id makes it a separate conversation.
    root = message.thread if message.channel.kind == ChannelKind.DIRECT else message.root
    _enqueue_in_conversation(session, payload, message.channel, root)


def _ingest_action(session: Session, settings: Settings, event: events.ActionEvent) -> None:
    """Accept a click only in the channel of its card, and on a private card only from its recipient."""
    button = session.get(PostedButton, sanitize_text(event.button, settings))
    if button is None or button.post.channel.platform != event.platform:
        return
    card, person = button.post, directory.upsert_person(session, event.platform, event.person)
    if card.channel.kind == ChannelKind.DIRECT:
        was_visible = person.id == card.channel.direct_user_id
    else:
        was_visible = person is card.asker if card.private else event.channel == card.channel.external_id
    if was_visible:
        payload = HandleAction(
            button_id=button.id,
            person_id=person.id,
            clicked_at=event.at,
            text=sanitize_text(event.text, settings),
            external_post_id=event.post,
            reply_url=event.reply_url,
        )
        _enqueue_in_conversation(session, payload, card.channel, card.thread)


def _enqueue_in_conversation(session: Session, payload: Payload, channel: Channel, root: str | None) -> None:
    ordering_key = f"conversation:{channel.id}:{root or ''}"
    job_queue.enqueue_job(session, payload, ordering_key=ordering_key, platform=channel.platform)
