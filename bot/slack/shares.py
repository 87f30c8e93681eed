"""Identifies the original of each forwarded message (an attachment with `is_share`)."""

import re
from datetime import UTC, datetime

from bot.platform import Json
from bot.slack import markup
from tuskmate.core.events import Forward

_PERMALINK = re.compile(r"/archives/(?P<channel>\w+)/p(?P<seconds>[0-9]{1,10})(?P<fraction>[0-9]{6})\b")
_PROFILE_LINK = re.compile(r"/team/(?P<user>\w+)")
_TIMESTAMP = re.compile(r"[0-9]{1,10}(?:\.[0-9]+)?")


def parse_forwards(message: Json) -> tuple[Forward, ...]:
    """Return one `Forward` for each share that `markup.extract_forwarded_markup` quotes, in order."""
    return tuple(
        _parse_forward(attachment, quote)
        for attachment in message.get("attachments") or []
        if (quote := markup.to_plain_text(markup.extract_forwarded_markup({"attachments": [attachment]})))
    )


def _parse_forward(attachment: Json, quote: str) -> Forward:
    permalink = _PERMALINK.search(attachment.get("from_url") or attachment.get("original_url") or "")
    profile = _PROFILE_LINK.search(attachment.get("author_link") or "")
    timestamp = f"{permalink['seconds']}.{permalink['fraction']}" if permalink else str(attachment.get("ts"))
    is_valid = _TIMESTAMP.fullmatch(timestamp)
    return Forward(
        line_count=quote.count("\n") + 1,
        channel=attachment.get("channel_id") or (permalink["channel"] if permalink else None),
        id=timestamp if is_valid else None,
        author=attachment.get("author_id") or (profile["user"] if profile else None),
        sent_at=datetime.fromtimestamp(float(timestamp), UTC) if is_valid else None,
    )
