"""Follows a record's own id through a transform that gives its outputs other ids."""

from collections.abc import Collection

from sqlalchemy import select

from capture.tables import captures
from forebay.bulk import among
from forebay.database import Transaction
from processors.pipeline.identity import is_made_from, start_of_listed
from processors.plan import Plan
from processors.tables import records


def listed_by_transform(
    transaction: Transaction, plan: Plan, processor: str, ids: Collection[str]
) -> dict[str, str]:
    """The ids that its lists have given by their places, each with its record's own."""
    settings = plan.processors.get(processor)
    found: dict[str, str] = {}
    for own in ids if settings and settings.transform else ():
        start = start_of_listed(own)
        alike = select(records.c.id).filter_by(processor=processor)
        alike = alike.where(records.c.id > start, records.c.id < f"{start}~")
        found |= {id: own for id in transaction.run(alike).scalars() if is_made_from(id, own)}
    return found


def hiding_own_ids(
    transaction: Transaction, plan: Plan, processor: str, ids: Collection[str]
) -> Collection[str]:
    """The captures that may have these. Entries note only outputs' ids, so that can be any."""
    settings = plan.processor(processor)
    if not (settings.id and settings.transform):
        return ()
    kept = select(records.c.id).filter_by(processor=processor).where(among(records.c.id, "ids"))
    if set(transaction.run(kept, ids=ids).scalars()).issuperset(ids):
        return ()
    return transaction.run(select(captures.c.id).filter_by(source=settings.source)).scalars().all()
