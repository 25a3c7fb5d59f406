"""The captures to run again when reprocessing has lowered or withdrawn an output.

What that output had overwritten is no longer in the state, but stored captures still have it.
"""

from collections.abc import Collection

from sqlalchemy import bindparam, select

from forebay.bulk import among
from forebay.database import Store
from processors.state.records import Records
from processors.tables import Outcome, deliveries, entries

_PAGE = 1000
_OUTPUTS = select(entries.c.capture_id).where(
    among(entries.c.record_id, "ids"),
    entries.c.processor == bindparam("processor"),
    entries.c.outcome.in_((Outcome.ROUTED, Outcome.KEPT))
    # An item of a pull that told nothing new has a rank, unlike a repeated event.
    | ((entries.c.outcome == Outcome.DUPLICATE) & entries.c.dedupe.is_(None)),
)
_DELIVERIES = select(*deliveries.c["id", "processor", "destination", "key", "capture_id"])
_DELIVERIES = _DELIVERIES.where(deliveries.c.id > bindparam("after")).order_by("id").limit(10_000)


def captures_of_records(store: Store, processor: str, ids: Collection[str]) -> set[str]:
    found: set[str] = set()
    ordered = sorted(ids)
    for at in range(0, len(ordered), _PAGE):
        some = ordered[at : at + _PAGE]
        with store.read() as transaction:
            found.update(transaction.run(_OUTPUTS, ids=some, processor=processor).scalars())
            # A layer may come from a capture that has since been given another id.
            rows = Records(transaction, processor, partial=False).load(some).rows.values()
        found.update(layer.rank.capture_id for row in rows for layer in row.layers)
    return found


def captures_of_rows(store: Store, processor: str, rows: Collection[tuple[str, str]]) -> set[str]:
    """For rows whose key is no record's id. No index finds these, so all deliveries are read."""
    found, after = set(), ""
    while rows:
        with store.read() as transaction:
            page = transaction.run(_DELIVERIES, after=after).all()
        if not page:
            break
        found |= {
            row.capture_id
            for row in page
            if row.processor == processor and (row.destination, row.key) in rows
        }
        after = page[-1].id
    return found
