"""Decides at ingestion which forwarded text may be stored, and links it to its original."""

from collections.abc import Callable, Sequence
from datetime import datetime

from sqlalchemy import select

from tuskmate.core.events import Forward, MessageEvent
from tuskmate.memory import directory
from tuskmate.memory.consent.timeline import load_timeline
from tuskmate.memory.erasure import forward_removal
from tuskmate.storage.models.forwards import ForwardLink
from tuskmate.storage.models.messages import Message
from tuskmate.storage.session import Session


def transform_text(event: MessageEvent, transform: Callable[[str], str]) -> MessageEvent:
    """Apply `transform` to the author's text and to each forward separately, and update the line counts."""
    own_text, *quotes = map(transform, _split_text(event))
    return _join_text(event, own_text, quotes)


def drop_blocked_forwards(
    session: Session, event: MessageEvent, stored_message: Message | None = None
) -> MessageEvent:
    """Return `event` without the forwarded text that must not be stored.

    When `event` is an edit of `stored_message`, a forward that is already linked keeps its state.
    """
    if not event.forwards:
        return event
    links = forward_removal.list_links(session, stored_message) if stored_message else []
    is_removed_by_original = {
        (link.original_channel, link.original_id): not link.line_count for link in links
    }
    own_text, *quotes = _split_text(event)
    for index, forward in enumerate(event.forwards):
        is_blocked = is_removed_by_original.get((forward.channel, forward.id)) if forward.id else None
        if _is_blocked(session, event, forward) if is_blocked is None else is_blocked:
            quotes[index] = ""
    filtered_event = _join_text(event, own_text, quotes)
    mentions = tuple(user for user in event.mentions if f"@{user.id}" in filtered_event.text)
    return filtered_event.model_copy(update={"mentions": mentions})


def save_links(session: Session, message: Message, event: MessageEvent) -> list[ForwardLink]:
    links = [
        ForwardLink(
            message=message,
            line_count=forward.line_count,
            platform=event.platform,
            original_channel=forward.channel,
            original_id=forward.id,
            original_author=forward.author,
            original_sent_at=forward.sent_at or event.at,
            forwarded_at=event.at,
        )
        for forward in event.forwards
    ]
    session.add_all(links)
    return links


def add_missing_links(session: Session, message: Message, event: MessageEvent) -> None:
    """Link the forwards of a `message` that was stored without links, and remove the blocked ones."""
    if message.erased or message.edited_at != event.edited_at or forward_removal.list_links(session, message):
        return
    links = save_links(session, message, event)
    session.flush()
    pairs = zip(links, event.forwards, strict=True)
    blocked_ids = [link.id for link, forward in pairs if _is_blocked(session, event, forward)]
    forward_removal.remove_forwards(session, ForwardLink.id.in_(blocked_ids))


def remove_outdated_forwards(session: Session, original: Message, edited_at: datetime) -> None:
    """Remove the forwards of `original` that were sent before its edit at `edited_at`."""
    forward_removal.remove_forwards(
        session, forward_removal.match_originals([original]), ForwardLink.forwarded_at < edited_at
    )


def _is_blocked(session: Session, event: MessageEvent, forward: Forward) -> bool:
    channel = directory.find_channel(session, event.platform, forward.channel) if forward.channel else None
    author = directory.find_person(session, event.platform, forward.author) if forward.author else None
    if channel and (
        original := session.scalar(select(Message).filter_by(channel_id=channel.id, external_id=forward.id))
    ):
        if original.erased or (original.edited_at and original.edited_at > event.at):
            return True
        author = author or original.author
    sent_at = forward.sent_at or event.at
    cutoffs = [
        channel.erased_until if channel else None,
        author.erased_until if author else None,
    ]
    timelines = [load_timeline(session, subject) for subject in (channel, author) if subject]
    return any(cutoff and sent_at <= cutoff for cutoff in cutoffs) or any(
        timeline.is_excluded or timeline.excludes_timestamp(sent_at) or timeline.excludes_timestamp(event.at)
        for timeline in timelines
    )


def _split_text(event: MessageEvent) -> list[str]:
    """Return the author's own text, followed by the text of each forward."""
    if not event.forwards:
        return [event.text]
    lines = event.text.split("\n")
    quotes: list[str] = []
    for forward in reversed(event.forwards):
        start = max(0, len(lines) - forward.line_count)
        quotes.insert(0, "\n".join(lines[start:]))
        del lines[start:]
    return ["\n".join(lines), *quotes]


def _join_text(event: MessageEvent, own_text: str, quotes: Sequence[str]) -> MessageEvent:
    forwards = tuple(
        forward.model_copy(update={"line_count": quote.count("\n") + 1 if quote else 0})
        for forward, quote in zip(event.forwards, quotes, strict=True)
    )
    return event.model_copy(
        update={"text": "\n".join(filter(None, [own_text, *quotes])), "forwards": forwards}
    )
