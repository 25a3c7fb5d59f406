"""Checks that the books balance: everything received is waiting or has ended in a known way."""

from enum import StrEnum
from typing import Any

from sqlalchemy import (
    Column,
    ColumnElement,
    CompoundSelect,
    FromClause,
    Select,
    Table,
    exists,
    func,
    null,
    select,
)

from capture.tables import captures, inbox, totals
from forebay.database import Store, Transaction
from processors.results import WHOLE_CAPTURE
from processors.tables import (
    DeliveryState,
    JobState,
    Outcome,
    PageState,
    bundles,
    deliveries,
    entries,
    is_,
    jobs,
    sightings,
)

_Offenders = Select[*tuple[Any, ...]] | CompoundSelect[*tuple[Any, ...]]

_SHOWN = 5
_TIME_ALLOWED = 3600  # it reads every row


def _of_job(table: FromClause) -> ColumnElement[bool]:
    return (table.c.capture_id == jobs.c.capture_id) & (table.c.processor == jobs.c.processor)


def _rows_of_job(table: Table, *only: ColumnElement[bool]) -> ColumnElement[int]:
    return select(func.count()).select_from(table).where(_of_job(table), *only).scalar_subquery()


def _sum_of_job(count: Column[int]) -> ColumnElement[int]:
    return select(func.coalesce(func.sum(count), 0)).where(_of_job(count.table)).scalar_subquery()


def _rows_of_source(table: Table) -> ColumnElement[int]:
    return select(func.count()).where(table.c.source == totals.c.source).scalar_subquery()


def _lacks_capture(table: Table) -> ColumnElement[bool]:
    return ~exists().where(captures.c.id == table.c.capture_id)


def _rules() -> dict[str, _Offenders]:
    """Each thing that must not be, with a query for the rows of which it is true."""
    capture = select(captures.c.id.label("capture"), captures.c.source)
    untaken = select(inbox.c.capture_id.label("capture"), inbox.c.source)
    job = select(jobs.c.capture_id.label("capture"), jobs.c.processor)
    entry = select(entries.c.capture_id.label("capture"), *entries.c["processor", "position"])
    delivery = select(deliveries.c.capture_id.label("capture"), deliveries.c.destination)
    delivery = delivery.add_columns(deliveries.c.id.label("delivery"))
    of_job = delivery.where(~deliveries.c.rebuilt)
    bundle = select(bundles.c.capture_id.label("capture"), bundles.c.destination)
    bundle = bundle.add_columns(bundles.c.id.label("delivery"))
    bundle_waits = is_(bundles.c.state, DeliveryState.WAITING)

    in_inbox = exists().where(
        inbox.c.source == captures.c.source, inbox.c.capture_id == captures.c.id
    )
    has_job = exists().where(jobs.c.capture_id == captures.c.id)
    # A capture that is part-way through its slices has no retry time, and is run again whole.
    rest = entries.alias()
    rest_of_capture_waits = (
        exists()
        .where(_of_job(rest), rest.c.position == WHOLE_CAPTURE, rest.c.outcome == Outcome.WAITING)
        .correlate(jobs)
    )
    job_to_retry = exists().where(
        _of_job(entries),
        jobs.c.state == JobState.WAITING,
        jobs.c.retry_at.is_not(None) | rest_of_capture_waits,
    )
    waits = is_(deliveries.c.state, DeliveryState.WAITING)
    due = func.count(deliveries.c.due_at).over(
        partition_by=[deliveries.c.destination, deliveries.c.key]
    )
    queues = delivery.add_columns(due.label("due")).where(waits).subquery()
    return {
        "a capture is neither in the inbox nor with a processor": capture.where(
            ~in_inbox, ~has_job
        ),
        "a capture in the inbox is gone": untaken.where(_lacks_capture(inbox)),
        "a job's capture is gone": job.where(_lacks_capture(jobs)),
        "a record's capture is gone": entry.where(_lacks_capture(entries)),
        "a delivery's capture is gone": of_job.where(_lacks_capture(deliveries)).union_all(
            bundle.where(_lacks_capture(bundles))
        ),
        "a record's job is gone": entry.where(~exists().where(_of_job(entries))),
        "a delivery's job is gone": of_job.where(~exists().where(_of_job(deliveries))).union_all(
            bundle.where(~exists().where(_of_job(bundles)))
        ),
        "a job has more or fewer records than it made": job.where(
            jobs.c.entries != _rows_of_job(entries) + _sum_of_job(sightings.c.unchanged)
        ),
        "a job has more or fewer deliveries than it queued": job.where(
            jobs.c.deliveries
            != _rows_of_job(deliveries, ~deliveries.c.rebuilt) + _sum_of_job(bundles.c.count)
        ),
        "a waiting record will never be run": entry.where(
            is_(entries.c.outcome, Outcome.WAITING), ~job_to_retry
        ),
        "a dead record has no dead letter": entry.where(
            is_(entries.c.outcome, Outcome.DEAD), entries.c.letter.is_(None)
        ),
        "a waiting delivery is neither due nor behind one that is": select(
            *queues.c["capture", "destination", "delivery"]
        )
        .where(queues.c.due == 0)
        .union_all(bundle.where(bundle_waits, bundles.c.due_at.is_(None))),
        "a delivery that has ended is still due": delivery.where(
            deliveries.c.due_at.is_not(None), ~waits
        ).union_all(bundle.where(bundles.c.due_at.is_not(None), ~bundle_waits)),
        "a job's state is unknown": job.where(jobs.c.state.not_in(list(JobState))),
        "a record's outcome is unknown": entry.where(entries.c.outcome.not_in(list(Outcome))),
        "a delivery's state is unknown": delivery.where(
            deliveries.c.state.not_in(list(DeliveryState))
        ).union_all(bundle.where(bundles.c.state.not_in(list(DeliveryState)))),
        "a source has more or fewer captures than it received": select(
            null().label("capture"), totals.c.source
        ).where(totals.c.taken_count != _rows_of_source(captures) - _rows_of_source(inbox)),
    }


