"""The circuit breaker: tells a destination that is down from a delivery that is bad."""

from collections.abc import Sequence
from dataclasses import dataclass

from processors.destinations.base import Attempt

_LONGEST_HOLD = 30


def throttles(attempt: Attempt) -> float:
    """For how many seconds this answer holds the whole destination."""
    return (attempt.retry_after or 0) if attempt.status == 429 else 0


@dataclass(slots=True)
class Breaker:
    """While it is open, one call at a time probes the destination and uses up no retry."""

    threshold: int
    streak: int
    opened_at: float | None
    hold_until: float | None
    error: str | None

    def record(self, attempts: Sequence[tuple[Attempt, bool]], now: float) -> None:
        """Each attempt comes with whether its delivery has failed before.

        Only first failures count, so one poison record can neither open it nor hold it open.
        """
        if not attempts:
            return
        outcomes = {attempt.outcome for attempt, _ in attempts}
        if outcomes & {"delivered", "refused"}:
            self.streak = 0
        else:
            self.streak += sum(one.outcome == "failed" and not again for one, again in attempts)
        down = self.threshold and (self.streak >= self.threshold or "unreachable" in outcomes)
        if down:
            self.opened_at = self.opened_at or now
            self._hold(now + min(_LONGEST_HOLD, max(1, (now - self.opened_at) / 4)))
        elif self.opened_at:
            self.opened_at = self.hold_until = None
        self.error = None
        for attempt, _ in attempts:
            if attempt.outcome in ("failed", "unreachable"):
                self.error = attempt.summary
            if seconds := throttles(attempt):
                self._hold(now + seconds)

    def _hold(self, until: float) -> None:
        self.hold_until = max(self.hold_until or 0, until)
