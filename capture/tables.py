"""The tables of what was received, and the way captures go in and come out."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    Table,
    Text,
    bindparam,
    delete,
    func,
    select,
    text,
)

from capture.messages import Capture, Page
from forebay import exact_json
from forebay.bulk import among
from forebay.compression import SMALL, compress_each, decompress
from forebay.database import (
    DURABLE_POSTGRES,
    FORMAT,
    STORED_FORMAT,
    STORED_KEY,
    Key,
    Store,
    Transaction,
    metadata,
)
from forebay.encrypted import Encrypted, EncryptedText, encrypt_rows, plain_length, protected_among
from forebay.errors import StoreError

_ITS_ID = ("id",)


def _request_columns() -> list[Column[Any]]:
    return [
        Column("id", Key, primary_key=True),
        Column("source", Key, nullable=False),
        Column("received_at", Double, nullable=False),
        Column("method", Text, nullable=False),
        Column("url", EncryptedText(_ITS_ID), nullable=False),
        Column("client", Text, nullable=False),
        Column("headers", EncryptedText(_ITS_ID), nullable=False),
    ]


# Bodies come last in a row, so that SQLite reads the other columns without them.
captures = Table(
    "forebay_captures",
    metadata,
    *_request_columns(),
    Column("verified_by", Text),  # the label of one of the source's secrets
    Column("body", Encrypted(_ITS_ID), nullable=False),
    Column("full_size", Integer),  # set if the body is stored compressed
    Index("forebay_captures_by_source", "source", "id"),
)
BODY_SIZE = func.coalesce(captures.c.full_size, plain_length(captures.c.body))
PROTECTED = protected_among(captures, tuple(captures.c.keys()))

# The captures that were pulled or imported. Each row is a `Page`.
pages = Table(
    "forebay_pages",
    metadata,
    Column("capture_id", Key, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("pull", Key),
    Column("file", Text),
    Column("processor", Key),
    Column("textual", Boolean, nullable=False),
    Column("ordered", Boolean, nullable=False, server_default=text("false")),
    Column("overwrites", Boolean, nullable=False, server_default=text("false")),
    Index("forebay_pages_by_pull", "pull", "capture_id"),
)

# Captures that no processor has taken. A trigger on `captures` fills it, so a capture cannot be
# stored without waiting, and one that is written twice waits once.
inbox = Table(
    "forebay_inbox",
    metadata,
    Column("source", Key, primary_key=True),
    Column("capture_id", Key, primary_key=True),
    sqlite_with_rowid=False,
)

# How many of each source's captures have left the inbox, so that nothing has to count them.
totals = Table(
    "forebay_totals",
    metadata,
    Column("source", Key, primary_key=True),
    Column("taken_count", BigInteger, nullable=False, server_default="0"),
)

rejections = Table(
    "forebay_rejections",
    metadata,
    *_request_columns(),
    Column("reason", Text, nullable=False),
    Column("size", Integer, nullable=False),  # what the row counts against the bound
    Column("body", Encrypted(_ITS_ID)),  # only where a corrected secret could admit the request
    Index("forebay_rejections_by_source", "source", "id", "size"),
)

# Captures that were admitted late, when newer ones may already have been sent on.
rechecked = Table(
    "forebay_rechecked",
    metadata,
    Column("capture_id", Key, primary_key=True),
    sqlite_with_rowid=False,
)

# Captures whose ids are of an earlier time than their storing, from which retention counts.
backdated = Table(
    "forebay_backdated",
    metadata,
    Column("capture_id", Key, primary_key=True),
    Column("stored_at", Double, nullable=False),
)

# A batch travels as a JSON list of heads and one run of bodies, and each head ends with
# where its body lies and its `full_size`. If the store has a newer format or another key, the list
# is replaced by one head without an id, so the insert fails.
_IF_CURRENT = (
    f"CASE {STORED_FORMAT} || {STORED_KEY} WHEN '{FORMAT}{{{{key}}}}' THEN {{}} ELSE '[[]]' END"
)
_INSERT_SQLITE = f"""
INSERT INTO {captures.name} ({", ".join(captures.c.keys())})
SELECT {", ".join(f"json_extract(value, '$[{n}]')" for n in range(8))},
  coalesce(substr(?2, json_extract(value, '$[8]'), json_extract(value, '$[9]')), x''),
  json_extract(value, '$[10]')
FROM json_each({_IF_CURRENT.format("?1")}) WHERE true ON CONFLICT DO NOTHING
"""
# The same insert as a function, which the migration makes. Planning it anew would take longer than
# running it, and a prepared statement would not outlive a transaction behind PgBouncer.
_INSERT_POSTGRES = f"""
SELECT {DURABLE_POSTGRES},
  forebay_insert_captures(CAST({_IF_CURRENT.format("$1::text")} AS jsonb), $2::bytea)
