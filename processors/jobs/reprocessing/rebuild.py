"""The part of `reprocess --all` that no stored capture can give.

A record outlives its captures, and so does what is known of a table's row. From these, a new or an
emptied destination gets what last changed before the retention period.
"""

from collections.abc import Callable, Sequence

from sqlalchemy import exists, func, select

from capture.tables import captures
from forebay import exact_json
from forebay.database import Store
from processors import tables
from processors.delivery.outbox import Outbox
from processors.delivery.policies import open_outboxes
from processors.delivery.policies.events import event_key
from processors.delivery.policies.state import queue_layer, queue_row
from processors.delivery.rows import NewDelivery
from processors.destinations.base import Destination
from processors.destinations.sql import as_table
from processors.jobs.bulk.pages import spared_in
from processors.jobs.commit import lock_processor
from processors.jobs.context import Commit, Options, RankedOutput
from processors.jobs.registry import add_rows
from processors.jobs.routing import event_router
from processors.jobs.routing.admission import admits
from processors.jobs.routing.base import Router
from processors.jobs.routing.events import EventRouter
from processors.jobs.routing.planned import PlannedDelivery
from processors.jobs.routing.state import StateRouter
from processors.jobs.stats import RECORDS_TABLE, RunStats
from processors.pipeline.pipeline import Pipeline
from processors.results import Output
from processors.state.merging import Kind, Layer
from processors.state.records import Records

_PAGE = 500
_IS_PRUNED = ~exists().where(captures.c.id == tables.records.c.capture_id)
_MAY_BE_SPARED = exists().where(
    tables.jobs.c.capture_id == tables.records.c.capture_id,
    tables.jobs.c.processor == tables.records.c.processor,
    tables.jobs.c.spared != "[]",
)
REBUILT = "rebuilt"
NOT_REBUILT = "not rebuilt"

# Takes the key or id that the page before ended with, and returns its own, or None after the last.
_Step = Callable[[Commit, Outbox, Destination, str], str | None]


def rebuild(
    store: Store,
    pipeline: Pipeline,
    neighbours: Sequence[Pipeline],
    options: Options,
    stats: RunStats,
    *,
    dry_run: bool,
    before_captures: bool,
) -> None:
    """Called before the stored captures are run, and again after."""
    if not before_captures:
        _count_pruned(store, pipeline.name, stats)
    fills = before_captures and _may_have_pruned(store, pipeline.name)
    for name, settings in pipeline.destinations.items():
        if pipeline.settings.raw or (options.to and name not in options.to):
            continue
        own = _steps(pipeline, name, options)[not before_captures]
        steps = [(pipeline, one) for one in own if fills or one is not _fill_table]
        if fills and settings.policy == "state":
            steps.insert(0, (pipeline, _add_missed_deletes))
        writers = [one for one in neighbours if name in one.destinations]
        if writers and before_captures and settings.policy == "state":
            steps[:0] = [(one, _add_deletes) for one in (pipeline, *writers)]
        for whose, step in steps:
            after: str | None = ""
            while after is not None:
                with store.write(commit=not dry_run) as transaction:
                    if dry_run:
                        add_rows(transaction, [pipeline.name], [name])
                    lock_processor(transaction, pipeline.name)
                    [outbox] = open_outboxes(transaction, {name: settings})
                    commit = Commit(transaction, whose, options, stats)
                    after = step(commit, outbox, settings, after)
                    commit.flush_state()


def follow_outdated(
    store: Store, pipeline: Pipeline, options: Options, stats: RunStats, *, of_all: bool
) -> None:
    """Sends each record as it stands where a reprocessing has left an older output of it.

    Its newest capture may have gone first, with somebody else's erasure or by pruning. Unless the
    run was `of_all` captures, a newest output that is still stored was just not asked for.
    """
    for name, outdated in list(stats.outdated.items()):
        settings, ids = pipeline.destinations[name], sorted(outdated)
        for at in () if settings.send == "first" else range(0, len(ids), _PAGE):
            with store.write() as transaction:
                lock_processor(transaction, pipeline.name)
                [outbox] = open_outboxes(transaction, {name: settings})
                commit = Commit(transaction, pipeline, options, stats)
                router = event_router(settings)(commit, outbox, settings)
                records = commit.records.load(some := ids[at : at + _PAGE])
                router.watermarks.load(event_key(pipeline.name, id) for id in some)
                gone = commit.pruned_in(records.rows.values())
                newest = {id: row.layers[0] for id, row in records.rows.items() if row.layers}
                owed = (id for id, one in newest.items() if of_all or one.rank.capture_id in gone)
                outputs = [one for id in owed if (one := _as_it_stands(records, id))]
                _send(router, outputs, only_if_behind=True)


