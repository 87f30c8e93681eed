"""Typed record actions: "confirm D-3", "edit D-3 …", "replace D-1 with D-3"."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from skills import cards
from skills.records import actions
from skills.request import ArgumentMismatchError, CommandRequest
from tuskmate.core.errors import CommandError
from tuskmate.core.replies import Reply, build_reply
from tuskmate.memory.records import ledger
from tuskmate.memory.records.actions import get_last_changed_record, replace_record
from tuskmate.memory.records.permissions import ChangeOptions
from tuskmate.text.normalization import ends_in_question_mark
from tuskmate.text.record_keys import find_keys

MAX_KEYS_PER_COMMAND = 20

# A summary key requires its hyphen, so that "delete S3" does not match.
_KEY = r"(?:[dtofｄｔｏｆ][-‐–—－]?|[sｓ][-‐–—－])\d{1,9}(?![a-z0-9])"
_REASON = r"(?:[\s,，;；]*(?:because|因为|(?:reason|why|原因|理由)\s*[:：])(?P<reason>.+))?[\s.!。！]*"
_FLAGS = re.IGNORECASE | re.DOTALL
_KEYS = re.compile(rf"(?P<keys>{_KEY}(?:(?:[\s,，、和]|and)+{_KEY})*)(?:,? please)?{_REASON}", _FLAGS)
_EDIT = re.compile(
    rf"(?P<key>{_KEY})\s*(?:(?-i:to(?: say| read)?(?=[\s:：]))|[为成](?=[\s:：])|改[为成])?"
    r"[\s:：,，]*(?P<text>.*)",
    _FLAGS,
)
_OLDER_FIRST = re.compile(
    rf"(?P<older>{_KEY})\s*(?:with|by|(?:替换|取代|换)?[为成])\s*(?P<newer>{_KEY}){_REASON}", _FLAGS
)
_NEWER_FIRST = re.compile(
    rf"用?\s*(?P<newer>{_KEY})\s*(?:replaces|来?取代|来?替换)\s*(?P<older>{_KEY}){_REASON}", _FLAGS
)


def build_command_handler(action: actions.RecordAction) -> Callable[[CommandRequest], Reply]:
    """Return a handler that runs `action` on each key of the argument, atomically."""

    def handle_command(request: CommandRequest) -> Reply:
        match = _match_argument(request, _KEYS)
        keys = list(dict.fromkeys(find_keys(match["keys"], hyphen_optional=True)))
        if len(keys) > MAX_KEYS_PER_COMMAND:
            raise CommandError("rulings.too_many", limit=MAX_KEYS_PER_COMMAND)
        return _run_action(request, action, keys, reason=match["reason"] or "")

    return handle_command


def edit_record(request: CommandRequest) -> Reply:
    match = _match_argument(request, _EDIT)
    if ends_in_question_mark(match["text"]) and not request.slash:
        raise ArgumentMismatchError
    return _run_action(
        replace(request, argument=match["text"]), actions.edit_record, [_parse_key(match["key"])]
    )


def undo_change(request: CommandRequest) -> Reply:
    """Undo the last change of the named records or, without a key, the requester's last change."""
    if request.argument.strip(" .!。！"):
        return build_command_handler(actions.undo_change)(request)
    record = get_last_changed_record(request.session, request.principal, request.now)
    return _run_action(request, actions.undo_change, [record.key])


def supersede_record(request: CommandRequest) -> Reply:
    match = _match_argument(request, _OLDER_FIRST, _NEWER_FIRST)
    newer_record = replace_record(
        request.session,
        request.principal,
        _parse_key(match["newer"]),
        ChangeOptions(request.now, match["reason"] or "", request.message),
        older_key=_parse_key(match["older"]),
    )
    return build_reply(*cards.render_card(request, newer_record))


def _run_action(
    request: CommandRequest, action: actions.RecordAction, keys: Sequence[str], *, reason: str = ""
) -> Reply:
    records = [request.get_record(key) for key in keys]  # report an unknown key before any other error
    for record in records:
        try:
            action(request, record.key, ChangeOptions(request.now, reason, request.message))
        except ledger.ConflictError:
            code = "rulings.nothing_to_undo" if action is actions.undo_change else "rulings.not_now"
            raise CommandError(code, key=record.key, standing=cards.render_status(request, record)) from None
    if len(records) == 1:
        return build_reply(*cards.render_card(request, records[0]))
    return build_reply(*(cards.render_line(request, record) for record in records))


def _match_argument(request: CommandRequest, *patterns: re.Pattern[str]) -> re.Match[str]:
    for pattern in patterns:
        if match := pattern.fullmatch(request.argument):
            return match
    raise ArgumentMismatchError


def _parse_key(typed_key: str) -> str:
    return find_keys(typed_key, hyphen_optional=True)[0]
