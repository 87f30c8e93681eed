"""👍 and 👎 on answers."""

from skills.request import ActionRequest
from tuskmate.core.replies import Block, Button, Reply, build_button_row, build_private_reply
from tuskmate.memory.answering import feedback


def render_rating_buttons() -> Block:
    return build_button_row(
        Button(label="👍", action="helpful", target="answer", detail={"rating": 1}),
        Button(label="👎", action="unhelpful", target="answer", detail={"rating": -1}),
    )


def rate_answer(request: ActionRequest) -> Reply:
    feedback.rate_answer(request.session, request.principal, request.card.id, request.detail["rating"])
    return build_private_reply(request.translate_string("answer.rated"))
