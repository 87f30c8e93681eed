"""The ORM models, one module per subject. Importing the package registers every table."""

from tuskmate.storage.models import (
    consent,
    conversations,
    directory,
    entities,
    erasure,
    forwards,
    index,
    jobs,
    links,
    messages,
    outbox,
    problems,
    records,
    state,
    sync,
    usage,
)

__all__ = [
    "consent",
    "conversations",
    "directory",
    "entities",
    "erasure",
    "forwards",
    "index",
    "jobs",
    "links",
    "messages",
    "outbox",
    "problems",
    "records",
    "state",
    "sync",
    "usage",
]
