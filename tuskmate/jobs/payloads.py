"""One payload class per task. Changing a task name, a field or an ordering key needs a migration."""

from datetime import datetime
from enum import StrEnum
from typing import ClassVar

from pydantic import BaseModel, ConfigDict

INDEX_ORDERING_KEY = "index"  # shared by the tasks that write vectors, so that they never overlap
MAINTENANCE_ORDERING_KEY = "maintenance"  # shared by short periodic tasks that make no remote call
BULK_DELETION_ORDERING_KEY = "bulk_deletion"
MEMBERSHIP_ORDERING_KEY = "membership:{platform}"


class Queue(StrEnum):
    FAST = "fast"
    SLOW = "slow"  # for jobs that call an LLM or an embedding endpoint


class Payload(BaseModel):
    """The arguments of a job. The class variables are the task's scheduling defaults."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    task: ClassVar[str]
    # A `str.format` template over `task`, the job's `platform` and the payload's fields.
    ordering_key: ClassVar[str] = "{task}"
    ordered: ClassVar[bool] = False
    queue: ClassVar[Queue] = Queue.FAST  # a job on the fast queue changes queue at its first remote call


# Requests and replies. The caller passes the ordering key of the conversation or of its outbox.


class HandleMessage(Payload):
    task = "handle_message"
    ordered = True

    message_id: int
    was_addressed: bool  # at ingestion; the handler also sets `Message.addressed` on a follow-up
    thread: str | None = None
    target_message_id: int | None = None  # the message that a shortcut was used on
    reply_url: str | None = None


class HandleAction(Payload):
    task = "handle_action"
    ordered = True

    button_id: str
    person_id: int
    clicked_at: datetime
    text: str = ""  # the input of the button's form
    external_post_id: str | None = None  # the platform's id of the message that contains the button
    reply_url: str | None = None


class DeliverPost(Payload):
    task = "deliver_post"
    ordered = True

    post_id: int


class CompareSavedRecord(Payload):
    task = "compare_saved_record"
    ordered = True

    record_id: int
    post_id: int  # the record's card


class RunListener(Payload):
    task = "run_listener"
    ordering_key = "{listener_name}"
    queue = Queue.SLOW

    message_id: int
    listener_name: str


class PublishHome(Payload):
    task = "publish_home"
    ordering_key = "{task}:{person_id}"

    person_id: int


# Consent.


class AuthorizeConsent(Payload):
    task = "authorize_consent"
    ordering_key = "{task}:{channel_id}"

    channel_id: int


class FinalizeConsent(Payload):
    task = "finalize_consent"

    command_id: int


# Synchronization with a platform.


class SyncMembers(Payload):
    task = "sync_members"
    ordering_key = MEMBERSHIP_ORDERING_KEY

    channel_id: int


class PostJoinNotice(Payload):
    task = "post_join_notice"
    ordering_key = MEMBERSHIP_ORDERING_KEY

    channel_id: int


class SyncChannels(Payload):
    task = "sync_channels"
    ordering_key = "{task}:{platform}"


class FetchHistoryPage(Payload):
    task = "fetch_history_page"
    ordering_key = "{task}:{platform}"


class ResumeThreadFetch(Payload):
    task = "resume_thread_fetch"
    ordering_key = "{task}:{platform}"

    channel_id: int
    thread: str
    cursor: str
    started_at: datetime


class CheckChannelVisibility(Payload):
    task = "check_channel_visibility"


# Indexing and purging.


class IndexMessages(Payload):
    task = "index_messages"
    ordering_key = INDEX_ORDERING_KEY
    queue = Queue.SLOW


class RebuildIndex(Payload):
    task = "rebuild_index"
    ordering_key = INDEX_ORDERING_KEY


class CheckIndex(Payload):
    task = "check_index"
    ordering_key = INDEX_ORDERING_KEY


class MoveVectors(Payload):
    task = "move_vectors"
    ordering_key = INDEX_ORDERING_KEY

    old_channel_id: int
    message_ids: tuple[int, ...]


class PurgeErasedData(Payload):
    task = "purge_erased_data"
    ordering_key = INDEX_ORDERING_KEY

    cache_keys: tuple[str, ...] = ()
    message_ids: tuple[int, ...] = ()


class PurgeDatabaseFiles(Payload):
    task = "purge_database_files"  # with its own ordering key, so that indexing continues meanwhile


# Periodic tasks. A slow one needs its own ordering key, or it would delay the others.


class ApplyRetention(Payload):
    task = "apply_retention"
    ordering_key = BULK_DELETION_ORDERING_KEY


class ArchiveExpiredRecords(Payload):
    task = "archive_expired_records"
    ordering_key = MAINTENANCE_ORDERING_KEY


class AuditRecords(Payload):
    task = "audit_records"
    queue = Queue.SLOW


class DeleteExpiredCodes(Payload):
    task = "delete_expired_codes"
    ordering_key = MAINTENANCE_ORDERING_KEY


class DeleteOutdatedSummaries(Payload):
    task = "delete_outdated_summaries"


class EraseAnsweredRequests(Payload):
    task = "erase_answered_requests"


class ExtractRecords(Payload):
    task = "extract_records"
    queue = Queue.SLOW


class RunErasureRequests(Payload):
    task = "run_erasure_requests"
    ordering_key = BULK_DELETION_ORDERING_KEY


class RunWatchdog(Payload):
    task = "run_watchdog"


class ScheduleVisibilityCheck(Payload):
    task = "schedule_visibility_check"
    ordering_key = MAINTENANCE_ORDERING_KEY


class SendBudgetWarnings(Payload):
    task = "send_budget_warnings"
    ordering_key = MAINTENANCE_ORDERING_KEY


class SendDigests(Payload):
    task = "send_digests"
    ordering_key = MAINTENANCE_ORDERING_KEY


class SendOverdueReminders(Payload):
    task = "send_overdue_reminders"
    ordering_key = MAINTENANCE_ORDERING_KEY


class SendRestateRequests(Payload):
    task = "send_restate_requests"
    ordering_key = MAINTENANCE_ORDERING_KEY


class SendReviewReminders(Payload):
    task = "send_review_reminders"
    ordering_key = MAINTENANCE_ORDERING_KEY


class UpdateConversationStates(Payload):
    task = "update_conversation_states"
    queue = Queue.SLOW


class WriteSummaries(Payload):
    task = "write_summaries"
    queue = Queue.SLOW


PAYLOAD_TYPES = {payload_type.task: payload_type for payload_type in Payload.__subclasses__()}
