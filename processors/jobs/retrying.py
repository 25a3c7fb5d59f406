"""Has a processor run some of its captures' records again, as the retry of a dead letter does."""

from collections.abc import Iterable

from sqlalchemy import case, update

from forebay.database import Transaction
from processors.jobs.queue import Place
from processors.results import HELD_DELETES, RELEASED_BY_RETRY, Reason
from processors.tables import JobState, Outcome, entries, jobs


def run_again(
    transaction: Transaction,
    processor: str,
    places: Iterable[Place],
    *,
    hold_back: bool,
    confirm: bool,
) -> None:
    """The caller has locked the processor. With `confirm`, a held delete goes on its next 404."""
    waiting = {"outcome": Outcome.WAITING, "attempts": 0, "hold_back": hold_back, "letter": None}
    # Its reason stays only to say what a person has agreed to.
    agreed = {reason: reason for reason in RELEASED_BY_RETRY}
    agreed |= dict.fromkeys(HELD_DELETES * confirm, Reason.CONFIRMED)
    waiting |= {"reason": case(agreed, value=entries.c.reason)}
    due = {"state": JobState.WAITING, "retry_at": transaction.now}
    for capture_id, position in places:
        job = {"capture_id": capture_id, "processor": processor}
        transaction.run(update(entries).filter_by(**job, position=position).values(waiting))
        transaction.run(
            update(jobs).filter_by(**job).values(generation=jobs.c.generation + 1, **due)
        )
