"""The lists that the command line and the console show. Each streams, a page at a time."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any
from urllib.parse import quote_plus

from sqlalchemy import ColumnElement, Select, func, select

from capture.masking import masked_body
from capture.sources import Source
from capture.tables import captures, load_captures, rejections
from forebay import exact_json
from forebay.clock import first_id_at, instant, time_of
from forebay.database import Store
from operations.wording import cause, counted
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

SEARCHED_CAPTURES = 20_000
SEARCHED_BYTES = 128 * 2**20
_LOADED_BYTES = 8 * 2**20
_MOST_SUMMED = 1000  # records of one capture
# What differs between dead letters with one cause: ids, numbers, and a value that a schema refused.
_PARTICULARS = re.compile(r'"[^"]*"(?= is not)|(?<!HTTP )(?<![\w.-])(?=[\w.-]*\d)[\w.-]+')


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


class TextSearch:
    """The captures whose body holds a text, in any case, as it is or escaped for JSON or a form.

    No index helps, so a `bounded` search gives up after a while. It reads bodies as they are
    shown, masked, so that neither its answer nor its time tells of a secret in them.
    """

    def __init__(
        self,
        store: Store,
        window: Window,
        sources: Mapping[str, Source],
        text: str,
        *,
        bounded: bool,
        source: str | None = None,
        record: str | None = None,
    ) -> None:
        self._store = store
        self._sources = sources
        self._limit = window.limit
        self._bounded = bounded
        self._rows = list_captures(store, replace(window, limit=None), source=source, record=record)
        cases = {text, text.lower(), text.upper(), text.title()}  # an escape has no other case
        escaped = (form for one in cases for form in (json.dumps(one)[1:-1], quote_plus(one)))
        self._forms = {form.casefold() for form in (text, *escaped)}
        self.looked = 0
        self.last: Row | None = None  # the last capture that it looked at
        self.gave_up = False

    def __iter__(self) -> Iterator[Row]:
        return islice(self._matches(), self._limit)

    @property
    def extent(self) -> str:
        """How far it looked, as a sentence."""
        far = f", as far as {self.last['received_at']}" if self.last else ""
        rest = " Older ones were not searched." if self.gave_up else ""
        return f"Looked through {counted(self.looked, 'capture')}{far}.{rest}"

    def _matches(self) -> Iterator[Row]:
        for batch in self._batches():
            with self._store.read() as transaction:
                loaded = {capture.id: capture for capture in load_captures(transaction, batch)}
            for id, row in batch.items():
                self.looked, self.last = self.looked + 1, row
                if id in loaded:  # else pruned meanwhile
                    body = masked_body(loaded[id], self._sources).decode(errors="replace")
                    if any(map(body.casefold().__contains__, self._forms)):
                        yield row

    def _batches(self) -> Iterator[dict[str, Row]]:
        batch: dict[str, Row] = {}
        size = total = 0
        for number, row in enumerate(self._rows):
            if self._bounded and (number >= SEARCHED_CAPTURES or total >= SEARCHED_BYTES):
                yield batch
                self.gave_up = True
                return
            if len(batch) >= 500 or size >= _LOADED_BYTES:
                yield batch
                batch, size = {}, 0
            batch[row["id"]] = row
            size, total = size + row["bytes"], total + row["bytes"]
        yield batch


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


@dataclass
class Cause:
    """The dead letters of one processor or destination that failed in the same way."""

    key: str
    processor: str
    destination: str | None
    error: str  # the newest one's
    newest: str  # this and the next are captures' ids
    oldest: str
    count: int = 0


def cause_key(letter: Mapping[Any, Any]) -> str:
    pattern = _PARTICULARS.sub("", cause(letter["error"])[:500])
    return hashlib.sha256(
        exact_json.encode([letter["processor"], letter["destination"], pattern])
    ).hexdigest()[:16]


def dead_by_cause(store: Store) -> list[Cause]:
    """The commonest first."""
    alike = LETTERS.c["processor", "destination", "error"]
    newest, oldest = func.max(LETTERS.c.capture), func.min(LETTERS.c.capture)
    query = select(*alike, newest, oldest, func.count()).group_by(*alike).order_by(newest.desc())
    causes: dict[str, Cause] = {}
    with store.read() as transaction:
        rows = transaction.run(query).all()
    for row in rows:
        processor, destination, error, last, first, count = row
        key = cause_key(row._mapping)
        one = causes.setdefault(key, Cause(key, processor, destination, cause(error), last, first))
        one.oldest, one.count = min(one.oldest, first), one.count + count
    return sorted(causes.values(), key=lambda one: -one.count)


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
