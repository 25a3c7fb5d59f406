"""The right to hold a connection, granted first come, first served."""

import threading
from collections import deque


class Slots:
    """Unlike a semaphore, it does not let a busy thread take its slot back ahead of a waiter."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._queue: deque[threading.Event] = deque()
        self._lock = threading.RLock()  # the garbage collector may return a connection at any time
        self.taken = 0

    @property
    def waiting(self) -> int:
        return len(self._queue)

    def acquire(self, seconds: float) -> bool:
        with self._lock:
            if self.taken < self._count:
                self.taken += 1
                return True
            waiter = threading.Event()
            self._queue.append(waiter)
        try:
            waiter.wait(seconds)
        finally:
            with self._lock:
                if not (granted := waiter.is_set()):
                    self._queue.remove(waiter)
        return granted

    def release(self) -> None:
        with self._lock:
            if self._queue:
                self._queue.popleft().set()
            else:
                self.taken -= 1
