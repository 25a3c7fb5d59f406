"""Moves all that the store keeps under a name to another, and merges it with what is there."""

from typing import Any

from msgspec.structs import replace
from sqlalchemy import ColumnElement, Table, delete, exists, func, select, update

from capture.tables import inbox, totals
from forebay.database import Transaction, metadata
from forebay.errors import ForebayError
from operations.maintenance.copying import lock_tables
from operations.tables import alerts, unsent_alerts
from processors.delivery.outbox.renames import rename_destination, rename_processor
from processors.plan import Plan
from processors.state.erased import Erased
from processors.state.records import Records
from processors.tables import (
    deliveries,
    destinations,
    entries,
    jobs,
    processors,
    records,
    renames,
    subscriptions,
    targets,
    watermarks,
)

_AT_ONCE = 1000


def lock(transaction: Transaction, kind: str) -> None:
    """Stops all processing, by the locks that it takes first, and in their order."""
    taking = [inbox, totals] if kind == "source" else [totals]
    lock_tables(transaction, [processors, destinations, targets, *taking])


def rename(transaction: Transaction, plan: Plan, kind: str, old: str, new: str) -> None:
    """Any column that is called `source`, `processor` or `destination` holds such a name."""
    if kind == "source":
        _merge_source(transaction, old, new)
    elif kind == "processor":
        _merge_processor(transaction, plan, old, new)
    else:
        _merge_destination(transaction, old, new)
    for table in metadata.sorted_tables:
        if kind in table.c and table not in (deliveries, watermarks):  # those are the outbox's
            _move(transaction, table, kind, old, new)
    for table in (alerts, unsent_alerts):
        _move(transaction, table, "subject", f"{kind} {old}", f"{kind} {new}")
    transaction.run(delete(renames).filter_by(kind=kind, old_name=new))
    transaction.run(update(renames).filter_by(kind=kind, new_name=old).values(new_name=new))
    names = {"kind": kind, "old_name": old, "new_name": new}
    transaction.upsert(renames, [names | {"renamed_at": transaction.now}])


def half_forgotten(transaction: Transaction, old: str, new: str) -> list[str]:
    """The ids that one of these processors has forgotten, and of which the other has records."""
    found = set[str]()
    for one, other in ((old, new), (new, old)):
        if not (erased := Erased(transaction, one)).is_empty():
            named = select(entries.c.record_id).filter_by(processor=other)
            live = select(records.c.id).filter_by(processor=other)
            both = named.union(live.where(records.c.data.is_not(None)))
            found.update(erased.find(filter(None, transaction.run(both).scalars().all())))
    return sorted(found)


def _move(transaction: Transaction, table: Table, column: str, old: str, new: str) -> None:
    """Where both names have a row with the same key, the new one's stays."""
    mine = table.c[column] == old
    if table.c[column].primary_key:
        transaction.run(delete(table).where(mine, _has_same_key(table, column, new)))
    transaction.run(update(table).where(mine).values({column: new}))


def _has_same_key(table: Table, column: str, name: str, **more: Any) -> ColumnElement[bool]:
    """Whether a row with the same key stands under this other name."""
    other = table.alias("other")
    wanted = {key.name: key for key in table.primary_key} | {column: name} | more
    return exists().where(*(other.c[key] == value for key, value in wanted.items()))


def _merge_source(transaction: Transaction, old: str, new: str) -> None:
    both = select(func.sum(totals.c.taken_count)).where(totals.c.source.in_((old, new)))
    transaction.upsert(
        totals, [{"source": new, "taken_count": int(transaction.run(both).scalar() or 0)}]
    )
    _merge_subscriptions(transaction, "source", old, new)


def _merge_processor(transaction: Transaction, plan: Plan, old: str, new: str) -> None:
    # Hosts with either config give a capture to both names. The job that has not run gives way.
    for name, other in ((new, old), (old, new)):
        unrun = delete(jobs).filter_by(processor=name, generation=0)
        transaction.run(unrun.where(_has_same_key(jobs, "processor", other)))
    twice = select(func.count()).where(
        jobs.c.processor == old, _has_same_key(jobs, "processor", new)
    )
    if count := transaction.run(twice).scalar():
        raise ForebayError(
            f"Both {old} and {new} have run the same captures, {count:,} in all, so they "
            f"cannot be merged. Keep {new} as it is: `forebay reprocess {new} --all` gives it the "
            f"other stored captures, and `forebay retire {old}` gives up what {old} has waiting."
        )
    settings = plan.processors.get(new) or plan.processors[old]
    _merge_records(transaction, old, new, partial=settings.partial)
    _merge_subscriptions(transaction, "processor", old, new)
    both = transaction.run(select(processors).where(processors.c.name.in_((old, new)))).all()
    kept = {
        "name": new,
        "ties": sum(row.ties for row in both),
        "has_gaps": any(row.has_gaps for row in both),
        "restored_at": max((row.restored_at for row in both if row.restored_at), default=None),
        "listed_fields": next((row.listed_fields for row in both if row.name == old), None),
    }
    transaction.run(update(processors).filter_by(name=old).values(lease=None))
    _move(transaction, processors, "name", old, new)
    transaction.update(processors, [kept])
    rename_processor(transaction, old, new)


def _merge_records(transaction: Transaction, old: str, new: str, *, partial: bool) -> None:
    shared = select(records.c.id).filter_by(processor=new).order_by("id").limit(_AT_ONCE)
    shared, after = shared.where(_has_same_key(records, "processor", old)), ""
    while ids := transaction.run(shared.where(records.c.id > after)).scalars().all():
        theirs = Records(transaction, old, partial=partial).load(ids)
        merged = Records(transaction, new, partial=partial).load(ids)
        for id in ids:
            for layer in theirs.rows[id].layers:
                merged.rows[id].add(replace(layer, processor=new))
            merged.update(id)
            theirs.update(id)  # which ends its loans: the two records are about to be one
        theirs.flush()
        merged.flush()
        after = ids[-1]


def _merge_subscriptions(transaction: Transaction, kind: str, old: str, new: str) -> None:
    """What either name missed is still owed."""
    missed: dict[tuple[str, str], str] = {}
    both = select(subscriptions).where(subscriptions.c[kind].in_((old, new)))
    for row in transaction.run(both.where(subscriptions.c.missed_from.is_not(None))).all():
        pair = (new, row.processor) if kind == "source" else (row.source, new)
        missed[pair] = min(row.missed_from, missed.get(pair, row.missed_from))
    transaction.upsert(
        subscriptions,
        [
            {"source": source, "processor": processor, "missed_from": first}
            for (source, processor), first in missed.items()
        ],
    )


def _merge_destination(transaction: Transaction, old: str, new: str) -> None:
    rows = {row.name: row for row in transaction.run(select(destinations))}
    before, young = rows[old], rows.get(new)
    if young and young.last_seq and (young.policy, young.target) != (before.policy, before.target):
        raise ForebayError(
            f"{new} has already had deliveries, and has another type or table than {old}, so the "
            f"two cannot be merged. Give {new} the type, server, table and key that {old} had, "
            "run `forebay process --once`, and rename it then."
        )
    rename_destination(transaction, old, new)
