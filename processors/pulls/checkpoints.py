"""What a pull keeps of its last complete run."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct, field

from processors.pipeline.paging import Span
from processors.pulls.event_fields import Seen


class Checkpoint(Struct):
    query: str = ""  # a digest of the keys that say what was read
    url: str | None = None  # where `since.url` has the next run start
    passes: int = 1
    requests: int = 0  # in the last of them
    spans: Sequence[Span] = ()
    event_fields: Seen = field(default_factory=Seen)

    @property
    def may_have_skipped(self) -> bool:
        """Between two requests, an edit or a removal can move a thing into the part already read.

        That holds for cursors and links too, which may hide an offset or a sort by change time.
        """
        return self.passes == 1 and self.requests != 1

    @classmethod
    def load(cls, stored: str | None) -> "Checkpoint":
        return msgspec.json.decode(stored or "{}", type=cls)
