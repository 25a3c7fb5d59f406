"""Holds an item that its list also says has been merged into another.

Some APIs go on listing a merged thing, and others go on naming a merge that was undone. Left to
their ranks, the two items would delete and restore the record by their order in the list.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from capture.tables import pulled_among
from forebay.private import private
from processors.jobs.context import Commit
from processors.jobs.queue import Job
from processors.rank import Version, compare, is_own, load_version
from processors.results import Reason
from processors.state.merges import survivors_of
from processors.state.records import Records
from processors.state.sightings import Confirmations


class _Merge(NamedTuple):
    survivor: str
    page: str
    version: Version | None


def hold_listed_former_ids(commit: Commit, batch: list[Job], stored: Mapping[str, Any]) -> None:
    pulled = [job for job in batch if job.capture.is_listing]
    if not pulled:
        return
    merges = dict(_stored_merges(commit, stored))
    for job in pulled:
        given = [(result, one) for result in job.results for one in result.outputs]
        relisted = {one.id for _, one in given if not one.deleted}
        merges = {id: one for id, one in merges.items() if one.survivor not in relisted}
        for result, one in given:
            if one.absorbed_by:
                merges[one.id] = _Merge(one.absorbed_by, job.capture.id, result.version)
        for result, one in given:
            merge = None if one.deleted else merges.get(one.id)
            if not merge or merge.page > job.capture.id:
                continue
            has_own = is_own(merge.version) and not commit.pipeline.times_reads
            if not (has_own and compare(result.version, merge.version) > 0):
                result.refuse(
                    f"The list has it, and also {private(merge.survivor)}, which `replaces` it. If "
                    "the list keeps merged things, mark them with `delete_when`. If the merge "
                    "was undone, mend `replaces` or that record, and pull with --overwrite.",
                    Reason.MERGED,
                )


def _stored_merges(commit: Commit, stored: Mapping[str, Any]) -> Iterator[tuple[str, _Merge]]:
    """Those that a survivor's newest output states, if a pull has brought that."""
    transaction = commit.transaction
    deleted = {id: row for id, row in stored.items() if row and row.deleted}
    survivors = survivors_of(transaction, commit.processor, deleted)
    pulled = pulled_among(transaction, {deleted[id].capture_id for id in survivors}, "state")
    if not pulled:
        return
    rows = Records(transaction, commit.processor, partial=False).load({*survivors.values()}).rows
    Confirmations(transaction, min(pulled), list).apply(rows)  # one may have been listed unchanged
    for id, survivor in survivors.items():
        row, newest = deleted[id], rows[survivor].layers[:1]
        place = row.capture_id, row.position
        if row.capture_id in pulled and any(one.rank.arrival[:2] == place for one in newest):
            yield id, _Merge(survivor, row.capture_id, load_version(row.version))
