"""Structured logging to standard error. Entries contain ids and error types, never message text."""

import logging
import sys
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

import structlog
from structlog.typing import EventDict, Processor

log: structlog.stdlib.BoundLogger = structlog.stdlib.get_logger("tuskmate")


def configure_logging(level: str, *, redact: Callable[[str], str]) -> None:
    """Log at `level`, in console format on a TTY and otherwise as JSON Lines."""
    shared_processors: list[Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
    ]
    structlog.configure(
        processors=[
            structlog.stdlib.filter_by_level,
            *shared_processors,
            structlog.stdlib.ProcessorFormatter.wrap_for_formatter,
        ],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    renderer = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[
                *shared_processors,
                structlog.stdlib.add_logger_name,
                partial(_strip_payload, redact),
            ],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, renderer],
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("slack_sdk").setLevel(logging.CRITICAL)  # the Slack client logs these failures
    logging.getLogger("tuskmate").setLevel(level.upper())


def format_error_location(error: BaseException) -> str:
    """Return the type and stack locations of `error`. Its message may quote user text, so it is omitted."""
    frames = traceback.extract_tb(error.__traceback__)
    project_frames = [frame for frame in frames if "site-packages" not in frame.filename] or frames
    path = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in project_frames[-5:])
    return f"{type(error).__name__} at {path}"


def _strip_payload(
    redact: Callable[[str], str], _logger: object, _method: str, entry: EventDict
) -> EventDict:
    """Truncate a library's log `entry` before any payload, because libraries log request bodies."""
    prefix = str(entry["event"]).partition("\n")[0]
    for delimiter in "{[(\"'":
        prefix = prefix.partition(delimiter)[0]
    entry["event"] = redact(prefix)[:120]
    if (exc_info := entry.pop("exc_info", None)) and exc_info[1]:
        entry["error"] = format_error_location(exc_info[1])
    return entry
