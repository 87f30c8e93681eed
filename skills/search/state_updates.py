"""The periodic task that updates conversation states."""

from datetime import datetime

from skills.request import ChannelContext
from tuskmate.memory.answering import state_updates
from tuskmate.services import Services
from tuskmate.storage.session import CommitPoints, Session


def update_conversation_states(services: Services, session: Session, now: datetime) -> CommitPoints:
    for conversation in state_updates.list_outdated_conversations(session):
        context = ChannelContext.for_channel(services, session, conversation.channel, now=now)
        state_updates.update_state(
            session,
            context.principal,
            services,
            conversation,
            language=context.language,
            timezone=context.now.tzinfo,
        )
        yield
