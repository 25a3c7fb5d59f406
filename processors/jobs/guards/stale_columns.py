"""Decides which absent fields a listed item may clear, where they fill columns with no map.

If a few items have lost a field of their list, they have emptied it, and `OmittedFields` clears
their columns. If many have and none keeps it, the sender may have renamed it. It is then reported
as gone, and nothing is cleared until a person accepts that.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping
from itertools import groupby
from typing import Any, NamedTuple

from forebay import exact_json
from processors.destinations.sql.names import name_digest
from processors.jobs.context import Commit
from processors.jobs.queue import Job
from processors.results import Output, Result
from processors.state.listed_fields import learn_listed_fields
from processors.state.profiles import FEW, Profile


class _Page(NamedTuple):
    id: str
    pull: str
    is_rerun: bool
    items: list[Output]


def note_stale_columns(
    commit: Commit, profile: Profile, records: list[tuple[Job, Result]], stored: Mapping[str, Any]
) -> None:
    """Fills in `Commit.clearable` for the pages of these records, which are of one event type."""
    pages = _pages_of(records)
    if not pages:
        return
    names: dict[str, set[str]] = defaultdict(set)  # by pull
    for page in pages:
        names[page.pull].update(*(one.data for one in page.items if isinstance(one.data, dict)))
    known = learn_listed_fields(commit.transaction, commit.processor, names)
    lost = Counter[str]()
    for page in pages:
        unlisted = known[page.pull].difference(map(name_digest, names[page.pull]))
        if unlisted and not page.is_rerun:
            lost.update(_values_lost(page.items, stored, unlisted))
    profile.note_gone((name for name in lost if lost[name] > FEW), pages[0].id)
    is_watched = commit.pipeline.settings.drift != "ignore"
    gone = {name_digest(name) for name, one in profile.fields.items() if is_watched and one.gone}
    for page in pages:
        commit.clearable[page.id] = commit.clearable.get(page.id, known[page.pull]) - gone


def _pages_of(records: list[tuple[Job, Result]]) -> list[_Page]:
    pages = []
    for id, some in groupby(records, lambda one: one[0].capture.id):
        (job, first), *others = some
        if job.capture.is_listing and job.capture.page:
            items = [*first.outputs, *(one for _, result in others for one in result.outputs)]
            pages.append(_Page(id, job.capture.page.pull or "", bool(job.generation), items))
    return pages


def _values_lost(
    items: Iterable[Output], stored: Mapping[str, Any], digests: Container[str]
) -> Iterable[str]:
    """The name of each such field that one of their records has a value for."""
    for item in items:
        row = stored[item.id]
        if row and row.data and row.data != item.as_json():
            before = exact_json.loads(row.data)
            for name, value in before.items() if isinstance(before, dict) else ():
                if value is not None and name_digest(name) in digests:
                    yield name
