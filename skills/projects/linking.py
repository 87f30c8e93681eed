"""The `link` and `unlink` commands, and their buttons. See `tuskmate.memory.projects.linking`."""

from datetime import datetime
from typing import Literal

from skills.projects import administration, notice
from skills.request import ActionRequest, ArgumentMismatchError, ChannelContext, CommandRequest
from tuskmate.core.replies import (
    Button,
    Reply,
    Span,
    build_button_row,
    build_paragraph,
    build_private_reply,
    build_reply,
)
from tuskmate.memory.projects import link_codes, linking
from tuskmate.memory.projects.linking import Link
from tuskmate.services import Services
from tuskmate.storage.models.links import LinkCode
from tuskmate.storage.session import Session

CODE_TTL_MINUTES = link_codes.CODE_TTL.seconds // 60


def issue_code(request: CommandRequest, *, account_only: bool = False) -> None:
    code, plaintext = linking.issue_code(request.session, request.principal, account_only=account_only)
    instructions = request.translate_string(
        f"links.issued_{_get_kind(code)}",
        project=code.project and code.project.name,
        minutes=CODE_TTL_MINUTES,
    )
    command = Span(text=f"{request.translate_string('links.command')} {plaintext}", style="code")
    post = request.post_reply(
        build_reply(build_paragraph(instructions), build_paragraph(command), private=True)
    )
    linking.attach_post(request.session, code, post)


def issue_account_code(request: CommandRequest) -> None:
    issue_code(request, account_only=True)


def redeem_code(request: CommandRequest) -> Reply:
    if not link_codes.resembles_code(request.argument):
        raise ArgumentMismatchError
    link = linking.redeem_code(request.session, request.principal, request.argument)
    if link is None:
        return build_private_reply(request.translate_string("links.account_code_exposed"))
    return _request_acceptance(request, link) if link.share is None else _request_confirmation(request, link)


def accept_link(click: ActionRequest) -> Reply:
    share = click.target == "shared"
    link = linking.accept_link(click.session, click.principal, click.detail["code"], share=share)
    return _request_confirmation(click, link).model_copy(update={"updates_card": True})


def confirm_link(click: ActionRequest) -> Reply:
    link = linking.confirm_link(click.session, click.principal, click.detail["code"])
    context = ChannelContext.for_channel(click.services, click.session, link.target_channel)
    if link.project:
        context.post_reply(notice.render_project_change(context, "links.linked_here", link.project))
    else:
        issuer_name = administration.format_account_name(context, link.issuer)
        context.post_reply(
            build_reply(build_paragraph(context.translate_string("links.linked_account", who=issuer_name)))
        )
    text = _describe_link(click, "links.linked", link)
    return build_reply(build_paragraph(text), private=True, updates_card=True)


def cancel_link(click: ActionRequest) -> Reply:
    target_channel = linking.cancel_link(click.session, click.principal, click.detail["code"])
    if target_channel and target_channel is not click.channel:
        context = ChannelContext.for_channel(click.services, click.session, target_channel)
        context.post_reply(build_reply(build_paragraph(context.translate_string("links.cancelled"))))
    return build_reply(build_paragraph(click.translate_string("links.cancelled")), updates_card=True)


def remove_link(request: CommandRequest) -> Reply:
    return unlink_accounts(request) if request.is_direct else administration.leave_project(request)


def unlink_accounts(request: CommandRequest) -> Reply:
    linking.unlink_accounts(request.session, request.principal, request.person)
    return build_private_reply(request.translate_string("links.unlinked"))


def delete_expired_codes(services: Services, session: Session, now: datetime) -> None:
    link_codes.delete_expired_codes(session)


def _request_acceptance(request: CommandRequest, link: Link) -> Reply:
    if link.project:
        question = request.translate_string("links.ask_share", project=link.project.name)
    else:
        issuer_name = administration.format_account_name(request, link.issuer)
        question = request.translate_string("links.ask_account", who=issuer_name)
    targets = ("shared", "closed") if link.project else ("account",)
    buttons = build_button_row(
        *(_build_button(request, link, "link_agree", target) for target in targets),
        _build_button(request, link, "link_cancel", "cancel"),
    )
    return build_reply(build_paragraph(question), buttons)


def _request_confirmation(request: CommandRequest, link: Link) -> Reply:
    """Post the confirmation card to the issuer of `link`, and return the reply to its redeemer."""
    context = ChannelContext.for_channel(request.services, request.session, link.source_channel)
    question = _describe_link(context, "links.confirm", link)
    buttons = build_button_row(
        _build_button(context, link, "link_confirm", "confirm", style="primary"),
        _build_button(context, link, "link_cancel", "cancel"),
    )
    context.post_reply(build_reply(build_paragraph(question), buttons, private=True), asker=link.issuer)
    return build_reply(build_paragraph(request.translate_string("links.waiting", minutes=CODE_TTL_MINUTES)))


def _build_button(
    context: ChannelContext,
    link: Link,
    action: str,
    target: str,
    *,
    style: Literal["plain", "primary"] = "plain",
) -> Button:
    label = context.translate_string(f"links.button_{target}")
    return Button(label=label, action=action, target=target, style=style, detail={"code": link.code_id})


def _get_kind(link: Link | LinkCode) -> str:
    return "channel" if link.project else "account"


def _describe_link(context: ChannelContext, locale_key_prefix: str, link: Link) -> str:
    return context.translate_string(
        f"{locale_key_prefix}_{_get_kind(link)}",
        who=administration.format_account_name(context, link.redeemer),
        channel=link.target_channel.name,
        project=link.project and link.project.name,
        sharing=context.translate_string("links.as_shared" if link.share else "links.as_closed"),
    )
