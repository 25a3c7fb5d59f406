"""What the pipeline makes of a record, before any of it is stored."""

from enum import StrEnum
from typing import Literal, NamedTuple

from msgspec import Struct, field

from forebay.errors import DataError, ForebayError
from forebay.exact_json import Json, encode
from processors.rank import Version

WHOLE_CAPTURE = -1  # the position of a result that stands for a body with no usable records
WAITS_ITS_TURN = "Waits for an earlier record with its id."
LONGEST_ID = 1000  # bytes, so that an id fits in an index entry


class Reason(StrEnum):
    """Why a record waits, is dead or was discarded, where that is no failure of its own."""

    TURN = "turn"  # an earlier record with its id waits
    SLOW = "slow"  # its call goes on
    GAVE_WAY = "gave way"  # it is a page's, and live events went first
    SLICES = "slices"  # it stands for the records of a large capture that are not yet committed
    STRAY = "stray"  # its processor has another source now
    DRIFT = "drift"  # it lacks a mapped field, and would clear a value
    NOT_FOUND = "not found"  # its delete is held, as one of many
    UNPROVEN = "unproven"  # its delete is held, since its 404 did not pass its check
    LISTED_NOT_FOUND = "listed, not found"  # its delete is held, since a list has its id
    MERGED = "merged"  # a list has it, and another item that `replaces` it
    ERASED = "erased"  # it was forgotten, and has come again
    SIBLING = "sibling"  # it may be of a record that another processor has forgotten
    MIXED = "mixed"  # its request holds such a record, beside others
    SAME_KEY = "same key"  # it has a forgotten row's key, and may be its new holder
    OTHER_IDS = "other ids"  # it was forgotten, but its transform also gives ids that were not
    CONFIRMED = "confirmed"  # a person has said that its held delete may go


HELD_DELETES = (Reason.NOT_FOUND, Reason.UNPROVEN, Reason.LISTED_NOT_FOUND)
RELEASED_BY_RETRY = (Reason.MIXED, Reason.SAME_KEY, Reason.OTHER_IDS)


class Retry(NamedTuple):
    """When a record that failed is tried again, in seconds."""

    waits: tuple[float, ...] = ()  # one for each retry
    reprieve: float | None = None  # the wait after the last, if an outage may be the cause
    free: float | None = None  # the wait if it is not the record's failure, and so uses no retry
    hold: float = 0  # for how long the processor's other retries would fail as well
    unfinished: Reason | None = None  # set if it has not failed, and only waits

    def after(self, attempts: int) -> tuple[float | None, int]:
        """The next wait, or None to give up, and the attempts that then count."""
        if self.free is not None:
            return self.free, attempts
        if attempts < len(self.waits):
            return self.waits[attempts], attempts + 1
        return self.reprieve, attempts + (self.reprieve is None)


_NEVER = Retry()


class TransientError(ForebayError):
    """A transform or a fetch failed, and may work later."""

    def __init__(self, message: str, retry: Retry) -> None:
        super().__init__(message)
        self.retry = retry


class NotFound(ForebayError):
    """A fetch was answered with 404 or 410."""


class UnprovenError(NotFound):
    """It says why its 404 may well be false."""


class Output(Struct):
    id: str
    data: Json  # for a delete, those fields of its map that could be computed
    deleted: bool = False
    anonymous: bool = False  # nobody chose the id: it is a hash, or the capture's
    # What each destination that wants this output is to get, or why its `when` or `map` failed.
    payloads: dict[str, Json | DataError] = field(default_factory=dict)
    # The destinations whose filters a delete did not pass, or a partial output lacks the fields
    # for. It goes there only if its id has.
    filtered_by: frozenset[str] = frozenset()
    unmatched: frozenset[str] = frozenset()  # the tables that drop its row, since it fails `when`
    absorbed_by: str = ""  # for the delete of an id that a record `replaces`, that record's id
    json: str | None = None  # its data as text, once that has been asked for

    def as_json(self) -> str:
        if self.json is None:
            self.json = encode(self.data).decode()
        return self.json

    def deletes_at(self, destination: str) -> bool:
        return self.deleted or destination in self.unmatched


class Result(Struct):
    position: int  # among the capture's records, from 0
    outcome: Literal["output", "filtered", "duplicate", "dead", "retry"]
    record: Json = None  # as selected from the body
    id: str | None = None  # the record's own, if it got that far
    version: Version | None = None
    dedupe: str | None = None  # a digest of the value
    outputs: list[Output] = field(default_factory=list)
    error: str | None = None
    retry: Retry = _NEVER
    event_type: str | None = None
    original: str | None = None  # for a duplicate, the capture that had the event first
    reply: str | None = None  # the digest of the URL that it fetched
    apparent_id: str | None = None  # if it got no `id`, what that reads: only to find it by
    url: str | None = None  # where its id needs a fetch, the values in that URL, to find it by
    mapped: bool = False  # it got as far as the map, so its fields count in the profile
    textual: bool = False  # its values have no types of their own
    fetched: Json = None
    not_found: bool = False  # it is a delete because its fetch found nothing
    refusal: Literal["data", "page", "proxy"] | None = None  # the form of that 404, if it is new
    doubt: str | None = None  # why that 404 may be false
    recovered: bool = False  # its fetch found it, just after a 404
    reason: Reason | None = None  # for one that was refused
    letter: str | None = None  # its id as a dead letter, once it has been entered

    def refuse(self, error: str, reason: Reason | None = None) -> None:
        """Makes a dead letter of it."""
        self.outcome, self.outputs, self.error, self.reason = "dead", [], error, reason

    def size(self) -> int:
        """The length of what it gives the store. A payload that is its output counts once."""
        if self.error:
            return len(self.error) + len(encode(self.record))
        size = 0
        for output in self.outputs:
            size += len(output.as_json())
            for payload in output.payloads.values():
                if payload is not output.data and not isinstance(payload, DataError):
                    size += len(encode(payload))
        return size
