"""The connection to SQLite, and its migrations."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import alembic.command
import alembic.config
import alembic.util
from sqlalchemy import URL, Connection, Executable, create_engine
from sqlalchemy.exc import OperationalError

from podbay.errors import FailedPrecondition, ServiceUnavailable
from podbay.linux import sync_path


class Database:
    """A commit survives the death of the server at once, and a power cut after `sync`.

    Statements run on the event loop. They take tens of microseconds, which is less than a hop to a thread, because
    the two slow things, syncing and checkpointing, are kept out of commits.
    """

    def __init__(self, path: Path) -> None:
        path.touch(0o600)
        self._path = path
        self._engine = create_engine(URL.create("sqlite", database=str(path)))
        self._connection = self._engine.connect()
        for pragma in ("journal_mode=WAL", "synchronous=NORMAL", "secure_delete=FAST"):
            self._connection.exec_driver_sql(f"PRAGMA {pragma}")
        self._migrate()
        for pragma in ("foreign_keys=ON", "wal_autocheckpoint=10000"):
            self._connection.exec_driver_sql(f"PRAGMA {pragma}")
        self._connection.commit()

    def _migrate(self) -> None:
        config = alembic.config.Config(attributes={"connection": self._connection})
        config.set_main_option("script_location", "podbay.store:migrations")
        # Python's driver opens no transaction for DDL, and half a migration would be stuck for good.
        self._connection.exec_driver_sql("BEGIN")
        try:
            alembic.command.upgrade(config, "head")
        except alembic.util.CommandError as error:
            raise FailedPrecondition(f"{self._path} was written by a later release of Podbay ({error})") from None
        self._connection.commit()

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """One within another is a part of that. Nothing may be awaited in either."""
        try:
            with nullcontext() if self._connection.in_transaction() else self._connection.begin():
                yield self._connection
        except OperationalError as error:
            raise ServiceUnavailable(f"the database cannot be used: {error.orig}") from error

    async def sync(self) -> None:
        # This is what SQLite itself does at each commit under synchronous=FULL. It keeps no lock on this file.
        await asyncio.to_thread(sync_path, f"{self._path}-wal")

    async def checkpoint(self) -> None:
        await asyncio.to_thread(self._checkpoint)

    def _checkpoint(self) -> None:
        with self._engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)")

    async def copy_to(self, path: Path) -> None:
        def copy() -> None:
            with self._engine.connect() as connection:
                connection.exec_driver_sql("VACUUM INTO ?", (str(path),))

        await asyncio.to_thread(copy)

    def close(self) -> None:
        self._connection.close()
        self._engine.dispose()


class Queries:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._transaction = database.transaction

    def _rows(self, statement: Executable, **parameters: object) -> Sequence[Any]:
        with self._transaction() as connection:
            return connection.execute(statement, parameters).mappings().all()

    def _change(self, statement: Executable, values: Mapping[str, object] | None = None) -> int:
        with self._transaction() as connection:
            return connection.execute(statement, values).rowcount
