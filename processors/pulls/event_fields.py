"""Fails a pull whose items have lost a field that its `event` reads.

`event` gives null for such a field, which the processors would take as the sender's word.
"""

from collections.abc import Sequence

from msgspec import Struct

from forebay.errors import DataError
from processors.pipeline.paging import Reading
from processors.state.profiles import FEW, USUAL

_IF_GONE = "If no item has it any more, take it out of `event`."
_IF_OPTIONAL = "If only some items lack it, run the pull once with --full, which learns that."


class Seen(Struct, frozen=True):
    """What a pull's complete runs have shown since its `event` was last edited."""

    event: str = ""  # its digest
    items: int = 0  # up to USUAL
    optional: Sequence[str] = ()  # the fields that some of them lacked


class EventFields:
    def __init__(self, event: str, before: Seen, *, is_resumed: bool) -> None:
        self._before = self.seen = before if before.event == event else Seen(event)
        self._is_resumed = is_resumed  # so it does not know what its earlier pages lacked

    def watch(self, reading: Reading) -> None:
        """Raises DataError. A list's last page is often short, so later pages need more items."""
        count, known, seen = len(reading.items), self._before.items, self.seen
        if reading.cursor.number == 1:
            is_telling = min(count, known) > 1 or known == USUAL
        else:
            is_telling = min(count, known) > FEW
        new = sorted(reading.gaps.keys() - seen.optional)
        if is_telling and (gone := [path for path in new if reading.gaps[path] == count]):
            cure = _IF_GONE if reading.cursor.full else _IF_OPTIONAL
            raise DataError(
                f"No item has {', '.join(gone)}, which `event` reads and all earlier items had. "
                f"If it was renamed, mend `event`. {cure}"
            )
        items = seen.items if self._is_resumed else min(seen.items + count, USUAL)
        self.seen = Seen(seen.event, items, [*seen.optional, *new])
