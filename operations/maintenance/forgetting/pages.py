"""Finds which items of a stored page gave which records.

A record's position counts the records before it, of which an item may give any number. So each
job notes the `records` that it ran with, which still serves once its processor has left the config.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import chain, product

from sqlalchemy import exists, select, union

from capture.tables import captures, inbox
from forebay import exact_json
from forebay.bulk import among
from forebay.database import Store, Transaction
from forebay.errors import ConfigError
from operations.maintenance.forgetting.reading import records_in
from processors.delivery.rows import DeliveryRow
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
_JOBS = select(jobs.c.processor, jobs.c.selectors, _HAS_POSITIONS)


@dataclass
class Items:
    """Some items of one page."""

    counts: dict[int, dict[str, int]]  # for each by its place, the records that a selector finds
    positions: dict[str, set[int]]  # of those records, by processor
    # The same in all runs, since a delivery keeps the position that it was made from.
    sent_from: dict[str, set[int]]

    def of(self, processor: str) -> set[int]:
        return self.positions.get(processor, set())

    def gave(self, delivery: DeliveryRow) -> bool:
        return delivery.position in self.sent_from.get(delivery.processor, ())


def items_at(
    plan: Plan,
    store: Store,
    page: str,
    positions: Mapping[str, Collection[int]],
    *,
    earlier: Mapping[str, Collection[int]] | None = None,
    places: Collection[int] = (),
) -> Items | None:
    """Those that gave these processors the records at these positions, and those at `places`.

    `earlier` positions may be of any run. None if it cannot be told how the page was read.
    """
    with store.read() as transaction:
        source = transaction.run(select(captures.c.source).filter_by(id=page)).scalar() or ""
        rows = transaction.run(_JOBS.where(jobs.c.capture_id == page)).all()
    selectors: dict[str, list[str]] = {}
    for name, noted, has_positions in rows:
        if noted:
            selectors[name] = exact_json.loads(noted)
        elif settings := plan.processors_of(source).get(name):  # release 0.2 noted none
            selectors[name] = [settings.records or ""]
        elif has_positions or positions.get(name):
            return None
    try:
        every = set(chain(*selectors.values()))
        place_of = {selector: _places(plan, store, source, page, selector) for selector in every}
    except ConfigError:  # the source or a lookup has left the config
        return None
    wanted = set(places)
    for name, its in selectors.items():
        asked = [(its[-1], at) for at in positions.get(name, ())]
        asked += product(its, (earlier or {}).get(name, ()))
        wanted.update(place_of[selector][at] for selector, at in asked if at in place_of[selector])
    sizes = {selector: Counter(found.values()) for selector, found in place_of.items()}
    held = {
        selector: {at for at, place in found.items() if place in wanted}
        for selector, found in place_of.items()
    }
    return Items(
        {place: {selector: size[place] for selector, size in sizes.items()} for place in wanted},
        {name: held[its[-1]] for name, its in selectors.items()},
        {name: {at for one in its for at in held[one]} for name, its in selectors.items()},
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
