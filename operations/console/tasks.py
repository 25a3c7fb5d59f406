"""Work that may outlast a request. It runs in a thread, and a page follows it."""

import logging
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from typing import Generic, TypeVar

from forebay.errors import ForebayError
from forebay.secrets import scrub
from operations.payloads import reasons_only

log = logging.getLogger(__name__)

T = TypeVar("T")


class Task(Generic[T]):
    def __init__(self, title: str, work: Callable[["Task[T]"], T], back: str) -> None:
        """`back` is the page to go to when it has ended."""
        self.back = back
        self.id = secrets.token_hex(8)
        self.title = title
        self.total: int | None = None
        self.done = 0
        self.unit = "capture"  # what those two count
        self.result: T | None = None
        self.error: str | None = None
        self.last_erasure: object = None  # when it began
        self._stopping = False
        # In its starter's context, which tells the action log who is acting.
        self._thread = threading.Thread(
            target=copy_context().run, args=[self._run, work], name=title, daemon=True
        )
        self._thread.start()

    @property
    def running(self) -> bool:
        return self._thread.is_alive()

    @contextmanager
    def progress(self, label: str, total: int | None) -> Iterator[Callable[[int], None]]:
        """What a service reports its progress to."""
        self.total, self.done = total, 0
        yield self.advance

    def advance(self, count: int) -> None:
        """The work calls this between its commits, so that is where it can be stopped."""
        self.done += count
        if self._stopping:
            raise ForebayError(f"It was stopped after {self.done:,}. Start it again to finish.")

    def stop(self) -> None:
        self._stopping = True

    def wait(self, seconds: float | None) -> None:
        self._thread.join(seconds)

    def _run(self, work: Callable[["Task[T]"], T]) -> None:
        try:
            self.result = work(self)
        except ForebayError as error:
            self.error = reasons_only(scrub(str(error)))
            log.warning("%s: %s", self.title, self.error)
        except Exception:
            self.error = "It failed unexpectedly. The console's log says why."
            log.exception("%s failed", self.title)
