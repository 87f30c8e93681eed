"""Correlation ids on messages and posts, and the interactive flag on jobs."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("messages", sa.Column("correlation_id", sa.Text(), nullable=True))
    op.add_column("posts", sa.Column("correlation_id", sa.Text(), nullable=True))
    op.add_column("jobs", sa.Column("interactive", sa.Boolean(), nullable=False, server_default=sa.false()))
