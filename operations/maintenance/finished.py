"""Which captures have no work left, and so may be pruned or erased."""

from typing import Any

from sqlalchemy import ColumnElement, exists, select

from capture.tables import captures, inbox
from forebay.bulk import among
from processors.tables import DeliveryState, JobState, bundles, deliveries, entries, is_, jobs

UNFINISHED = ("waiting", "dead")


def has(table: Any, condition: ColumnElement[bool]) -> ColumnElement[bool]:
    return exists().where(table.c.capture_id == captures.c.id, condition).correlate(captures)


# While a letter is dead, what was sent under its key is how `dead retry` knows to hold it back.
_DEAD = deliveries.alias("dead")
_BESIDE_DEAD = exists().where(
    _DEAD.c.destination == deliveries.c.destination,
    _DEAD.c.key == deliveries.c.key,
    is_(_DEAD.c.state, DeliveryState.DEAD),
    _DEAD.c.seq < deliveries.c.seq,
)
# One statement, so that a capture on its way from the inbox to its jobs is seen in one of them.
FINISHED = select(captures.c.id).where(
    among(captures.c.id, "ids"),
    ~(
        has(inbox, inbox.c.source == captures.c.source)
        | has(jobs, jobs.c.state != JobState.DONE)
        | has(entries, entries.c.outcome.in_(UNFINISHED))
        | has(deliveries, deliveries.c.state.in_(UNFINISHED) | _BESIDE_DEAD)
        | has(bundles, bundles.c.due_at.is_not(None))
    ),
)
