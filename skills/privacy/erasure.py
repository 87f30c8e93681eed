"""`delete my data` and `erase channel`: the confirmation card, and the receipt after the background job."""

from datetime import datetime
from functools import partial

from skills.request import ActionRequest, ChannelContext, CommandRequest
from tuskmate.core.replies import Button, Reply, build_button_row, build_note, build_paragraph, build_reply
from tuskmate.memory.erasure import requests
from tuskmate.services import Services
from tuskmate.storage.models.directory import Channel, Person
from tuskmate.storage.models.erasure import ErasureRequest
from tuskmate.storage.session import CommitPoints, Session


def preview_person_erasure(request: CommandRequest) -> Reply:
    return _build_confirmation(request, request.person)


def preview_channel_erasure(request: CommandRequest) -> Reply:
    return _build_confirmation(request, request.channel)


def confirm_erasure(click: ActionRequest) -> Reply:
    subject = click.channel if click.target == "channel" else click.person
    requests.request_erasure(click.session, click.principal, subject, now=click.now, card=click.card)
    return build_reply(
        build_paragraph(click.translate_string("privacy.erasing")), private=True, updates_card=True
    )


def cancel_erasure(click: ActionRequest) -> Reply:
    requests.claim_confirmation(click.session, click.card)
    return build_reply(
        build_paragraph(click.translate_string("privacy.cancelled")), private=True, updates_card=True
    )


def run_erasure_requests(services: Services, session: Session, now: datetime) -> CommitPoints:
    return requests.run_pending_requests(session, partial(_post_receipt, services, session))


def _build_confirmation(request: CommandRequest, subject: Person | Channel) -> Reply:
    message_count = requests.preview_erasure(request.session, request.principal, subject)
    kind = "person" if isinstance(subject, Person) else "channel"
    translate = request.translate_string
    buttons = build_button_row(
        Button(
            label=translate(f"privacy.button_{kind}"), action=f"erase_{kind}", target=kind, style="danger"
        ),
        Button(label=translate("privacy.button_cancel"), action="erase_cancel", target=kind),
    )
    question = translate(f"privacy.ask_{kind}", count=message_count)
    return build_reply(build_paragraph(question), buttons, private=True)


def _post_receipt(services: Services, session: Session, erasure: ErasureRequest) -> None:
    """Reply to the card of `erasure`, if any: privately for a person, and to all members for a channel."""
    if not ((card := erasure.card) and erasure.person):
        return
    context = ChannelContext.for_channel(services, session, card.channel, thread=card.thread)
    context.language = "zh" if card.language == "zh" else "en"
    text = context.translate_string(
        f"privacy.erased_{erasure.subject}", count=erasure.message_count, who=erasure.person.name
    )
    receipt = build_reply(
        build_paragraph(text),
        build_note(context.translate_string("privacy.out_of_reach")),
        private=erasure.subject == "person",
    )
    context.post_reply(receipt, asker=erasure.person)
