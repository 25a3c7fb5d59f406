"""SQLite's files: giving their space back, and leaving nothing deleted in them."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from forebay.errors import StoreError

_PAGES_AT_ONCE = 1000
_SPARE_PAGES = 64  # new captures would only take these back
_TRIES = 30
_LARGE_WAL = 32 * 2**20


def give_back(file: Path) -> bool:
    """One batch of free pages. True if there are more."""
    # Writers wait while a checkpoint waits for readers, so this gives up at once.
    with _opened(file, patience=0.05) as connection:
        [free] = connection.execute("PRAGMA freelist_count").fetchone()
        if free > _SPARE_PAGES:
            # Each step of this statement frees one page, and only a script takes them all.
            connection.executescript(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")
            [left] = connection.execute("PRAGMA freelist_count").fetchone()
            if _SPARE_PAGES < left < free:
                return True
        if free > _SPARE_PAGES or Path(f"{file}-wal").stat().st_size > _LARGE_WAL:
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)")  # the copying blocks nobody
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return False


def empty_log(file: Path) -> bool:
    """Of rows that have just been deleted. Each try is short, since writers wait for it."""
    for _ in range(_TRIES):
        with suppress(StoreError), _opened(file, patience=0.05) as connection:
            if not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                return True
        time.sleep(0.1)
    return False


def wipe(file: Path) -> None:
    """Rewrites the file: `secure_delete` misses the copies that rows left behind as they moved."""
    with _opened(file, patience=15) as connection:
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("VACUUM")
        # SQLite waits for readers here, but gives up at once if another checkpoint is running.
        [is_busy, *_] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if is_busy and not empty_log(file):
            raise sqlite3.OperationalError("a reader keeps its write-ahead log from being emptied")


@contextmanager
def _opened(file: Path, patience: float) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(file, timeout=patience, isolation_level=None)) as connection:
            yield connection
    except sqlite3.Error as error:
        raise StoreError(f"{file} could not be compacted: {error}.") from error