def _as_it_stands(records: Records, id: str) -> RankedOutput | None:
    """None if it is erased."""
    if records.shown[id]:
        return RankedOutput.whole(id, records)
    row = records.rows[id]
    newest, delete = row.layers[0], Output(id, {}, deleted=True)
    return RankedOutput(delete, newest.rank, None, newest.event_type) if row.deleted else None


def _count_pruned(store: Store, processor: str, stats: RunStats) -> None:
    """The records that an edit of their processor can no longer reach."""
    kept = select(func.count()).select_from(tables.records).filter_by(processor=processor)
    kept = kept.where(tables.records.c.data.is_not(None), _IS_PRUNED)
    with store.read() as transaction:
        if count := transaction.run(kept).scalar():
            stats.places[RECORDS_TABLE]["pruned"] = count


def _may_have_pruned(store: Store, processor: str) -> bool:
    """False if each record is made of one output, whose capture is stored."""
    others = select(tables.records.c.id).filter_by(processor=processor)
    others = others.where(tables.records.c.layers.is_not(None) | _IS_PRUNED | _MAY_BE_SPARED)
    with store.read(within=300) as transaction:
        return bool(transaction.run(others.limit(1)).first())


def _steps(pipeline: Pipeline, name: str, options: Options) -> tuple[list[_Step], list[_Step]]:
    """Those to take before the stored captures, and those after."""
    if pipeline.destinations[name].policy == "events":
        return ([_send_beginnings], [_send_records]) if options.to or options.resend else ([], [])
    first: list[_Step] = [_resend_rows] if options.resend else []
    if not (needs_capture := pipeline.needs_capture(name)):
        first.append(_fill_table)
    if (table := as_table(pipeline.destinations[name])) and table.on_key_change == "move":
        first.append(_move_left_rows)
    return first, [_count_rowless] if needs_capture else []


def _resend_rows(commit: Commit, outbox: Outbox, settings: Destination, after: str) -> str | None:
    """The rows that this processor wrote, and that none of its stored captures has resent."""
    router = StateRouter(commit, outbox, settings)
    keys = router.state.load_page(after, _PAGE)
    pruned = commit.pruned_in(router.state.rows.values())
    for key, row in router.state.rows.items():
        kind = Kind.DELETE if row.deleted else Kind.UPSERT
        written = [*row.marks, *(one for one in row.layers if one.kind is kind)]
        mine = [one for one in written if one.processor == commit.processor and row.shows(one)]
        if mine and all(layer.rank.capture_id in pruned for layer in mine):
            queue_row(outbox, router.table, key, row)
            router.counts[REBUILT] += 1
    router.flush()
    return keys[-1] if keys else None


def _add_deletes(commit: Commit, outbox: Outbox, settings: Destination, after: str) -> str | None:
    """Adds to a shared table's state the deletes of one of its writers that it has never had.

    Otherwise another writer's records would bring back a row that this one has deleted.
    """
    router = StateRouter(commit, outbox, settings)
    records, last, _ = _load_records(commit, after)
    deletes = [
        RankedOutput(Output(id, {}, deleted=True), layer.rank, None, layer.event_type)
        for id, row in records.rows.items()
        if (layer := row.layers[-1]).kind is Kind.DELETE
    ]
    for ranked in deletes:
        router.offer_kept(ranked)
    passing = [one for one in deletes if router.name not in one.output.filtered_by]
    plans = [plan for plan in router.plans_for(passing) if plan.key]
    plans = [] if router.table.deletes_undecided else plans
    router.load(plans)
    for plan in plans:
        row = router.state.rows[plan.key]
        if not (row.find(commit.processor, plan.ranked.rank) or row.newest_of(commit.processor)):
            router.state.add(plan.key, layer := router.layer_for(plan))
            if row.shows(layer):
                queue_layer(outbox, router.table, plan.key, layer, 0)
                _count(router, plan.ranked, None)
    router.flush()
    return last


