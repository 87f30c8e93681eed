"""The use case that reports what is stored about a person, within an access scope."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, and_, func, or_, select
from sqlalchemy.orm import joinedload

from tuskmate.memory import access
from tuskmate.memory.records import queries
from tuskmate.storage.models.directory import Channel, Person
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Record, Status
from tuskmate.storage.session import Session

MAX_CHANNELS = 15
MAX_MESSAGES = 3
MAX_RECORDS = 10


@dataclass(frozen=True)
class ChannelActivity:
    channel: Channel
    message_count: int
    first_sent_at: datetime


@dataclass(frozen=True)
class UserData:
    accounts: Sequence[Person]
    message_count: int
    activities: Sequence[ChannelActivity]  # highest `message_count` first
    latest_messages: Sequence[Message]
    record_count: int
    latest_records: Sequence[Record]  # authored by, or assigned to, one of `accounts`


def get_user_data(session: Session, principal: access.Principal, person: Person) -> UserData:
    accounts, scope = access.require_own_accounts(session, principal, person), principal.scope
    is_authored = build_author_filter(scope, accounts)
    activity_statement = (
        select(Channel, func.count(), func.min(Message.sent_at))
        .join(Message.channel)
        .where(is_authored)
        .group_by(Channel.id)
        .order_by(func.count().desc(), Channel.id)
    )
    message_statement = (
        select(Message)
        .where(is_authored, Message.searchable)
        .options(joinedload(Message.channel), joinedload(Message.author))
        .order_by(Message.sent_at.desc())
    )
    account_ids = [account.id for account in accounts]
    is_related = and_(
        or_(Record.author_id.in_(account_ids), Record.assignee_id.in_(account_ids)), Record.text != ""
    )
    return UserData(
        accounts=accounts,
        message_count=session.scalars(select(func.count()).where(is_authored)).one(),
        activities=[ChannelActivity(*row) for row in session.execute(activity_statement.limit(MAX_CHANNELS))],
        latest_messages=session.scalars(message_statement.limit(MAX_MESSAGES)).all(),
        record_count=queries.count_records(session, scope, is_related),
        latest_records=queries.list_records(
            session, scope, is_related, statuses=tuple(Status), limit=MAX_RECORDS
        ),
    )


def build_author_filter(scope: access.AccessScope, accounts: Sequence[Person]) -> ColumnElement[bool]:
    """Match the stored messages in `scope` that one of `accounts` wrote."""
    return and_(
        Message.author_id.in_([account.id for account in accounts]),
        Message.channel_id.in_(scope.channel_ids),
        ~Message.erased,
    )
