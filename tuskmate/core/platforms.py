"""The behaviour that differs by platform, outside the adapters."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class PlatformTraits:
    is_rate_limited: bool = True  # each person's requests count against `Settings.rate_limit`
    debounces_extraction: bool = True  # extraction waits for a pause in the conversation
    stores_posts: bool = True  # it keeps a delivered post, so the outbox's copy can be cleared


PLATFORM_TRAITS = {
    "slack": PlatformTraits(),
    "feishu": PlatformTraits(),
    # The operator replays conversations at full speed, waits for each result, and reads it from the outbox.
    "terminal": PlatformTraits(is_rate_limited=False, debounces_extraction=False, stores_posts=False),
}


def list_platforms(has_trait: Callable[[PlatformTraits], bool]) -> list[str]:
    return [platform for platform, traits in PLATFORM_TRAITS.items() if has_trait(traits)]
