"""What a commit did, or in a dry run would do."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from forebay.errors import cause
from forebay.exact_json import Json
from processors.tables import Outcome

RECORDS_TABLE = "records table"


@dataclass(frozen=True, slots=True)
class Change:
    place: str  # a destination, or RECORDS_TABLE
    capture_id: str
    record_id: str
    before: str | None  # JSON
    after: str | None
    # Fields that `after` lacks but the place goes on holding, with the values that it will hold.
    staying: Mapping[str, Json] = field(default_factory=dict)


@dataclass
class RunStats:
    captures: int = 0
    records: Counter[str] = field(default_factory=Counter)  # by outcome
    # For each place: changed, unchanged, held back, superseded, filtered, dead, not produced,
    # retracted, rebuilt, not rebuilt.
    places: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    errors: Counter[str] = field(default_factory=Counter)  # the first few kinds
    # Ids with an output that changed its version or lost fields, so another may now be newest.
    unsettled_ids: set[str] = field(default_factory=set)
    unsettled_rows: set[tuple[str, str]] = field(default_factory=set)  # by destination and key
    # By event destination, the ids whose last output from a reprocessing was not their newest.
    outdated: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def outcomes(self) -> dict[str, int]:
        """The records' counts in one order, however they were spread over commits."""
        return {outcome: self.records[outcome] for outcome in Outcome}

    def note_error(self, error: str, count: int = 1) -> None:
        line = cause(error)
        if line in self.errors or len(self.errors) < 5:
            self.errors[line] += count
