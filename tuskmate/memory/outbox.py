"""The outbox: a reply commits with the writes that caused it, and is delivered afterwards."""

from sqlalchemy import update

from tuskmate.core.replies import Reply
from tuskmate.jobs import job_queue
from tuskmate.jobs.payloads import DeliverPost, Payload
from tuskmate.memory import dependencies, freshness
from tuskmate.storage.models.outbox import Post, PostedButton
from tuskmate.storage.session import Session


def add_post(session: Session, post: Post, reply: Reply, dependency_set: dependencies.DependencySet) -> Post:
    freshness.require_verified_dependencies(session, dependency_set)
    post.body = reply.model_dump(mode="json")
    post.correlation_id = session.correlation_id
    post.private = bool(post.private or reply.private)
    session.add(post)
    session.flush()
    session.add_all(
        PostedButton(
            id=button.id, post=post, action=button.action, target=button.target, detail=button.detail
        )
        for button in reply.buttons
    )
    dependencies.save_dependencies(session, post, dependency_set)
    enqueue_post_job(session, post, DeliverPost(post_id=post.id))
    return post


def enqueue_post_job(session: Session, post: Post, payload: Payload) -> None:
    """Enqueue `payload` under the ordering key of `post`, so that it runs after the post's earlier jobs."""
    job_queue.enqueue_job(
        session, payload, ordering_key=get_ordering_key(post), platform=post.channel.platform
    )


def get_ordering_key(post: Post) -> str:
    return f"outbox:{post.channel_id}:{post.thread or ''}"


def load_reply(post: Post) -> Reply | None:
    """Return None if the body of `post` was erased with one of its dependencies."""
    return Reply.model_validate(post.body) if post.body else None


def claim_card(session: Session, card: Post) -> bool:
    """Set every button of `card` to used. Return False if an earlier click did."""
    unused_buttons = update(PostedButton).filter_by(post_id=card.id, is_used=False)
    return bool(session.scalars(unused_buttons.values(is_used=True).returning(PostedButton.id)).all())
