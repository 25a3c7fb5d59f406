"""What the store keeps of verifications: the last result, and whose turn the next run is."""

from typing import Any

from sqlalchemy import select

from forebay import exact_json
from forebay.clock import instant
from forebay.database import Store, Transaction
from operations.locks import take_turn
from operations.tables import verifications
from processors.jobs.schedules import Schedule
from processors.tables import destinations
from processors.verification.report import Report

LEASE_SECONDS = 900  # longer than the counts that a run starts with may take


def last_results(transaction: Transaction) -> dict[str, dict[str, Any]]:
    """By destination, unless it has since been given another table."""
    query = select(verifications).join(
        destinations,
        (destinations.c.name == verifications.c.destination)
        & (destinations.c.target == verifications.c.target),
    )
    return {
        row.destination: {"at": instant(row.finished_at), "error": row.error}
        | {"wrong": None, "unaccounted": 0, "behind": 0}
        | exact_json.loads(row.counts or "{}")
        for row in transaction.run(query)
    }


def record_result(store: Store, name: str, target: str, outcome: Report | str) -> None:
    """A text says why the run failed."""
    result: dict[str, Any] = {"counts": None, "error": outcome}
    if isinstance(outcome, Report):
        counts = {key: value for key, value in outcome.as_json().items() if isinstance(value, int)}
        result = {"counts": exact_json.dumps(counts), "error": None}
    with store.write() as transaction:
        _set(transaction, name, target=target, finished_at=transaction.now, **result)


def claim_run(store: Store, name: str, schedule: Schedule) -> float | None:
    """The time now, if a run is due and this host is to make it."""
    own = select(verifications).filter_by(destination=name)
    with store.read() as transaction:
        row = transaction.run(own).first()
    if _follows(row, schedule, transaction.now) and not _is_due(row, transaction.now):
        return None
    with store.write() as transaction:
        take_turn(transaction, "verify")
        row, now = transaction.run(own).first(), transaction.now
        if not _follows(row, schedule, now):
            _set(transaction, name, schedule=schedule.text, next_run_at=schedule.first(now))
            row = transaction.run(own).one()
        if not _is_due(row, now):
            return None
        _set(transaction, name, lease_until=now + LEASE_SECONDS)
    return now


def renew_lease(store: Store, name: str) -> None:
    with store.write() as transaction:
        _set(transaction, name, lease_until=transaction.now + LEASE_SECONDS)


def end_run(store: Store, name: str, next_run_at: float | None) -> None:
    """Until this, the run stays due, so another host makes it if this one dies."""
    with store.write() as transaction:
        _set(transaction, name, lease_until=None, next_run_at=next_run_at)


def _follows(row: Any, schedule: Schedule, now: float) -> bool:
    """False for another schedule's row, or one that was planned before the clock was set back."""
    if not row or row.schedule != schedule.text:
        return False
    return (row.next_run_at or 0) <= (schedule.after(now) or 0)


def _is_due(row: Any, now: float) -> bool:
    return row.next_run_at is not None and max(row.next_run_at, row.lease_until or 0) <= now


def _set(transaction: Transaction, name: str, **columns: Any) -> None:
    transaction.upsert(verifications, [{"destination": name, **columns}])
