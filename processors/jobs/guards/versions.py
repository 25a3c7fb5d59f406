"""Refuses a version that is the newer of two as a number, and the older as a Unix time."""

from collections.abc import Mapping
from typing import Any

from processors.jobs.context import Commit
from processors.jobs.queue import Job
from processors.rank import Version, ambiguity, load_version


def refuse_ambiguous_versions(commit: Commit, batch: list[Job], stored: Mapping[str, Any]) -> None:
    versioned = [(job, one) for job in batch for one in job.results if one.version is not None]
    if not versioned or commit.options.reset_versions:
        return
    newest: dict[str, Version | None] = {}  # by id, among this batch's
    for job, result in versioned:
        if not result.outputs:
            continue
        id = result.outputs[0].id
        record, held = stored[id], None
        # A rerun may be mending versions, so it is not judged by those that it has yet to reach.
        if record and not (job.generation and record.capture_id >= job.capture.id):
            held = record.version
        version, earlier = result.version, newest.get(id)
        is_known = held is None or (version and version.stored == held)  # as for most pulled items
        if (earlier or not is_known) and (why := ambiguity(version, [load_version(held), earlier])):
            result.refuse(why)
        else:
            newest[id] = version
