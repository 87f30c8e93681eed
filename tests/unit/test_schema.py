import string
import tomllib
from importlib.resources import files

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, inspect, text

from tuskmate.core.errors import OperatorError
from tuskmate.storage.database import SCHEMA_VERSION, Database
from tuskmate.storage.models.base import Base


@pytest.mark.both_stacks
def test_migrations_match_orm_models_and_newer_schema_is_rejected(stack, tmp_path):
    database = Database(stack.get("DATABASE_URL") or tmp_path / "home" / "tuskmate.db")
    assert database.get_schema_version() == SCHEMA_VERSION
    with database.engine.begin() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(OperatorError, match="newer Tuskmate"):
        database.run_migrations()
    database.engine.dispose()


@pytest.mark.both_stacks
def test_constraints_and_sequences_follow_naming_convention(stack, tmp_path):
    database = Database(stack.get("DATABASE_URL") or tmp_path / "home" / "tuskmate.db")
    reflected_metadata = MetaData()
    with database.engine.connect() as connection:
        reflected_metadata.reflect(connection)
        for name, table in Base.metadata.tables.items():
            actual_names = {constraint.name for constraint in reflected_metadata.tables[name].constraints}
            if database.is_embedded and table.dialect_options["sqlite"]["autoincrement"]:
                actual_names = actual_names - {None} | {f"pk_{name}"}  # declared inline, without a name
            assert actual_names == {constraint.name for constraint in table.constraints}
        if not database.is_embedded:
            assert set(inspect(connection).get_sequence_names()) == {
                f"{name}_{table.autoincrement_column.name}_seq"
                for name, table in Base.metadata.tables.items()
                if table.autoincrement_column is not None
            }
    database.engine.dispose()


def test_locales_have_identical_keys_and_placeholders():
    def get_placeholders(language):
        return {
            (file.name, key): {name for _, name, _, _ in string.Formatter().parse(template) if name}
            for file in (files("tuskmate.core.locales") / language).iterdir()
            if file.name != "help.toml"  # Chinese has command names of its own
            for key, template in tomllib.loads(file.read_text(encoding="utf-8")).items()
        }

    assert get_placeholders("en") == get_placeholders("zh")