def _add_missed_deletes(
    commit: Commit, outbox: Outbox, settings: Destination, after: str
) -> str | None:
    """Those that came while the table was out of the config, and whose captures are pruned."""
    router = StateRouter(commit, outbox, settings)
    records, last, pruned = _load_records(commit, after)
    state = router.state.load((), records.were_deleted)
    for id in sorted(records.were_deleted) if router.table.takes_deletes else ():
        newest = records.rows[id].layers[0]
        for key in state.missed_by(newest) if newest in pruned else ():
            router.add_missed_delete(key, newest)
            _count(router, RankedOutput(Output(id, {}), newest.rank, None, None), None)
    router.flush()
    return last


def _move_left_rows(
    commit: Commit, outbox: Outbox, settings: Destination, after: str
) -> str | None:
    router, left = StateRouter(commit, outbox, settings), tables.left_rows
    page = select(left.c.key, left.c.record_id).filter_by(target=router.state.target)
    page = page.where(left.c.key > after).filter_by(processor=commit.processor)
    rows = commit.transaction.run(page.order_by(left.c.key).limit(_PAGE)).all()
    if moved := router.key_changes.move_left_rows({id for _, id in rows}):
        router.counts["changed"] += moved
    router.flush()
    return rows[-1].key if rows else None


def _fill_table(commit: Commit, outbox: Outbox, settings: Destination, after: str) -> str | None:
    """Adds to the table's state the pruned outputs that it has never been given."""
    router = StateRouter(commit, outbox, settings)
    records, last, pruned = _load_records(commit, after)
    outputs = {
        id: [
            RankedOutput.kept(id, layer, row)
            for layer in reversed(row.layers)
            if layer.kind is Kind.UPSERT and layer in pruned
        ]
        for id, row in records.rows.items()
    }
    plans = _plan(router, [ranked for some in outputs.values() for ranked in some])
    router.load(plans)
    due = {}
    for plan in (plan for plan in plans if admits(router, plan)):
        row = router.state.rows[plan.key]
        there = row.find(commit.processor, plan.ranked.rank)
        if plan.action == "delete":  # the record fails `when`
            if not row.is_gone and row.newest_of(commit.processor):
                router.state.add(plan.key, layer := router.layer_for(plan))
                if row.shows(layer):
                    due[plan.key] = plan
        elif all(layer.json is None for layer in there):
            # A row from before format 0002 is in the table, though its values were not kept.
            router.state.change(plan.key).withdraw(there.__contains__)
            layer, newest = router.layer_for(plan), records.rows[plan.ranked.output.id].layers[0]
            if router.holders.moves and layer.rank == newest.rank:  # it may take another's key
                plan.ranked.is_newest = True
                router.take_over(plan, layer)
                router.hold_key(plan.key, layer)
            else:
                router.state.add(plan.key, layer)
            if row.shows(layer) and (commit.options.resend or not there):
                due[plan.key] = plan
        elif _gains_fields(router, plan, there):
            due[plan.key] = plan
    for key, plan in due.items():
        queue_row(outbox, router.table, key, router.state.rows[key])
        values = router.state.rows[key].values()
        _count(router, plan.ranked, exact_json.dumps(values) if values else None)
    router.flush()
    return last


def _gains_fields(router: StateRouter, plan: PlannedDelivery, there: list[Layer]) -> bool:
    """Gives a pruned output the fields that its destination's map has gained since."""
    own = [one for one in there if one.destination == router.name and one.kind is Kind.UPSERT]
    row = router.state.rows[plan.key]
    if router.settings.map is None or not own:
        return False
    if gained := row.unset(router.layer_for(plan).fields):
        router.state.change(plan.key)
        own[0].set_fields(own[0].fields | gained)
    return bool(gained) and row.shows(own[0])


def _count_rowless(commit: Commit, outbox: Outbox, settings: Destination, after: str) -> str | None:
    """In place of filling a table whose `when` or `map` needs the captures."""
    router = StateRouter(commit, outbox, settings)
    records, last, pruned = _load_records(commit, after)
    ids = [id for id, row in records.rows.items() if records.shown[id] and row.layers[0] in pruned]
    state = router.state.load((), ids)
    gone = commit.pruned_in(state.rows.values())

    def has_row(id: str) -> bool:
        """Not if only a stored capture's older output has written it."""
        newest, keys = records.rows[id].layers[0].rank, state.written_by(commit.processor, id)
        written = filter(None, (state.rows[key].newest_of(commit.processor) for key in keys))
        return any(
            one.rank.capture_id in gone or not newest.newer_than(one.rank) for one in written
        )

    _report_needs_capture(router, sum(not has_row(id) for id in ids))
    return last


