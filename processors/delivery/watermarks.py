"""For each key of an event destination, the newest output that was queued under it."""

from collections.abc import Iterable
from functools import cached_property

from sqlalchemy import bindparam, exists, literal_column, select

from forebay.bulk import among, unindexed
from processors.delivery.outbox import Outbox
from processors.delivery.rows import Watermark
from processors.rank import OLDEST, Rank, newest
from processors.tables import DeliveryState, deliveries, entries, watermarks

_BY_KEY = select(*watermarks.c["key", *Rank._fields, *Watermark._fields[1:]])
_BY_KEY = _BY_KEY.where(watermarks.c.destination == bindparam("name"))
_BEHIND = exists().where(
    watermarks.c.processor == bindparam("by"),
    unindexed(watermarks.c.destination) == bindparam("name"),
    watermarks.c.behind == literal_column("true"),  # as its partial index spells it
)
_ANY_BEHIND = select(_BEHIND)
_SENT_OR_WAITING = deliveries.c.state.in_((DeliveryState.WAITING, DeliveryState.DELIVERED))
_NOT_SENT_OR_WAITING = select(deliveries.c.id).where(
    among(deliveries.c.id, "ids"), ~_SENT_OR_WAITING
)
_CAPTURES = select(entries.c.capture_id).where(among(entries.c.record_id, "ids"))
# The destination is compared afterwards, so that no planner prefers an index that starts with it.
_SENT = select(*deliveries.c["destination", "key", "version", "capture_id", "position", "part"])
_SENT = _SENT.where(among(deliveries.c.capture_id, "ids"), _SENT_OR_WAITING)


class Watermarks:
    """Those of a destination's watermarks that have been loaded."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._transaction = outbox.transaction
        self._marks: dict[str, Watermark] = {}

    def load(self, keys: Iterable[str]) -> "Watermarks":
        name = self._outbox.name
        rows = self._transaction.lookup(_BY_KEY, watermarks.c.key, set(keys), name=name)
        self._marks |= {row[0]: Watermark(Rank.load(*row[1:5]), *row[5:]) for row in rows}
        return self

    def get(self, key: str) -> Watermark | None:
        return self._marks.get(key)

    def put(self, key: str, mark: Watermark) -> None:
        self._marks[key] = mark
        self._outbox.put_watermark(key, mark)

    def raise_to(self, key: str, rank: Rank, processor: str, delivery_id: str) -> None:
        if not ((mark := self._marks.get(key)) and mark.rank.newer_than(rank)):
            self.put(key, Watermark(rank, processor, delivery_id))

    def confirm(self, key: str, rank: Rank) -> None:
        """What was last queued has been found to stand as of this rank."""
        if (mark := self._marks.get(key)) and rank.newer_than(mark.rank):
            self.put(key, mark._replace(rank=rank))

    def is_at(self, key: str, rank: Rank) -> bool:
        return key in self._marks and self._marks[key].rank == rank

    def note_behind(self, key: str) -> None:
        self.put(key, self._marks[key]._replace(behind=True))

    def behind(self, processor: str, keys: Iterable[str]) -> set[str]:
        """Those of these keys at which the destination may not have the newest output."""
        name, transaction = self._outbox.name, self._transaction
        if not transaction.run(_ANY_BEHIND, by=processor, name=name).scalar():
            return set()
        rows = transaction.lookup(_BY_KEY, watermarks.c.key, set(keys), name=name)
        return {row.key for row in rows if row.behind}

    def overtaken(self, key: str, rank: Rank) -> bool:
        """Whether the destination has been sent a newer record with this id, or is to be."""
        mark = self._marks.get(key)
        if not (mark and mark.rank.newer_than(rank)):
            return False
        return self._sent_before.get(mark.delivery_id, mark.rank).newer_than(rank)

    @cached_property
    def _sent_before(self) -> dict[str, Rank]:
        """For each mark's delivery that died or was cancelled, the newest with its key that went.

        After an outage every record with an id may be dead, and then all can go again in order.
        """
        keys = {mark.delivery_id: key for key, mark in self._marks.items()}
        unsent = self._transaction.run(_NOT_SENT_OR_WAITING, ids=keys).scalars()
        sent = {keys[id]: OLDEST for id in unsent}
        ids = [key.removeprefix(f"{self._marks[key].processor}:") for key in sent]
        captures = set(self._transaction.run(_CAPTURES, ids=ids).scalars())
        for row in self._transaction.run(_SENT, ids=captures):
            if row.destination == self._outbox.name and row.key in sent:
                sent[row.key] = newest([sent[row.key], Rank.of(row)])
        return {self._marks[key].delivery_id: rank for key, rank in sent.items()}
