"""Periodic direct messages: pending and erased records to admins, and overdue tasks to assignees."""

from datetime import datetime

from skills import cards
from skills.records import pending
from skills.request import ChannelContext, CommandRequest
from skills.tasks import tasks
from tuskmate.core.replies import build_paragraph, build_reply
from tuskmate.memory import directory
from tuskmate.memory.records import reminders
from tuskmate.services import Services
from tuskmate.storage.models.directory import Person
from tuskmate.storage.session import CommitPoints, Session


def send_review_reminders(services: Services, session: Session, now: datetime) -> CommitPoints:
    for admin in reminders.list_reviewers(session):
        request = _build_direct_request(services, session, admin, now)
        if reminders.claim_review_reminder(session, request.principal, request.now):
            introduction = build_paragraph(request.translate_string("pending.reminder"))
            request.post_reply(build_reply(introduction, *pending.render_pending_list(request)))
        yield


def send_restate_requests(services: Services, session: Session, now: datetime) -> None:
    """Send each admin one message about all their records whose text was erased."""
    erased_records = reminders.claim_erased_records(session)
    for admin in reminders.list_admins(session, {record.channel for record in erased_records}):
        request = _build_direct_request(services, session, admin, now)
        records = reminders.filter_administered_records(session, request.principal, erased_records)
        if not records:
            continue
        keys = ", ".join(record.key for record in records[: pending.PAGE_SIZE])
        keys += "…" if len(records) > pending.PAGE_SIZE else ""
        blocks = (
            cards.render_card(request, records[0])
            if len(records) == 1
            else pending.render_pending_list(request)
        )
        request.dependency_set.add_sources(*(record.channel for record in records))
        introduction = build_paragraph(request.translate_string("pending.restate", keys=keys))
        request.post_reply(build_reply(introduction, *blocks))


def send_overdue_reminders(services: Services, session: Session, now: datetime) -> CommitPoints:
    for assignee, due_tasks in reminders.list_unreminded_tasks(session, now).items():
        context = ChannelContext.for_direct_chat(services, session, assignee, now=now)
        if overdue_tasks := reminders.claim_overdue_tasks(
            session, context.principal, due_tasks, context.now, limit=tasks.MAX_LISTED_TASKS
        ):
            title = context.translate_string("tasks.title_overdue")
            context.post_reply(
                build_reply(*cards.render_section(title, tasks.render_task_list(context, overdue_tasks)))
            )
        yield


def _build_direct_request(
    services: Services, session: Session, admin: Person, now: datetime
) -> CommandRequest:
    return CommandRequest.for_channel(
        services, session, directory.get_direct_channel(session, admin), now=now, person=admin
    )
