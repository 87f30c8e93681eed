"""The kinds of key in `marks` that the format 1 fixture lacks."""

from datetime import datetime

from sqlalchemy import MetaData, Table, create_engine, select

from tuskmate.storage.database import upgrade_schema
from tuskmate.storage.models.state import ExpiringKey, RestoreProgress


def test_upgrade_converts_quota_batch_size_and_restore_progress():
    values_by_name = {
        "extraction:pace": {"size": 0},
        "ration:feishu": {"period": 83_000, "spent": 29},
        "restore": {"sha256": "abc", "indexed": True},
    }
    updated_at = datetime.fromisoformat("2027-01-01T00:00")
    engine = create_engine("sqlite://")
    with engine.begin() as connection:
        upgrade_schema(connection, "0006")
        marks = Table("marks", MetaData(), autoload_with=connection)
        for name, value in values_by_name.items():
            connection.execute(marks.insert().values(name=name, count=0, at=updated_at, value=value))
        upgrade_schema(connection, "head")
        assert {
            name: (count, f"{expires_at:%F %H}")
            for name, count, expires_at in connection.execute(select(ExpiringKey))
        } == {"extraction:batch_size": (0, "2027-01-08 00"), "quota:feishu:83000": (29, "2027-01-01 06")}
        assert connection.execute(select(RestoreProgress)).all() == [("abc", True)]
    engine.dispose()
