"""Ratings of answers."""

from typing import Literal

from sqlalchemy import select

from tuskmate.memory.access import Principal
from tuskmate.storage.models.usage import Interaction
from tuskmate.storage.session import Session


def rate_answer(session: Session, principal: Principal, post_id: int, rating: Literal[-1, 1]) -> None:
    """Store `rating` unless the post is outside `principal.scope`. Only the asker can overwrite a rating."""
    person = principal.get_person()
    interaction = session.scalar(select(Interaction).filter_by(post_id=post_id))
    if interaction is None or interaction.channel_id not in principal.scope:
        return
    if interaction.rating is None or interaction.person_id == person.id:
        interaction.rating = rating
