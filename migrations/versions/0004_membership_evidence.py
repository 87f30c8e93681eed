"""Membership evidence"""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

# Earlier releases stored users and channels of sibling Slack workspaces as internal, and capped Feishu
# member lists as complete. NULL denies access until the bot has asked the platform again.
INVALIDATION_STATEMENTS = (
    "UPDATE people SET guest = NULL WHERE platform = 'slack' AND NOT guest",
    "UPDATE channels SET checked_at = NULL WHERE platform IN ('slack', 'feishu')",
)


def upgrade() -> None:
    op.create_table(
        "membership_observations",
        sa.Column("channel_id", sa.Integer(), nullable=False),
        sa.Column("person_id", sa.Integer(), nullable=False),
        sa.Column("is_member", sa.Boolean(), nullable=False),
        sa.Column("observed_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(
            ["channel_id"], ["channels.id"], name=op.f("fk_membership_observations_channel_id")
        ),
        sa.ForeignKeyConstraint(
            ["person_id"], ["people.id"], name=op.f("fk_membership_observations_person_id")
        ),
        sa.PrimaryKeyConstraint("channel_id", "person_id", name=op.f("pk_membership_observations")),
    )
    op.create_index(op.f("ix_membership_observations_person_id"), "membership_observations", ["person_id"])
    op.add_column(
        "channels", sa.Column("members_partial", sa.Boolean(), server_default=sa.false(), nullable=False)
    )
    for statement in INVALIDATION_STATEMENTS:
        op.execute(statement)
