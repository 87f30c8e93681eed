"""Repeats the access check for a post, and sends it to its platform."""

from typing import cast

from bot.platform import Bot, OutgoingMessage, PermanentPlatformError
from bot.sync import membership
from tuskmate.core.clock import get_utc_now
from tuskmate.core.locales import Language, translate_string
from tuskmate.core.replies import Reply, build_paragraph, build_reply
from tuskmate.jobs.job_queue import RunningJob
from tuskmate.jobs.payloads import DeliverPost
from tuskmate.memory import access, dependencies, directory, freshness, outbox
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.outbox import Post
from tuskmate.storage.session import Session


def deliver_post(bot: Bot, session: Session, job: RunningJob[DeliverPost]) -> None:
    post = session.get_one(Post, job.payload.post_id)
    channel, language = post.channel, cast(Language, post.language)
    if channel.joined or channel.direct_user:
        session.commit_at_each_yield(membership.ensure_members_synced(bot, session, channel))
    dependency_set = dependencies.DependencySet()
    dependency_set.inherit_from(session, post)
    freshness.require_verified_dependencies(session, dependency_set)  # it may have been queued before a gap
    authorized_reply = _load_authorized_reply(session, post) or _build_fallback_reply(session, post, language)
    if authorized_reply is None:
        return
    recipient = post.asker or channel.direct_user
    outgoing = OutgoingMessage(
        reply=authorized_reply.model_copy(update={"private": post.private}),
        language=language,
        uuid=post.uuid,
        maybe_sent=job.attempts > 1,
        created_at=post.created_at,
        channel=None if directory.is_placeholder(channel) else channel.external_id,
        thread=post.thread,
        person=recipient.external_id if recipient else None,
        replaces=post.replaces,
        reply_url=post.reply_url,
        home=post.home,
    )
    try:
        post.external_id = bot.platforms[channel.platform].send_message(outgoing)
    except PermanentPlatformError:
        if (
            post.private
            and recipient
            and not access.build_principal(session, recipient, channel).is_authorized
        ):
            return  # Slack delivers no ephemeral message to a non-member
        raise
    post.sent_at, post.reply_url = get_utc_now(), None
    if authorized_reply != outbox.load_reply(post):
        post.body = authorized_reply.model_dump(mode="json")
        dependencies.save_dependencies(session, post, dependencies.DependencySet())


def _load_authorized_reply(session: Session, post: Post) -> Reply | None:
    scope = access.build_principal(session, post.asker if post.private else None, post.channel).scope
    return outbox.load_reply(post) if dependencies.is_authorized(session, post, scope) else None


def _build_fallback_reply(session: Session, post: Post, language: Language) -> Reply | None:
    """Return an error reply if `post` answers a message. An unsolicited post is dropped silently."""
    if post.answers_id is None or session.get_one(Message, post.answers_id).erased:
        return None
    return build_reply(build_paragraph(translate_string(language, "common.changed_meanwhile")))
