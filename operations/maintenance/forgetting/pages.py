"""Finds which items of a stored page gave which records."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from sqlalchemy import exists, select, union

from capture.tables import captures, inbox
from forebay.bulk import among
from forebay.database import Store, Transaction
from forebay.errors import ConfigError
from operations.maintenance.forgetting.reading import records_in
from processors.delivery.rows import DeliveryRow
from processors.jobs.queue import IS_NEW
from processors.jobs.readings import Reading, readings_of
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
_JOBS = select(jobs.c.processor, jobs.c.readings, _HAS_POSITIONS)


@dataclass
class Items:
    """Some items of one page."""

    counts: dict[int, dict[str, int]]  # for each by its place, the records that a selector finds
    positions: dict[str, set[int]]  # of those records, by processor
    # By processor, and position and id under an earlier selector: whether one of these gave it.
    earlier: dict[tuple[str, int, str], bool]

    def of(self, processor: str) -> set[int]:
        return self.positions.get(processor, set())

    def ever_of(self, processor: str) -> set[int]:
        """Also under an earlier selector, though another item's record may be there by now."""
        earlier = (at for (by, at, _), gave in self.earlier.items() if gave and by == processor)
        return self.of(processor).union(earlier)

    def gave(self, processor: str, position: int, id: str) -> bool:
        return self.earlier.get((processor, position, id), position in self.of(processor))

    def sent(self, delivery: DeliveryRow) -> bool:
        return self.gave(delivery.processor, delivery.position, delivery.record_id)


def items_at(
    plan: Plan,
    store: Store,
    page: str,
    positions: Mapping[str, Collection[int]],
    *,
    unlisted: Collection[tuple[str, int, str]] = (),
    places: Collection[int] = (),
) -> Items | None:
    """Those that gave these processors the records at these positions, and those at `places`.

    `unlisted` are records that only an earlier run gave, each as its processor, position and id.
    None if it cannot be told how the page was read.
    """
    with store.read() as transaction:
        source = transaction.run(select(captures.c.source).filter_by(id=page)).scalar() or ""
        rows = transaction.run(_JOBS.where(jobs.c.capture_id == page)).all()
    readings: dict[str, list[Reading]] = {}
    for name, noted, has_positions in rows:
        if noted:
            readings[name] = readings_of(noted)
        elif settings := plan.processors_of(source).get(name):
            readings[name] = [Reading(settings.records or "")]
        elif has_positions or positions.get(name):
            return None
    try:
        selectors = {one.selector for its in readings.values() for one in its}
        place_of = {one: _places(plan, store, source, page, one) for one in selectors}
    except ConfigError:  # the source or a lookup has left the config
        return None
    latest = {name: place_of[its[-1].selector] for name, its in readings.items()}
    earlier = {
        (name, at, id): place_of[one.selector].get(at)
        for name, its in readings.items()
        for one in its
        for at, id in one.gave
    }
    found = [latest.get(name, {}).get(at) for name, some in positions.items() for at in some]
    found += [earlier.get(one, latest.get(one[0], {}).get(one[1])) for one in unlisted]
    wanted = {place for place in (*places, *found) if place is not None}
    sizes = {selector: Counter(its.values()) for selector, its in place_of.items()}
    return Items(
        {place: {selector: size[place] for selector, size in sizes.items()} for place in wanted},
        {name: {at for at in its if its[at] in wanted} for name, its in latest.items()},
        {record: place in wanted for record, place in earlier.items()},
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
