"""Runs the action of a clicked button, and publishes the home view."""

from dataclasses import replace
from functools import partial
from typing import cast

from bot import middleware
from bot.platform import Bot
from bot.sync import membership
from skills import registry
from skills.matcher import Command
from skills.request import ActionRequest, ArgumentMismatchError
from tuskmate.core.clock import get_utc_now
from tuskmate.core.errors import CommandError
from tuskmate.core.locales import Language
from tuskmate.core.replies import Reply
from tuskmate.jobs.job_queue import RunningJob
from tuskmate.jobs.payloads import HandleAction, PublishHome
from tuskmate.memory import directory
from tuskmate.storage.models.directory import Person
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.outbox import PostedButton
from tuskmate.storage.session import CommitPoints, Session


def handle_action(bot: Bot, session: Session, job: RunningJob[HandleAction]) -> None:
    session.commit_at_each_yield(run_action(bot, session, job.payload))


def run_action(bot: Bot, session: Session, click: HandleAction) -> CommitPoints:
    button, person = session.get_one(PostedButton, click.button_id), session.get_one(Person, click.person_id)
    card = button.post
    yield from membership.ensure_members_synced(bot, session, card.channel, person)
    language = cast(Language, card.language)
    base_request = middleware.build_request(
        bot, session, card.channel, person, sent_at=click.clicked_at, language=language, thread=card.thread
    )
    base_request.argument = click.text
    request = ActionRequest(**vars(base_request), target=button.target, detail=button.detail, card=card)
    action = partial(_run_command, button) if "command" in button.detail else registry.ACTIONS[button.action]
    reply = middleware.run_with_error_boundary(request, lambda: action(request))
    if reply is None:
        return
    if not reply.updates_card:
        request.post_reply(reply, reply_url=click.reply_url if reply.private else None)
    elif card.home:
        yield from _show_home(bot, session, person, replaces=click.external_post_id)
    else:
        request.post_reply(
            reply,
            replaces=click.external_post_id or card.external_id,
            private=card.private,
            reply_url=click.reply_url,
        )


def publish_home(bot: Bot, session: Session, job: RunningJob[PublishHome]) -> None:
    session.commit_at_each_yield(_show_home(bot, session, session.get_one(Person, job.payload.person_id)))


def _run_command(button: PostedButton, click: ActionRequest) -> Reply | None:
    """Run a suggested command, at most once, on the message that it was suggested for."""
    message = click.session.get_one(Message, click.detail["message"])
    if button.is_used:
        raise CommandError("answer.already_done")
    if message.erased:
        raise CommandError("common.changed_meanwhile")
    request = replace(click, message=message, argument=message.text[click.detail["start"] :], slash=True)
    try:
        reply = _get_command(click.detail["command"]).run(request)
    except ArgumentMismatchError:
        raise CommandError("common.not_understood") from None
    click.dependency_set.add_sources(message)
    button.is_used = True
    return reply


def _show_home(bot: Bot, session: Session, person: Person, *, replaces: str | None = None) -> CommitPoints:
    channel = directory.get_direct_channel(session, person)
    yield  # the sync may call the platform
    yield from membership.ensure_members_synced(bot, session, channel, person)
    request = middleware.build_request(bot, session, channel, person, sent_at=get_utc_now(), language=None)
    if reply := _get_command("home").run(request):
        request.post_reply(reply, home=True, replaces=replaces)


def _get_command(name: str) -> Command:
    return next(command for command in registry.COMMANDS if command.name == name)
