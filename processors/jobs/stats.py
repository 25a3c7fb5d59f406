"""What a commit did, or in a dry run would do."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from forebay.errors import cause

RECORDS_TABLE = "records table"


@dataclass(frozen=True, slots=True)
class Change:
    place: str  # a destination, or RECORDS_TABLE
    capture_id: str
    record_id: str
    before: str | None  # JSON
    after: str | None


@dataclass
class RunStats:
    captures: int = 0
    records: Counter[str] = field(default_factory=Counter)  # by outcome
    # For each place: changed, unchanged, held back, superseded, dead, not produced, retracted.
    places: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    errors: Counter[str] = field(default_factory=Counter)  # the first few kinds
    # Ids whose newest record changed its version or was retracted, so another may now be newest.
    contested: set[str] = field(default_factory=set)

    def note_error(self, error: str) -> None:
        line = cause(error)
        if line in self.errors or len(self.errors) < 5:
            self.errors[line] += 1
