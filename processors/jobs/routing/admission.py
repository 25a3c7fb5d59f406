"""Where a delete goes in a table, and a partial update that `when` cannot judge."""

from msgspec.structs import replace

from forebay import exact_json
from forebay.errors import DataError
from processors.delivery.policies.state import queue_row
from processors.destinations.sql import row_keys
from processors.jobs.context import RankedOutput
from processors.jobs.queue import Job
from processors.jobs.routing.planned import EarlierDeliveries, PlannedDelivery
from processors.jobs.routing.table import TableRouter
from processors.state.merging import Kind, Layer, MergedRow


def admits(
    router: TableRouter, plan: PlannedDelivery, earlier: EarlierDeliveries | None = None
) -> bool:
    """An update that `when` cannot judge goes only where its id has a row, or had one then."""
    output, rank = plan.ranked.output, plan.ranked.rank
    if router.name not in output.filtered_by:
        return True
    if earlier and any(row.rank.arrival == rank.arrival for row in earlier.rows):
        return True
    rows = {
        key: router.state.rows[key] for key in router.state.written_by(router.processor, output.id)
    }
    return any(
        row.find(router.processor, rank)
        or not (row.is_gone or (earlier and _began_after(router, key, plan)))
        for key, row in rows.items()
    )


def rows_to_delete(
    router: TableRouter, job: Job, plan: PlannedDelivery, earlier: EarlierDeliveries
) -> list[PlannedDelivery]:
    """A delete goes to the rows that its id wrote. Elsewhere it must pass, and name its row."""
    id, rank = plan.ranked.output.id, plan.ranked.rank
    passes = router.name not in plan.ranked.output.filtered_by
    keys = set(router.state.written_by(router.processor, id))
    if job.generation and not passes:  # a row that the id has written since does not count
        keys = {key for key in keys if not _began_after(router, key, plan)}
    for row in earlier.rows:  # another id may have the row by now
        if row.action == "delete" and row.record_id == id and row.key:
            layers = router.state.rows[row.key].layers
            deletes = (one for one in layers if one.kind in (Kind.DELETE, Kind.MARK))
            if any(not rank.newer_than(one.rank) for one in deletes):
                keys.add(row.key)
    output = plan.ranked.output
    if plan.error and (
        router.name in output.unmatched or output.absorbed_by or router.holders.moves
    ):
        passes = False  # an id that may never have belonged here need not have a key
    if not (keys or passes):
        router.counts["filtered"] += 1
    elif not keys:
        holder = router.state.rows[plan.key].newest_of(router.processor)
        is_anothers = holder and not router.spells(holder.record_id, plan.key)
        if is_anothers and router.spells(id, plan.key):  # its id is the key of another's row
            return [replace(plan, key="", error=row_keys.unknown_row(router.table, id))]
        keys = {plan.key}
    if keys == {""}:
        return [plan]
    if job.capture.page and job.capture.page.is_erasure:
        keys = {key for key in keys if not _has_others_values(router, key, id)}
    try:
        router.table.check_deletes()
    except DataError as error:
        return [replace(plan, key="", error=str(error))] if keys else []
    sets = router.layer_for(plan).fields
    payloads = {key: exact_json.dumps(row_keys.fields_of(router.table, key) | sets) for key in keys}
    return [PlannedDelivery(plan.ranked, "delete", key, payloads[key]) for key in sorted(keys)]


def note_unmatched(router: TableRouter, plans: list[PlannedDelivery]) -> None:
    """Finds the late outputs whose record has since failed `when`, with another key or none.

    That newer output deleted no row under the late one's key, so the state would let the late one
    in. It is therefore noted as the late one's tombstone.
    """
    upserts = [plan for plan in plans if plan.action == "upsert"]
    records = router.commit.records.load(plan.ranked.output.id for plan in upserts)
    for plan in upserts:
        id = plan.ranked.output.id
        newest = next(iter(records.rows[id].layers), None)
        if newest and newest.kind is Kind.UPSERT and newest.rank.newer_than(plan.ranked.rank):
            kept = RankedOutput.kept(id, newest, records.rows[id])
            router.offer_kept(kept)
            if kept.output.unmatched and router.plan(kept).key != plan.key:
                router.unmatched[plan.ranked.rank.arrival] = replace(newest, kind=Kind.DELETE)


def catch_up(
    router: TableRouter, plan: PlannedDelivery, record: MergedRow, others: list[Layer]
) -> None:
    """Writes the updates that `when` could not judge, and that came before there was a row."""
    row = router.state.rows[plan.key]
    for other in others:
        if other.kind is not Kind.UPSERT or row.find(router.processor, other.rank):
            continue
        kept = RankedOutput.kept(plan.ranked.output.id, other, record)
        router.offer_kept(kept)
        if router.name not in kept.output.filtered_by:
            continue
        [update] = router.plans_for([kept])
        if update.key == plan.key:
            router.state.add(plan.key, layer := router.layer_for(update))
            if row.shows(layer):
                queue_row(router.outbox, router.table, plan.key, row)


def _has_others_values(router: TableRouter, key: str, id: str) -> bool:
    """Another processor's, which may be another person's. `forget` names such rows.

    But where the key is this id, another thing has only been added to its row, as a badge is.
    """
    row, others = router.state.rows[key], router.commit.registered - {router.processor}
    theirs = [one for one in row.layers if one.kind is Kind.UPSERT and one.processor in others]
    if router.spells(id, key):
        theirs = [one for one in theirs if one.record_id in ("", id)]
    return any(map(row.shows, theirs))


def _began_after(router: TableRouter, key: str, plan: PlannedDelivery) -> bool:
    mine = (one for one in router.state.rows[key].layers if one.processor == router.processor)
    return all(layer.rank.arrival > plan.ranked.rank.arrival for layer in mine)
