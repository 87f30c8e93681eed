"""Re-extraction of a record's structured fields from its edited text."""

from tuskmate.core.clock import find_timezone
from tuskmate.core.settings import Settings
from tuskmate.memory.extraction import subjects
from tuskmate.memory.extraction.people import MemberList
from tuskmate.memory.records import expiration, ledger
from tuskmate.storage.models.records import Kind, Record
from tuskmate.storage.session import Session
from tuskmate.text.dates import find_due_date
from tuskmate.text.normalization import normalize_text


def extract_changed_fields(
    session: Session, settings: Settings, record: Record, text: str, edit: ledger.ChangeContext
) -> dict[str, object]:
    """Return the column values that change when `edit.actor` replaces `record.text` with `text`.

    Both texts are parsed alike, and only a difference changes a field. So correcting a typo in
    "I'll do it by Friday" neither assigns the task to the editor nor moves it to the next Friday.
    """
    edited_at = edit.at.astimezone(find_timezone(edit.actor.zone if edit.actor else None) or settings.zone)
    fields: dict[str, object] = {
        "expires_at": record.expires_at and expiration.compute_expiry(record.kind, text, edited_at)
    }
    if record.kind not in (Kind.TASK, Kind.OWNER):
        return fields
    members = MemberList.from_channel(session, record.channel)
    mentions = edit.message.mentions if edit.message else []
    old_assignees, new_assignees = (
        members.find_assignees(value, speaker=edit.actor, mentions=mentions) for value in (record.text, text)
    )
    assignee_id = new_assignees[0].id if len(new_assignees) == 1 else None
    if record.kind == Kind.TASK:
        if new_assignees and new_assignees != old_assignees and record.assignee not in new_assignees:
            fields["assignee_id"] = assignee_id
        if (due_date := find_due_date(text, edited_at)) and due_date != find_due_date(record.text, edited_at):
            fields["due"] = due_date
        return fields
    names_owner = bool(members.find_assignees(text, speaker=None, mentions=mentions))
    if (names_owner or new_assignees != old_assignees) and record.assignee not in new_assignees:
        fields["assignee_id"] = assignee_id
    old_subject, new_subject = (
        subjects.extract_subject(value, members.find_references(value, mentions))
        for value in (normalize_text(record.text), normalize_text(text))
    )
    if new_subject != old_subject or not record.subject:
        fields["subject"] = new_subject
    return fields
