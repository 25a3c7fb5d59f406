"""A commit's view of one table: its keys, its state, and how an output joins a row."""

from collections.abc import Iterator
from typing import Any, NamedTuple, cast

from msgspec.structs import replace

from forebay import exact_json
from forebay.compression import unpack
from forebay.errors import DataError
from forebay.exact_json import Json
from processors.delivery.bundles import Member
from processors.delivery.outbox import Outbox
from processors.delivery.policies.rekeying import rekey
from processors.delivery.policies.state import as_delete, queue_layer
from processors.delivery.rows import DeliveryRow, NewDelivery
from processors.delivery.unwritten import Unwritten
from processors.destinations.base import Destination
from processors.destinations.sql import SqlDestination, row_keys
from processors.destinations.sql.changes import with_own_lines
from processors.destinations.sql.spellings import folder
from processors.jobs.context import Commit, EqualItem, RankedOutput
from processors.jobs.queue import Job
from processors.jobs.records_table import is_read_after
from processors.jobs.routing.base import Router
from processors.jobs.routing.holders import Holders
from processors.jobs.routing.omitted import OmittedFields
from processors.jobs.routing.planned import PlannedDelivery
from processors.pipeline.identity import make_version
from processors.pipeline.row_versions import row_version, with_version
from processors.rank import Arrival, Version, above, ambiguity, is_own, load_version
from processors.results import Output
from processors.state.merging import MOST_LAYERS, Fields, Kind, Layer, MergedRow
from processors.state.targets import keying_of
from processors.tables import Scope

_TOO_MANY_FIELDS = (
    f"The row has taken fields from {MOST_LAYERS:,} outputs, and this one has new names again. "
    "If the sender uses values as names, map them into one field."
)
_ABSENT = object()


class Contents(NamedTuple):
    """What a row of the table should be."""

    deleted: bool
    values: Fields
    undone: Fields


def contents_of(row: MergedRow) -> Contents:
    return Contents(row.deleted, row.values(), row.undone())


