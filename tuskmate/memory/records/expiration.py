"""Archiving of expired transient facts and stale proposals. Only a person retires other records."""

import re
from datetime import datetime, time, timedelta

from sqlalchemy import ColumnElement, and_, exists, or_, select
from sqlalchemy.orm import aliased

from tuskmate.core.clock import resolve_local_time, subtract_elapsed_time
from tuskmate.memory import locking
from tuskmate.memory.records import ledger
from tuskmate.services import Services
from tuskmate.storage.models.directory import Channel
from tuskmate.storage.models.records import (
    CURRENT_STATUSES,
    Kind,
    Record,
    RecordConflict,
    RecordVersion,
    Status,
)
from tuskmate.storage.session import CommitPoints, Session
from tuskmate.text.dates import find_due_date
from tuskmate.text.dates.spans import get_calendar_span
from tuskmate.text.normalization import normalize_text

TRANSIENT_FACT_TTL = timedelta(days=7)
PROPOSAL_TTL = timedelta(days=30)
BATCH_SIZE = 100

_TRANSIENT_PHRASE = re.compile(
    r"\b(?:(?:is|are|went|been) (?:still )?(?:down|broken|offline|unavailable|degraded|failing|out sick)"
    r"|an outage|outage(?! (?!in|on|at|since|from|until)[a-z])"
    r"|temporarily|right now|at the moment|today|tonight|tomorrow|this (?:week|morning|afternoon))\b"
    r"|挂了|崩了|宕机|故障中|出了?故障|不可用|连不上|维护中|临时(?:关闭|停|下线)|今天|今晚|明天|[本这]周",
    re.ASCII,
)
_PERMANENT_PHRASE = re.compile(
    r"\b(?:always|never|every|when|whenever|if|must|should|starting|as of|from (?:now|today|tomorrow))\b"
    r"|\b(?:upgraded|migrated|moved|switched|renamed|launched)\b|升级[到了]|迁移|切换|改为|上线了"
    r"|每|一律|必须|如果|以后|(?<![暂临小])时(?![间区])|[天周](?:起|开始)",
    re.ASCII,
)


def compute_expiry(
    kind: Kind, text: str, sent_at: datetime, *, is_transient: bool | None = None
) -> datetime | None:
    """Return the expiry time of a transient fact, or None for any other record."""
    if is_transient is None:
        normalized_text = normalize_text(text)
        is_transient = bool(
            _TRANSIENT_PHRASE.search(normalized_text) and not _PERMANENT_PHRASE.search(normalized_text)
        )
    if kind != Kind.FACT or not is_transient:
        return None
    last_date = find_due_date(text, sent_at) or sent_at.date()
    last_day_span = get_calendar_span("day", datetime.combine(last_date, time(), sent_at.tzinfo))
    return max(
        resolve_local_time(sent_at + TRANSIENT_FACT_TTL),
        subtract_elapsed_time(last_day_span.end, timedelta.resolution),
    )


def archive_expired_records(services: Services, session: Session, now: datetime) -> CommitPoints:
    is_expired = and_(Record.status.in_(CURRENT_STATUSES), Record.expires_at <= now)
    for change_name, condition in (("expired", is_expired), ("lapsed", _build_stale_proposal_filter(now))):
        while session.scalar(select(exists().where(condition))):
            locking.lock_ledgers(session, Channel.id.in_(select(Record.channel_id).where(condition)))
            for record in session.scalars(select(Record).where(condition).limit(BATCH_SIZE)).all():
                # One context per record, so that an undo restores only that record.
                change_context = ledger.ChangeContext(actor=None, at=now)
                ledger.change_record(session, record, change_context, change_name, status=Status.ARCHIVED)
            yield


def _build_stale_proposal_filter(now: datetime) -> ColumnElement[bool]:
    cutoff, older_record = now - PROPOSAL_TTL, aliased(Record)
    is_recently_changed = exists().where(RecordVersion.record_id == Record.id, RecordVersion.at > cutoff)
    has_open_conflict = exists().where(
        RecordConflict.newer_id == Record.id,
        RecordConflict.older_id == older_record.id,
        ~RecordConflict.kept_both,
        older_record.status == Status.ACTIVE,
    )
    has_no_future_due_date = or_(Record.due.is_(None), Record.due < now.date())
    return and_(
        Record.status == Status.PROPOSED,
        ~Record.reported_fix,
        Record.created_at <= cutoff,
        ~is_recently_changed,
        ~has_open_conflict,
        has_no_future_due_date,
    )
