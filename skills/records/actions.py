"""Record actions, which typed commands and buttons share, and their button handler."""

from collections.abc import Callable
from dataclasses import replace

from skills import cards
from skills.matcher import Action
from skills.records import pending
from skills.request import ActionRequest, CommandRequest
from tuskmate.core.replies import Reply, build_private_reply, build_reply
from tuskmate.memory import record_editing
from tuskmate.memory.access import Principal
from tuskmate.memory.erasure import record_deletion
from tuskmate.memory.records import actions, edits, ledger
from tuskmate.memory.records.permissions import ChangeOptions
from tuskmate.storage.models.records import Record
from tuskmate.storage.session import Session

type RecordAction = Callable[[CommandRequest, str, ChangeOptions], Record]

KEEP_LIST_KEY = "beside"  # in `Button.detail`: post the result as a new reply, and keep the list


def build_record_action(use_case: Callable[[Session, Principal, str, ChangeOptions], Record]) -> RecordAction:
    return lambda request, key, options: use_case(request.session, request.principal, key, options)


def build_click_handler(action: RecordAction) -> Action:
    """Return a handler that runs `action` unless the card is stale, and renders the current card."""

    def handle_click(click: ActionRequest) -> Reply:
        key = click.detail["record"]
        try:
            record = action(click, key, ChangeOptions(click.now, expected_version=click.detail["version"]))
        except ledger.ConflictError:
            click.post_reply(build_private_reply(click.translate_string("rulings.stale", key=key)))
            record = click.get_record(key)
        is_in_pending_list = pending.PENDING_LIST_KEY in click.detail
        render_view = pending.render_list_after_action if is_in_pending_list else cards.render_card
        is_in_task_list = KEEP_LIST_KEY in click.detail and not click.card.home
        return build_reply(*render_view(click, record), updates_card=not is_in_task_list)

    return handle_click


dismiss_record = build_record_action(actions.dismiss_record)
retire_record = build_record_action(actions.retire_record)
keep_both = build_record_action(actions.keep_both)
undo_change = build_record_action(actions.undo_change)
delete_record = build_record_action(record_deletion.delete_record)


def confirm_record(request: CommandRequest, key: str, options: ChangeOptions) -> Record:
    return record_editing.confirm_record(
        request.session, request.principal, request.services.settings, key, options
    )


def edit_record(request: CommandRequest, key: str, options: ChangeOptions) -> Record:
    text, reason = edits.split_reason(request.argument)
    settings, options = request.services.settings, replace(options, reason=reason)
    return record_editing.edit_record(
        request.session, request.principal, settings, key, options, text=text, raw_text=request.argument
    )


def accept_replacement(click: CommandRequest, key: str, options: ChangeOptions) -> Record:
    assert isinstance(click, ActionRequest)
    return actions.replace_record(
        click.session,
        click.principal,
        key,
        options,
        older_key=click.target,
        expected_older_version=click.detail["older_version"],
    )
