"""Work that a service repeats in the background."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from forebay.errors import ForebayError, StoreError

log = logging.getLogger(__name__)

_BREATH = 0.05  # between batches, so that others get the store's locks
_PATIENCE = 2  # for a step under way at the end, which a frozen store could hold for long


class PeriodicTask:
    """A step that never raises, and that logs a failure once however often it recurs."""

    def __init__(self, name: str, step: Callable[[], object]) -> None:
        self.name = name
        self.problem: str | None = None
        self._step = step

    def __call__(self) -> bool:
        """True if the step says that it has more to do."""
        try:
            more = self._step() is True
        except Exception as error:
            problem = f"The {self.name} failed. {error}"
            if problem != self.problem:
                # Each service has one voice for an outage: its writer's, or its scheduler's.
                level = logging.DEBUG if isinstance(error, StoreError) else logging.ERROR
                unforeseen = not isinstance(error, ForebayError)
                log.log(level, "%s", problem, exc_info=unforeseen)
            self.problem = problem
            return False
        self.problem = None
        return more

    @contextmanager
    def repeated(
        self, seconds: float, *, after: float = 0, last: Callable[[], object] | None = None
    ) -> Iterator[None]:
        """In a thread of its own, so that it holds up no other chore. It ends with `last`."""

        def repeat() -> None:
            pause = after
            while not ended.wait(pause):
                pause = _BREATH if self() else 1 if self.problem else seconds
            if last:
                PeriodicTask(self.name, last)()

        ended = threading.Event()
        thread = threading.Thread(target=repeat, name=self.name, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join(_PATIENCE)
