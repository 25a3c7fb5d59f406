"""Runs a capture again for a table, and queues what it takes to bring the table to the state."""

from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from forebay import exact_json
from processors.delivery.policies.state import as_delete
from processors.delivery.rows import DeliveryRow, NewDelivery
from processors.destinations.base import Action
from processors.destinations.sql import row_keys
from processors.destinations.sql.names import fold
from processors.jobs.queue import Job
from processors.jobs.revision import Revision
from processors.jobs.routing.planned import EarlierDeliveries, PlannedDelivery
from processors.jobs.routing.table import Contents, TableRouter, contents_of
from processors.rank import OLDEST, Rank
from processors.state.merging import Fields, Kind, Layer, MergedRow
from processors.tables import DeliveryState, Scope


class _Offer(Struct, gc=False):
    plan: PlannedDelivery
    before: DeliveryRow | None  # what the same record asked of the table in an earlier run
    layer: Layer


class _RevisedRow(Struct, gc=False):
    was: Contents
    revision: Revision
    offers: list[_Offer]


class Rerun:
    def __init__(self, router: TableRouter, job: Job) -> None:
        self._router = router
        self._job = job
        self._commit, self._state, self._outbox = router.commit, router.state, router.outbox
        self._other_destinations = self._commit.pipeline.destinations.keys() - {router.name}
        self._revised: dict[str, _RevisedRow] = {}  # by key

    def offer(self, plan: PlannedDelivery, before: DeliveryRow | None) -> None:
        """Puts an output in the state, in place of what the capture had given its row."""
        row, layer = self._state.change(plan.key), self._router.layer_for(plan)
        if not (revised := self._revised.get(plan.key)):
            was, revision = contents_of(row), Revision(self._commit, row, self._was_given)
            revised = self._revised[plan.key] = _RevisedRow(was, revision, [])
        old = revised.revision.predecessor(layer.rank)
        if old or before:
            layer.added_at = old.added_at if old else 0
        if old and old.kind is layer.kind is Kind.DELETE and old.json:
            layer.set_fields(dict.fromkeys(old.fields) | layer.fields)
        old_rank = old.rank if old else before.rank if before else None
        revised.revision.prepare(
            plan.ranked, layer, old_rank, among_others=bool(plan.ranked.earlier)
        )
        plan = self._router.take_over(plan, layer, old)
        plan = self._router.omitted.clear(plan, layer, row, old)
        self._router.add(plan, layer, had_one=bool(old))
        revised.offers.append(_Offer(plan, before, layer))

    def finish(self, earlier: EarlierDeliveries) -> None:
        gone = self._router.cancel_unpaired(earlier, self._revised)
        # These go first, since the table may also have a unique index on the id.
        for key in dict.fromkeys([*gone, *self._restated_rows()]):
            self._not_produced(key, gone.get(key, []))
        for key, revised in self._revised.items():
            if revised.revision.unsettled:
                self._note_losses(key, revised)
            self._write_again(key, revised)
            if revised.revision.lost:
                self._clear_lost_fields(key, revised)

    @cached_property
    def _offered(self) -> set[str]:
        """The ids that the capture now gives this table."""
        return {one.plan.ranked.output.id for row in self._revised.values() for one in row.offers}

    def _restated_rows(self) -> list[str]:
        """Those that a page no longer gives. One that it found unchanged has had no delivery."""
        listed = self._commit.listed_before.get(self._job.capture.id, set())
        processor, state = self._router.processor, self._state
        unsent = listed - self._offered | listed & self._commit.relisted
        ids = sorted(id for id in unsent if id in state.rows)
        return [
            key for id in ids for key in state.written_by(processor, id) if key not in self._revised
        ]

    def _was_given(self, layer: Layer) -> bool:
        """Also under an earlier name of this destination, but not through another on its table."""
        return (
            layer.processor == self._router.processor
            and layer.destination not in self._other_destinations
            and self._job.gave(layer)
        )

    def _note_losses(self, key: str, revised: _RevisedRow) -> None:
        for layer in revised.revision.lost or [revised.offers[-1].layer]:
            self._unsettle(key, layer)
        for layer in revised.revision.lost:
            if layer.kind is Kind.MARK:  # the table still has what it set, until that is undone
                revised.revision.row.add(replace(layer, rank=OLDEST))

    def _write_again(self, key: str, revised: _RevisedRow) -> None:
        router, row = self._router, revised.revision.row
        shown = [offer for offer in revised.offers if row.shows(offer.layer)]
        # If the row has changed, one delivery must write it, even if none of these outputs shows.
        writer = (shown or revised.offers)[-1] if contents_of(row) != revised.was else None
        for offer in revised.offers:
            plan, before, shows = offer.plan, offer.before, any(offer is one for one in shown)
            if offer is not writer and not before and self._is_redundant(plan, shows=shows):
                router.counts["unchanged"] += 1
            elif offer is writer or (shows and self._is_owed(plan, before, row)):
                is_first = not (before or revised.revision.old or self._commit.options.resend)
                self._cancel(before)
                router.count_change(plan, before, self._staying(offer, revised), revised.was.values)
                scope = Scope.NEWER if is_first and shows else Scope.ROW
                new = router.new(self._job, plan, scope, bundled=shows)
                new.whole = row.layers == [offer.layer] and offer.layer.kind is Kind.UPSERT
                self._outbox.enqueue(new)
            elif before and plan.repeats(before):
                router.keep(before, plan)
            else:
                self._cancel(before)
                router.counts["superseded"] += 1
                self._outbox.add_superseded(router.new(self._job, plan, bundled=True))

    def _clear_lost_fields(self, key: str, revised: _RevisedRow) -> None:
        row, was = revised.revision.row, revised.was.values
        names = (name for layer in revised.revision.lost for name in layer.fields if name in was)
        if row.deleted or not (lost := row.unset(dict.fromkeys(names))):
            return
        cleared = {name: None for name in lost if self._clears(name)}
        if len(cleared) < len(lost):
            self._router.counts["with columns kept"] += 1
        if cleared:
            ranked = revised.offers[-1].plan.ranked
            self._retract(key, ranked.output.id, ranked.rank, cleared)

    def _clears(self, lost_field: str) -> bool:
        """A field that has left the map may be someone else's now, so it goes only on request."""
        mapped = self._router.settings.map or self._commit.pipeline.settings.map or ()
        return self._commit.options.retract or lost_field in mapped

    def _staying(self, offer: _Offer, revised: _RevisedRow) -> Fields:
        """For a preview: what the row will hold in the columns that this output does not set."""
        row = revised.revision.row
        if not self._commit.options.on_change or row.deleted:
            return {}
        lost = row.unset(revised.was.values)
        held = {
            name: value for name, value in lost.items() if not self._clears(name)
        } | row.values()
        return {name: value for name, value in held.items() if name not in offer.layer.fields}

    def _is_redundant(self, plan: PlannedDelivery, *, shows: bool) -> bool:
        """For one that restates its record, has had no delivery, and leaves its row as it was."""
        options = self._commit.options
        wanted = options.resend or self._router.name in options.layouts
        written = self._router.is_written(plan.key) and not wanted
        return plan.ranked.restates and (written or not shows)

    def _is_owed(self, plan: PlannedDelivery, before: DeliveryRow | None, row: MergedRow) -> bool:
        """Whether an output that shows in its row has yet to be written as it now is."""
        if not (before and plan.repeats(before)):
            return True
        if plan.action == "delete" and not row.is_gone:
            return False
        layout = self._commit.options.layouts.get(self._router.name, before.layout)
        altered = before.layout is not None and before.layout != layout
        return self._commit.options.resend or altered or before.state == DeliveryState.SUPERSEDED

    def _cancel(self, before: DeliveryRow | None) -> None:
        if before:
            self._outbox.cancel(before, replaced=True)

    def _not_produced(self, key: str, deliveries: list[DeliveryRow]) -> None:
        def stale(layer: Layer) -> bool:
            may_go = layer.kind is Kind.UPSERT or layer.record_id in self._commit.unmerged
            return may_go and self._was_given(layer)

        row = self._state.rows[key]
        if not (layers := list(filter(stale, row.layers))):
            return
        has_moved = self._router.holders.moves and layers[0].record_id in self._offered
        if has_moved and row.is_gone and self._commit.pipeline.settings.partial:
            return  # it was rightly written then, but a rerun gives only the record's present key
        retract = self._commit.options.retract or (has_moved and not row.is_gone)
        last = deliveries[-1] if deliveries else layers[0]
        shown, was = any(map(row.shows, layers)), row.values()
        if shown:
            self._commit.changed(
                self._router.name,
                self._job.capture.id,
                last.record_id,
                layers[0].json,
                None,
                staying=None if retract else was,
            )
            self._router.counts["retracted" if retract else "not produced"] += 1
        # What was cancelled before it was ever written is not in the table either.
        unwritten = deliveries and all(
            one.scope != Scope.ROW and self._outbox.is_unsent(one) for one in deliveries
        )
        if retract or unwritten:
            for layer in self._state.change(key).withdraw(stale):
                self._unsettle(key, layer)
        if retract and shown:
            self._retract(key, last.record_id, last.rank, row.unset(dict.fromkeys(was)))

    def _retract(self, key: str, record_id: str, rank: Rank, cleared: Fields) -> None:
        """Deletes the row or, if other outputs still write it, clears these columns."""
        router = self._router
        fields = row_keys.fields_of(router.table, key)
        action: Action = "upsert" if self._state.rows[key].layers else "delete"
        if action == "upsert":
            folded = set(map(fold, fields))
            fields |= {name: None for name in cleared if fold(name) not in folded}
        elif router.table.is_soft and record_id not in self._commit.unmerged:
            mark = Layer(rank, Kind.MARK, None, router.processor, record_id, router.name)
            self._state.add(key, as_delete(router.table, mark))
        payload = exact_json.dumps(fields)
        retraction = NewDelivery(
            processor=router.processor,
            record_id=record_id,
            rank=rank,
            key=key,
            action=action,
            event_type=None,
            payload=payload,
            size=len(payload),
            scope=Scope.ROW,
        )
        self._job.deliveries += 1
        # No output stands behind it, so it counts as replaced: no later run may cancel it.
        self._outbox.enqueue(retraction, replaced=True)

    def _unsettle(self, key: str, layer: Layer) -> None:
        if layer.record_id == key:
            self._commit.stats.unsettled_ids.add(key)
        else:
            self._commit.stats.unsettled_rows.add((self._router.name, key))
