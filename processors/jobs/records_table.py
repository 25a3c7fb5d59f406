"""Merges a commit's outputs into the records table, which gives each its rank."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import chain

from sqlalchemy import update

from capture.tables import pulled_among
from forebay import exact_json
from forebay.clock import time_of
from forebay.csv_rows import fields_of
from processors.destinations.sql.names import name_digest
from processors.jobs.context import Commit, RankedOutput, same_json
from processors.jobs.queue import Job
from processors.jobs.revision import Revision
from processors.jobs.stats import RECORDS_TABLE
from processors.rank import Rank, compare, is_own, may_be_same, same_value
from processors.state.listed_fields import ListedFields
from processors.state.merges import UNDONE, note_merges, survivors_of
from processors.state.merging import MOST_LAYERS, Kind, Layer, MergedRow
from processors.tables import processors

LIST_LAG = 60  # seconds for which a list may still show a thing as it was before a webhook


def keep_records(commit: Commit, earlier_ids: Mapping[str, set[str]]) -> None:
    """`earlier_ids` are the records that each capture gave when it was last run."""
    given = [ranked.output for _, outputs in commit.outputs for ranked in outputs]
    records = commit.records.load(chain((one.id for one in given), *earlier_ids.values()))
    merged = records.were_deleted.union(one.id for one in given if one.absorbed_by)
    survivors = survivors_of(commit.transaction, commit.processor, merged)
    merger = _Merger(commit, set(survivors))
    for id, was in commit.confirm(records.rows).items():
        commit.confirmed[id] = was, records.rows[id].layers[0].rank
        records.update(id)
    for job, outputs in commit.outputs:
        if job.generation:
            merger.merge_again(job, outputs, earlier_ids.get(job.capture.id, set()))
        else:
            for ranked in outputs:
                merger.merge(job, ranked)
    if merged:
        _keep_merges(commit, survivors)
    if merger.ties:
        mine = update(processors).filter_by(name=commit.processor)
        commit.transaction.run(mine.values(ties=processors.c.ties + merger.ties))


def _keep_merges(commit: Commit, stored: Mapping[str, str]) -> None:
    """An id that comes back has had its merge undone, and no late repeat of that restores it."""
    records, outputs = commit.records, [one for _, some in commit.outputs for one in some]
    survivors = dict(stored)
    for ranked in outputs:
        id, by = ranked.output.id, ranked.output.absorbed_by
        if by and (ranked.is_newest or id not in survivors):
            survivors[id] = by
        elif ranked.is_newest and not ranked.output.deleted and id in survivors:
            survivors[id] = UNDONE
    survivors |= {id: UNDONE for id in survivors if records.shown.get(id) or id in commit.unmerged}
    note_merges(commit.transaction, commit.processor, dict(survivors.items() - stored.items()))


class _Merger:
    def __init__(self, commit: Commit, absorbed: set[str]) -> None:
        """`absorbed` are ids that have been merged into another before."""
        self.ties = 0
        self._absorbed = absorbed
        self._commit = commit
        self._counts = commit.stats.places[RECORDS_TABLE]
        self._partial = commit.pipeline.settings.partial
        self._records = commit.records
        self._lists = ListedFields(commit.transaction, commit.processor)
        settings = commit.pipeline.settings
        self._sets_every_field = bool(settings.map and not (settings.partial or settings.transform))

    def merge(self, job: Job, ranked: RankedOutput) -> None:
        id, records = ranked.output.id, self._records
        row, before = records.rows[id], records.shown[id]
        if ranked.output.absorbed_by:
            self._meet_former_counter(job, ranked, row)
        if not row.layers:  # the first output with its id has nothing to be compared with
            row.layers.append(self._layer(ranked))
            records.update(id)
            self._counts["changed"] += 1
            self._commit.effects[job.capture.id]["added"] += not ranked.output.deleted
            self._commit.changed(RECORDS_TABLE, job.capture.id, id, None, records.shown[id])
            return
        if ranked.overwrites:
            row.make_way_for(self._layer(ranked))
        if job.capture.is_snapshot:
            _meet_unversioned(ranked, row.layers[0].rank)
            if job.capture.page and job.capture.page.pull:
                _meet_higher(ranked, row.layers[0].rank)
        elif ranked.is_fetched and row.layers[0].kind is Kind.DELETE:
            _meet_not_found(ranked, row.layers[0].rank)
        rank, layer, was = ranked.rank, self._layer(ranked), self._held(ranked)
        self.ties += row.ties_with(layer)
        if rank.version is None:
            version = row.version_above(rank if job.is_late(rank.position) else None)
            ranked.rank = layer.rank = rank._replace(version=version)
        if not layer.outranks(row.layers[0]):
            self._leave_out_outdated(row, ranked, layer, None)
        self._add(row, ranked, layer)
        records.update_after(id, layer)
        self._count(job, id, [layer], before, known=True)
        self._judge(ranked, layer, was)
        if not ranked.redundant and (after := records.shown[id]) != before:
            effect = "deleted" if after is None else "added" if before is None else "changed"
            self._commit.effects[job.capture.id][effect] += 1
        is_listed = not ranked.output.absorbed_by
        if is_listed and ranked.redundant == "older" and _contradicts(ranked.json, before):
            # An item is rightly older than a webhook that has overtaken it, or came just before it.
            held = row.layers[0]
            is_settled = is_read_after(rank, held.rank) or self._was_merged_by_list(held, rank)
            self._commit.effects[job.capture.id]["older" if is_settled else "lagging"] += 1

    def merge_again(self, job: Job, outputs: list[RankedOutput], earlier_ids: set[str]) -> None:
        """The capture's new outputs take the place of its old ones."""

        def was_given(layer: Layer) -> bool:
            return job.gave(layer)

        by_id = defaultdict(list)
        for ranked in outputs:
            by_id[ranked.output.id].append(ranked)
        for id, some in by_id.items():
            row, before = self._records.rows[id], self._records.shown[id]
            known, was = bool(row.layers), self._held(some[0])
            revision = Revision(self._commit, row, was_given)
            new = [self._revise(job, revision, ranked) for ranked in some]
            if revision.unsettled:
                self._commit.stats.unsettled_ids.add(id)
            self._records.update(id)
            self._count(job, id, new, before, known=known)
            for ranked, layer in zip(some, new, strict=True):
                self._judge(ranked, layer, was)
        for id in earlier_ids - by_id.keys():
            self._not_produced(job, id)

    def _meet_former_counter(self, job: Job, merge: RankedOutput, row: MergedRow) -> None:
        """One id's counter says nothing of another's, so a new merge goes by its arrival.

        A list that no longer has the former id deletes it by itself.
        """
        id, rank = merge.output.id, merge.rank
        is_new = id not in self._absorbed and not job.capture.is_snapshot
        self._absorbed.add(id)
        if rank.version and rank.version.is_counter:
            held = row.layers[0].rank if row.layers else rank
            is_behind = held.arrival < rank.arrival and held.newer_than(rank)
            if (is_new and is_behind) or (merge.earlier and not is_own(merge.earlier.version)):
                merge.rank = rank._replace(version=None)

    def _was_merged_by_list(self, held: Layer, item: Rank) -> bool:
        """Then it is no webhook that the list could be behind."""
        if held.kind is not Kind.DELETE or held.rank.arrival > item.arrival:
            return False
        return bool(pulled_among(self._commit.transaction, [held.rank.capture_id], "state"))

    def _revise(self, job: Job, revision: Revision, ranked: RankedOutput) -> Layer:
        if old := revision.predecessor(ranked.rank):
            ranked.earlier = old.rank
        if ranked.output.absorbed_by:
            self._meet_former_counter(job, ranked, revision.row)
        if ranked.overwrites:
            revision.row.make_way_for(self._layer(ranked))
        if job.capture.is_snapshot and ranked.earlier and ranked.rank.version:
            _stay_unversioned(ranked, ranked.earlier, revision.row)
        elif ranked.is_fetched:
            deletes = (one.rank for one in revision.row.layers[:1] if one.kind is Kind.DELETE)
            for held in filter(None, [ranked.earlier, *deletes]):
                _meet_not_found(ranked, held)
        revision.prepare(ranked, layer := self._layer(ranked), ranked.earlier)
        ranked.rank = layer.rank
        was_run = ranked.earlier and ranked.earlier.arrival == ranked.rank.arrival
        had = {*old.fields, *old.covered} if old else set() if was_run else None
        self._leave_out_outdated(revision.row, ranked, layer, had)
        self._add(revision.row, ranked, layer)
        return layer

    def _held(self, ranked: RankedOutput) -> tuple[Kind, str | None] | None:
        """What an output that restates its record is compared with."""
        layers, id = self._records.rows[ranked.output.id].layers, ranked.output.id
        return (layers[0].kind, self._records.shown[id]) if layers and ranked.restates else None

    def _judge(
        self, ranked: RankedOutput, layer: Layer, was: tuple[Kind, str | None] | None
    ) -> None:
        """An equal item has still raised the record's rank, so no late webhook can undo it."""
        if was and (now := self._held(ranked)):
            if self._records.rows[ranked.output.id].layers[0] is not layer:
                ranked.redundant = "older"
            elif was[0] is now[0] and same_json(was[1], now[1]):
                ranked.redundant = "equal"

    def _leave_out_outdated(
        self, row: MergedRow, ranked: RankedOutput, layer: Layer, had: set[str] | None
    ) -> None:
        """Takes from an older output the fields that newer ones lack, but would have set.

        `had` has the fields of this output's last run.
        """
        newer = [one for one in row.layers if one.rank.newer_than(layer.rank)]
        if not (newer and layer.fields and newer[0].kind is Kind.UPSERT):
            return
        names = layer.fields.keys() - {name for one in newer for name in one.fields}
        if names and not self._sets_every_field:
            listed = self._empty_in_list(names.difference(had or ()), newer)
            names = listed | self._brought_by_edit(names, newer, had)
        if names:
            ranked.outdated = names
            layer.set_fields({k: value for k, value in layer.fields.items() if k not in names})

    def _empty_in_list(self, names: set[str], newer: list[Layer]) -> set[str]:
        """Those that a pulled item has shown to be empty, by leaving them out."""
        if not (names and self._commit.pipeline.mapped.has_column_for_each):
            return set()
        pages, here = {one.rank.capture_id for one in newer}, self._commit.clearable
        # The store does not yet say which pull this commit's own pages are of.
        clearable = [here[id] if id in here else self._lists.clearable_by(id) for id in pages]
        return {name for name in names if any(name_digest(name) in some for some in clearable)}

    def _brought_by_edit(
        self, names: set[str], newer: list[Layer], had: set[str] | None
    ) -> set[str]:
        """Those that a newer output lacks since it is pruned, and so is never run again."""
        settings = self._commit.pipeline.settings
        # A record that is passed on as it came has always had these fields.
        is_shaped = settings.map is not None or settings.transform
        names = names - had if had is not None and (had or is_shaped) else set()
        return names if names and self._commit.pruned_in([MergedRow(newer, False)]) else set()

    def _layer(self, ranked: RankedOutput) -> Layer:
        output = ranked.output
        return Layer(
            rank=ranked.rank,
            kind=Kind.DELETE if output.deleted else Kind.UPSERT,
            json=ranked.json,
            processor=self._commit.processor,
            record_id="" if output.anonymous else output.id,
            event_type=ranked.event_type,
            parsed=None if output.deleted else output.data,
        )

    def _add(self, row: MergedRow, ranked: RankedOutput, layer: Layer) -> None:
        row.add(layer)
        last, ranked.is_newest = row.layers[-1], row.layers[0] is layer
        if last is not layer and last.ends_row and last.rank.newer_than(layer.rank):
            ranked.tombstone = last
        elif self._partial:
            ranked.joined = row, [one for one in row.layers if one is not layer]
        if not self._partial and len(row.layers) > MOST_LAYERS:
            del row.layers[-2]  # only a table would want these old fields, and none could take them

    def _count(
        self, job: Job, id: str, layers: list[Layer], before: str | None, *, known: bool
    ) -> None:
        after = self._records.shown[id]
        outcomes = ["unchanged" if self._records.shows(id, one) else "superseded" for one in layers]
        if not (known and same_json(before, after)):
            outcomes[-1] = "changed"
            self._commit.changed(RECORDS_TABLE, job.capture.id, id, before, after)
        for outcome in outcomes:
            self._counts[outcome] += 1

    def _not_produced(self, job: Job, id: str) -> None:
        def stale(layer: Layer) -> bool:
            # A merge's deletes follow the record's own output. Any other delete stands.
            is_merge = layer.kind is Kind.DELETE and layer.rank.part and id in self._absorbed
            return bool(layer.kind is Kind.UPSERT or is_merge) and job.gave(layer)

        row, before = self._records.rows[id], self._records.shown[id]
        shown = any(stale(layer) and self._records.shows(id, layer) for layer in row.layers)
        if self._commit.options.retract and (withdrawn := row.withdraw(stale)):
            if any(layer.kind is Kind.DELETE for layer in withdrawn):
                self._commit.unmerged.add(id)
            self._records.update(id)
            self._commit.stats.unsettled_ids.add(id)
        if shown:
            staying = fields_of(exact_json.loads(self._records.shown[id] or "{}"))
            self._commit.changed(RECORDS_TABLE, job.capture.id, id, before, None, staying=staying)
            self._counts["retracted" if self._commit.options.retract else "not produced"] += 1


