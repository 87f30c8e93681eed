"""Routes a message to a skill, and adds the skill's reply to the outbox."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import cast

from bot import actions, addressing, middleware
from bot.platform import Bot
from bot.sync import history, membership
from bot.working_indicator import show_working_indicator
from skills import registry
from skills.matcher import CommandMatch, MutatingCommand
from skills.records import save
from skills.request import ArgumentMismatchError, CommandRequest
from skills.search import conversation
from skills.search.conversation import SkillResult
from tuskmate.core.errors import CommandError
from tuskmate.core.locales import Language
from tuskmate.core.replies import Reply
from tuskmate.jobs import job_queries, job_queue
from tuskmate.jobs.job_queue import RunningJob
from tuskmate.jobs.payloads import CompareSavedRecord, HandleAction, HandleMessage, IndexMessages, RunListener
from tuskmate.memory import messages, query_analysis
from tuskmate.memory.search import set_searchable
from tuskmate.storage.models.messages import Message, Stage
from tuskmate.storage.models.outbox import Post
from tuskmate.storage.models.usage import Interaction
from tuskmate.storage.session import CommitPoints, Session
from tuskmate.text.normalization import detect_language


def handle_message(bot: Bot, session: Session, job: RunningJob[HandleMessage]) -> None:
    message = session.get_one(Message, job.payload.message_id)
    if not message.addressed and job_queries.has_slow_predecessor(session, job):
        bot.services.require_slow_queue()  # whether it is a follow-up depends on the pending answer
    if message.author and (option := addressing.find_chosen_option(session, message, job.payload.thread)):
        with _show_indicator(bot, session, job, message):
            _mark_message_addressed(session, message)
            session.commit()
            click = HandleAction(button_id=option.id, person_id=message.author.id, clicked_at=message.sent_at)
            session.commit_at_each_yield(actions.run_action(bot, session, click))
    elif message.author and (message.addressed or addressing.is_follow_up(session, bot.services, message)):
        with _show_indicator(bot, session, job, message):
            if not message.addressed:
                bot.services.require_slow_queue()  # before `addressed` is committed, since the job restarts
            _mark_message_addressed(session, message)
            session.commit()
            session.commit_at_each_yield(_respond_to_message(bot, session, job, message))
    if message.stage == Stage.AWAITING_ROUTING:
        message.stage = Stage.NEW
        job_queue.enqueue_job(session, IndexMessages())


def run_listener(bot: Bot, session: Session, job: RunningJob[RunListener]) -> None:
    """Run a listener on a message that was not addressed to the bot."""
    message = session.get_one(Message, job.payload.message_id)
    if message.author:
        session.commit_at_each_yield(
            membership.ensure_members_synced(bot, session, message.channel, message.author)
        )
        request = _build_message_request(bot, session, message, message.root, detect_language(message.text))
        listener = next(
            listener for listener in registry.LISTENERS if listener.name == job.payload.listener_name
        )
        if reply := listener.run(request):
            request.post_reply(reply)


def compare_saved_record(bot: Bot, session: Session, job: RunningJob[CompareSavedRecord]) -> None:
    """Follow up a `/save`: compare its record with earlier ones, and update its card."""
    bot.services.require_slow_queue()
    card = session.get_one(Post, job.payload.post_id)
    assert card.asker
    session.commit_at_each_yield(membership.ensure_members_synced(bot, session, card.channel, card.asker))
    request = middleware.build_request(
        bot,
        session,
        card.channel,
        card.asker,
        sent_at=card.created_at,
        language=cast(Language, card.language),
        thread=card.thread,
        sent_message=True,
    )
    if reply := save.compare_saved_record(request, job.payload.record_id):
        request.post_reply(reply, replaces=card.external_id, private=card.private)


def _show_indicator(
    bot: Bot, session: Session, job: RunningJob[HandleMessage], message: Message
) -> AbstractContextManager[None]:
    def get_language() -> Language:
        preferred_language = message.author.preferences.get("language") if message.author else None
        return (
            preferred_language
            or messages.detect_channel_language(session, message.channel)
            or bot.services.settings.language
        )

    return show_working_indicator(bot, job, message, get_language)


def _mark_message_addressed(session: Session, message: Message) -> None:
    message.addressed = True
    set_searchable(session, message, False)


def _respond_to_message(
    bot: Bot, session: Session, job: RunningJob[HandleMessage], message: Message
) -> CommitPoints:
    matches = list(addressing.match_commands(bot.services.settings, message.text or "help"))
    if not job.payload.was_addressed or query_analysis.is_plain_question(message.text):
        matches = [match for match in matches if not isinstance(match.command, MutatingCommand)]
    yield from history.ensure_thread(bot, session, message)
    yield from membership.ensure_members_synced(bot, session, message.channel, message.author)
    request = _build_message_request(
        bot, session, message, job.payload.thread, _detect_request_language(message, matches)
    )
    if job.payload.target_message_id:
        request.target_message = session.get(Message, job.payload.target_message_id)
    skill_name = matches[0].command.name if matches else "answer"  # recorded if the skill raises

    def run_skill() -> Reply | None:
        nonlocal skill_name
        skill_name, reply = _route_request(request, matches)
        return reply

    if reply := middleware.run_with_error_boundary(request, run_skill):
        post = request.post_reply(reply, reply_url=job.payload.reply_url)
        session.add(
            Interaction(
                channel_id=request.channel.id,
                thread=request.thread,
                person_id=request.person.id,
                message_id=message.id,
                post_id=post.id,
                skill=skill_name,
                sourced=bool(reply.sources),
            )
        )


def _route_request(request: CommandRequest, matches: list[CommandMatch]) -> SkillResult:
    """Run the first of `matches` that accepts its argument, or else handle `request` as conversation."""
    for match in matches:
        try:
            command_request = replace(request, argument=match.argument, slash=match.slash)
            return SkillResult(match.command.name, match.command.run(command_request))
        except ArgumentMismatchError:
            continue
    if any(match.slash for match in matches):
        raise CommandError("common.not_understood")
    request.services.require_slow_queue()
    return conversation.handle_conversation(request)


def _build_message_request(
    bot: Bot, session: Session, message: Message, thread: str | None, language: Language | None
) -> CommandRequest:
    assert message.author
    request = middleware.build_request(
        bot,
        session,
        message.channel,
        message.author,
        sent_at=message.sent_at,
        thread=thread,
        language=language,
        sent_message=True,
    )
    return replace(request, message=message, argument=message.text)


def _detect_request_language(message: Message, matches: list[CommandMatch]) -> Language | None:
    """Ignore the English name of a slash command, which users of every language type."""
    if matches and matches[0].slash and matches[0].alias.rstrip("…").isascii():
        return detect_language(matches[0].argument)
    return detect_language(message.text.lstrip("/／").partition("\n")[0][:500]) or detect_language(
        message.text[:500]
    )
