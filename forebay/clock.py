"""Time as seconds since the epoch, and the ids that sort by it."""

import math
import os
import threading
import time
from collections import deque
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
        return micros.to_bytes(7).hex() + self._origin


class CaptureIds:
    """Ids on the store's clock, so that those of all receivers sort in the order they were made.

    When that clock is behind an id that exists, ids go on from there at half speed until it has
    caught up. Standing still would lose the order between receivers.
    """

    def __init__(self, uptime: Clock = time.monotonic) -> None:
        self._uptime = uptime
        self._ids = Ids()
        self._readings: deque[float] = deque(maxlen=16)
        self._offset: float | None = None  # from uptime to the store's clock
        self._floor = -math.inf  # the same for the line that rises at half speed

    def new(self, received_at: float) -> str:
        """The host's time serves until the store has been reached."""
        uptime = self._uptime()
        now = received_at if self._offset is None else uptime + self._offset
        return self._ids.new(max(now, uptime / 2 + self._floor))

    def follow(self, now: float) -> None:
        """Takes a reading of the store's clock. Each arrives late, so the highest is the truest."""
        uptime = self._uptime()
        if self._offset is not None:
            self._floor = max(self._floor, uptime / 2 + self._offset)
        self._readings.append(now - uptime)
        self._offset = max(self._readings)

    def stay_above(self, id: str | None) -> None:
        if id:
            margin = 1e-5  # more than a float loses of a time
            self._floor = max(self._floor, time_of(id) + margin - self._uptime() / 2)


def time_of(id: str) -> float:
    return int(id[:14], 16) / 1e6