def _meet_unversioned(item: RankedOutput, held: Rank) -> None:
    """Against an output without a version, only arrival can say whether an item is newer.

    Otherwise an item would undo a later webhook that has none, and a thing that one read had
    missed could not come back until its version rose.
    """
    if not is_own(held.version) and (
        held.arrival > item.rank.arrival or may_be_same(item.rank.version, held.version)
    ):
        item.rank = item.rank._replace(version=None)


def _meet_not_found(reply: RankedOutput, held: Rank) -> None:
    """A delete that was inferred has no version, and a later reply may show the thing unchanged."""
    is_later = reply.rank.arrival >= held.arrival
    if is_later and not is_own(held.version) and same_value(reply.rank.version, held.version):
        reply.rank = reply.rank._replace(version=None)


def _meet_higher(item: RankedOutput, held: Rank) -> None:
    """Lets arrival decide where a pulled item would lose to an earlier output for good.

    A restored thing may keep the version of its delete, and a list may round its times down. Any
    other lower version may be from a stale copy of the list, so it takes `pull --overwrite`.
    """
    version = item.rank.version
    if not (version and is_read_after(item.rank, held)) or compare(version, held.version) >= 0:
        return
    if may_be_same(version, held.version):
        item.rank = item.rank._replace(version=None)


def _stay_unversioned(item: RankedOutput, earlier: Rank, row: MergedRow) -> None:
    """When such an item is run again, its version is not one that has since been mended."""
    if not is_own(earlier.version):
        for held in (earlier, *(layer.rank for layer in row.layers[:1])):
            _meet_unversioned(item, held)


def is_read_after(item: Rank, held: Rank) -> bool:
    return time_of(item.capture_id) - time_of(held.capture_id) > LIST_LAG


def _contradicts(item: str | None, record: str | None) -> bool:
    """A field that only one of the two has is no contradiction, since a table takes both."""
    listed, held = (exact_json.loads(one or "null") for one in (item, record))
    if not (isinstance(listed, dict) and isinstance(held, dict)):
        return not same_json(item, record)
    return exact_json.disagree(listed, held)