def audit(store: Store) -> dict[str, Any]:
    """From one snapshot, so it is right beside live traffic."""
    with store.read(within=_TIME_ALLOWED) as transaction:
        stored, untaken = (_count(transaction, select(table)) for table in (captures, inbox))
        books = {
            "captures": {"waiting": untaken, "taken": stored - untaken},
            "jobs": _count_by(transaction, jobs.c.state, JobState),
            "records": _count_by(transaction, entries.c.outcome, Outcome),
            "deliveries": _count_by(transaction, deliveries.c.state, DeliveryState),
        }
        unchanged = select(func.sum(sightings.c.unchanged)).filter_by(page=PageState.STORED)
        books["records"][Outcome.DUPLICATE] += transaction.run(unchanged).scalar() or 0
        bundled = select(bundles.c.state, func.sum(bundles.c.count)).group_by(bundles.c.state)
        for state, count in transaction.run(bundled):
            books["deliveries"][state] = books["deliveries"].get(state, 0) + count
        faults = []
        for fault, offenders in _rules().items():
            if count := _count(transaction, offenders):
                first = transaction.run(offenders.order_by("capture").limit(_SHOWN))
                faults.append(
                    {"fault": fault, "count": count, "first": [row._asdict() for row in first]}
                )
    return {"balanced": not faults, **books, "faults": faults}


def _count(transaction: Transaction, query: _Offenders) -> int:
    return int(transaction.run(select(func.count()).select_from(query.subquery())).scalar_one())


def _count_by(
    transaction: Transaction, column: Column[str], known: type[StrEnum]
) -> dict[str, int]:
    found = transaction.run(select(column, func.count()).group_by(column)).all()
    return {state.value: 0 for state in known} | dict(found)
