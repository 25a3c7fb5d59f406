"""The captures that have brought a forgotten record again, and that nobody is shown any more.

Pruning erases it there. But a request can only go whole, so it stays while another of its records
is waiting or dead.
"""

from collections.abc import Collection

from sqlalchemy import and_, exists, select

from capture.messages import Capture
from capture.tables import load_captures, pages
from forebay.bulk import among, unindexed
from forebay.database import Transaction
from operations.maintenance.finished import FINISHED, UNFINISHED
from processors.tables import entries, unwanted

WITHHELD = (
    "This capture holds a forgotten record, so what it came with is not shown. Pruning erases "
    "that once none of its other records is waiting or dead."
)

_ITS_ENTRY = and_(*(entries.c[name] == column for name, column in unwanted.c.items()))
# While its own entry is unfinished it may yet prove to be news, and a person must be able to look.
IS_DECIDED = ~exists().where(_ITS_ENTRY, unindexed(entries.c.outcome).in_(UNFINISHED))
_CAPTURES = select(unwanted.c.capture_id).where(IS_DECIDED).distinct()
_REQUESTS = _CAPTURES.where(~exists().where(pages.c.capture_id == unwanted.c.capture_id))


def withheld_among(transaction: Transaction, ids: Collection[str]) -> set[str]:
    query = _CAPTURES.where(among(unwanted.c.capture_id, "ids"))
    return set(transaction.run(query, ids=ids).scalars())


def load_showable(transaction: Transaction, ids: Collection[str]) -> list[Capture]:
    return load_captures(transaction, set(ids) - withheld_among(transaction, ids))


def awaiting_others(transaction: Transaction) -> list[str]:
    """The requests that cannot be erased yet, oldest first."""
    if not (ids := set(transaction.run(_REQUESTS).scalars())):
        return []
    return sorted(ids.difference(transaction.run(FINISHED, ids=ids).scalars()))
