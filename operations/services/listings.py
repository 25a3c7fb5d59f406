"""The lists that the command line and the console show. Each streams, a page at a time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Select, func, select

from capture.tables import captures, rejections
from forebay import exact_json
from forebay.clock import first_id_at, instant, time_of
from forebay.database import Store
from processors.dead_letters import LETTERS
from processors.tables import deliveries, entries, jobs, records

Row = dict[str, Any]

CAPTURE_COLUMNS = ("id", "source", "received_at", "method", "url", "client", "bytes", "secret")
REJECTED_COLUMNS = ("id", "source", "received_at", "method", "url", "client", "reason", "kept")
RECORD_COLUMNS = ("id", "data", "capture", "received_at")
DEAD_COLUMNS = (
    "id",
    "capture",
    "received_at",
    "processor",
    "destination",
    "record",
    "attempts",
    "error",
)

_MOST_SUMMED = 1000  # records of one capture


@dataclass(frozen=True)
class Window:
    since: float | None = None
    until: float | None = None
    newest_first: bool = False
    after: str | None = None  # the id that the page before ended with
    limit: int | None = None


def list_captures(
    store: Store, window: Window, *, source: str | None = None, record: str | None = None
) -> Iterator[Row]:
    query = select(*captures.c[CAPTURE_COLUMNS[:6]], func.length(captures.c.body).label("bytes"))
    query = query.add_columns(captures.c.secret)
    if source:
        query = query.where(captures.c.source == source)
    if record:
        query = query.where(
            captures.c.id.in_(select(entries.c.capture_id).filter_by(record_id=record))
        )
    for row in _pages(store, query, window, captures.c.id, captures.c.id):
        yield row | {"received_at": instant(row["received_at"])}


def outcomes_of(store: Store, ids: Sequence[str]) -> dict[str, set[str]]:
    """How each capture's records stand. One with very many is only "processed" or "waiting"."""
    found: dict[str, set[str]] = defaultdict(set)
    with store.read() as transaction:
        runs = transaction.run(select(jobs).where(jobs.c.capture_id.in_(ids))).all()
        small = set(ids) - {job.capture_id for job in runs if job.entries > _MOST_SUMMED}
        for job in runs:
            if job.state == "waiting":
                found[job.capture_id].add("waiting")
            elif job.capture_id not in small or not job.entries:
                found[job.capture_id].add("processed" if job.entries else "no records")
        for table, state, current in (
            (entries, entries.c.outcome, entries.c.outcome != "routed"),
            (deliveries, deliveries.c.state, ~deliveries.c.replaced),
        ):
            query = select(table.c.capture_id, state).where(table.c.capture_id.in_(small), current)
            for id, outcome in transaction.run(query.distinct()):
                found[id].add(outcome)
    taken = {job.capture_id for job in runs}
    return {id: found[id] or {"processed" if id in taken else "waiting"} for id in ids}


def list_rejected(store: Store, window: Window, *, source: str | None = None) -> Iterator[Row]:
    query = select(
        *rejections.c[REJECTED_COLUMNS[:7]], rejections.c.body.is_not(None).label("kept")
    )
    if source:
        query = query.where(rejections.c.source == source)
    for row in _pages(store, query, window, rejections.c.id, rejections.c.id):
        yield row | {"received_at": instant(row["received_at"])}


def list_records(
    store: Store, window: Window, processor: str, *, id: str | None = None
) -> Iterator[Row]:
    """In the order of their ids."""
    query = select(records.c.id, records.c.data, records.c.capture_id.label("capture"))
    query = query.where(records.c.processor == processor, records.c.data.is_not(None))
    if id:
        query = query.where(records.c.id == id)
    for row in _pages(store, query, window, records.c.id, records.c.capture_id):
        received_at = instant(time_of(row["capture"]))
        yield row | {"data": exact_json.loads(row["data"]), "received_at": received_at}


def list_dead(
    store: Store, window: Window, *, processor: str | None = None, destination: str | None = None
) -> Iterator[Row]:
    query = select(LETTERS)
    if processor:
        query = query.where(LETTERS.c.processor == processor)
    if destination:
        query = query.where(LETTERS.c.destination == destination)
    for row in _pages(store, query, window, LETTERS.c.id, LETTERS.c.capture):
        row["received_at"] = instant(time_of(row["capture"]))
        yield {column: row[column] for column in DEAD_COLUMNS}


def _pages(
    store: Store,
    query: Select[*tuple[Any, ...]],
    window: Window,
    key: ColumnElement[str],
    capture_id: ColumnElement[str],
) -> Iterator[Row]:
    """No transaction stays open while a slow reader takes the rows."""
    if window.since is not None:
        query = query.where(capture_id >= first_id_at(window.since))
    if window.until is not None:
        query = query.where(capture_id < first_id_at(window.until))
    query = query.order_by(key.desc() if window.newest_first else key)
    after, left = window.after, 2**62 if window.limit is None else window.limit
    while size := min(left, 1000):
        beyond = [] if after is None else [key < after if window.newest_first else key > after]
        with store.read() as transaction:
            rows = transaction.run(query.where(*beyond).limit(size)).all()
        yield from (row._asdict() for row in rows)
        if len(rows) < size:
            return
        after, left = rows[-1].id, left - size
