"""Decides, for each output and destination, whether a delivery is queued."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from sqlalchemy import bindparam, select

from forebay.bulk import among
from forebay.secrets import scrub
from processors.delivery import row_keys
from processors.delivery.ordering import lock_destination
from processors.delivery.watermarks import Mark, Marks
from processors.destinations.base import Destination
from processors.destinations.sql import SqlDestination
from processors.jobs.context import Commit, Placed
from processors.jobs.planning import Earlier, Parcel, pack
from processors.jobs.postings import Postings
from processors.jobs.queue import Job
from processors.rank import OLDEST, newest
from processors.results import WHOLE_CAPTURE, Output
from processors.tables import deliveries

_LEFT_OUT = "`reprocess --to` mended this record but left this destination out. Retry to send it."
_OVERTAKEN = "A newer record with this id has gone ahead. Retry with --resend, or discard this."

# The destination is compared afterwards, so that no planner prefers an index that starts with it.
_EARLIER = (
    select(deliveries)
    .where(among(deliveries.c.capture_id, "ids"), ~deliveries.c.replaced)
    .where(deliveries.c.processor == bindparam("processor"))
    .order_by(deliveries.c.position, deliveries.c.part)
)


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
        self._counts = commit.stats.places[row.name]
        self._postings = Postings(commit, row, is_state=bool(self._table))
        self._marks = Marks(commit.transaction, row.name)
        self._earlier: dict[str, list[Any]] = defaultdict(list)
        for delivery in earlier:
            self._earlier[delivery.capture_id].append(delivery)

    def run(self) -> None:
        work = [(job, self._parcels(placed)) for job, placed in self._commit.outputs]
        self._load_marks([parcel for _, parcels in work for parcel in parcels])
        left_out = self._commit.options.to and self._name not in self._commit.options.to
        for job, parcels in work:
            if left_out:
                self._leave_out(job, parcels)
            else:
                self._route(job, parcels)
        self._postings.write()
        self._marks.write()

    def _parcels(self, placed: list[Placed]) -> list[Parcel]:
        return [
            pack(one, self._commit.processor, self._name, self._table, self._raw)
            for one in placed
            if self._name in one.output.payloads
        ]

    def _load_marks(self, parcels: list[Parcel]) -> None:
        keys = {parcel.key for parcel in parcels if self._is_marked(parcel)}
        deleted = set()
        if self._table:
            keys |= {delivery.key for rows in self._earlier.values() for delivery in rows}
            deleted = {parcel.placed.output.id for parcel in parcels if parcel.action == "delete"}
        self._marks.load(keys | deleted, owners=deleted)

    def _is_marked(self, parcel: Parcel) -> bool:
        return bool(self._table) or not parcel.placed.output.anonymous

    def _route(self, job: Job, parcels: list[Parcel]) -> None:
        rows = [row for row in self._earlier.get(job.capture.id, ()) if job.covers(row.position)]
        earlier = Earlier(rows, parcels)
        if rows:
            self._revise_marks(job, parcels, earlier)
        offered = set()
        for parcel in parcels:
            for one in self._rows_to_delete(parcel, earlier) or [parcel]:
                if one.error:
                    self._add_dead(job, one, one.error)
                else:
                    offered.add(one.key)
                    self._offer(job, one, earlier.pair(one))
        for key, left in earlier.unpaired():
            for delivery in left:
                self._postings.revise(delivery, replaced=not key or key in offered)
            if key not in offered:
                self._not_produced(job, left[-1])

    def _rows_to_delete(self, parcel: Parcel, earlier: Earlier) -> list[Parcel]:
        """A delete may say nothing but an id, so it goes to the rows which that id has written."""
        if not self._table or parcel.action != "delete":
            return []
        id = parcel.placed.output.id
        keys = self._marks.owned_by(self._commit.processor, id)
        keys = keys or sorted(earlier.deleted_keys[id])  # another id may have the row by now
        mark = self._marks.get(parcel.key)
        if not keys and parcel.key and not (parcel.key == id and mark and mark.owner):
            keys = [parcel.key]
        if not keys:
            return [parcel._replace(key="", error=row_keys.unknown(self._table, id))]
        return [
            parcel._replace(key=key, payload=row_keys.payload(self._table, key)) for key in keys
        ]

    def _revise_marks(self, job: Job, parcels: list[Parcel], earlier: Earlier) -> None:
        """Where this capture gave a key's newest output, its new result replaces that version."""
        ranks = defaultdict(list)
        for parcel in parcels:
            for one in self._rows_to_delete(parcel, earlier) or [parcel]:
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

    def _offer(self, job: Job, parcel: Parcel, before: Any) -> None:
        """`before` is the delivery that this record gave in an earlier run, if any."""
        placed, resend = parcel.placed, self._commit.options.resend
        mark = self._marks.get(parcel.key)
        behind = bool(mark and mark.rank.newer_than(placed.rank))
        stands = before and before.state != "superseded"
        if self._table:
            behind = behind or placed.buried
            stands = stands and mark and mark.delivery_id == before.id
            send = not behind
        else:
            rerun = job.standing(placed.rank.position).hold_back
            send = resend or not (rerun and self._marks.overtaken(parcel.key, placed.rank))
        if before and parcel.repeats(before) and (not send or (stands and not resend)):
            self._counts["unchanged"] += 1
            self._postings.revise(before, rank=placed.rank)
            id = before.id
        else:
            id = self._replace(job, parcel, before, send=send)
        if not behind and self._is_marked(parcel):
            output = placed.output
            aliased = self._table and not output.anonymous and parcel.key != output.id
            owner = output.id if aliased else None
            mark = Mark(placed.rank, self._commit.processor, id, output.deleted, owner)
            self._marks.put(parcel.key, mark)

    def _replace(self, job: Job, parcel: Parcel, before: Any, *, send: bool) -> str:
        seq = None
        if before:
            self._postings.revise(before, replaced=True)
            # An event that has not left yet hands its place in line to the one that replaces it,
            # except in a resend, where it would go ahead of the older ones being sent again.
            if self._postings.can_cancel(before) and not (
                self._table or self._commit.options.resend
            ):
                seq = before.seq
        if send or seq:
            self._counts["changed"] += 1
            old = before.payload if before else None
            self._commit.changed(self._name, job, parcel.placed.output.id, old, parcel.payload)
            return self._postings.add(job, parcel, "waiting", seq=seq)
        self._counts["superseded" if self._table else "held back"] += 1
        if self._commit.options.unattended and not self._table:
            return self._postings.add(job, parcel, "dead", error=_OVERTAKEN)
        return self._postings.add(job, parcel, "superseded")

    def _not_produced(self, job: Job, before: Any) -> None:
        mark = self._own_mark(job, before.key)
        if not (self._table and mark and not mark.deleted and job.settled(mark.rank.position)):
            return
        self._commit.changed(self._name, job, before.record_id, before.payload, None)
        self._counts["retracted" if self._commit.options.retract else "not produced"] += 1
        if self._commit.options.retract:
            placed = Placed(Output(before.record_id, None, deleted=True), mark.rank, None, None)
            parcel = Parcel(placed, "delete", before.key, row_keys.payload(self._table, before.key))
            # No output stands behind it, so it is born replaced: no later run may cancel it.
            id = self._postings.add(job, parcel, "waiting", replaced=True)
            self._marks.put(before.key, mark._replace(rank=OLDEST, delivery_id=id, deleted=True))

    def _leave_out(self, job: Job, parcels: list[Parcel]) -> None:
        """A mended record that this destination never got must not vanish with its dead letter."""
        id, revived = job.capture.id, self._commit.revived
        reached = {delivery.position for delivery in self._earlier[id]}
        for parcel in parcels:
            at = parcel.placed.rank.position
            if at not in reached and ((id, at) in revived or (id, WHOLE_CAPTURE) in revived):
                self._add_dead(job, Parcel(parcel.placed, parcel.action), _LEFT_OUT)

    def _add_dead(self, job: Job, parcel: Parcel, error: str) -> None:
        self._postings.add(job, parcel, "dead", error=scrub(error))
        self._counts["dead"] += 1
        self._commit.stats.note_error(scrub(error))
