"""Asks a sender to send its failed deliveries again. They then arrive as any webhook does."""

from collections.abc import Callable, Iterable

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

    def finish(self) -> None:
        if self._refused:
            raise DataError(f"{self._refused:,} could not be sent again. The last: {self._refusal}")