def _send_records(commit: Commit, outbox: Outbox, settings: Destination, after: str) -> str | None:
    """Sends each record whose newest output is pruned, as it stands, unless that has been sent."""
    router = event_router(settings)(commit, outbox, settings)
    records, last, pruned = _load_records(commit, after)
    router.watermarks.load(event_key(commit.processor, id) for id in records.rows)
    outputs: list[RankedOutput] = []
    for id, row in records.rows.items():
        newest, mark = row.layers[0], router.watermarks.get(event_key(commit.processor, id))
        owed = commit.options.resend or not mark or newest.rank.newer_than(mark.rank)
        if owed and newest in pruned and (records.shown[id] or mark):
            outputs += filter(None, [_as_it_stands(records, id)])
    _send(router, outputs)
    return last


def _send_beginnings(
    commit: Commit, outbox: Outbox, settings: Destination, after: str
) -> str | None:
    """Sends whole each partial record of which stored captures hold only the later changes."""
    if not commit.pipeline.settings.partial:
        return None
    router = event_router(settings)(commit, outbox, settings)
    records, last, pruned = _load_records(commit, after)
    router.watermarks.load(event_key(commit.processor, id) for id in records.rows)
    outputs = []
    for id, row in records.rows.items():
        owed = commit.options.resend or not router.watermarks.get(event_key(commit.processor, id))
        gone = [one for one in row.layers if one.kind is Kind.UPSERT and one in pruned]
        if owed and gone and row.layers[0] not in gone and (shown := records.shown[id]):
            output = Output(id, exact_json.loads(shown))
            outputs.append(RankedOutput(output, gone[0].rank, shown, gone[0].event_type))
    _send(router, outputs)
    return last


def _send(
    router: EventRouter, outputs: list[RankedOutput], *, only_if_behind: bool = False
) -> None:
    commit, outbox = router.commit, router.outbox
    commit.stats.outdated[router.name].difference_update(one.output.id for one in outputs)
    if commit.pipeline.needs_capture(router.name):
        _report_needs_capture(router, len(outputs))
        return
    for plan in _plan(router, outputs):
        if plan.action == "upsert" and not router.admits(plan):
            continue
        if not (commit.options.resend or router.is_news(plan)):
            continue
        if only_if_behind and router.ends_on(plan):
            continue
        new = NewDelivery(
            processor=commit.processor,
            record_id=plan.ranked.output.id,
            rank=plan.ranked.rank,
            key=plan.key,
            action=plan.action,
            event_type=plan.ranked.event_type,
            payload=plan.payload,
            size=len(plan.payload or ""),
            rebuilt=True,
        )
        router.remember(plan, outbox.enqueue(new))
        _count(router, plan.ranked, plan.payload)
    router.flush()


def _load_records(commit: Commit, after: str) -> tuple[Records, str | None, set[Layer]]:
    """A page of records, the last one's id, and their layers that no stored capture can give."""
    partial = commit.pipeline.settings.partial
    records = Records(commit.transaction, commit.processor, partial=partial)
    ids = records.load_page(after, _PAGE)
    layers = [layer for row in records.rows.values() for layer in row.layers]
    gone = commit.pruned_in(records.rows.values())
    stored = {layer.rank.capture_id for layer in layers} - gone
    spared = spared_in(commit.transaction, commit.processor, stored)
    pruned = {
        layer
        for layer in layers
        if (by := layer.rank.capture_id) in gone or layer.record_id in spared.get(by, ())
    }
    return records, ids[-1] if ids else None, pruned


def _plan(router: Router, outputs: list[RankedOutput]) -> list[PlannedDelivery]:
    for ranked in outputs:
        router.offer_kept(ranked)
    plans = router.plans_for(outputs)
    for plan in plans:
        if plan.error and not plan.ranked.output.unmatched:
            router.counts[NOT_REBUILT] += 1
            router.commit.stats.note_error(plan.error)
    return [plan for plan in plans if not plan.error]


def _count(router: Router, ranked: RankedOutput, payload: str | None) -> None:
    router.counts[REBUILT] += 1
    router.commit.changed(router.name, ranked.rank.capture_id, ranked.output.id, None, payload)


def _report_needs_capture(router: Router, count: int) -> None:
    if count:
        router.counts[NOT_REBUILT] += count
        router.commit.stats.note_error(
            f"The when or map of {router.name} reads the request, and these records' captures "
            "are no longer stored. Have it read only the output's fields, or fetch the records "
            "again.",
            count,
        )
