"""What a pull's latest run has done to the records, whichever host processed its pages."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from sqlalchemy import bindparam, func, select

from capture.tables import pages as stored_pages
from forebay import exact_json
from forebay.bulk import unindexed
from forebay.clock import first_id_at
from forebay.database import Store, Transaction
from operations.config import Config
from operations.services.pulls.held import held_by_pull, waiting_by_pull
from processors.tables import DEAD_RECORD, entries, pulls, sightings

OLDER = "older than what is stored"
_LAGGING = "behind a recent event"

_ITS_PULL = select(stored_pages.c.pull).where(stored_pages.c.capture_id == entries.c.capture_id)
_DEAD = select(func.count()).where(
    DEAD_RECORD,
    unindexed(entries.c.processor) == bindparam("by"),
    unindexed(entries.c.capture_id) >= bindparam("at"),
    _ITS_PULL.scalar_subquery() == bindparam("pull"),
)


@dataclass(frozen=True)
class Outcome:
    # For each processor that took its items: how many were added, changed, unchanged or dead.
    records: dict[str, Counter[str]]
    deleted: int
    waiting: int  # deletes, for the source's other pulls
    held: dict[str, tuple[int, list[str]]]  # by pull of its source: how many, and why


def outcome_of(config: Config, store: Store, name: str) -> Outcome:
    with store.read() as transaction:
        row = transaction.run(select(pulls).filter_by(name=name)).one()
        takers = config.plan.processors_of(config.plan.pull(name).source)
        found = {one: _effects_of(transaction, row, one) for one in takers}
        records = {one: counts for one, counts in found.items() if counts.total()}
        held = held_by_pull(transaction)
        # This read may be the last to miss the ids that another pull of its source has lost.
        source = config.plan.pull(name).source
        held = {
            one: held[one]
            for one, settings in config.plan.pulls.items()
            if one in held and settings.source == source
        }
        return Outcome(records, row.deleted, waiting_by_pull(transaction).get(name, 0), held)


def _effects_of(transaction: Transaction, pull: Any, processor: str) -> Counter[str]:
    """`pull` is the pull's row."""
    start = first_id_at(pull.started_at or 0)
    pages = select(*sightings.c["capture_id", "added", "changed", "older", "lagging", "ids"])
    pages = pages.filter_by(processor=processor, pull=pull.name)
    counts, listed = Counter(added=0, changed=0, unchanged=0), 0
    for page in transaction.run(pages.where(sightings.c.capture_id >= start)):
        counts.update(added=page.added, changed=page.changed)
        counts.update({OLDER: page.older, _LAGGING: page.lagging})
        listed += len(exact_json.loads(page.ids))
    counts["unchanged"] = max(listed - counts.total(), 0)
    counts["dead"] = transaction.run(_DEAD, by=processor, pull=pull.name, at=start).scalar_one()
    return counts
