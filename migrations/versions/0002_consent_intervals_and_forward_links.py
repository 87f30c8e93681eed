"""Consent intervals and forward links."""

from datetime import UTC, datetime

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "consent_changes",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("person_id", sa.Integer(), nullable=True),
        sa.Column("channel_id", sa.Integer(), nullable=True),
        sa.Column("effective_at", sa.DateTime(), nullable=False),
        sa.Column("excluded", sa.Boolean(), nullable=False),
        sa.Column("live", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["channel_id"], ["channels.id"], name=op.f("fk_consent_changes_channel_id")),
        sa.ForeignKeyConstraint(["person_id"], ["people.id"], name=op.f("fk_consent_changes_person_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_consent_changes")),
    )
    with op.batch_alter_table("consent_changes", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_consent_changes_channel_id"), ["channel_id"], unique=False)
        batch_op.create_index(batch_op.f("ix_consent_changes_person_id"), ["person_id"], unique=False)

    op.create_table(
        "consent_commands",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("channel_id", sa.Integer(), nullable=False),
        sa.Column("external_id", sa.Text(), nullable=True),
        sa.Column("thread", sa.Text(), nullable=True),
        sa.Column("language", sa.Text(), nullable=True),
        sa.Column("author_id", sa.Integer(), nullable=False),
        sa.Column(
            "action",
            sa.Enum(
                "opt_out", "opt_in", "pause", "resume", name="consentaction", native_enum=False, length=20
            ),
            nullable=False,
        ),
        sa.Column("effective_at", sa.DateTime(), nullable=False),
        sa.Column("received_at", sa.DateTime(), nullable=False),
        sa.Column("live", sa.Boolean(), nullable=False),
        sa.Column(
            "status",
            sa.Enum("pending", "applied", "refused", name="commandstatus", native_enum=False, length=20),
            nullable=False,
        ),
        sa.Column("acknowledged", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["author_id"], ["people.id"], name=op.f("fk_consent_commands_author_id")),
        sa.ForeignKeyConstraint(["channel_id"], ["channels.id"], name=op.f("fk_consent_commands_channel_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_consent_commands")),
    )
    with op.batch_alter_table("consent_commands", schema=None) as batch_op:
        batch_op.create_index(
            batch_op.f("ix_consent_commands_channel_id_external_id"),
            ["channel_id", "external_id"],
            unique=False,
        )

    op.create_table(
        "deferred_messages",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("channel_id", sa.Integer(), nullable=False),
        sa.Column("event", sa.JSON(), nullable=False),
        sa.Column("live", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["channel_id"], ["channels.id"], name=op.f("fk_deferred_messages_channel_id")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_deferred_messages")),
    )
    with op.batch_alter_table("deferred_messages", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_deferred_messages_channel_id"), ["channel_id"], unique=False)

    op.create_table(
        "excluded_messages",
        sa.Column("message_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["message_id"], ["messages.id"], name=op.f("fk_excluded_messages_message_id")
        ),
        sa.PrimaryKeyConstraint("message_id", name=op.f("pk_excluded_messages")),
    )
    op.create_table(
        "forward_links",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("message_id", sa.Integer(), nullable=False),
        sa.Column("line_count", sa.Integer(), nullable=False),
        sa.Column("platform", sa.Text(), nullable=False),
        sa.Column("original_channel", sa.Text(), nullable=True),
        sa.Column("original_id", sa.Text(), nullable=True),
        sa.Column("original_author", sa.Text(), nullable=True),
        sa.Column("original_sent_at", sa.DateTime(), nullable=False),
        sa.Column("forwarded_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(["message_id"], ["messages.id"], name=op.f("fk_forward_links_message_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_forward_links")),
    )
    with op.batch_alter_table("forward_links", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_forward_links_message_id"), ["message_id"], unique=False)
        batch_op.create_index(
            batch_op.f("ix_forward_links_original_author"), ["original_author"], unique=False
        )
        batch_op.create_index(
            batch_op.f("ix_forward_links_original_channel"), ["original_channel"], unique=False
        )
        batch_op.create_index(batch_op.f("ix_forward_links_original_id"), ["original_id"], unique=False)

    _seed_consent_changes()


def _seed_consent_changes() -> None:
    """Open an interval for each opted-out person (with their linked accounts) and each paused channel."""
    opted_out, identity = sa.column("opted_out", sa.Boolean), sa.column("identity", sa.Text)
    people = sa.table("people", sa.column("id"), opted_out, identity)
    channels = sa.table("channels", sa.column("id"), sa.column("paused", sa.Boolean))
    opted_out_identities = (
        op.get_bind().scalars(sa.select(identity).where(opted_out, identity.is_not(None))).all()
    )
    op.execute(people.update().where(identity.in_(opted_out_identities)).values(opted_out=True))
    for person_id in op.get_bind().scalars(sa.select(people.c.id).where(opted_out)).all():
        _open_interval("person_id", "author_id", person_id)
    for channel_id in op.get_bind().scalars(sa.select(channels.c.id).where(channels.c.paused)).all():
        _open_interval("channel_id", "channel_id", channel_id)


def _open_interval(subject_column: str, message_column: str, subject_id: int) -> None:
    """The command's time was not stored, so the interval starts at the subject's last stored message.

    Without one, it covers all time, and a second change keeps an old command in history from ending it.
    """
    sent_at = sa.func.coalesce(sa.column("edited_at", sa.DateTime), sa.column("said_at", sa.DateTime))
    last_sent_at = op.get_bind().scalar(
        sa.select(sa.func.max(sent_at))
        .select_from(sa.table("messages"))
        .where(sa.column(message_column) == subject_id, ~sa.column("erased", sa.Boolean))
    )
    start_times = [last_sent_at] if last_sent_at else [datetime.fromtimestamp(0, UTC), datetime.now(UTC)]
    changes = sa.table(
        "consent_changes",
        sa.column(subject_column, sa.Integer),
        sa.column("effective_at", sa.DateTime),
        sa.column("excluded", sa.Boolean),
        sa.column("live", sa.Boolean),
    )
    row = {subject_column: subject_id, "excluded": True, "live": True}
    op.bulk_insert(changes, [row | {"effective_at": start.replace(tzinfo=None)} for start in start_times])
