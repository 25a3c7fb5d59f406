"""Notices a field that a whole list has lost, where it fills a column with no map to name it.

A field that all records had is noticed as it goes. This finds one that only some had.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from forebay import exact_json
from processors.jobs.context import Commit
from processors.jobs.queue import Job
from processors.results import Result
from processors.state.profiles import FEW, Profile
from processors.state.sightings import was_listing


def note_stale_columns(
    commit: Commit, profile: Profile, records: list[tuple[Job, Result]], stored: Mapping[str, Any]
) -> None:
    """Only values that a list gave count, since a webhook may have more fields than any list."""
    pages = {job.capture.id for job, _ in records if not job.generation}
    if not (pages := pages & commit.listed_fields.keys()):
        return
    listed = set().union(*(commit.listed_fields[page] for page in pages))
    unlisted = filter(commit.pipeline.mapped.fills_column, profile.fields.keys() - listed)
    if not (fields := [name for name in unlisted if not profile.is_gone(name)]):
        return
    held = Counter[tuple[str, str]]()  # values, by field and by the capture that gave them
    for job, result in records:
        row = stored[result.outputs[0].id] if job.capture.id in pages and result.outputs else None
        if row and row.data and row.data != result.outputs[0].as_json():
            before = exact_json.loads(row.data)
            names = fields if isinstance(before, dict) else ()
            held.update((name, row.capture_id) for name in names if before.get(name) is not None)
    lists = {id for id in {id for _, id in held} if was_listing(commit.transaction, id)}
    lost = Counter[str]()
    for (name, id), count in held.items():
        lost[name] += count * (id in lists)
    profile.note_gone((name for name in lost if lost[name] > FEW), min(pages))
