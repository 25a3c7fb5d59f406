import sqlite3
from contextlib import closing, contextmanager

import psycopg


@contextmanager
def locked(url):
    """Another program holds SQLite's write lock, or a lock on PostgreSQL's table of captures."""
    if url.startswith("sqlite"):
        connection, lock = (
            sqlite3.connect(url.removeprefix("sqlite:///"), timeout=30),
            "BEGIN IMMEDIATE",
        )
    else:
        connection, lock = psycopg.connect(url), "LOCK TABLE forebay_captures IN EXCLUSIVE MODE"
    with closing(connection):
        connection.execute(lock)
        yield
