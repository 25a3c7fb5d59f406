"""Finds the items of a page that equal their records and rows, and so need write nothing."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence

from processors.jobs.context import Commit, RankedOutput
from processors.jobs.queue import Job
from processors.jobs.routing.base import Router
from processors.jobs.stats import RECORDS_TABLE
from processors.rank import Rank, is_own, version_of
from processors.state.sightings import Item
from processors.tables import Outcome


def find_unchanged(
    commit: Commit,
    batch: list[Job],
    waiting_ids: Collection[str],
    routers: Callable[[], Sequence[Router]],
) -> dict[str, dict[int, Item]]:
    """By capture and position. Any item in doubt is left to be merged like other outputs."""
    pages = [job for job in batch if job.capture.is_snapshot and not job.generation]
    items = [item for job in pages for item in _equal_to_records(commit, job)]
    if not items:
        return {}
    # Another record with the id may change it first, or have the item wait its turn.
    results = [result for job in batch for result in job.results]
    uses = Counter([one.id for result in results for one in result.outputs])
    uses.update(waiting_ids)
    uses.update([result.id for result in results if result.error and result.id])
    items = [item for item in items if uses[item.output.id] == 1]
    for router in routers():
        items = router.without_effect(items)
    for router in routers():
        if count := sum(router.name in item.output.payloads for item in items):
            router.counts["unchanged"] += count
    if items:
        commit.stats.records[Outcome.DUPLICATE] += len(items)
        commit.stats.places[RECORDS_TABLE]["unchanged"] += len(items)
    found: dict[str, dict[int, Item]] = {job.capture.id: {} for job in pages}
    for item in items:
        assert item.earlier
        version, capture_id, position, _ = item.rank
        found[capture_id][position] = Item(
            position=position,
            id=item.output.id,
            version=version.stored if version else None,
            event_type=item.event_type,
            held=item.earlier.capture_id,
        )
    return found


def _equal_to_records(commit: Commit, job: Job) -> list[RankedOutput]:
    """Each with its record's rank as `earlier`. Only the time of the read may be newer."""
    rows, timed, capture_id = commit.records.rows, commit.pipeline.times_reads, job.capture.id
    equal = []
    for result in job.results:
        if len(result.outputs) != 1:
            continue
        [output] = result.outputs
        if output.deleted or output.anonymous or not (layers := rows[output.id].layers):
            continue
        held = layers[0]
        if held.json != output.as_json() or held.event_type != result.event_type:
            continue
        rank = Rank(version_of(result.version), capture_id, result.position, 0)
        same_version = rank.version == held.rank.version or (timed and is_own(held.rank.version))
        if same_version and rank.newer_than(held.rank):
            equal.append(RankedOutput(output, rank, held.json, held.event_type, held.rank))
    return equal
