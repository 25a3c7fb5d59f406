"""Records and deliveries that wait for a person, and what a person can do with them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from sqlalchemy import select, update

from forebay.bulk import among
from forebay.database import Store, Transaction
from processors.delivery.outbox.removal import discard_dead
from processors.delivery.policies import open_outbox, policy_of
from processors.delivery.rows import load_deliveries
from processors.destinations.base import Destination
from processors.jobs.commit import lock_processor
from processors.jobs.retrying import run_again
from processors.plan import Plan
from processors.tables import (
    DEAD_DELIVERY,
    DEAD_RECORD,
    DeliveryState,
    Outcome,
    deliveries,
    entries,
)

_AT_ONCE = 500
_RECORDS = select(*entries.c["processor", "capture_id", "position"]).where(
    DEAD_RECORD, among(entries.c.letter, "ids")
)
_DELIVERIES = select(
    *deliveries.c["id", "destination", "key", "processor", "capture_id", "position"]
).where(DEAD_DELIVERY, among(deliveries.c.id, "ids"))


def discard(store: Store, ids: Sequence[str]) -> int:
    records = update(entries).where(DEAD_RECORD, among(entries.c.letter, "ids"))
    count = 0
    for some in _in_batches(ids):
        with store.write() as transaction:
            count += transaction.run(records.values(outcome=Outcome.DISCARDED), ids=some).rowcount
        with store.write() as transaction:
            count += discard_dead(transaction, some)
    return count


def retry(
    store: Store,
    plan: Plan,
    ids: Sequence[str],
    *,
    resend: bool = False,
    confirm_deletes: bool = False,
) -> Counter[str]:
    """Counts those "queued", "held back", "superseded" and "not in the config".

    With `confirm_deletes`, a held delete goes if its fetch still finds nothing.
    """
    counts: Counter[str] = Counter()
    for some in _in_batches(ids):
        to_run, to_send = defaultdict(list), defaultdict(list)
        with store.read() as transaction:
            for row in transaction.run(_RECORDS, ids=some):
                to_run[row.processor].append((row.capture_id, row.position))
            for row in transaction.run(_DELIVERIES, ids=some):
                if row.key:
                    to_send[row.destination].append(row.id)
                else:  # it has no payload, so its record is run again
                    to_run[row.processor].append((row.capture_id, row.position))
        for name, places in to_run.items():
            if name in plan.processors:
                with store.write() as transaction:
                    lock_processor(transaction, name)
                    run_again(
                        transaction, name, places, hold_back=not resend, confirm=confirm_deletes
                    )
            counts["queued" if name in plan.processors else "not in the config"] += len(places)
        for name, letters in to_send.items():
            if settings := plan.destinations.get(name):
                with store.write() as transaction:
                    counts += _send_again(transaction, name, settings, letters, resend=resend)
            else:
                counts["not in the config"] += len(letters)
    return counts


def _send_again(
    transaction: Transaction, name: str, settings: Destination, ids: list[str], *, resend: bool
) -> Counter[str]:
    outbox = open_outbox(transaction, name, settings)
    dead = [row for row in load_deliveries(transaction, ids) if row.state == DeliveryState.DEAD]
    counts = policy_of(settings).retry(outbox, dead, resend=resend)
    outbox.flush()
    return counts


def _in_batches(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    ordered = sorted(ids)
    return (ordered[at : at + _AT_ONCE] for at in range(0, len(ordered), _AT_ONCE))
