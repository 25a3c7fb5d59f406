"""The `schedule` library on a monotonic clock.

Left alone it compares local wall-clock times, so its jobs stand still for an hour when daylight
saving ends, and for as long as the clock is set back.
"""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import schedule

from forebay.clock import Clock

# `schedule` loops for ever on an interval of zero, and overflows on a very long one.
_MIN_SECONDS, _MAX_SECONDS = 0.001, 100 * 365 * 86400


class Timer(schedule.Scheduler):
    """Jobs run one by one in the thread that calls `run_pending`. One that raises stays due."""

    def __init__(self, clock: Clock = time.monotonic) -> None:
        super().__init__()
        self._clock = clock

    def add(self, seconds: float, action: Callable[[], object], *, after: float = 0) -> "Job":
        """Runs `action` every so many seconds, for the first time `after` seconds from now."""
        job = Job(seconds, self)
        job.seconds.do(action)
        job.run_in(after)
        return job

    def now(self) -> datetime:
        """The clock's reading in the type that `schedule` works with. It is no real date."""
        return datetime.fromtimestamp(self._clock(), UTC)

    @property
    def idle_seconds(self) -> float | None:
        due = self.get_next_run()
        return None if due is None else (due - self.now()).total_seconds()


class Job(schedule.Job):
    def __init__(self, seconds: float, timer: Timer) -> None:
        interval = min(max(seconds, _MIN_SECONDS), _MAX_SECONDS)
        super().__init__(interval, timer)  # type: ignore[arg-type]
        self._timer = timer

    def run_in(self, seconds: float) -> None:
        self.next_run = self._timer.now() + timedelta(seconds=min(seconds, _MAX_SECONDS))

    @property
    def should_run(self) -> bool:
        return self.next_run is not None and self.next_run <= self._timer.now()

    def run(self) -> Any:
        result = super().run()  # type: ignore[no-untyped-call]
        self.run_in(self.interval)
        return result
