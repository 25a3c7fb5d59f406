"""A fetch or a call of a transform, which goes on while its processor sees to other records."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Blocked(Exception):
    """A record cannot go on yet. It is run again from its start once it can."""


@dataclass(eq=False)
class Call(Generic[T]):
    """Cancelling its future ends it, even once it has begun."""

    timeout: float
    future: Future[T] = field(default_factory=Future)
    begun: bool = False  # it no longer waits for its turn, a rate, or a process to load
    make_way: Callable[["Call[Any]"], object] = bool  # stops it keeping other calls waiting
    # Noted by the processor: steps of one counter, and when it saw that the call had begun.
    asked: int = 0
    answered: int = 0
    since: float | None = None
    is_recheck: bool = False  # of a 404, which is then believed

    def begin(self) -> None:
        self.begun = True

    @property
    def patience(self) -> float:
        """The seconds after which it counts as slow."""
        return max(1, self.timeout / 10)
