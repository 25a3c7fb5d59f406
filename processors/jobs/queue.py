"""A job is one capture for one processor. This is where jobs come from."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from sqlalchemy import Row, bindparam, delete, exists, func, literal_column, select, update

from capture.messages import Capture
from capture.tables import (
    BODY_SIZE,
    add_to_totals,
    captures,
    inbox,
    load_captures,
    pages,
    rechecked,
)
from forebay.bulk import among
from forebay.database import Store, Transaction
from processors.jobs.former_names import refuse_former_names
from processors.jobs.redelivered import put_in_place
from processors.results import RELEASED_BY_RETRY, WHOLE_CAPTURE, Reason, Result
from processors.state.merging import Kind, Layer
from processors.tables import (
    JobState,
    Outcome,
    entries,
    is_,
    jobs,
    processors,
    registrations,
    subscriptions,
)

BATCH_BYTES = 8 * 2**20
_TAKEN_AT_ONCE = 2000
_SLICES_WAIT = 1  # seconds, for a record behind one in a capture that has slices still to commit

Place = tuple[str, int]  # a capture's id, and a position in it
# Which go first: requests, or the pages of pulls and imports. With "any", the oldest do.
Lane = Literal["live", "bulk", "any"]


class Pending(NamedTuple):
    """How a record stands before it is run."""

    attempts: int = 0
    hold_back: bool = False
    confirmed: bool = False  # if its fetch finds nothing, it may delete
    released: bool = False  # a person has retried it, knowing that it may hold a forgotten one


@dataclass
class Job:
    capture: Capture
    generation: int = 0
    entries: int = 0
    deliveries: int = 0
    crashes: int = 0
    # By position, what is to be run. WHOLE_CAPTURE stands for every record.
    pending: dict[int, Pending] = field(default_factory=lambda: {WHOLE_CAPTURE: Pending()})
    discarded: Collection[int] = ()  # positions that were given up, and are not run
    spared: set[str] | None = None  # for a page that has lost items, the other ids that those gave
    results: list[Result] = field(default_factory=list)
    replies: dict[str, tuple[int, bytes]] = field(default_factory=dict)  # newly fetched
    size: int = 0  # the bytes of its results and replies
    hold: float = 0  # the seconds for which its API takes no more retries
    # A huge capture's first run is committed in slices, and `results` is then one of them.
    slices_done: int = 0
    more_slices: bool = False
    retry_at: float | None = None  # when the first of its records that wait is due

    @property
    def whole(self) -> bool:
        return WHOLE_CAPTURE in self.pending

    @property
    def may_have_replies(self) -> bool:
        """In the store: from an earlier run, or brought by an import, which holds it back."""
        return bool(self.generation) or self.pending_at(WHOLE_CAPTURE).hold_back

    @property
    def gave_way(self) -> bool:
        """Whether some of its records were put off, so that live events could go first."""
        return bool(self.retry_at) and any(
            result.retry.unfinished is Reason.GAVE_WAY for result in self.results
        )

    def run_again(self, when: float) -> None:
        self.retry_at = min(when, self.retry_at or when)

    def give_up(self, error: str) -> None:
        """Makes a dead letter of all that was to be run."""
        self.results = [Result(position, "dead", error=error) for position in self.pending]
        self.replies, self.size = {}, 0

    def covers(self, position: int) -> bool:
        pending = WHOLE_CAPTURE in self.pending or position in self.pending
        return pending and position not in self.discarded

    def pending_at(self, position: int) -> Pending:
        return self.pending.get(position) or self.pending.get(WHOLE_CAPTURE) or Pending()

    def is_late(self, position: int) -> bool:
        """Whether outputs that arrived after this record may have been processed before it."""
        return bool(self.capture.page) or self.pending_at(position).hold_back

    def settled(self, position: int) -> bool:
        """Whether this run covered the record at this position, and it did not fail."""
        failed = self._failed
        return self.covers(position) and position not in failed and WHOLE_CAPTURE not in failed

    def gave(self, layer: Layer) -> bool:
        """Whether this run has given the record of this layer a result that replaces the old."""
        if self.spared is not None and (
            layer.kind is Kind.ERASED or layer.record_id in self.spared
        ):
            return False
        return layer.rank.capture_id == self.capture.id and self.settled(layer.rank.position)

    @cached_property
    def _failed(self) -> set[int]:
        return {result.position for result in self.results if result.outcome in ("dead", "retry")}


_OF_SOURCE = inbox.c.source == bindparam("source")
_OLDEST = select(inbox.c.capture_id).where(_OF_SOURCE).order_by("capture_id").limit(_TAKEN_AT_ONCE)
# A range, since PostgreSQL would answer an IN by reading the whole backlog.
_LAST = select(func.max(_OLDEST.subquery().c.capture_id)).scalar_subquery()
_TAKE = delete(inbox).where(_OF_SOURCE, inbox.c.capture_id <= _LAST)
_TAKERS = select(registrations.c.processor).where(registrations.c.source == bindparam("source"))
_MISSED = (
    update(subscriptions)
    .where(
        subscriptions.c.source == bindparam("of"),
        subscriptions.c.missed_from.is_(None) | (subscriptions.c.missed_from > bindparam("first")),
    )
    .values(missed_from=bindparam("first"))
)
_SUBSCRIBERS = select(subscriptions.c.processor).where(
    subscriptions.c.source == bindparam("source")
)
_RECHECKED = select(rechecked.c.capture_id).where(among(rechecked.c.capture_id, "ids"))

SIZE = BODY_SIZE.label("size")
# A processor's `source` can change, and differ between hosts, so its jobs may be of several.
_ITS_CAPTURE = (captures.c.id == jobs.c.capture_id) & (captures.c.source == bindparam("source"))
IS_OF_SOURCE = exists().where(_ITS_CAPTURE)
_SIZE_OF_JOB = select(SIZE).where(_ITS_CAPTURE).scalar_subquery()
JOB_COUNTS = jobs.c["generation", "entries", "deliveries", "crashes"]
_JOBS = (
    select(jobs.c.capture_id, _SIZE_OF_JOB, *JOB_COUNTS)
    .where(jobs.c.processor == bindparam("processor"), _SIZE_OF_JOB.is_not(None))
    .limit(bindparam("limit"))
)
IS_NEW = is_(jobs.c.state, JobState.WAITING) & jobs.c.retry_at.is_(None)
_NEW = _JOBS.where(IS_NEW).order_by(jobs.c.capture_id)
_DUE = _JOBS.where(jobs.c.retry_at <= bindparam("now")).order_by(jobs.c.retry_at, jobs.c.capture_id)
IS_HELD = func.coalesce(processors.c.hold_until, 0) > bindparam("now")
_DUE = _DUE.where(~exists().where(processors.c.name == bindparam("processor"), IS_HELD))
_IS_BULK = jobs.c.bulk == literal_column("true")  # as its partial index spells it
_IN_LANE = {
    "live": (_DUE.where(~jobs.c.bulk), _NEW.where(~jobs.c.bulk)),
    "bulk": (_DUE.where(_IS_BULK), _NEW.where(_IS_BULK)),
    "any": (_DUE, _NEW),
}
_IS_SNAPSHOT = pages.c.kind != "events"
_SNAPSHOTS = select(pages.c.capture_id).where(among(pages.c.capture_id, "ids"), _IS_SNAPSHOT)
_KIND = select(pages.c.kind).where(pages.c.capture_id == inbox.c.capture_id).scalar_subquery()
_UNTAKEN_REQUEST = select(inbox.c.capture_id).limit(1)
_UNTAKEN_REQUEST = _UNTAKEN_REQUEST.where(_OF_SOURCE, func.coalesce(_KIND, "events") == "events")
_WAS_HELD = select(processors.c.hold_until).where(processors.c.name == bindparam("processor"))
_WAITING = select(*entries.c["capture_id", "position", "attempts", "hold_back", "reason"]).where(
    among(entries.c.capture_id, "ids"),
    entries.c.processor == bindparam("processor"),
    entries.c.outcome == Outcome.WAITING,
)
_WAITING_WITH_IDS = (
    select(entries.c.record_id, entries.c.capture_id, entries.c.position, jobs.c.retry_at)
    .join(
        jobs,
        (jobs.c.capture_id == entries.c.capture_id) & (jobs.c.processor == entries.c.processor),
    )
    .where(entries.c.processor == bindparam("processor"), is_(entries.c.outcome, Outcome.WAITING))
    .where(IS_OF_SOURCE)
)


def first_waiting(
    transaction: Transaction, processor: str, source: str, ids: Collection[str]
) -> dict[str, tuple[Place, float]]:
    """For each of these ids with a record that waits: the first one's place, and when it is due."""
    which = {"processor": processor, "source": source}
    rows = transaction.lookup(_WAITING_WITH_IDS, entries.c.record_id, set(ids), **which)
    return {
        id: ((capture_id, position), when or transaction.now + _SLICES_WAIT)
        for id, capture_id, position, when in sorted(rows, key=itemgetter(1, 2), reverse=True)
    }


