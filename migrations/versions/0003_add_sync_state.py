"""Channel gaps, message verifications and the origins of imported channels."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "channel_gaps",
        sa.Column("channel_id", sa.Integer(), nullable=False),
        sa.Column("ended_at", sa.DateTime(), nullable=False),
        sa.Column("last_message_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["channel_id"], ["channels.id"], name=op.f("fk_channel_gaps_channel_id")),
        sa.PrimaryKeyConstraint("channel_id", name=op.f("pk_channel_gaps")),
    )
    op.create_table(
        "channel_imports",
        sa.Column("channel_id", sa.Integer(), nullable=False),
        sa.Column("workspace_id", sa.Text(), nullable=True),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("exported_at", sa.DateTime(), nullable=True),
        sa.Column("confirmed_public_at", sa.DateTime(), nullable=True),
        sa.ForeignKeyConstraint(["channel_id"], ["channels.id"], name=op.f("fk_channel_imports_channel_id")),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name=op.f("fk_channel_imports_project_id")),
        sa.PrimaryKeyConstraint("channel_id", name=op.f("pk_channel_imports")),
    )
    op.create_table(
        "message_verifications",
        sa.Column("message_id", sa.Integer(), nullable=False),
        sa.Column("checked_at", sa.DateTime(), nullable=False),
        sa.Column("was_listed", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["message_id"], ["messages.id"], name=op.f("fk_message_verifications_message_id")
        ),
        sa.PrimaryKeyConstraint("message_id", name=op.f("pk_message_verifications")),
    )
