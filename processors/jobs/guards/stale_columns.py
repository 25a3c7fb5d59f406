"""Notices a field that no item of a list has any more, where it fills a column with no map.

If a few items had it, they have emptied it, and `OmittedFields` clears their columns. If many had,
the sender may have renamed it, so it is reported as gone and nothing is cleared.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import select

from capture.tables import captures
from forebay import exact_json
from forebay.bulk import among
from processors.jobs.context import Commit
from processors.jobs.queue import Job
from processors.results import Result
from processors.state.profiles import FEW, Profile
from processors.state.sightings import of_captures

_STORED = select(captures.c.id).where(among(captures.c.id, "ids"))


def note_stale_columns(
    commit: Commit, profile: Profile, records: list[tuple[Job, Result]], stored: Mapping[str, Any]
) -> None:
    """Only values that the same pull gave count, since a webhook or another list may have more."""
    pages = {job.capture.id: job.capture.page for job, _ in records if not job.generation}
    pulls = {id: page.pull for id, page in pages.items() if page and id in commit.listed_fields}
    if not pulls:
        return
    listed = set[str]().union(*(commit.listed_fields[page] for page in pulls))
    if commit.pipeline.settings.drift != "ignore":  # some items may have it, as in mid-rename
        for page in pulls:
            commit.listed_fields[page] -= {name for name in listed if profile.is_gone(name)}
    unlisted = filter(commit.pipeline.mapped.fills_column, profile.fields.keys() - listed)
    if not (fields := [name for name in unlisted if not profile.is_gone(name)]):
        return
    items = [result for job, result in records if job.capture.id in pulls and result.outputs]
    if not (values := _values_lost(items, stored, fields)):
        return
    ids = {id for _, id in values}
    its_own = {
        page.capture_id
        for page in of_captures(commit.transaction, ids)
        if page.pull in pulls.values()
    }
    # A record that has outlived its capture has most likely been listed unchanged ever since.
    pruned = ids.difference(commit.transaction.run(_STORED, ids=ids).scalars())
    lost = Counter[str]()
    for (name, id), count in values.items():
        lost[name] += count * (id in its_own or id in pruned)
    profile.note_gone((name for name in lost if lost[name] > FEW), min(pulls))
    emptied = {name for name, id in values if id in its_own and lost[name] <= FEW}
    for page in pulls:
        commit.listed_fields[page] |= emptied


def _values_lost(
    items: list[Result], stored: Mapping[str, Any], fields: Collection[str]
) -> Counter[tuple[str, str]]:
    """How many their records have, by field and by the capture that gave them."""
    values = Counter[tuple[str, str]]()
    for item in items:
        row = stored[item.outputs[0].id]
        if row and row.data and row.data != item.outputs[0].as_json():
            before = exact_json.loads(row.data)
            names = fields if isinstance(before, dict) else ()
            values.update((name, row.capture_id) for name in names if before.get(name) is not None)
    return values