def take(store: Store, processor: str, source: str) -> bool:
    """Turns the oldest captures in a source's inbox into a job for each of its processors."""
    with store.write() as transaction:
        ids = transaction.run(_TAKE.returning(inbox.c.capture_id), source=source).scalars().all()
        if ids:
            add_to_totals(transaction, [source] * len(ids))  # first: registering waits for its row
            refuse_former_names(transaction, {"source": [source], "processor": [processor]})
            ids = put_in_place(transaction, source, ids)
            takers = {processor, *transaction.run(_TAKERS, source=source).scalars()}
            add_jobs(transaction, ids, takers)
            for absent in set(transaction.run(_SUBSCRIBERS, source=source).scalars()) - takers:
                note_missed(transaction, absent, source, min(ids))
    return bool(ids)


def note_missed(transaction: Transaction, processor: str, source: str, first: str) -> None:
    transaction.run(_MISSED.filter_by(processor=processor), of=source, first=first)


def add_jobs(transaction: Transaction, ids: Collection[str], takers: Collection[str]) -> None:
    in_bulk = set(transaction.run(_SNAPSHOTS, ids=ids).scalars()) if ids else set()
    rows = [
        {"capture_id": id, "processor": taker, "bulk": id in in_bulk}
        for id in sorted(ids)
        for taker in takers
    ]
    transaction.upsert(jobs, rows)


