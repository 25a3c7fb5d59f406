"""For each key of a destination, the newest thing that was queued for it."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from sqlalchemy import Executable, bindparam, select

from forebay.bulk import among
from processors.delivery.outbox import Outbox
from processors.delivery.rows import Watermark
from processors.rank import OLDEST, Rank, newest
from processors.tables import DeliveryState, deliveries, entries, watermarks

_MARKS = select(
    *watermarks.c["key", "version", "capture_id", "position", "part"],
    *watermarks.c["processor", "delivery_id", "deleted", "owner"],
).where(watermarks.c.destination == bindparam("destination"))
_BY_KEY = _MARKS.where(among(watermarks.c.key, "values"))
_BY_OWNER = _MARKS.where(among(watermarks.c.owner, "values"), watermarks.c.owner.is_not(None))
_SENT_OR_WAITING = deliveries.c.state.in_((DeliveryState.WAITING, DeliveryState.DELIVERED))
_UNSENT = select(deliveries.c.id).where(among(deliveries.c.id, "ids"), ~_SENT_OR_WAITING)
_CAPTURES = select(entries.c.capture_id).where(among(entries.c.record_id, "ids"))
# The destination is compared afterwards, so that no planner prefers an index that starts with it.
_SENT = select(*deliveries.c["destination", "key", "version", "capture_id", "position", "part"])
_SENT = _SENT.where(among(deliveries.c.capture_id, "ids"), _SENT_OR_WAITING)


class Watermarks:
    """Those of a destination's watermarks that have been loaded."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._transaction = outbox.transaction
        self._destination = outbox.name
        self._marks: dict[str, Watermark] = {}
        self._owned: dict[str | None, set[str]] = defaultdict(set)

    def load(self, keys: Iterable[str], owners: Iterable[str] = ()) -> "Watermarks":
        self._load(_BY_KEY, set(keys))
        self._load(_BY_OWNER, set(owners))
        return self

    def _load(self, query: Executable, values: set[str]) -> None:
        if values:
            for row in self._transaction.run(
                query, destination=self._destination, values=values
            ).all():
                self._marks[row[0]] = mark = Watermark(Rank(*row[1:5]), *row[5:])
                self._owned[mark.owner].add(row[0])

    def get(self, key: str) -> Watermark | None:
        return self._marks.get(key)

    def put(self, key: str, mark: Watermark) -> None:
        self._marks[key] = mark
        self._outbox.put_watermark(key, mark)
        self._owned[mark.owner].add(key)

    def owned_by(self, processor: str, record_id: str) -> list[str]:
        """The keys of the rows that this record was the last to write."""
        return [
            key
            for key in sorted({record_id, *self._owned[record_id]})
            if (mark := self._marks.get(key))
            and mark.processor == processor
            and (mark.owner or key) == record_id
        ]

    def overtaken(self, key: str, rank: Rank) -> bool:
        """Whether an event destination has been sent a newer record with this id, or is to be."""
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
        unsent = self._transaction.run(_UNSENT, ids=keys).scalars()
        sent = {keys[id]: OLDEST for id in unsent}
        ids = [key.removeprefix(f"{self._marks[key].processor}:") for key in sent]
        captures = set(self._transaction.run(_CAPTURES, ids=ids).scalars())
        for row in self._transaction.run(_SENT, ids=captures):
            if row.destination == self._destination and row.key in sent:
                sent[row.key] = newest([sent[row.key], Rank.of(row)])
        return {self._marks[key].delivery_id: rank for key, rank in sent.items()}
