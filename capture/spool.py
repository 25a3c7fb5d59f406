"""The local file that keeps captures while the store cannot."""

import os
import shutil
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from capture.messages import Capture
from capture.tables import PROTECTED, as_row, from_row
from forebay import exact_json
from forebay.encrypted import HEAD_LENGTH, decrypt, encrypt_rows, stored_key
from forebay.errors import StoreError
from forebay.keyring import Keyring

_FORMAT = 1
_PAGE = 4096
_LOCK_WAIT = 3  # seconds
_PROBE_BYTES = 2**16
_ROOM_TO_DRAIN = 64 * 2**20
_SCHEMA = """
CREATE TABLE IF NOT EXISTS captures (
  id TEXT PRIMARY KEY, source TEXT, received_at REAL, method TEXT, url TEXT, client TEXT,
  headers TEXT, secret TEXT, body BLOB
)"""


class Spool:
    def __init__(self, file: Path, size: int, keyring: Keyring | None = None) -> None:
        self.file = file
        self._keyring = keyring or Keyring()
        self._size = size
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    def add(self, batch: Sequence[Capture]) -> None:
        # One statement, since each step would wait for the GIL behind a busy event loop.
        slots = ", ".join(["(?, ?, ?, ?, ?, ?, ?, ?, ?)"] * len(batch))
        rows = encrypt_rows(self._keyring, self._keyring.first, PROTECTED, map(as_row, batch))
        values = [value for row in rows for value in row]
        with self._transaction() as connection:
            self._check_disk(connection, sum(len(capture.body) for capture in batch))
            connection.execute(f"INSERT OR IGNORE INTO captures VALUES {slots}", values)

    def oldest(self, count: int, size: int) -> list[Capture]:
        """Up to `count` captures, stopping once their bodies reach `size` bytes."""
        batch: list[Capture] = []
        if not self._exists():
            return batch
        with self._transaction() as connection:
            for row in connection.execute("SELECT * FROM captures ORDER BY id LIMIT ?", [count]):
                batch.append(capture := self._capture_of(list(row)))
                if (size := size - len(capture.body)) <= 0:
                    break
        return batch

    def remove(self, batch: Sequence[Capture]) -> None:
        ids = exact_json.dumps([capture.id for capture in batch])
        with self._transaction() as connection:
            connection.execute(
                "DELETE FROM captures WHERE id IN (SELECT value FROM json_each(?))", [ids]
            )
        # An erasure must not leave a copy here. While a reader keeps the log, the next drain tries.
        with suppress(StoreError), self._transaction() as connection:
            if not connection.execute("SELECT 1 FROM captures LIMIT 1").fetchall():
                connection.execute("PRAGMA busy_timeout = 50")
                try:
                    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                finally:
                    connection.execute(f"PRAGMA busy_timeout = {_LOCK_WAIT * 1000}")

    def size(self) -> int:
        with self._transaction() as connection:
            return _size(connection)

    def count(self) -> int:
        if not self._exists():
            return 0
        with self._transaction() as connection:
            return int(connection.execute("SELECT count(*) FROM captures").fetchone()[0])

    def newest_id(self) -> str | None:
        if not self._exists():
            return None
        with self._transaction() as connection:
            newest: str | None = connection.execute("SELECT max(id) FROM captures").fetchone()[0]
        return newest

    def lacking_key(self) -> str | None:
        """The id of a key that some of its captures are under, and that its keyring lacks."""
        if not self._exists():
            return None
        with self._transaction() as connection:
            heads = connection.execute(
                f"SELECT DISTINCT substr(url, 1, {HEAD_LENGTH}) FROM captures"
            )
            ids = {stored_key(head) for (head,) in heads.fetchall()}
        return next((id for id in sorted(ids) if not self._keyring.has(id)), None)

    def probe(self) -> None:
        """Raises StoreError unless there is room for an ordinary request."""
        with self._transaction() as connection:
            self._check_disk(connection, _PROBE_BYTES)
            row = f"('', zeroblob({_PROBE_BYTES}))"
            connection.execute(f"INSERT INTO captures (id, body) VALUES {row}")
            connection.execute("DELETE FROM captures WHERE id = ''")

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    def _capture_of(self, row: list[Any]) -> Capture:
        for column in PROTECTED:
            row[column.at] = decrypt(self._keyring, row[column.at], column.place_in(row))
        return from_row(tuple(row))

    def _exists(self) -> bool:
        return os.access(self.file, os.F_OK)

    def _check_disk(self, connection: sqlite3.Connection, adding: int) -> None:
        """Removing rows takes room too, so a spool that filled its disk could never drain."""
        needed = 2 * adding + min(2 * (_size(connection) + adding), _ROOM_TO_DRAIN)
        if shutil.disk_usage(self.file.parent).free < needed:
            raise OSError("its disk is full")

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                # Opened late, so that a full disk does not keep a receiver from its store.
                self._connection = self._connection or self._open()
                with self._connection:
                    yield self._connection
        except (sqlite3.Error, OSError, StoreError) as error:
            raise StoreError(f"The spool {self.file} cannot be used: {error}") from error

    def _open(self) -> sqlite3.Connection:
        self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        connection = sqlite3.connect(self.file, check_same_thread=False, timeout=_LOCK_WAIT)
        try:
            version = connection.execute("PRAGMA user_version").fetchone()[0]
            if version > _FORMAT:
                raise sqlite3.DatabaseError("a newer Forebay wrote it. Upgrade to drain it")
            if version == 0:
                connection.executescript(f"""
                    PRAGMA page_size = {_PAGE}; PRAGMA auto_vacuum = FULL;
                    PRAGMA journal_mode = WAL; {_SCHEMA}; PRAGMA user_version = {_FORMAT};
                """)
            connection.executescript(f"""
                PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;
                PRAGMA journal_size_limit = {8 * 2**20};
                PRAGMA max_page_count = {max(1, self._size // _PAGE)};
            """)
        except sqlite3.Error:
            connection.close()
            raise
        return connection


def _size(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA page_count").fetchone()[0]) * _PAGE