class TableRouter(Router):
    def __init__(self, commit: Commit, outbox: Outbox, settings: Destination) -> None:
        super().__init__(commit, outbox, settings)
        self.table = cast(SqlDestination, settings)
        self.state = commit.state_of(outbox.destination.target or "")
        self.holders = Holders(commit, self.state, self.table)
        self.omitted = OmittedFields(commit, self.table, self.state.target)
        self._keying = keying_of(outbox.transaction, self.state.target)
        self._folded = folder(self._keying.folding)
        self._respelled: set[str] = set()  # keys as given, where folding has changed them
        # By a late output's arrival, the newer one of its id that fails `when`, as a delete.
        self.unmatched: dict[Arrival, Layer] = {}
        self._adds_fields = self.table.nests_lines or bool(self.table.version_column)
        self._makes_rows = not (self.table.mode == "update" or self.table.owner)
        self._ties = 0
        self._unwritten: set[str] = set()  # keys with a waiting or dead delivery
        self._in_bulk: set[str] = set()  # keys with a waiting one that gives way to live events

    def plan(self, ranked: RankedOutput) -> PlannedDelivery:
        output = ranked.output
        fields = output.payloads[self.name]
        if not output.deletes_at(self.name):
            payload, key = self.payload_of(ranked), self._key(row_keys.of(self.table, fields))
            if self._adds_fields:
                payload = exact_json.dumps(self._as_row(fields, ranked.rank.version))
            return PlannedDelivery(ranked, "upsert", key, payload)
        try:
            key = self._key(row_keys.of_delete(self.table, output.id, fields))
            return PlannedDelivery(ranked, "delete", key)
        except DataError as error:  # which counts only if its id has written no row
            return PlannedDelivery(ranked, "delete", error=str(error))

    def without_effect(self, items: list[EqualItem]) -> list[EqualItem]:
        # Their rows may be under other keys still. And a row's version may be that of the read.
        timed = self.table.version_column and self.commit.pipeline.times_reads
        if self._keying.rekeyed_to is not None or timed or self.outbox.destination.restored_to:
            return []
        keys = [self._key_of_item(item.output) for item in items]
        held = self.state.newest_layers({key for key in keys if key})
        unwritten = Unwritten(self.outbox.transaction, self.name, held, lambda key: [held[key][2]])
        stale = self.omitted.keys_to_clear(zip(keys, items, strict=True))
        for key in unwritten.waiting | unwritten.dead | stale:
            del held[key]
        return [
            item
            for item, key in zip(items, keys, strict=True)
            if key is None or (key in held and self._is_held(item, held[key]))
        ]

    def new_keys(self, outputs: list[Output]) -> list[str | None] | None:
        """Each output's key here, if it has one. None unless each is the first for its row."""
        held_up = self.outbox.destination.restored_to or self._keying.rekeyed_to is not None
        if held_up or self._adds_fields:
            return None
        keys = list(map(self._key_of_item, outputs))
        distinct = set(filter(None, keys))
        alone = len(distinct) + keys.count(None) == len(keys)
        return keys if alone and not self.state.newest_layers(distinct) else None

    def write_new_rows(self, keys: list[str | None]) -> list[str]:
        """For the commit's outputs and their `new_keys`. Returns those that borrow from records."""

        def layers() -> Iterator[tuple[str, int, Layer]]:
            remaining, name, now = iter(keys), self.name, self.outbox.transaction.now
            for job, outputs in self.commit.outputs:
                members, payloads = [], []
                for ranked, key in zip(outputs, remaining, strict=False):
                    if key:
                        id, payload = ranked.output.id, self.payload_of(ranked) or ""
                        members.append(Member.first(id, key, ranked.rank, ranked.event_type))
                        payloads.append(payload)
                        data[id], owner = ranked.json, "" if ranked.output.anonymous else id
                        yield (
                            key,
                            0,
                            Layer(
                                ranked.rank, Kind.UPSERT, payload, self.processor, owner, name, now
                            ),
                        )
                if not members:
                    continue
                job.deliveries += len(members)
                self.counts["changed"] += len(members)
                self.outbox.enqueue_bundle(
                    job.capture, self.processor, members, payloads, bulk=self.is_bulk(job)
                )

        data: dict[str, str | None] = {}
        borrowed = self.state.insert(layers(), self.processor, data)
        self.flush()
        return borrowed

    def _as_row(self, fields: Json, version: Version | None) -> Json:
        """A payload, with the fields that the state keeps beside its own."""
        if self.table.version_column:
            fields = with_version(self.table, self.commit.pipeline.settings, fields, version)
        return with_own_lines(self.table, fields)

    def _key_of_item(self, output: Output) -> str | None:
        """None if it does not come here. Empty if it does anything but write its row."""
        if (fields := output.payloads.get(self.name, _ABSENT)) is _ABSENT:
            return None
        try:
            return "" if output.unmatched else self._folded(row_keys.of(self.table, fields))
        except DataError:
            return ""

    def _is_held(self, item: EqualItem, layer: Any) -> bool:
        """Whether a row's newest layer, as stored, is its record's and equals the item."""
        output = item.output
        _, version, capture_id, position, processor, kind, data, borrows = layer
        if (version, capture_id, position) != item.held or processor != self.processor:
            return False
        fields = output.payloads[self.name]
        if self._adds_fields:
            try:
                fields = self._as_row(fields, load_version(version))
            except DataError:
                return False
        own = output.as_json()
        stored = own if data is None and borrows else unpack(data, own.encode())
        wanted = own if fields is output.data else exact_json.dumps(fields)
        return bool(kind == Kind.UPSERT and stored == wanted)

    def load(self, plans: list[PlannedDelivery]) -> None:
        earlier = [delivery for rows in self.earlier.values() for delivery in rows]
        for delivery in earlier if self._keying.folding else ():
            delivery.key = self._key(delivery.key)
        if self._keying.rekeyed_to is not None:  # these rows cannot wait for their page
            rekey(self.outbox, self.table, self.state, self._respelled)
        keys = {plan.key for plan in plans}.union(delivery.key for delivery in earlier)
        outputs = [plan.ranked.output for plan in plans]
        ids = {one.id for one in outputs if one.deleted or one.filtered_by or one.unmatched}
        if listed := self.commit.listed_before:
            ids |= set().union(*listed.values()) - {one.id for one in outputs}
        self.state.load(keys, ids | self.commit.relisted)
        held = {key: row for key, row in self.state.rows.items() if row.layers} if keys else {}
        unwritten = Unwritten.among(self.outbox.transaction, self.name, held)
        self._unwritten, self._in_bulk = unwritten.waiting | unwritten.dead, unwritten.in_bulk
        for key in self.commit.confirm(self.state.rows if self.commit.relisted else held):
            self.state.change(key)

    def choose_lane(self, plans: list[PlannedDelivery]) -> None:
        """A row's writes keep their order, so a live one does not pass one that waits in bulk."""
        if self._in_bulk and not self.in_bulk:
            keys = {plan.key for plan in plans}
            for plan in plans:
                if plan.action == "delete":  # it goes to the rows that its id wrote
                    keys.update(self.state.written_by(self.processor, plan.ranked.output.id))
            self.in_bulk = not keys.isdisjoint(self._in_bulk)

    def new(
        self, job: Job, plan: PlannedDelivery, scope: Scope | None = None, *, bundled: bool = False
    ) -> NewDelivery:
        """It may be `bundled` if its layer is in the row, by which `Unwritten` finds it."""
        self._unwritten.add(plan.key)
        if self.in_bulk:
            self._in_bulk.add(plan.key)
        new = Router.new(self, job, plan)
        new.scope, new.bundled = scope, bundled
        return new

    def is_written(self, key: str) -> bool:
        """Whether the table has what the row's state says, with no delivery waiting or dead."""
        return key not in self._unwritten

    def is_replaced(self, letter: DeliveryRow) -> bool:
        row = self.state.rows.get(letter.key)
        return not (row and any(map(row.shows, row.find(letter.processor, letter.rank))))

    def flush(self) -> None:
        self.outbox.count_ties(self._ties)
        super().flush()

    def layer_for(self, plan: PlannedDelivery) -> Layer:
        ranked, output = plan.ranked, plan.ranked.output
        fields, versioned = output.payloads[self.name], self.table.version_column
        layer = Layer(
            rank=ranked.rank,
            kind=Kind.UPSERT,
            json=plan.payload,
            processor=self.processor,
            record_id="" if output.anonymous else output.id,
            destination=self.name,
            added_at=self.outbox.transaction.now,
            event_type=ranked.event_type,
            parsed=None if self._adds_fields else fields,
        )
        if plan.action != "delete":
            if ranked.outdated and self.settings.map is None:
                layer.set_fields(
                    {k: v for k, v in layer.fields.items() if k not in ranked.outdated}
                )
            return layer
        processor = self.commit.pipeline.settings
        version = (
            row_version(self.table, processor, fields, ranked.rank.version) if versioned else None
        )
        return as_delete(self.table, layer, version)

    def spells(self, id: str, key: str) -> bool:
        """Whether this id is this key, as the table compares them."""
        return key == (id if self.table.key[1:] else self._folded(id))

    def write(self, job: Job, plan: PlannedDelivery) -> None:
        """For an output of a capture that is run for the first time."""
        row, layer = self.state.rows[plan.key], self.layer_for(plan)
        if not (row.layers or plan.ranked.tombstone or self.unmatched):
            plan = self.omitted.clear(plan, layer, row)
            self.state.add(plan.key, layer)  # a new row, with nothing to merge or compare
            self.count_change(plan, None)
            self.outbox.enqueue(self.new(job, plan, bundled=True))
            return
        if len(row.layers) >= MOST_LAYERS and row.unset(layer.fields):
            self.add_dead(job, PlannedDelivery(plan.ranked, plan.action), _TOO_MANY_FIELDS)
            return
        if why := ambiguity(layer.rank.version, (one.rank.version for one in row.layers)):
            self.add_dead(job, PlannedDelivery(plan.ranked, plan.action), why)
            return
        self._ties += row.ties_with(layer)
        if row.layers and not is_own(layer.rank.version):
            # It follows the highest version of its row, as well as that of its id.
            highest = row.version_above(layer.rank if job.is_late(layer.rank.position) else None)
            layer.rank = layer.rank._replace(version=above([highest, layer.rank.version]))
            plan = ranked_as(plan, layer)
        was = _as_json(row) if plan.ranked.restates else None
        plan = self.omitted.clear(self.take_over(plan, layer), layer, row)
        if was and layer.kind is Kind.MARK and row.marks:  # a second look is no second delete
            layer.set_fields(layer.fields | row.marks[0].fields)
        self.add(plan, layer)
        if plan.ranked.restates and self._is_listed_but_deleted(plan, row):
            self.commit.effects[job.capture.id]["older"] += 1
        # After a restore the table may have anything, until `verify` has found it right.
        restored_to = self.outbox.destination.restored_to
        in_step = self.is_written(plan.key) and not (restored_to and job.capture.id > restored_to)
        if was and was == _as_json(row) and (in_step or not row.shows(layer)):
            self.counts["unchanged"] += 1
        elif row.shows(layer):
            self.count_change(plan, None)
            scope = None if row.layers[0] is layer and not row.undone() else Scope.NEWER
            self.outbox.enqueue(self.new(job, plan, scope, bundled=True))
        else:
            self.counts["superseded"] += 1
            self.outbox.add_superseded(self.new(job, plan, bundled=True))

    def _is_listed_but_deleted(self, plan: PlannedDelivery, row: MergedRow) -> bool:
        """Whether another processor's delete keeps out a row that a later read says exists."""
        is_listed = plan.action == "upsert" and plan.ranked.is_newest and not plan.ranked.repeats
        if not (self._makes_rows and is_listed and row.deleted):
            return False
        delete = row.layers[0]
        return delete.processor != self.processor and is_read_after(plan.ranked.rank, delete.rank)

    def take_over(
        self, plan: PlannedDelivery, layer: Layer, old: Layer | None = None
    ) -> PlannedDelivery:
        """Ranks a record's newest output above what is in its way, as `Holders.rank` does.

        An item that overwrites lowers the others instead, so that its next version can follow it.
        """
        if plan.ranked.overwrites:
            self.state.change(plan.key).make_way_for(layer, others_deletes=self._makes_rows)
        self.holders.rank(plan, layer, old)
        return ranked_as(plan, layer)

    def add(self, plan: PlannedDelivery, layer: Layer, *, had_one: bool = False) -> None:
        """Adds a layer to its row, unless a newer delete of its id has removed what it wrote."""
        row = self.state.rows[plan.key]
        tombstone = self._tombstone_over(plan, layer, had_one=had_one)
        if not tombstone:
            if not self._is_remapped(row, layer):
                self.hold_key(plan.key, layer)
        elif tombstone.kind is Kind.DELETE:
            holder = row.newest_of(self.processor)
            taken_over = holder and holder.record_id != layer.record_id and holder.outranks(layer)
            version = self._version_of(tombstone, layer, row)
            if not self.table.removes_rows:
                self._add_layer(plan.key, layer)
            if not taken_over:
                self._follow_with_delete(plan.key, replace(layer, rank=tombstone.rank), version)

    def hold_key(self, key: str, layer: Layer) -> None:
        """Adds a layer. Where two records have had its key, the row keeps only the holder's."""
        cut_off = self.holders.cut_off(key, layer)
        self._add_layer(key, layer)
        if cut_off:
            self.state.add(key, cut_off)
            if self.state.rows[key].shows(cut_off):
                queue_layer(self.outbox, self.table, key, cut_off, 0, bulk=self.in_bulk)

    def _is_remapped(self, row: MergedRow, layer: Layer) -> bool:
        """Whether a newer output of its id has set every field of this destination's map.

        It may have had an earlier map, but an older output's values are no better for that.
        """
        if (
            self.settings.map is None
            or self.commit.pipeline.settings.partial
            or not layer.record_id
        ):
            return False
        return layer.kind is Kind.UPSERT and any(
            (one.processor, one.record_id, one.destination, one.kind)
            == (layer.processor, layer.record_id, layer.destination, Kind.UPSERT)
            and one.rank.newer_than(layer.rank)
            for one in row.layers
        )

    def _tombstone_over(
        self, plan: PlannedDelivery, layer: Layer, *, had_one: bool
    ) -> Layer | None:
        tombstone = self.unmatched.get(layer.rank[1:]) or plan.ranked.tombstone
        if not tombstone or (had_one and tombstone.kind is Kind.ERASED):
            return None  # erasing a newer capture leaves what this one had written
        # Without a version, the layer may rank higher in this row than among its own id's outputs.
        return tombstone if tombstone.rank.newer_than(layer.rank) else None

    def add_missed_delete(self, key: str, delete: Layer) -> None:
        """A record's own, which came while this table was out of the config."""
        row = self.state.rows[key]
        like = replace(delete, destination=self.name, added_at=self.outbox.transaction.now)
        self._follow_with_delete(key, like, self._version_of(delete, row.layers[0], row))

    def _follow_with_delete(self, key: str, like: Layer, version: Json) -> None:
        """Had the late output come in order, it would have written the row before the delete."""
        row, table = self.state.rows[key], self.table
        if table.takes_deletes and not row.find(self.processor, like.rank):
            self.state.add(key, delete := as_delete(table, like, version))
            if row.shows(delete):
                queue_layer(self.outbox, table, key, delete, 0)

    def _add_layer(self, key: str, layer: Layer) -> None:
        """It replaces what the same record gave under a name that has left the config."""
        row = self.state.rows[key]
        for other in [one for one in row.layers if one.processor != layer.processor]:
            same_record = other.rank.arrival == layer.rank.arrival
            renamed = same_record and other.processor not in self.commit.registered
            if renamed and layer.restores(other):
                row.layers.remove(other)
        self.state.add(key, layer)

    def _version_of(self, delete: Layer, late: Layer, row: MergedRow) -> Json:
        """For a delete whose fields are not kept: at least the highest that Forebay has given."""
        if not self.table.version_column:
            return None
        own = row_version(self.table, self.commit.pipeline.settings, {}, delete.rank.version)
        known = (own, *map(self.table.version_in, (late.fields, row.values())))
        return max((one for one in known if one is not None), key=make_version, default=None)

    def _key(self, spelled: str) -> str:
        if (key := self._folded(spelled)) != spelled:
            self._respelled.add(spelled)
        return key


def ranked_as(plan: PlannedDelivery, layer: Layer) -> PlannedDelivery:
    """The plan with the rank that its layer has been given in this table."""
    if layer.rank == plan.ranked.rank:
        return plan
    return replace(plan, ranked=replace(plan.ranked, rank=layer.rank))


def _as_json(row: MergedRow) -> bytes:
    """Its contents in a form in which true is not 1."""
    return exact_json.canonical(tuple(contents_of(row)))