"""
_ADD_TO_TOTAL = text(f"""
INSERT INTO {totals.name} (source, taken_count) VALUES (:source, :count)
ON CONFLICT (source) DO UPDATE SET taken_count = {totals.name}.taken_count + excluded.taken_count
""")
_BY_ID = select(captures).where(among(captures.c.id, "ids")).order_by(captures.c.id)
_SECRET_FIELDS = ":secret-fields"  # kept among the headers, none of which can have a colon
_PAGES = select(pages).where(among(pages.c.capture_id, "ids"))
_PULLED = select(pages.c.capture_id).where(
    pages.c.kind == bindparam("kind"), pages.c.pull.is_not(None)
)


def dump_headers(headers: dict[str, str], secret_fields: Sequence[str]) -> str:
    return exact_json.dumps(
        {**headers, _SECRET_FIELDS: secret_fields} if secret_fields else headers
    )


def load_headers(stored: str) -> tuple[dict[str, str], Sequence[str]]:
    """The headers, and the secret fields that are kept with them."""
    headers = exact_json.loads(stored)
    return headers, headers.pop(_SECRET_FIELDS, ())


def as_row(capture: Capture) -> tuple[Any, ...]:
    return (
        capture.id,
        capture.source,
        capture.received_at,
        capture.method,
        capture.url,
        capture.client,
        dump_headers(capture.headers, capture.secret_fields),
        capture.secret,
        capture.body,
    )


def from_row(row: tuple[Any, ...]) -> Capture:
    id, source, received_at, method, url, client, headers, secret, body = row
    headers, paths = load_headers(headers)
    return Capture(method, url, headers, body, client, received_at, id, source, secret, None, paths)


def stored_rows(batch: Sequence[Capture]) -> Iterator[tuple[Any, ...]]:
    """As `as_row`, with each body compressed if that is worth it, and then its `full_size`."""
    compressed = compress_each([capture.body for capture in batch if len(capture.body) > SMALL])
    for capture in batch:
        row, size = as_row(capture), len(capture.body)
        if size > SMALL and len(body := next(compressed)) < size:
            yield *row[:-1], body, size
        else:
            yield *row, None


def body_of(stored: bytes, full_size: int | None) -> bytes:
    return stored if full_size is None else decompress(stored)


def store_captures(store: Store, batch: Sequence[Capture]) -> None:
    """Commits them in one statement. Those that are there already are left alone."""
    try:
        _insert(store, batch, store.key)
    except StoreError as error:
        if not store.has_new_key(error):
            raise
        _insert(store, batch, store.key)


def _insert(store: Store, batch: Sequence[Capture], key: str) -> None:
    heads, bodies, start = [], [], 1
    for *head, body, full_size in encrypt_rows(store.keyring, key, PROTECTED, stored_rows(batch)):
        heads.append((*head, start, len(body), full_size))
        bodies.append(body)
        start += len(body)
    sql = (_INSERT_SQLITE if store.file else _INSERT_POSTGRES).format(key=key)
    store.commit_at_once(sql, exact_json.dumps(heads), b"".join(bodies), within=10)


def probe_store(store: Store) -> None:
    """Raises StoreError unless a capture could be committed, and leaves none behind.

    An empty transaction would also succeed on a full disk, a locked table or a standby.
    """
    id = os.urandom(12).hex()
    row = (*as_row(Capture("", "", {}, bytes(2**16), "", 0, id, "")), None)
    with store.write(within=3) as transaction:
        transaction.run(captures.insert().values(row))
        transaction.run(delete(inbox).filter_by(source="", capture_id=id))
        transaction.run(delete(captures).filter_by(id=id))


def add_to_totals(transaction: Transaction, sources: Iterable[str], sign: int = 1) -> None:
    """One for each time that a source is named."""
    for source, count in sorted(Counter(sources).items()):
        transaction.run(_ADD_TO_TOTAL, source=source, count=sign * count)


def note_backdated(transaction: Transaction, ids: Iterable[str]) -> None:
    transaction.upsert(backdated, [{"capture_id": id, "stored_at": transaction.now} for id in ids])


def newest_id(transaction: Transaction) -> str | None:
    return transaction.run(select(func.max(captures.c.id))).scalar()


def load_captures(transaction: Transaction, ids: Iterable[str]) -> list[Capture]:
    rows = transaction.run(_BY_ID, ids=ids).all()
    found = [from_row((*head, body_of(body, full_size))) for *head, body, full_size in rows]
    if unrequested := {capture.id: capture for capture in found if not capture.method}:
        for id, *page in transaction.run(_PAGES, ids=unrequested).all():
            unrequested[id].page = Page(*page)
    return found


def pulled_among(transaction: Transaction, ids: Collection[str], kind: str) -> set[str]:
    """Those of these captures that are a pull's stored pages of this kind."""
    return {id for (id,) in transaction.lookup(_PULLED, pages.c.capture_id, ids, kind=kind)}


def stored_among(transaction: Transaction, ids: Iterable[str]) -> set[str]:
    """Those of these captures that have been neither pruned nor erased."""
    query = select(captures.c.id).where(among(captures.c.id, "ids"))
    return set(transaction.run(query, ids=ids).scalars())
