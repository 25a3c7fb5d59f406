"""Notices a name that has left the config with its state, as another has appeared."""

from collections.abc import Collection, Iterator

from sqlalchemy import func, select, union_all

from capture.tables import captures, inbox, totals
from forebay.database import Transaction
from operations.config import Config
from processors.tables import bundles, deliveries, destinations, jobs, processors, records, renames

_RECENT = 10_000  # rows in which to look for where one name's work ends and another's begins
_WORK = {
    "source": [captures.c["source", "id"]],
    "processor": [jobs.c["processor", "capture_id"]],
    "destination": [table.c["destination", "capture_id"] for table in (deliveries, bundles)],
}


def configured(config: Config) -> dict[str, Collection[str]]:
    plan = config.plan
    return {"source": plan.sources, "processor": plan.processors, "destination": plan.destinations}


def likely_renames(transaction: Transaction, config: Config) -> Iterator[str]:
    """A sentence for each. A name is new if it has had no work, or only since the other's last."""
    routed = {name for one in config.plan.processors.values() for name in one.to}
    for kind, names in configured(config).items():
        stored = _with_state(transaction, kind)
        if not stored.difference(names):
            continue
        spans = _recent_work(transaction, kind)
        stored.update(spans)
        given = transaction.run(select(renames.c.new_name, renames.c.old_name).filter_by(kind=kind))
        awaited = [new for new, old in given if old in names]  # renamed in the store alone, so far
        for old in sorted(stored.difference(names, awaited)):
            for new in names:
                if kind == "destination" and new not in routed:  # as one for alerts, it has no work
                    continue
                follows = old in spans and new in spans and spans[new][0] > spans[old][1]
                if follows or new not in stored:
                    yield (
                        f"The {kind} {old} has left the config, and {new} is new. If it is the "
                        f"same one, `forebay rename {kind} {old} {new}` gives it its state."
                    )


def _with_state(transaction: Transaction, kind: str) -> set[str]:
    if kind == "source":
        query = select(totals.c.source).union(select(inbox.c.source))
        return set(transaction.run(query).scalars())
    if kind == "processor":
        has_records = select(records).where(records.c.processor == processors.c.name).exists()
        ran = select(processors.c.name).where(has_records | processors.c.last_run_at.is_not(None))
        return set(transaction.run(ran).scalars())
    used = select(destinations.c.name).where(destinations.c.last_seq > 0)
    return set(transaction.run(used).scalars())


def _recent_work(transaction: Transaction, kind: str) -> dict[str, tuple[str, str]]:
    """By name, its first and last capture."""
    recent = (select(*work).order_by(work[1].desc()).limit(_RECENT) for work in _WORK[kind])
    name, capture = union_all(*(select(one.subquery()) for one in recent)).subquery().c
    spans = select(name, func.min(capture), func.max(capture)).group_by(name)
    return {name: (first, last) for name, first, last in transaction.run(spans)}
