"""What the end of an attempt makes of its delivery: done, dead, or due again."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from operator import attrgetter

from msgspec import Struct

from forebay import exact_json
from processors.delivery.breaker import Breaker, Tried
from processors.delivery.outbox import AttemptLog, Outbox
from processors.delivery.rows import DeliveryRow
from processors.destinations.base import Attempt, Delivery, Destination
from processors.tables import LIVE

_KEPT_ATTEMPTS = 50
_LONGEST_BLOCKED_WAIT = 30
_RETRIES_BEFORE_HALVING = 2
_what_is_logged = attrgetter("attempt", "seconds", "row.attempts", "row.history")
_LOST = Attempt("failed", "The worker stopped before it knew the outcome.")


class Claim(Struct, gc=False):
    """A delivery under a lease. Until its attempt is filled in, that counts as lost."""

    row: DeliveryRow
    delivery: Delivery
    attempt: Attempt = _LOST
    seconds: float | None = None

    @classmethod
    def of(cls, row: DeliveryRow) -> "Claim":
        delivery = Delivery(
            row.idempotency_key or row.id,
            row.processor,
            row.capture_id,
            row.record_id,
            row.action,
            (row.payload or "").encode(),
            row.event_type,
            late=row.late,
            position=row.position,
            suspect=bool(row.history and row.past_attempts[-1].get("suspect")),
        )
        return cls(row, delivery)


def settle(
    outbox: Outbox, claims: Sequence[Claim], breaker: Breaker, waits: Sequence[float]
) -> int:
    """Returns how many were delivered."""
    claims = [claim for claim in claims if claim.attempt.outcome != "unsent"]
    delivered = [claim for claim in claims if claim.attempt.outcome == "delivered"]
    others = [claim for claim in claims if claim.attempt.outcome != "delivered"]
    known = [claim for claim in (*delivered[:1], *others) if claim.attempt is not _LOST]
    breaker.record([_tried(claim, waits) for claim in known], outbox.transaction.now)
    _settle_delivered(outbox, delivered)
    for claim in others:
        _settle_one(outbox, claim, breaker, waits)
    outbox.flush()
    return len(delivered)


def settle_batch(
    outbox: Outbox, claims: Sequence[Claim], breaker: Breaker, settings: Destination
) -> int:
    """Like `settle`, for deliveries that shared one attempt."""
    waits = settings.retry
    if not claims or claims[0].attempt.outcome == "unsent":
        return 0
    lead, attempt = claims[0].row, claims[0].attempt
    if attempt is not _LOST:
        # A batch that has failed is named after its first delivery, and counts against the breaker
        # once. Probes never count, so they come slowly and leave the backlog in whole batches.
        first = lead.batch != lead.id and not breaker.opened_at
        breaker.record([Tried(attempt, first, lead.attempts >= len(waits))], outbox.transaction.now)
    delivered = [claim for claim in claims if claim.attempt.outcome == "delivered"]
    if len(claims) > 1 and not attempt.in_part and _may_hold_bad_record(lead, attempt, settings):
        _halve(outbox, claims)
    else:
        _settle_delivered(outbox, delivered)
        for claim in (claim for claim in claims if claim.attempt.outcome != "delivered"):
            if _settle_one(outbox, claim, breaker, waits) and attempt.outcome == "failed":
                outbox.assign_batch(claim.row, lead.id)
    outbox.flush()
    return len(delivered)


def _may_hold_bad_record(lead: DeliveryRow, attempt: Attempt, settings: Destination) -> bool:
    if attempt.outcome != "failed" or attempt.unavailable or not settings.judges_records:
        return attempt.outcome == "refused"
    failures = sum(past["outcome"] == "failed" for past in lead.past_attempts)
    return max(failures, lead.attempts) >= min(_RETRIES_BEFORE_HALVING, len(settings.retry))


def _halve(outbox: Outbox, claims: Sequence[Claim]) -> None:
    """Both halves are due at once, and no retry is used."""
    middle, wait = len(claims) // 2, claims[0].attempt.retry_after
    first, second = claims[0].row.id, f"from {claims[middle].row.id}"
    for at, claim in enumerate(claims):
        log = AttemptLog(claim.row.attempts, claim.attempt.summary, _history(outbox, claim))
        outbox.postpone(claim.row, log, outbox.transaction.now + wait if wait else LIVE)
        outbox.assign_batch(claim.row, first if at < middle else second)


def _tried(claim: Claim, waits: Sequence[float]) -> Tried:
    row = claim.row
    first = not row.history or all(past["outcome"] != "failed" for past in row.past_attempts)
    return Tried(claim.attempt, first, row.attempts >= len(waits))


def _history(outbox: Outbox, claim: Claim) -> str:
    attempt, now = claim.attempt, outbox.transaction.now
    new = _first_history(now, attempt.outcome, attempt.status, claim.seconds, attempt.detail)
    if not (claim.row.history or attempt.suspect or attempt.no_row):
        return new
    past, [last] = claim.row.past_attempts[1 - _KEPT_ATTEMPTS :], exact_json.loads(new)
    flags = {"suspect": attempt.suspect, "no_row": attempt.no_row}
    return exact_json.dumps([*past, last | {name: True for name in flags if flags[name]}])


@lru_cache(maxsize=1)  # the rows of one batch share it
def _first_history(now: float, *about: object) -> str:
    names = ("at", "outcome", "status", "seconds", "detail")
    return exact_json.dumps([dict(zip(names, (round(now, 3), *about), strict=True))])


def _settle_delivered(outbox: Outbox, claims: Sequence[Claim]) -> None:
    """Mostly a whole batch has had one attempt, its first, and so gets one log."""
    for (attempt, _, attempts, _), alike in groupby(claims, _what_is_logged):
        together = list(alike)
        log = AttemptLog(attempts + 1, None, _history(outbox, together[0]))
        outbox.mark_delivered([claim.row for claim in together], log, attempt.layout)


def _settle_one(outbox: Outbox, claim: Claim, breaker: Breaker, waits: Sequence[float]) -> bool:
    """For one that was not delivered. Returns whether it still waits."""
    row, attempt, now = claim.row, claim.attempt, outbox.transaction.now
    history = _history(outbox, claim)
    log = AttemptLog(row.attempts + 1, attempt.summary, history, lost=attempt is _LOST)
    if attempt.outcome == "blocked":
        tries = sum(past["outcome"] == "blocked" for past in row.past_attempts)
        wait = min(2**tries, _LONGEST_BLOCKED_WAIT)
        outbox.postpone(row, log._replace(attempts=row.attempts), now + wait)
    elif attempt is _LOST and not row.lost:  # it may have been claimed, and never sent
        outbox.postpone(row, log._replace(attempts=row.attempts), row.due_at)
    elif breaker.opened_at and attempt.outcome != "refused":
        # A failed probe uses no retry, and goes to the back so that the next is another delivery.
        due_at = now if attempt.outcome == "failed" else row.due_at
        outbox.postpone(row, log._replace(attempts=row.attempts), due_at)
    elif attempt.outcome == "refused" or row.attempts >= len(waits):
        outbox.mark_dead(row, log)
        return False
    elif attempt is _LOST:
        outbox.postpone(row, log, row.due_at)
    else:
        outbox.postpone(row, log, now + max(waits[row.attempts], attempt.retry_after or 0))
    return True
