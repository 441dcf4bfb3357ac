import sqlite3

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from podbay import FailedPrecondition
from podbay.store import schema
from podbay.store.database import Database


def test_the_migrations_make_todays_schema(tmp_path):
    with Database(tmp_path / "db").transaction() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_a_later_releases_database_is_refused(tmp_path):
    Database(tmp_path / "db").close()
    with sqlite3.connect(tmp_path / "db") as connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(FailedPrecondition, match="later release"):
        Database(tmp_path / "db")
