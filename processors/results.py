"""What the pipeline makes of a record, before any of it is stored."""

from dataclasses import dataclass, field
from typing import Literal

from forebay.errors import DataError, ForebayError
from forebay.exact_json import Json
from processors.rank import Version

WHOLE_CAPTURE = -1  # the position of a result that stands for a body with no usable records
LONGEST_ID = 1000  # bytes, so that an id fits in an index entry


class TransientError(ForebayError):
    """A transform or a fetch failed, and may work after one of these waits."""

    def __init__(self, message: str, retry: tuple[float, ...]) -> None:
        super().__init__(message)
        self.retry = retry


class NotFound(ForebayError):
    """A fetch was answered with 404 or 410."""


@dataclass(slots=True)
class Output:
    id: str
    data: Json  # for a delete, those fields of its map that could be computed
    deleted: bool = False
    anonymous: bool = False  # nobody chose the id: it is a hash, or the capture's
    # What each destination that wants this output is to get, or why its `when` or `map` failed.
    payloads: dict[str, Json | DataError] = field(default_factory=dict)
    # The destinations whose filters a delete did not pass, or a partial output lacks the fields
    # for. It goes there only if its id has.
    filtered_by: frozenset[str] = frozenset()


@dataclass(slots=True)
class Result:
    position: int  # among the capture's records, from 0
    outcome: Literal["output", "filtered", "duplicate", "dead", "retry"]
    record: Json = None  # as selected from the body
    id: str | None = None  # the record's own, if it got that far
    version: Version | None = None
    dedupe: str | None = None  # a digest of the value
    outputs: list[Output] = field(default_factory=list)
    error: str | None = None
    retry: tuple[float, ...] = ()
    event_type: str | None = None
    original: str | None = None  # for a duplicate, the capture that had the event first
