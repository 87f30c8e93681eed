"""Version subjects and entities, store proposed edits, and mark unconfirmed fixes as reports."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

ADMIN_APPROVALS = ("edited", "vouched", "replaces", "kept_both")  # on a fact, only an admin could do these


def upgrade() -> None:
    for table in ("records", "record_versions", "entity_names"):
        op.add_column(table, sa.Column("entity_set", sa.Integer(), nullable=False, server_default="0"))
    for table in ("records", "record_versions"):
        op.add_column(table, sa.Column("pending_edit_version", sa.Integer(), nullable=True))
    op.add_column("record_versions", sa.Column("subject", sa.Text(), nullable=False, server_default=""))
    op.add_column(
        "records", sa.Column("reported_fix", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.execute("UPDATE record_versions SET subject = (SELECT subject FROM records WHERE id = record_id)")
    op.execute("UPDATE records SET reported_fix = TRUE WHERE id IN (SELECT fix_id FROM problem_resolutions)")

    connection, metadata = op.get_bind(), sa.MetaData()
    records, versions = (
        sa.Table(name, metadata, autoload_with=connection, resolve_fks=False)
        for name in ("records", "record_versions")
    )
    unconfirmed = sa.select(records.c.id).where(records.c.reported_fix, records.c.confirmed_by_id.is_(None))
    for record_id in connection.scalars(unconfirmed).all():
        _relabel_fix(connection, records, versions, record_id)


def _relabel_fix(connection: sa.Connection, records: sa.Table, versions: sa.Table, record_id: int) -> None:
    """Make each active version without a confirmer a proposal, unless an admin had approved it."""
    of_record = versions.c.record_id == record_id
    rows = connection.execute(sa.select(versions).where(of_record).order_by(versions.c.number)).all()
    confirmer_id = previous_confirmer_id = None
    state: dict[str, object] = {}
    for row in rows:
        if row.change == "undone":
            confirmer_id = previous_confirmer_id
        elif row.change != "erased":
            previous_confirmer_id = confirmer_id
            confirmer_id = row.actor_id if row.change in ADMIN_APPROVALS else confirmer_id
        state = {"status": row.status, "confirmed_by_id": row.confirmed_by_id}
        if row.status == "active" and row.confirmed_by_id is None:
            state = {"status": "active" if confirmer_id else "proposed", "confirmed_by_id": confirmer_id}
            connection.execute(
                sa.update(versions).where(of_record, versions.c.number == row.number).values(state)
            )
    last = rows[-1]
    if last.status == "active" and confirmer_id is None:
        # A new version number invalidates the stored summaries that present the fix as confirmed.
        relabelled = {"number": last.number + 1, "change": "relabelled", "batch": f"relabelled:{record_id}"}
        no_actor = {"actor_id": None, "message_id": None, "why": ""}
        connection.execute(sa.insert(versions).values(last._asdict() | state | relabelled | no_actor))
        state["version"] = last.number + 1
    connection.execute(sa.update(records).where(records.c.id == record_id).values(state))
