"""What a verification found."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Problem = Literal["missing", "differing", "should_be_deleted"]

_EXAMPLES = 5  # rows with each problem


@dataclass(frozen=True, slots=True)
class Mismatch:
    """One thing that is wrong with a row or its lines."""

    problem: Problem
    key: str
    column: str | None = None
    expected: str | None = None
    found: str | None = None


@dataclass
class Report:
    right: int = 0
    missing: int = 0
    differing: int = 0
    should_be_deleted: int = 0
    repairs_waiting: int = 0  # wrong rows whose repair has not been delivered
    skipped: int = 0  # a delivery was on its way
    unknown: int = 0  # erased, or written before Forebay kept values
    newer: int = 0  # someone else has written it since
    absent: int = 0  # not in the table, which on_missing = "skip" allows
    behind: int = 0  # records whose newest output never came to the table
    other_rows: int = 0  # never written by Forebay
    unaccounted: int = 0  # those of them that it may have written after a restored backup
    unaccounted_keys: list[str] = field(default_factory=list)  # the first of those
    other_columns: list[str] = field(default_factory=list)  # set by no current output
    fields_without_column: list[str] = field(default_factory=list)
    # Those with a value that their record's newest output leaves out, and no read has cleared.
    kept_fields: list[str] = field(default_factory=list)
    examples: list[Mismatch] = field(default_factory=list)

    @property
    def wrong(self) -> int:
        return self.missing + self.differing + self.should_be_deleted + self.repairs_waiting

    def add(self, row: list[Mismatch]) -> None:
        """A row counts once, for the first thing that is wrong with it."""
        count = getattr(self, row[0].problem) + 1
        setattr(self, row[0].problem, count)
        if count <= _EXAMPLES:
            self.examples += row

    def as_json(self) -> dict[str, Any]:
        return {"wrong": self.wrong, **asdict(self)}
