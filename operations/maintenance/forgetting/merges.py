"""Finds the other ids of a record that has been merged, by a processor's `replaces`.

A merge gives the survivor's output and the others' deletes from one place in a capture.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import select, union

from forebay.bulk import among
from forebay.database import Store, Transaction
from processors.plan import Plan
from processors.tables import entries, records

_PLACES = [
    select(table.c.capture_id, table.c.position, table.c.processor, id)
    for table, id in ((entries, entries.c.record_id), (records, records.c.id))
]


class Merged(NamedTuple):
    absorbed: Sequence[str] = ()  # they are the same thing's former ids, and so go with it
    survivors: Sequence[str] = ()  # they are live records, so a person must decide


def merged_with(plan: Plan, store: Store, processor: str, ids: Collection[str]) -> Merged:
    if not ((settings := plan.processors.get(processor)) and settings.replaces):
        return Merged()
    known, survivors, new = set(ids), set[str](), set(ids)
    with store.read(within=3600) as transaction:
        while others := _from_same_places(transaction, processor, new) - known:
            stored = select(records.c.id, records.c.deleted, records.c.data.is_not(None))
            stored = stored.filter_by(processor=processor).where(among(records.c.id, "ids"))
            found = transaction.run(stored, ids=others).all()
            known |= (new := {id for id, deleted, _ in found if deleted})
            survivors |= {id for id, _, has_data in found if has_data}
    return Merged(sorted(known.difference(ids)), sorted(survivors))


def _from_same_places(transaction: Transaction, processor: str, ids: set[str]) -> set[str]:
    def rows(column: int, wanted: set[str]) -> list[tuple[tuple[str, int], str]]:
        query = union(*(one.where(among(one.selected_columns[column], "ids")) for one in _PLACES))
        found = transaction.run(query, ids=wanted)
        return [((capture_id, at), id) for capture_id, at, by, id in found if by == processor]

    places = {place for place, _ in rows(3, ids)}
    beside = rows(0, {capture_id for capture_id, _ in places})
    return {id for place, id in beside if id and place in places}
