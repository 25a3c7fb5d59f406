"""Finds the items of a page that equal their records and rows, and so need write nothing."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from processors.jobs.context import Commit, EqualItem
from processors.jobs.queue import Job
from processors.jobs.routing.base import Router
from processors.jobs.stats import RECORDS_TABLE
from processors.rank import Version, compare, is_own, load_version
from processors.state.sightings import Item


def find_unchanged(
    commit: Commit,
    batch: list[Job],
    stored: Mapping[str, Any],
    waiting_ids: Collection[str],
    routers: Callable[[], Sequence[Router]],
) -> dict[str, dict[int, Item]]:
    """By capture and position. `stored` has their records' rows, as `Records.fetch` gives them.

    Any item in doubt is left to be merged like other outputs.
    """
    pages = [job for job in batch if job.capture.is_snapshot and not job.generation]
    if not (pages and any(stored.values())):
        return {}
    items = [item for job in pages for item in _equal_to_records(commit, job, stored)]
    if not items:
        return {}
    # Another record with the id may change it first, or have the item wait its turn.
    results = [result for job in batch for result in job.results]
    uses = Counter([one.id for result in results for one in result.outputs])
    uses.update([*waiting_ids, *[result.id for result in results if result.error and result.id]])
    if uses.total() > len(uses):
        items = [item for item in items if uses[item.output.id] == 1]
    for router in routers():
        items = router.without_effect(items)
    for router in routers():
        if count := sum([router.name in item.output.payloads for item in items]):
            router.counts["unchanged"] += count
    if items:
        commit.stats.places[RECORDS_TABLE]["unchanged"] += len(items)
    found: dict[str, dict[int, Item]] = {job.capture.id: {} for job in pages}
    for item in items:
        found[item.capture_id][item.noted.position] = item.noted
    return found


def _equal_to_records(commit: Commit, job: Job, stored: Mapping[str, Any]) -> list[EqualItem]:
    """Those that are newer by their arrival, and perhaps by the time of the read, and no more."""
    timed, page = commit.pipeline.times_reads, job.capture.id
    partial, equal = commit.pipeline.settings.partial, []
    for result in job.results:
        if len(result.outputs) != 1 or not (record := stored[result.outputs[0].id]):
            continue
        [output] = result.outputs
        id, held, capture_id, position, _, anonymous, _, event_type, data, layers, _ = record
        if output.deleted or anonymous or (partial and layers) or capture_id >= page:
            continue
        if data != output.as_json() or event_type != result.event_type:
            continue
        text = version.stored if (version := result.version) else None
        if text == held or (timed and _is_read_later(version, load_version(held))):
            item = Item(result.position, id, text, event_type, capture_id)
            equal.append(EqualItem(output, page, item, (held, capture_id, position), bool(layers)))
    return equal


def _is_read_later(read: Version | None, held: Version | None) -> bool:
    return is_own(held) and compare(read, held) >= 0
