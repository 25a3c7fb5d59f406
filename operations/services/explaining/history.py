"""What has been sent to one row, and which of its records got no further.

No index has a key's finished deliveries. But the row's layers name its records, `entries` has an
index of those records' captures, and deliveries have one by capture.
"""

from collections import defaultdict
from collections.abc import Collection
from operator import itemgetter
from typing import Any

from sqlalchemy import bindparam, select

from forebay.bulk import among, unindexed
from forebay.database import Transaction
from operations.services.deliveries import describe
from operations.services.explaining.origins import origin
from processors.delivery.bundles import deliveries_to
from processors.delivery.rows import DeliveryRow, unfinished_with_keys
from processors.destinations.sql import as_table
from processors.pipeline.delete_keys import key_includes_id
from processors.plan import Plan
from processors.rank import Rank, readable
from processors.state.merging import MergedRow
from processors.tables import Outcome, entries

Event = dict[str, Any]

MOST_ENTRIES = 20  # for each processor. Each may cost the reading of a whole page's deliveries

_NEWEST = (
    select(*entries.c["capture_id", "position", "part", "version", "processor", "record_id"])
    .add_columns(*entries.c["outcome", "letter", "error"])
    .where(among(entries.c.record_id, "ids"))
    .where(unindexed(entries.c.processor) == bindparam("processor"))
    .order_by(unindexed(entries.c.capture_id).desc(), entries.c.position.desc())
    .limit(MOST_ENTRIES + 1)
)
_UNFINISHED = _NEWEST.where(unindexed(entries.c.outcome).in_((Outcome.WAITING, Outcome.DEAD)))


class History:
    def __init__(
        self,
        transaction: Transaction,
        plan: Plan,
        writers: Collection[str],
        key: str,
        row: MergedRow,
    ) -> None:
        """`writers` are the destinations that share the row's table."""
        unfinished = [
            one for name in writers for one in unfinished_with_keys(transaction, name, [key])
        ]
        self.record_ids = ids = _record_ids(plan, writers, key, row)
        self.is_cut_short = False
        entered: list[Any] = []
        for processor, some in ids.items():
            newest = transaction.run(_NEWEST, processor=processor, ids=some).all()
            self.is_cut_short |= len(newest) > MOST_ENTRIES
            stuck = transaction.run(_UNFINISHED, processor=processor, ids=some).all()
            entered += dict.fromkeys([*newest[:MOST_ENTRIES], *stuck])
        captures = {layer.rank.capture_id for layer in row.layers}
        captures.update(entry.capture_id for entry in entered if entry.outcome == Outcome.ROUTED)
        # An output that could not be made into a row has no key, so it goes by its record's id.
        found = [
            one
            for one in deliveries_to(transaction, captures, writers, [key, ""])
            if one.key or one.record_id in ids.get(one.processor, ())
        ]
        sent = sorted({one.id: one for one in (*unfinished, *found)}.values(), key=_when_queued)
        self.deliveries = sent  # in the order queued
        events = list(map(_of_delivery, sent, describe(transaction, sent)))
        # One that ranks below its own version, such as a webhook from before a read, shows that.
        own = {
            (one.processor, Rank.of(one).arrival): readable(Rank.of(one).version) for one in entered
        }
        for event, one in zip(events, sent, strict=True):
            if not one.replaced and (version := own.get((one.processor, one.rank.arrival))):
                event["version"] = version
        events += [_of_entry(entry) for entry in entered if entry.outcome != Outcome.ROUTED]
        self.events = sorted(events, key=itemgetter("capture", "position"))[::-1]


def _record_ids(
    plan: Plan, writers: Collection[str], key: str, row: MergedRow
) -> dict[str, set[str]]:
    """By processor, the records that have written the row, or would."""
    ids = defaultdict(set)
    for layer in row.layers:
        if layer.record_id:
            ids[layer.processor].add(layer.record_id)
    for name, processor in plan.processors.items():
        tables = (as_table(plan.destinations[to]) for to in processor.to if to in writers)
        if any(table and key_includes_id(table, processor) for table in tables):
            ids[name].add(key)
    return ids


def _when_queued(row: DeliveryRow) -> tuple[float, int]:
    return row.created_at, row.seq


def _of_delivery(row: DeliveryRow, described: dict[str, Any]) -> Event:
    return origin(row.rank, row.processor, row.record_id) | {
        "position": row.position,
        "state": row.state,
        "replaced": row.replaced,
        "dead_letter": row.id if row.state == "dead" else None,
        "error": row.error,
        "delivery": described,
    }


def _of_entry(entry: Any) -> Event:
    return origin(Rank.of(entry), entry.processor, entry.record_id) | {
        "position": entry.position,
        "state": entry.outcome,
        "replaced": False,
        "dead_letter": entry.letter if entry.outcome == Outcome.DEAD else None,
        "error": entry.error,
        "delivery": None,
    }
