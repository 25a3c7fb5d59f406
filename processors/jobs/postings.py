"""One commit's changes to one destination's queue, gathered and then written in bulk."""

from typing import Any

from forebay import exact_json
from forebay.clock import Ids
from processors.delivery.ordering import advance, first_in_line
from processors.jobs.context import Commit
from processors.jobs.planning import Parcel
from processors.jobs.queue import Job
from processors.rank import Rank
from processors.tables import deliveries, destinations

_ids = Ids()


class Postings:
    def __init__(self, commit: Commit, row: Any, *, is_state: bool) -> None:
        """`row` is the destination's, which the caller has locked."""
        self._commit = commit
        self._name: str = row.name
        self._is_state = is_state
        self._seq: int = row.queued
        self._in_flight = set(exact_json.loads(row.in_flight))
        self._new: list[dict[str, Any]] = []
        self._revised: list[dict[str, Any]] = []
        self._freed: set[str] = set()  # the keys whose line may have lost its first

    def can_cancel(self, delivery: Any) -> bool:
        return delivery.state == "waiting" and delivery.id not in self._in_flight

    def revise(self, delivery: Any, *, replaced: bool = False, rank: Rank | None = None) -> None:
        """With a rank the delivery stands. Without, it is cancelled if it still can be."""
        state, due_at = delivery.state, delivery.due_at
        if rank is None and (state == "dead" or self.can_cancel(delivery)):
            state, due_at = "superseded", None
            self._freed.add(delivery.key)
        rank = rank or Rank.of(delivery)
        if replaced or state != delivery.state or rank != Rank.of(delivery):
            change = {"id": delivery.id, "state": state, "due_at": due_at, "replaced": replaced}
            self._revised.append(rank.columns() | change)

    def add(
        self,
        job: Job,
        parcel: Parcel,
        state: str,
        *,
        seq: int | None = None,
        replaced: bool = False,
        error: str | None = None,
    ) -> str:
        now = self._commit.transaction.now
        id = _ids.new(now)
        self._seq += 1
        job.deliveries += 1
        version, capture_id, position, part = parcel.placed.rank
        self._new.append(
            {
                "id": id,
                "destination": self._name,
                "seq": seq or self._seq,
                "processor": self._commit.processor,
                "record_id": parcel.placed.output.id,
                "version": version,
                "capture_id": capture_id,
                "position": position,
                "part": part,
                "key": parcel.key,
                "action": parcel.action,
                "event_type": parcel.placed.event_type,
                "state": state,
                "replaced": replaced,
                "due_at": 0 if self._is_state and state == "waiting" else None,
                "attempts": 0,
                "created_at": now,
                "size": len(job.capture.body if parcel.action == "raw" else parcel.payload or ""),
                "error": error,
                "payload": parcel.payload,
            }
        )
        return id

    def write(self) -> None:
        transaction = self._commit.transaction
        transaction.update(deliveries, self._revised)
        if not self._is_state:
            waiting = [row for row in self._new if row["state"] == "waiting"]
            keys = {row["key"] for row in waiting}
            taken = self._freed | set(first_in_line(transaction, self._name, keys))
            for row in waiting:
                if row["key"] not in taken:
                    taken.add(row["key"])
                    row["due_at"] = 0
        transaction.insert(deliveries, self._new)
        if not self._is_state:
            advance(transaction, self._name, self._freed)
        if self._new:
            transaction.update(destinations, [{"name": self._name, "queued": self._seq}])
