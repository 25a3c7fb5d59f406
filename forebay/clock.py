"""Time as seconds since the epoch, and the ids that sort by it."""

import os
import threading
from collections.abc import Callable
from datetime import UTC, datetime

Clock = Callable[[], float]


def instant(seconds: float) -> str:
    """A time as ISO 8601 in UTC, such as 2026-03-02T15:15:00.000Z."""
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_instant(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def first_id_at(seconds: float) -> str:
    """Sorts before every id made at or after this time, and after all earlier ones."""
    return f"{max(0, int(seconds * 1e6)):014x}"


class Ids:
    """Makes ids of 24 hex digits that always rise, even if the clock stalls or steps back."""

    def __init__(self) -> None:
        self._last = 0
        self._origin = os.urandom(5).hex()  # tells apart processes in the same microsecond
        self._lock = threading.Lock()

    def new(self, now: float) -> str:
        with self._lock:
            self._last = micros = max(int(now * 1e6), self._last + 1)
        return f"{micros:014x}{self._origin}"


def time_of(id: str) -> float:
    return int(id[:14], 16) / 1e6
