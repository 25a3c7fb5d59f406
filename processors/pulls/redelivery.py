"""Asks a sender to send its failed deliveries again. They then arrive as any webhook does."""

from collections.abc import Callable, Iterable

from forebay.clock import instant
from forebay.errors import DataError
from processors.http.apis import AccessError
from processors.pipeline.paging import Delivery


class Redelivery:
    """For one run. The list has the newest first, so an event's first entry says how it stands."""

    def __init__(self, post: Callable[[str], object]) -> None:
        self._post = post
        self._seen: set[str] = set()
        self._refused = 0
        self._refusal = ""

    def ask_for(self, deliveries: Iterable[Delivery]) -> int:
        """Returns how many the sender has agreed to. One that it refuses holds up no other."""
        agreed = 0
        for event, url in deliveries:
            if url and event not in self._seen:
                try:
                    self._post(url)
                    agreed += 1
                except AccessError:
                    raise
                except DataError as error:
                    self._refused, self._refusal = self._refused + 1, str(error)
            self._seen.add(event)
        return agreed

    def finish(self, last_run_at: float | None, listed_from: float) -> None:
        """Raises DataError for what could not be recovered."""
        if last_run_at and last_run_at < listed_from:
            raise DataError(
                f"Deliveries from {instant(last_run_at)} to {instant(listed_from)} are no longer "
                "listed, so any that failed are lost. Pull the things themselves to make up."
            )
        if self._refused:
            raise DataError(f"{self._refused:,} could not be sent again. The last: {self._refusal}")