def discard_jobs(
    transaction: Transaction, processor: str, rows: Sequence[Any], why: dict[str, str] | None = None
) -> None:
    """Ends these waiting jobs, whose rows the caller has locked. `why` goes in their entries."""
    discarded = {"outcome": Outcome.DISCARDED, **(why or {})}
    whole = {"processor": processor, "position": WHOLE_CAPTURE, "part": 0}
    whole |= {"attempts": 0, "hold_back": False, **discarded}
    transaction.insert(
        entries, [{"capture_id": row.capture_id} | whole for row in rows if not row.generation]
    )
    transaction.run(
        update(entries)
        .where(entries.c.capture_id.in_([row.capture_id for row in rows]))
        .filter_by(processor=processor, outcome=Outcome.WAITING)
        .values(discarded)
    )
    done = {"processor": processor, "state": JobState.DONE, "retry_at": None}
    transaction.update(
        jobs,
        [
            done
            | {"capture_id": row.capture_id, "generation": row.generation + 1}
            | {"entries": row.entries + (not row.generation)}
            for row in rows
        ],
    )


def has_live_work(store: Store, processor: str, source: str, *, new: bool) -> bool:
    with store.read() as transaction:
        which = {"processor": processor, "source": source, "limit": 1, "now": transaction.now}
        retries, untried = _IN_LANE["live"]
        queries = [retries, untried, _UNTAKEN_REQUEST] if new else [retries]
        return any(transaction.run(query, **which).first() for query in queries)


def next_jobs(
    store: Store, processor: str, source: str, limit: int, lanes: Sequence[Lane], *, new: bool
) -> list[Job]:
    """From the first lane that has any: the retries that are due or, with `new`, the oldest jobs.

    There are none while the live lane's turn has come and its requests are still in the inbox.
    """
    with store.read() as transaction:
        which = {"processor": processor, "source": source, "limit": limit}
        for lane in lanes:
            retries, untried = _IN_LANE[lane]
            due = transaction.run(retries, **which, now=transaction.now).all()
            if due and transaction.run(_WAS_HELD, processor=processor).scalar():
                due = due[:1]  # a probe: the one that has waited longest, so that each has its turn
            if rows := due or (transaction.run(untried, **which).all() if new else []):
                break
            if lane == "live" and new and transaction.run(_UNTAKEN_REQUEST, source=source).first():
                break
        batch = load_jobs(transaction, rows)
        if due:
            by_id = {job.capture.id: job for job in batch}
            for job in batch:
                job.pending = {}
            for entry in transaction.run(_WAITING, ids=by_id, processor=processor):
                consents = entry.reason == Reason.CONFIRMED, entry.reason in RELEASED_BY_RETRY
                pending = Pending(entry.attempts, entry.hold_back, *consents)
                by_id[entry.capture_id].pending[entry.position] = pending
    return batch


def load_jobs(transaction: Transaction, rows: Sequence[Row[*tuple[Any, ...]]]) -> list[Job]:
    """The first of these rows that fit in a batch, with their captures, oldest first.

    A row starts with a capture's id, its size and JOB_COUNTS, which are null if it has no job yet.
    """
    fitting = {}
    size = 0
    for row in rows:
        fitting[row[0]] = () if row[2] is None else row[2:6]
        if (size := size + row[1]) >= BATCH_BYTES:
            break
    if not fitting:
        return []
    late = set(transaction.run(_RECHECKED, ids=fitting).scalars())
    batch = []
    for capture in load_captures(transaction, fitting):
        job = Job(capture, *fitting[capture.id])
        if capture.id in late:
            job.pending = {WHOLE_CAPTURE: Pending(hold_back=True)}
        batch.append(job)
    return batch
