"""A person's reply preferences. They apply in every conversation, and to all linked accounts."""

from tuskmate.core.errors import CommandError
from tuskmate.memory import directory
from tuskmate.memory.access import Principal
from tuskmate.storage.session import Session

type PreferenceChanges = dict[str, str | bool | None]  # None restores the default

ALLOWED_VALUES = {"suggestions": (True, False), "language": ("en", "zh"), "brief": (True, False)}


def update_preferences(session: Session, principal: Principal, changes: PreferenceChanges) -> None:
    for name, value in changes.items():
        if name not in ALLOWED_VALUES or value not in (None, *ALLOWED_VALUES[name]):
            raise CommandError("common.not_understood")
    for account in directory.list_accounts(session, principal.get_person()):
        merged_values = account.preferences | changes
        account.preferences = {name: value for name, value in merged_values.items() if value is not None}


def reset_preferences(session: Session, principal: Principal) -> None:
    update_preferences(session, principal, dict.fromkeys(ALLOWED_VALUES))


def prefers_brief_replies(principal: Principal) -> bool:
    return bool(principal.person and principal.person.preferences.get("brief"))
