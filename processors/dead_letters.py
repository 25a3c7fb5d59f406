"""Records and deliveries that wait for a person, and what a person can do with them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Subquery, literal, null, select, union_all, update

from forebay.bulk import among
from forebay.database import Store, Transaction
from processors.delivery.ordering import advance, lock_destination
from processors.delivery.watermarks import Marks
from processors.destinations.sql import SqlDestination
from processors.jobs.commit import lock_processor
from processors.plan import Plan
from processors.rank import Rank
from processors.tables import deliveries, destinations, entries, is_, jobs

_AT_ONCE = 500
_DEAD_RECORD = is_(entries.c.outcome, "dead")
_DEAD_DELIVERY = is_(deliveries.c.state, "dead")

LETTERS: Subquery = union_all(
    select(
        entries.c.letter.label("id"),
        entries.c.capture_id.label("capture"),
        entries.c.processor,
        null().label("destination"),
        entries.c.record_id.label("record"),
        entries.c.attempts,
        entries.c.error,
    ).where(_DEAD_RECORD),
    select(
        *deliveries.c["id", "capture_id", "processor", "destination", "record_id"],
        *deliveries.c["attempts", "error"],
    ).where(_DEAD_DELIVERY),
).subquery("letters")


def discard(store: Store, ids: Sequence[str]) -> int:
    count = 0
    for some in _in_batches(ids):
        for statement in (
            update(entries)
            .where(_DEAD_RECORD, among(entries.c.letter, "ids"))
            .values(outcome="discarded"),
            update(deliveries)
            .where(_DEAD_DELIVERY, among(deliveries.c.id, "ids"))
            .values(state="discarded"),
        ):
            with store.write() as transaction:
                count += transaction.run(statement, ids=some).rowcount
    return count


def retry(store: Store, plan: Plan, ids: Sequence[str], *, resend: bool = False) -> Counter[str]:
    """Counts those "queued", "held back", "superseded" and "not in the config"."""
    counts: Counter[str] = Counter()
    for some in _in_batches(ids):
        with store.read() as transaction:
            records = select(*entries.c["capture_id", "processor", "position"])
            records = records.where(_DEAD_RECORD, among(entries.c.letter, "ids"))
            reruns = list(transaction.run(records, ids=some))
            frozen = defaultdict(list)
            for row in transaction.run(_DELIVERIES, ids=some):
                if row.has_payload:
                    frozen[row.destination].append(row.id)
                else:
                    reruns.append(row)
        for name in {row.processor for row in reruns}:
            rows = [row for row in reruns if row.processor == name]
            if name in plan.processors:
                with store.write() as transaction:
                    _run_again(transaction, name, rows, hold_back=not resend)
            counts["queued" if name in plan.processors else "not in the config"] += len(rows)
        for name, letters in frozen.items():
            if name not in plan.destinations:
                counts["not in the config"] += len(letters)
                continue
            is_state = isinstance(plan.destinations[name], SqlDestination)
            with store.write() as transaction:
                counts += _send_again(transaction, name, letters, is_state=is_state, resend=resend)
    return counts


_DELIVERIES = (
    select(
        *deliveries.c["id", "destination", "processor", "key", "replaced"],
        *deliveries.c["version", "capture_id", "position", "part"],
        (deliveries.c.key != literal("")).label("has_payload"),
    )
    .where(_DEAD_DELIVERY, among(deliveries.c.id, "ids"))
    .order_by(deliveries.c.seq)
)


def _run_again(transaction: Transaction, name: str, rows: list[Any], *, hold_back: bool) -> None:
    lock_processor(transaction, name)
    for row in rows:
        job = {"capture_id": row.capture_id, "processor": name}
        waiting = {"outcome": "waiting", "attempts": 0, "hold_back": hold_back, "letter": None}
        transaction.run(update(entries).filter_by(**job, position=row.position).values(waiting))
        due = {"state": "waiting", "retry_at": transaction.now, "generation": jobs.c.generation + 1}
        transaction.run(update(jobs).filter_by(**job).values(due))


def _send_again(
    transaction: Transaction, name: str, ids: list[str], *, is_state: bool, resend: bool
) -> Counter[str]:
    seq = lock_destination(transaction, name).queued
    letters = transaction.run(_DELIVERIES, ids=ids).all()
    marks = Marks(transaction, name).load(letter.key for letter in letters)
    counts: Counter[str] = Counter()
    queued, superseded = [], []
    for letter in letters:
        mark = marks.get(letter.key)
        if is_state and mark and mark.delivery_id != letter.id:
            superseded.append({"id": letter.id, "state": "superseded"})
        elif not (is_state or resend) and (
            letter.replaced or marks.overtaken(letter.key, Rank.of(letter))
        ):
            counts["held back"] += 1
        else:
            seq += 1
            due_at = 0 if is_state else None
            queued.append(
                {"id": letter.id, "state": "waiting", "attempts": 0, "seq": seq, "due_at": due_at}
            )
    transaction.update(deliveries, superseded)
    transaction.update(deliveries, queued)
    if not is_state:
        advance(transaction, name, {letter.key for letter in letters})
    transaction.update(destinations, [{"name": name, "queued": seq}])
    return counts + Counter(queued=len(queued), superseded=len(superseded))


def _in_batches(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    ordered = sorted(ids)
    return (ordered[at : at + _AT_ONCE] for at in range(0, len(ordered), _AT_ONCE))
