"""Finds which items of a stored page gave which records.

A record's position counts the records before it, of which an item may give any number. So each
job notes the `records` that it ran with, which still serves once its processor has left the config.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from sqlalchemy import exists, select, union

from capture.tables import captures, inbox
from forebay.bulk import among
from forebay.database import Store, Transaction
from forebay.errors import ConfigError
from operations.maintenance.forgetting.reading import records_in
from processors.jobs.queue import IS_NEW
from processors.plan import Plan
from processors.results import WHOLE_CAPTURE
from processors.settings import ProcessorSettings
from processors.tables import entries, jobs, replies

_HAS_POSITIONS = exists().where(
    entries.c.capture_id == jobs.c.capture_id,
    entries.c.processor == jobs.c.processor,
    entries.c.position != WHOLE_CAPTURE,
) | exists().where(
    replies.c.capture_id == jobs.c.capture_id, replies.c.processor == jobs.c.processor
)
_JOBS = select(jobs.c.processor, jobs.c.selector, _HAS_POSITIONS)


@dataclass
class Items:
    """Some items of one page."""

    counts: dict[int, dict[str, int]]  # for each by its place, the records that a selector finds
    positions: dict[str, set[int]]  # of those records, by processor

    def of(self, processor: str) -> set[int]:
        return self.positions.get(processor, set())


def items_at(
    plan: Plan,
    store: Store,
    page: str,
    positions: Mapping[str, Collection[int]],
    places: Collection[int] = (),
) -> Items | None:
    """Those that gave these processors the records at these positions, and those at `places`.

    None if it cannot be told how a processor has read the page.
    """
    with store.read() as transaction:
        source = transaction.run(select(captures.c.source).filter_by(id=page)).scalar() or ""
        rows = transaction.run(_JOBS.where(jobs.c.capture_id == page)).all()
    selectors = {}
    for name, selector, has_positions in rows:
        if selector is not None:
            selectors[name] = selector
        elif settings := plan.processors_of(source).get(name):  # release 0.2 noted none
            selectors[name] = settings.records or ""
        elif has_positions or positions.get(name):
            return None
    try:
        place_of = {one: _places(plan, store, source, page, one) for one in {*selectors.values()}}
    except ConfigError:  # the source or a lookup has left the config
        return None
    wanted = set(places)
    for name in selectors.keys() & positions.keys():
        wanted.update(to for at, to in place_of[selectors[name]].items() if at in positions[name])
    sizes = {selector: Counter(found.values()) for selector, found in place_of.items()}
    return Items(
        {place: {selector: size[place] for selector, size in sizes.items()} for place in wanted},
        {
            name: {at for at, place in place_of[selector].items() if place in wanted}
            for name, selector in selectors.items()
        },
    )


def unprocessed(transaction: Transaction, capture_ids: Collection[str]) -> set[str]:
    """Those that a processor has yet to run."""
    untaken = select(inbox.c.capture_id).where(among(inbox.c.capture_id, "ids"))
    new = select(jobs.c.capture_id).where(among(jobs.c.capture_id, "ids"), IS_NEW)
    return set(transaction.run(union(untaken, new), ids=capture_ids).scalars())


def _places(plan: Plan, store: Store, source: str, page: str, selector: str) -> dict[int, int]:
    """By a record's position, the place of its item. An erased item has none."""
    plan.source(source)
    reader = replace(
        plan, processors={"": ProcessorSettings(source=source, records=selector or None)}
    )
    found = records_in(reader, store, "", [page])
    return {one.position: one.item for one in found if one.item is not None}
