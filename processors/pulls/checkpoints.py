"""What a pull keeps of its last complete run."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from processors.pipeline.paging import Span


class Checkpoint(Struct):
    query: str = ""  # a digest of the keys that say what was read
    url: str | None = None  # where `since.url` has the next run start
    passes: int = 1
    pass_from: str = ""  # sorts before the ids of the last pass's pages
    unsteady: bool = False  # the list's total changed during that pass
    spans: Sequence[Span] = ()
    compared: Sequence[Span] = ()  # the spans of the last read whose deletes have been settled

    @classmethod
    def load(cls, stored: str | None) -> "Checkpoint":
        return msgspec.json.decode(stored or "{}", type=cls)
