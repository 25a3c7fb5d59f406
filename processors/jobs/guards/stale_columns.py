"""Decides which absent fields a listed item may clear, where they fill columns with no map.

If a few items have lost a field of their list, they have emptied it, and `OmittedFields` clears
their columns. If many have, with none between that keeps it, the sender may have dropped it. It is
then reported as gone, and nothing more is cleared until it is back or a person accepts that.
"""

from collections import defaultdict
from collections.abc import Container, Mapping
from contextlib import suppress
from typing import Any

from forebay import exact_json
from forebay.errors import DataError
from processors.destinations.sql import as_table
from processors.destinations.sql.changes import with_own_lines
from processors.destinations.sql.names import name_digest
from processors.jobs.context import Commit
from processors.jobs.queue import Job
from processors.results import Output, Result
from processors.state.listed_fields import ListedFields
from processors.state.profiles import Profile


def note_stale_columns(
    commit: Commit,
    profile: Profile,
    lists: ListedFields,
    records: list[tuple[Job, Result]],
    stored: Mapping[str, Any],
) -> None:
    """Fills in `Commit.clearable` for the pages of these records, which are of one event type."""
    by_pull: dict[str, list[tuple[Job, Output]]] = defaultdict(list)
    for job, result in records:
        if (page := job.capture.page) and page.pull and page.kind == "state" and result.outputs:
            by_pull[page.pull].append((job, result.outputs[0]))
    for pull, items in by_pull.items():
        # A rerun says nothing about what the list has now.
        new = [item for job, item in items if not job.generation and isinstance(item.data, dict)]
        known = lists.learn(pull, names := _names_in(commit, new))
        dropped = lists.dropped()
        unread = names - commit.pipeline.mapped.depended_on
        profile.note_back(name for name in unread if name_digest(name) not in dropped)
        pages = sorted({job.capture.id for job, _ in items})
        if unlisted := known.difference(map(name_digest, names)):
            for name, ids in _values_lost(new, stored, unlisted).items():
                if lists.note_lost(pull, name, ids):
                    profile.note_dropped(name, pages[0])
        gone = _gone(commit, profile, lists.dropped(pull))
        for id in pages:
            commit.clearable[id] = commit.clearable.get(id, known) - gone


def _gone(commit: Commit, profile: Profile, dropped: set[str]) -> set[str]:
    """The digests of those that may clear nothing, with the lines inside such an object."""
    if commit.pipeline.settings.drift == "ignore":
        return set()
    gone = dropped | {name_digest(path) for path, one in profile.fields.items() if one.gone}
    read = commit.pipeline.mapped.outputs
    return gone | {name_digest(at) for at in read if name_digest(at.partition(".")[0]) in gone}


def _names_in(commit: Commit, items: list[Output]) -> set[str]:
    """Lines inside an object count as a field of their own, as in a table's state."""
    names = set[str]().union(*(item.data for item in items))
    for table in filter(None, map(as_table, commit.pipeline.destinations.values())):
        if table.map is None and table.nests_lines:
            for item in items:
                with suppress(DataError):  # a cut list, which routing refuses
                    names.update(with_own_lines(table, item.data))
    return names


def _values_lost(
    items: list[Output], stored: Mapping[str, Any], digests: Container[str]
) -> dict[str, set[str]]:
    """By the name of each such field, the ids of their records that have a value for it."""
    lost = defaultdict(set)
    for item in items:
        row = stored[item.id]
        if row and row.data and row.data != item.as_json():
            before = exact_json.loads(row.data)
            for name, value in before.items() if isinstance(before, dict) else ():
                if value is not None and name_digest(name) in digests:
                    lost[name].add(item.id)
    return lost
