"""Which id has absorbed which. It outlives the captures, so that `forget` finds former ids."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import Column, bindparam, select

from forebay.bulk import among
from forebay.database import Transaction
from processors.tables import merges

UNDONE = ""  # in place of the survivor, once an id has come back
_SURVIVORS = select(merges.c.id, merges.c.survivor).where(merges.c.processor == bindparam("by"))


class Merged(NamedTuple):
    absorbed: Collection[str] = ()  # the former ids of some records
    survivors: Collection[str] = ()  # the ids that those records were merged into


def survivors_of(transaction: Transaction, processor: str, ids: Collection[str]) -> dict[str, str]:
    return dict(map(tuple, transaction.lookup(_SURVIVORS, merges.c.id, ids, by=processor)))


def note_merges(transaction: Transaction, processor: str, survivors: Mapping[str, str]) -> None:
    rows = [{"processor": processor, "id": id, "survivor": by} for id, by in survivors.items()]
    transaction.upsert(merges, rows)


def merged_with(transaction: Transaction, processor: str, ids: Collection[str]) -> Merged:
    """Through chains of any length."""

    def follow(start: Column[str], end: Column[str]) -> list[str]:
        # The processor is compared afterwards, or a planner might walk all its merges.
        step = select(end, merges.c.processor).where(among(start, "ids"))
        found, new = {*ids, UNDONE}, set(ids)
        while new := {id for id, by in transaction.run(step, ids=new) if by == processor} - found:
            found |= new
        return sorted(found.difference(ids, [UNDONE]))

    return Merged(follow(merges.c.survivor, merges.c.id), follow(merges.c.id, merges.c.survivor))
