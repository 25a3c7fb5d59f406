"""Decides, for each output and destination, whether a delivery is queued."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from sqlalchemy import bindparam, select

from forebay import exact_json
from forebay.bulk import among
from forebay.clock import Ids
from forebay.errors import DataError
from forebay.secrets import scrub
from processors import row_keys
from processors.commit import Commit, Placed, same_json
from processors.destinations.base import Action, Destination
from processors.destinations.sql import SqlDestination
from processors.jobs import Job
from processors.lines import advance, first_in_line, lock_destination
from processors.marks import Mark, Marks
from processors.rank import OLDEST, Rank, newest
from processors.results import WHOLE_CAPTURE, Output
from processors.tables import deliveries, destinations

_ids = Ids()

# The destination is compared afterwards, so that no planner prefers an index that starts with it.
_EARLIER = (
    select(deliveries)
    .where(among(deliveries.c.capture_id, "ids"), ~deliveries.c.replaced)
    .where(deliveries.c.processor == bindparam("processor"))
    .order_by(deliveries.c.position, deliveries.c.part)
)


class _Parcel(NamedTuple):
    """What one output asks of one destination."""

    placed: Placed
    action: Action
    key: str = ""
    payload: str | None = None
    error: str | None = None


def route(commit: Commit, to: Mapping[str, Destination], *, raw: bool) -> None:
    earlier: dict[str, list[Any]] = defaultdict(list)
    rows = {name: lock_destination(commit.transaction, name) for name in sorted(to)}
    if reruns := commit.reruns:
        for row in commit.transaction.run(_EARLIER, ids=reruns, processor=commit.processor).all():
            earlier[row.destination].append(row)
    for name, row in rows.items():
        _Route(commit, row, to[name], earlier[name], raw).run()


class _Route:
    def __init__(
        self, commit: Commit, row: Any, settings: Destination, earlier: list[Any], raw: bool
    ) -> None:
        self._commit = commit
        self._name: str = row.name
        self._table = settings if isinstance(settings, SqlDestination) else None
        self._raw = raw
        self._counts = commit.tally.places[row.name]
        self._seq: int = row.queued
        self._in_flight = set(exact_json.loads(row.in_flight))
        self._marks = Marks(commit.transaction, row.name)
        self._earlier: dict[str, list[Any]] = defaultdict(list)
        for delivery in earlier:
            self._earlier[delivery.capture_id].append(delivery)
        self._new: list[dict[str, Any]] = []
        self._revised: list[dict[str, Any]] = []
        self._freed: set[str] = set()

    def run(self) -> None:
        work = [
            (job, [self._parcel(one) for one in placed if self._name in one.output.payloads])
            for job, placed in self._commit.outputs
        ]
        self._load_marks([parcel for _, parcels in work for parcel in parcels])
        left_out = self._commit.options.to and self._name not in self._commit.options.to
        for job, parcels in work:
            if left_out:
                self._leave_out(job, parcels)
            else:
                self._route(job, parcels)
        self._write()

    def _parcel(self, placed: Placed) -> _Parcel:
        output = placed.output
        payload = output.payloads[self._name]
        if output.deleted and self._table:
            return _Parcel(placed, "delete", row_keys.of_delete(self._table, output.id, payload))
        action: Action = "delete" if output.deleted else "raw" if self._raw else "upsert"
        key = f"{self._commit.processor}:{output.id}"
        if output.deleted:
            return _Parcel(
                placed, action, key, exact_json.dumps({"id": output.id, "deleted": True})
            )
        try:
            if isinstance(payload, DataError):
                raise payload
            key = row_keys.of(self._table, payload) if self._table else key
        except DataError as error:
            return _Parcel(placed, action, error=str(error))
        json = placed.json if payload is output.data else exact_json.dumps(payload)
        return _Parcel(placed, action, key, None if self._raw else json)

    def _load_marks(self, parcels: list[_Parcel]) -> None:
        keys = {parcel.key for parcel in parcels if self._is_marked(parcel)}
        deleted = set()
        if self._table:
            keys |= {delivery.key for rows in self._earlier.values() for delivery in rows}
            deleted = {parcel.placed.output.id for parcel in parcels if parcel.action == "delete"}
        self._marks.load(keys | deleted, owners=deleted)

    def _is_marked(self, parcel: _Parcel) -> bool:
        return bool(self._table) or not parcel.placed.output.anonymous

    def _route(self, job: Job, parcels: list[_Parcel]) -> None:
        earlier: dict[str, list[Any]] = defaultdict(list)
        for delivery in self._earlier.get(job.capture.id, ()):
            if job.covers(delivery.position):
                earlier[delivery.key].append(delivery)
        if earlier:
            self._revise_marks(job, parcels)
        offered = set()
        for parcel in parcels:
            for one in self._rows_to_delete(parcel) or [parcel]:
                if one.error:
                    self._add_dead(job, one, one.error)
                else:
                    offered.add(one.key)
                    before = earlier.get(one.key)
                    self._offer(job, one, before.pop(0) if before else None)
        for key, left in earlier.items():
            for delivery in left:
                self._revise(delivery, replaced=not key or key in offered)
            if left and key not in offered:
                self._not_produced(job, left[-1])

    def _rows_to_delete(self, parcel: _Parcel) -> list[_Parcel]:
        """A delete may say nothing but an id, so it goes to the rows which that id has written."""
        if not self._table or parcel.action != "delete":
            return []
        id = parcel.placed.output.id
        keys = self._marks.owned_by(self._commit.processor, id)
        mark = self._marks.get(parcel.key)
        if not keys and parcel.key and not (parcel.key == id and mark and mark.owner):
            keys = [parcel.key]
        if not keys:
            return [parcel._replace(key="", error=row_keys.unknown(self._table, id))]
        return [
            parcel._replace(key=key, payload=row_keys.payload(self._table, key)) for key in keys
        ]

    def _revise_marks(self, job: Job, parcels: list[_Parcel]) -> None:
        """Where this capture gave a key's newest output, its new result replaces that version."""
        ranks = defaultdict(list)
        for parcel in parcels:
            for one in self._rows_to_delete(parcel) or [parcel]:
                ranks[one.key].append(one.placed.rank)
        for key in ranks:
            if mark := self._own_mark(job, key):
                self._marks.put(key, mark._replace(rank=newest(ranks[key])))

    def _own_mark(self, job: Job, key: str) -> Mark | None:
        mark = self._marks.get(key)
        if not mark or mark.processor != self._commit.processor:
            return None
        mine = mark.rank.capture_id == job.capture.id and job.covers(mark.rank.position)
        return mark if mine else None

    def _offer(self, job: Job, parcel: _Parcel, before: Any) -> None:
        placed = parcel.placed
        mark = self._marks.get(parcel.key)
        behind = bool(mark and mark.rank.newer_than(placed.rank))
        if self._table:
            behind = behind or placed.buried
            current = before and mark and mark.delivery_id == before.id
            send = not behind
        else:
            current = before and before.state != "superseded"
            held = job.standing(placed.rank.position).hold_back and self._marks.overtaken(
                parcel.key, placed.output.id, placed.rank
            )
            send = self._commit.options.resend or not held
        resend = self._commit.options.resend and send
        if before and not resend and _repeats(before, parcel) and (not send or current):
            self._counts["unchanged"] += 1
            self._revise(before, rank=placed.rank)
            id = before.id
        else:
            # An event that has not left yet hands its place in line to the one that replaces it.
            seq = before.seq if before and not self._table and self._can_cancel(before) else None
            if before:
                self._revise(before, replaced=True)
            id = self._add(job, parcel, "waiting" if send or seq else "superseded", seq=seq)
            if send or seq:
                self._counts["changed"] += 1
                old = before.payload if before else None
                self._commit.changed(self._name, job, placed.output.id, old, parcel.payload)
            else:
                self._counts["superseded" if self._table else "held back"] += 1
        if not behind and self._is_marked(parcel):
            output = placed.output
            aliased = self._table and not output.anonymous and parcel.key != output.id
            owner = output.id if aliased else None
            mark = Mark(placed.rank, self._commit.processor, id, output.deleted, owner)
            self._marks.put(parcel.key, mark)

    def _not_produced(self, job: Job, before: Any) -> None:
        mark = self._own_mark(job, before.key)
        if not (self._table and mark and not mark.deleted and job.settled(mark.rank.position)):
            return
        self._commit.changed(self._name, job, before.record_id, before.payload, None)
        self._counts["retracted" if self._commit.options.retract else "not produced"] += 1
        if self._commit.options.retract:
            placed = Placed(Output(before.record_id, None, deleted=True), mark.rank, None, None)
            parcel = _Parcel(
                placed, "delete", before.key, row_keys.payload(self._table, before.key)
            )
            # No output stands behind it, so it is born replaced: no later run may cancel it.
            id = self._add(job, parcel, "waiting", replaced=True)
            self._marks.put(before.key, mark._replace(rank=OLDEST, delivery_id=id, deleted=True))

    def _leave_out(self, job: Job, parcels: list[_Parcel]) -> None:
        """A mended record that this destination never got must not vanish with its dead letter."""
        id, revived = job.capture.id, self._commit.revived
        reached = {delivery.position for delivery in self._earlier[id]}
        for parcel in parcels:
            at = parcel.placed.rank.position
            if at not in reached and ((id, at) in revived or (id, WHOLE_CAPTURE) in revived):
                self._add_dead(job, _Parcel(parcel.placed, parcel.action), _LEFT_OUT)

    def _can_cancel(self, delivery: Any) -> bool:
        return delivery.state == "waiting" and delivery.id not in self._in_flight

    def _revise(self, delivery: Any, *, replaced: bool = False, rank: Rank | None = None) -> None:
        """With a rank the delivery stands. Without, it is cancelled if it still can be."""
        state, due_at = delivery.state, delivery.due_at
        if rank is None and (state == "dead" or self._can_cancel(delivery)):
            state, due_at = "superseded", None
            self._freed.add(delivery.key)
        rank = rank or Rank.of(delivery)
        if replaced or state != delivery.state or rank != Rank.of(delivery):
            change = {"id": delivery.id, "state": state, "due_at": due_at, "replaced": replaced}
            self._revised.append(rank.columns() | change)

    def _add_dead(self, job: Job, parcel: _Parcel, error: str) -> None:
        self._add(job, parcel, "dead", error=scrub(error))
        self._counts["dead"] += 1
        self._commit.tally.note_error(scrub(error))

    def _add(
        self,
        job: Job,
        parcel: _Parcel,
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
                "due_at": 0 if self._table and state == "waiting" else None,
                "attempts": 0,
                "created_at": now,
                "size": len(job.capture.body if self._raw else parcel.payload or ""),
                "error": error,
                "payload": parcel.payload,
            }
        )
        return id

    def _write(self) -> None:
        transaction = self._commit.transaction
        transaction.update(deliveries, self._revised)
        if not self._table:
            waiting = [row for row in self._new if row["state"] == "waiting"]
            keys = {row["key"] for row in waiting}
            taken = self._freed | set(first_in_line(transaction, self._name, keys))
            for row in waiting:
                if row["key"] not in taken:
                    taken.add(row["key"])
                    row["due_at"] = 0
        transaction.insert(deliveries, self._new)
        if not self._table:
            advance(transaction, self._name, self._freed)
        self._marks.write()
        if self._new:
            transaction.update(destinations, [{"name": self._name, "queued": self._seq}])


_LEFT_OUT = "`reprocess --to` mended this record but left this destination out. Retry to send it."


def _repeats(before: Any, parcel: _Parcel) -> bool:
    return (
        before.state != "dead"
        and before.action == parcel.action
        and same_json(before.payload, parcel.payload)
    )
