"""The current time, time zone lookup and DST-safe arithmetic."""

from datetime import UTC, datetime, timedelta, tzinfo

from dateutil import tz


def get_utc_now() -> datetime:
    return datetime.now(UTC)


def resolve_local_time(timestamp: datetime) -> datetime:
    """Return `timestamp`, moved forward by the length of the DST gap if its wall time does not exist."""
    return tz.resolve_imaginary(timestamp)


def subtract_elapsed_time(timestamp: datetime, duration: timedelta) -> datetime:
    """Return the instant `duration` before `timestamp`, in its zone. Plain `-` counts wall time instead."""
    return (timestamp.astimezone(UTC) - duration).astimezone(timestamp.tzinfo)


def find_timezone(name: str | None) -> tzinfo | None:
    """Return the time zone for a `name` such as "Asia/Shanghai" or "UTC+08:00", or None if unknown."""
    return tz.gettz(name) if name else None
