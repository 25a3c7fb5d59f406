"""Routing to a table: each output joins its row's state, and is written if that shows it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from forebay import exact_json
from forebay.errors import DataError
from processors.delivery.outbox import Outbox
from processors.delivery.policies.rekeying import rekey
from processors.delivery.policies.state import queue_layer, queue_row, state_of
from processors.delivery.rows import DeliveryRow, NewDelivery
from processors.destinations.base import Action, Destination
from processors.destinations.sql import SqlDestination, row_keys
from processors.destinations.sql.names import fold
from processors.destinations.sql.spellings import folder
from processors.jobs.context import Commit, RankedOutput
from processors.jobs.queue import Job
from processors.jobs.routing.base import Router
from processors.jobs.routing.planned import EarlierDeliveries, PlannedDelivery
from processors.rank import Rank, above, is_own
from processors.state.merging import Fields, Kind, Layer, MergedRow
from processors.state.targets import keying_of
from processors.tables import DeliveryState, Scope


@dataclass(slots=True)
class _Revision:
    """What running a capture again does to one row."""

    was: tuple[bool, Fields]
    old: list[Layer]  # the capture's earlier layers, now withdrawn
    lost: list[Layer]  # those of them that no new one has restored
    new: list[tuple[PlannedDelivery, DeliveryRow | None, Layer]] = field(default_factory=list)


class StateRouter(Router):
    def __init__(
        self,
        commit: Commit,
        outbox: Outbox,
        settings: Destination,
        earlier: Sequence[DeliveryRow] = (),
    ) -> None:
        super().__init__(commit, outbox, settings, earlier)
        self.table = cast(SqlDestination, settings)
        self.state = state_of(outbox)
        self._keying = keying_of(outbox.transaction, self.state.target)
        self._folded = folder(self._keying.folding)
        self._respelled: set[str] = set()  # keys as given, where folding has changed them
        self._ties = 0
        self._catches_up = settings.when is not None and not commit.pipeline.needs_capture(
            self.name
        )

    def plan(self, ranked: RankedOutput) -> PlannedDelivery:
        output = ranked.output
        fields = output.payloads[self.name]
        if not output.deleted:
            payload = self.payload_of(ranked)
            return PlannedDelivery(
                ranked, "upsert", self._key(row_keys.of(self.table, fields)), payload
            )
        try:
            key = self._key(row_keys.of_delete(self.table, output.id, fields))
            return PlannedDelivery(ranked, "delete", key)
        except DataError as error:  # which counts only if its id has written no row
            return PlannedDelivery(ranked, "delete", error=str(error))

    def load(self, plans: list[PlannedDelivery]) -> None:
        if self._keying.folding:
            for rows in self.earlier.values():
                rows[:] = [row._replace(key=self._key(row.key)) for row in rows]
        if self._keying.rekeyed_to is not None:  # these rows cannot wait for their page
            rekey(self.outbox, self.table, self.state, self._respelled)
        keys = {plan.key for plan in plans}
        keys.update(delivery.key for rows in self.earlier.values() for delivery in rows)
        outputs = (plan.ranked.output for plan in plans)
        self.state.load(keys, {one.id for one in outputs if one.deleted or one.filtered_by})

    def flush(self) -> None:
        self.state.flush()
        self.outbox.count_ties(self._ties)
        super().flush()

    def route(self, job: Job, plans: list[PlannedDelivery], earlier: EarlierDeliveries) -> None:
        revisions: dict[str, _Revision] = {}
        for plan in plans:
            if plan.action == "upsert" and not self.admits(
                plan, earlier if job.generation else None
            ):
                self.counts["filtered"] += 1
                continue
            for one in self._deletes(job, plan, earlier) if plan.action == "delete" else (plan,):
                if one.error:
                    self.add_dead(job, one, one.error)
                elif job.generation:
                    self._revise(job, one, earlier.pair(one), revisions)
                else:
                    self._write(job, one)
        if job.generation:
            for key, revision in revisions.items():
                self._write_again(job, key, revision)
            for key, deliveries in self.cancel_unpaired(earlier, set(revisions)).items():
                self._not_produced(job, key, deliveries)
        for plan in plans if self._catches_up else ():
            if plan.ranked.joined and plan.action == "upsert" and plan.key and self.admits(plan):
                self._catch_up(plan, *plan.ranked.joined)

    def admits(self, plan: PlannedDelivery, earlier: EarlierDeliveries | None = None) -> bool:
        """An update that `when` cannot judge goes only where its id has a row, or had one then."""
        output, rank = plan.ranked.output, plan.ranked.rank
        if self.name not in output.filtered_by:
            return True
        if earlier and any(row.rank.arrival == rank.arrival for row in earlier.rows):
            return True
        rows = {
            key: self.state.rows[key] for key in self.state.written_by(self.processor, output.id)
        }
        return any(
            row.find(self.processor, rank)
            or not (row.deleted or (earlier and self._began_after(key, plan)))
            for key, row in rows.items()
        )

    def layer_for(self, plan: PlannedDelivery) -> Layer:
        ranked, output = plan.ranked, plan.ranked.output
        owner = (self.processor, "" if output.anonymous else output.id, self.name)
        now = self.outbox.transaction.now
        if output.deleted:
            return Layer(ranked.rank, Kind.DELETE, None, *owner, now)
        fields = output.payloads[self.name]
        return Layer(ranked.rank, Kind.UPSERT, plan.payload, *owner, now, ranked.event_type, fields)

    def _key(self, spelled: str) -> str:
        if (key := self._folded(spelled)) != spelled:
            self._respelled.add(spelled)
        return key

    def _spells(self, id: str, key: str) -> bool:
        return key == (id if self.table.key[1:] else self._folded(id))

    def _deletes(
        self, job: Job, plan: PlannedDelivery, earlier: EarlierDeliveries
    ) -> list[PlannedDelivery]:
        """A delete goes to the rows that its id wrote. Elsewhere it must pass, and name its row."""
        id, rank = plan.ranked.output.id, plan.ranked.rank
        passes = self.name not in plan.ranked.output.filtered_by
        keys = set(self.state.written_by(self.processor, id))
        if job.generation and not passes:  # a row that the id has written since does not count
            keys = {key for key in keys if not self._began_after(key, plan)}
        for row in earlier.rows:  # another id may have the row by now
            if row.action == "delete" and row.record_id == id and row.key:
                layers = self.state.rows[row.key].layers
                if any(one.kind is Kind.DELETE and not rank.newer_than(one.rank) for one in layers):
                    keys.add(row.key)
        if not (keys or passes):
            self.counts["filtered"] += 1
        elif not keys:
            holder = self.state.rows[plan.key].newest_of(self.processor)
            # Its id may be another's key.
            if (
                holder
                and self._spells(id, plan.key)
                and not self._spells(holder.record_id, plan.key)
            ):
                return [plan._replace(key="", error=row_keys.unknown_row(self.table, id))]
            keys = {plan.key}
        if keys == {""}:
            return [plan]
        payloads = {key: exact_json.dumps(row_keys.fields_of(self.table, key)) for key in keys}
        return [PlannedDelivery(plan.ranked, "delete", key, payloads[key]) for key in sorted(keys)]

    def _catch_up(self, plan: PlannedDelivery, record: MergedRow, others: list[Layer]) -> None:
        """Writes the updates that `when` could not judge, and that came before there was a row."""
        pipeline, row = self.commit.pipeline, self.state.rows[plan.key]
        for other in others:
            if other.kind is not Kind.UPSERT or row.find(self.processor, other.rank):
                continue
            kept = RankedOutput.kept(plan.ranked.output.id, other, record)
            output = replace(kept.output, payloads={})
            pipeline.route_without_capture(self.name, output, kept.rank.capture_id, kept.event_type)
            if self.name not in output.filtered_by:
                continue
            [update] = self.plans_for([replace(kept, output=output)])
            if update.key == plan.key:
                self.state.add(plan.key, layer := self.layer_for(update))
                if row.shows(layer):
                    queue_row(self.outbox, self.table, plan.key, row)

    def _began_after(self, key: str, plan: PlannedDelivery) -> bool:
        mine = (one for one in self.state.rows[key].layers if one.processor == self.processor)
        return all(layer.rank.arrival > plan.ranked.rank.arrival for layer in mine)

    def _write(self, job: Job, plan: PlannedDelivery) -> None:
        row, layer = self.state.rows[plan.key], self.layer_for(plan)
        if row.layers:
            self._ties += row.ties_with(layer)
            if not is_own(layer.rank.version):
                late = job.pending_at(layer.rank.position).hold_back
                plan = _above(plan, layer, row.version_above(layer.rank if late else None))
        self._add(plan, layer)
        if row.shows(layer):
            self.count_change(plan, None)
            self.outbox.enqueue(
                self.new(job, plan, None if row.layers[0] is layer else Scope.NEWER)
            )
        else:
            self.counts["superseded"] += 1
            self.outbox.add_superseded(self.new(job, plan))

    def _add(self, plan: PlannedDelivery, layer: Layer, *, had_one: bool = False) -> None:
        row, delete = self.state.rows[plan.key], plan.ranked.buried_by
        if had_one and delete and delete.kind is Kind.ERASED:
            delete = None  # erasing a newer capture leaves what this one had written
        # Without a version, it may rank higher in this row than among its own id's outputs.
        if not (delete and delete.rank.newer_than(layer.rank)):
            self._replace_renamed(row, layer)
            self.state.add(plan.key, layer)
            return
        # In order, this output would have written the row and the delete would have followed it.
        holder = row.newest_of(self.processor)
        taken_over = holder and holder.record_id != layer.record_id and holder.outranks(layer)
        if delete.kind is Kind.DELETE and not (taken_over or row.find(self.processor, delete.rank)):
            delete = replace(layer, rank=delete.rank, kind=Kind.DELETE, json=None, parsed=None)
            self.state.add(plan.key, delete)
            if row.shows(delete):
                queue_layer(self.outbox, self.table, plan.key, delete, 0)

    def _replace_renamed(self, row: MergedRow, layer: Layer) -> None:
        """Drops what the same record gave under a name that has left the config."""
        for other in row.layers[:]:
            same_record = other.rank.arrival == layer.rank.arrival
            if (
                same_record
                and other.processor not in self.commit.registered
                and layer.restores(other)
            ):
                row.layers.remove(other)

    def _revise(
        self,
        job: Job,
        plan: PlannedDelivery,
        before: DeliveryRow | None,
        revisions: dict[str, _Revision],
    ) -> None:
        row, layer, ranked = self.state.change(plan.key), self.layer_for(plan), plan.ranked
        if plan.key not in revisions:
            was = _contents(row)
            old = row.withdraw(lambda one: self._gave(job, one))
            revisions[plan.key] = _Revision(was, old, old)
        revision = revisions[plan.key]
        revision.lost = [one for one in revision.lost if not layer.restores(one)]
        twin = next((one for one in revision.old if one.rank.arrival == layer.rank.arrival), None)
        if twin or before:
            layer.added_at = twin.added_at if twin else 0
        if twin and twin.kind is layer.kind is Kind.DELETE:
            layer.json = twin.json
        if self.commit.mend_version(row, ranked):
            self._contest(plan.key, layer)
        if not is_own(layer.rank.version):
            known = twin.rank if twin else before.rank if before else None
            if known and not is_own(known.version) and not ranked.version_changed:
                plan = _above(plan, layer, row.keep_version(known.version))
            else:  # among its own processor's outputs, the records table has kept its place
                others = [one for one in row.layers if one.processor != self.processor]
                rivals = MergedRow(others, columns=True) if ranked.earlier else row
                plan = _above(plan, layer, rivals.version_above(layer.rank))
        self._add(plan, layer, had_one=bool(twin))
        revision.new.append((plan, before, layer))

    def _gave(self, job: Job, layer: Layer) -> bool:
        """Also under an earlier name of this destination, but not through another on its table."""
        others = self.commit.pipeline.destinations.keys() - {self.name}
        mine = layer.processor == self.processor and layer.destination not in others
        return mine and job.gave(layer.rank)

    def _write_again(self, job: Job, key: str, revision: _Revision) -> None:
        row = self.state.rows[key]
        for layer in revision.lost:
            self._contest(key, layer)
        # If the row has changed, one delivery must write it, even if none of these outputs shows.
        shown = [layer for _, _, layer in revision.new if row.shows(layer)]
        carrier = (shown or [revision.new[-1][2]])[-1] if _contents(row) != revision.was else None
        for plan, before, layer in revision.new:
            if layer is carrier or (layer in shown and self._is_owed(plan, before, row)):
                alone = (
                    not (before or revision.old or self.commit.options.resend) and layer in shown
                )
                self._cancel(before)
                self.count_change(plan, before)
                self.outbox.enqueue(self.new(job, plan, Scope.NEWER if alone else Scope.ROW))
            elif before and plan.repeats(before):
                self.keep(before, plan)
            else:
                self._cancel(before)
                self.counts["superseded"] += 1
                self.outbox.add_superseded(self.new(job, plan))
        self._clear_lost_fields(job, key, revision)

    def _clear_lost_fields(self, job: Job, key: str, revision: _Revision) -> None:
        """A field that has left the map may be someone else's now, so it goes only on request."""
        row, (_, was) = self.state.rows[key], revision.was
        lost = {name: None for layer in revision.lost for name in layer.fields if name in was}
        if row.deleted or not (lost := row.unset(lost)):
            return
        mapped = self.settings.map or self.commit.pipeline.settings.map or ()
        cleared = {name: None for name in lost if self.commit.options.retract or name in mapped}
        if len(cleared) < len(lost):
            self.counts["with columns kept"] += 1
        if cleared:
            ranked = revision.new[-1][0].ranked
            self._retract(job, key, ranked.output.id, ranked.rank, cleared)

    def _is_owed(self, plan: PlannedDelivery, before: DeliveryRow | None, row: MergedRow) -> bool:
        """Whether an output that shows in its row has yet to be written as it now is."""
        if not (before and plan.repeats(before)):
            return True
        if plan.action == "delete" and not row.deleted:
            return False
        layout = self.commit.options.layouts.get(self.name, before.layout)
        altered = before.layout is not None and before.layout != layout
        return self.commit.options.resend or altered or before.state == DeliveryState.SUPERSEDED

    def _cancel(self, before: DeliveryRow | None) -> None:
        if before:
            self.outbox.cancel(before, replaced=True)

    def _not_produced(self, job: Job, key: str, deliveries: list[DeliveryRow]) -> None:
        def stale(layer: Layer) -> bool:
            return layer.kind is Kind.UPSERT and self._gave(job, layer)

        row, last, retract = self.state.rows[key], deliveries[-1], self.commit.options.retract
        if not (layers := list(filter(stale, row.layers))):
            return
        shown, was = any(map(row.shows, layers)), row.values()
        if shown:
            self.commit.changed(self.name, job.capture.id, last.record_id, last.payload, None)
            self.counts["retracted" if retract else "not produced"] += 1
        # What was cancelled before it was ever written is not in the table either.
        unwritten = all(one.scope != Scope.ROW and self.outbox.is_unsent(one) for one in deliveries)
        if retract or unwritten:
            for layer in self.state.change(key).withdraw(stale):
                self._contest(key, layer)
        if retract and shown:
            self._retract(job, key, last.record_id, last.rank, row.unset(dict.fromkeys(was)))

    def _retract(self, job: Job, key: str, record_id: str, rank: Rank, cleared: Fields) -> None:
        """Deletes the row or, if other outputs still write it, clears these columns."""
        fields = row_keys.fields_of(self.table, key)
        folded = set(map(fold, fields))
        payload = exact_json.dumps(fields | {n: None for n in cleared if fold(n) not in folded})
        action: Action = "upsert" if self.state.rows[key].layers else "delete"
        about = (self.processor, record_id, rank, key, action, None)
        job.deliveries += 1
        # No output stands behind it, so it counts as replaced: no later run may cancel it.
        self.outbox.enqueue(NewDelivery(*about, payload, len(payload), Scope.ROW), replaced=True)

    def _contest(self, key: str, layer: Layer) -> None:
        if layer.record_id == key:
            self.commit.stats.contested.add(key)
        else:
            self.commit.stats.contested_rows.add((self.name, key))


def _above(plan: PlannedDelivery, layer: Layer, version: str | None) -> PlannedDelivery:
    """An output without a version follows the highest of its row, as well as of its id."""
    layer.rank = layer.rank._replace(version=above([version, layer.rank.version]))
    if layer.rank == plan.ranked.rank:
        return plan
    return plan._replace(ranked=replace(plan.ranked, rank=layer.rank))


def _contents(row: MergedRow) -> tuple[bool, Fields]:
    return row.deleted, row.values()
