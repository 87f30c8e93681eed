"""Storage of link codes, which are short-lived, single-use and stored as hashes."""

import hashlib
import re
import secrets
from datetime import timedelta

from sqlalchemy import delete, or_, select, update

from tuskmate.core.clock import get_utc_now
from tuskmate.core.errors import CommandError
from tuskmate.core.platforms import list_platforms
from tuskmate.storage.models.directory import Channel, Person, Project
from tuskmate.storage.models.links import LinkCode
from tuskmate.storage.models.outbox import Post
from tuskmate.storage.session import Session
from tuskmate.text.normalization import normalize_text

CODE_TTL = timedelta(minutes=10)
_ALPHABET = "23456789bcdfghjkmnpqrstvwxz"  # no ambiguous characters, and no vowels that could form words
_GROUPS, _GROUP_LENGTH = 3, 4  # 57 bits
_SEPARATORS = re.compile(r"[\s\-‐–—`*\"'“”.。]")


def create_code(
    session: Session, issuer: Person, channel: Channel, project: Project | None
) -> tuple[LinkCode, str]:
    """Return a new row and its plaintext, and expire the earlier codes of `issuer` in `channel`."""
    groups = ("".join(secrets.choice(_ALPHABET) for _ in range(_GROUP_LENGTH)) for _ in range(_GROUPS))
    text = "-".join(groups).upper()
    session.execute(
        update(LinkCode).filter_by(issuer=issuer, issued_in=channel).values(expires_at=get_utc_now())
    )
    code = LinkCode(
        digest=_compute_digest(text),
        expires_at=get_utc_now() + CODE_TTL,
        project=project,
        issuer=issuer,
        issued_in=channel,
    )
    session.add(code)
    return code, text


def resembles_code(text: str) -> bool:
    """Return True if `text` has the format of a code, allowing for a typo."""
    normalized_text, length = _normalize_code(text), _GROUPS * _GROUP_LENGTH
    return (
        abs(len(normalized_text) - length) <= 2
        and sum(character not in _ALPHABET for character in normalized_text) <= 1
    )


def get_unused_code(session: Session, text: str) -> LinkCode:
    unused_code = select(LinkCode).filter_by(digest=_compute_digest(text), user_id=None)
    if (code := session.scalar(unused_code.where(LinkCode.expires_at > get_utc_now()))) is None:
        raise CommandError("links.invalid")
    return code


def claim_code(session: Session, code: LinkCode, user: Person, channel: Channel) -> None:
    """Raise unless `user` is the first to redeem `code`. Restart its TTL, for the confirmation."""
    unused_code = update(LinkCode).where(LinkCode.id == code.id, LinkCode.user_id.is_(None))
    statement = unused_code.values(
        user_id=user.id, used_in_id=channel.id, expires_at=get_utc_now() + CODE_TTL
    )
    if session.scalar(statement.returning(LinkCode.id)) is None:
        raise CommandError("links.invalid")
    session.refresh(code)


def lock_code(session: Session, code_id: int) -> LinkCode:
    """Return the code `code_id`, locked until the transaction ends. Raise if it has expired."""
    statement = update(LinkCode).where(LinkCode.id == code_id, LinkCode.expires_at > get_utc_now())
    if (code := session.scalar(statement.values(expires_at=LinkCode.expires_at).returning(LinkCode))) is None:
        raise CommandError("links.over")
    return code


def expire_code(session: Session, code: LinkCode) -> None:
    code.expires_at = get_utc_now()
    delete_expired_codes(session)


def delete_expired_codes(session: Session) -> None:
    """Delete expired codes, and erase the plaintext of the others from the outbox once delivered."""
    is_expired = LinkCode.expires_at <= get_utc_now()
    is_delivered = Post.sent_at.is_not(None) & Post.channel.has(
        Channel.platform.in_(list_platforms(lambda traits: traits.stores_posts))
    )
    statement = select(Post).join(LinkCode, LinkCode.post_id == Post.id).where(or_(is_expired, is_delivered))
    for post in session.scalars(statement):
        post.body = None
    session.execute(delete(LinkCode).where(is_expired))


def _normalize_code(text: str) -> str:
    return _SEPARATORS.sub("", normalize_text(text))


def _compute_digest(text: str) -> str:
    return hashlib.sha256(_normalize_code(text).encode()).hexdigest()
