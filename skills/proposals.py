"""The periodic extraction task, and its unsolicited proposal cards."""

from datetime import datetime

from skills.request import ChannelContext
from skills.tasks import tasks
from tuskmate.core.replies import build_reply
from tuskmate.memory.extraction import backlog
from tuskmate.memory.extraction.extracted_record import ExtractedRecord
from tuskmate.services import Services
from tuskmate.storage.models.records import Record
from tuskmate.storage.session import CommitPoints, Session
from tuskmate.text.normalization import detect_language


def extract_proposals(services: Services, session: Session, now: datetime) -> CommitPoints:
    def post_card(record: Record, extracted_record: ExtractedRecord) -> None:
        """Post a card if the quota allows. Otherwise `record` appears only in the pending list."""
        message = extracted_record.message
        context = ChannelContext.for_channel(
            services, session, message.channel, now=message.sent_at, thread=message.root
        )
        if backlog.claim_proposal_quota(session, context.principal, services.settings, context.now.date()):
            context.language = detect_language(message.text) or context.language
            card = build_reply(*tasks.render_card_with_questions(context, record, extracted_record))
            context.post_reply(card, asker=message.author if len(extracted_record.assignees) > 1 else None)

    return backlog.ExtractionBacklog(session, services, now, post_card).process_batch()
