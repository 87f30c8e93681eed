"""Autogenerate the next revision from the ORM models: new.py REVISION NAME."""

import sys
from pathlib import Path

from alembic import command, config
from sqlalchemy import create_engine

if __name__ == "__main__":
    revision, name = sys.argv[1:]
    with create_engine("sqlite://").begin() as connection:
        alembic = config.Config(attributes={"connection": connection})
        alembic.set_main_option("script_location", str(Path(__file__).parent))
        command.upgrade(alembic, "head")
        command.revision(alembic, name, autogenerate=True, rev_id=revision)
