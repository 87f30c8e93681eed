"""Alembic's entry point. `upgrade_schema` passes the connection; `make migration` writes a new revision."""

from typing import Literal

from alembic import context

from tuskmate.storage.models.base import Base, UTCDateTime


def render_item(kind: str, item: object, _context: object) -> str | Literal[False]:
    """Render `UTCDateTime` as `sa.DateTime`, so that revisions import no application code."""
    return "sa.DateTime()" if kind == "type" and isinstance(item, UTCDateTime) else False


context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Base.metadata,
    render_as_batch=True,
    render_item=render_item,
)
context.run_migrations()
