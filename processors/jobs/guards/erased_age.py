"""Whether a record for an erased id is from before the erasure, or is news."""

from dataclasses import dataclass
from typing import Any

from capture.messages import Capture
from forebay.clock import time_of
from forebay.exact_json import Json, as_text
from processors.rank import compare, is_own, load_version, same_value
from processors.results import Result
from processors.state.erased import Erased


def came_before(capture: Capture, note: Any) -> bool:
    """Whether `forget` would have erased it, had it been in the store by then."""
    return capture.received_at < (note.received_before or 0)


def is_no_newer(capture: Capture, result: Result, note: Any) -> bool:
    """For a row that was erased by its key, whose events have nothing else in common."""
    return _is_no_higher(result, note) or came_before(capture, note)


def may_be_new_holder(capture: Capture, result: Result, note: Any) -> bool:
    """For another id that is no newer. Only an event's time shows that it is from the past."""
    is_time = (mine := result.version) and not mine.is_counter
    return capture.is_listing or not (is_time and _is_no_higher(result, note))


def _is_no_higher(result: Result, note: Any) -> bool:
    mine = result.version
    return bool(mine) and compare(mine, load_version(note.version)) <= 0


def has_lived_on(record: Any, result: Result, note: Any) -> bool:
    """Whether its id, which a row's erasure has left, has been written since or has changed."""
    if not record or not record.data or record.anonymous:
        return False
    is_no_event = not same_value(result.version, load_version(record.version))
    return is_no_event or bool(time_of(record.capture_id) > note.erased_at)


def may_be_in_gap(capture: Capture, result: Result, note: Any) -> bool:
    """Whether it may be the replay of an event that was no longer stored at the erasure."""
    mine, theirs = result.version, load_version(note.version)
    is_higher = bool(mine and theirs) and compare(mine, theirs) > 0
    return bool(note.after_restore or (note.has_gaps and not (is_higher or capture.is_snapshot)))


@dataclass
class Age:
    erased: Erased
    note: Any  # of the id's erasure
    record: Any  # what is stored under the id now
    capture: Capture
    result: Result
    times_reads: bool  # see `Pipeline`

    @property
    def is_back(self) -> bool:
        """Whether the id has had a newer record since."""
        record = self.record
        return bool(record and record.data and time_of(record.capture_id) > self.note.erased_at)

    @property
    def only_deletes(self) -> bool:
        """Whether it is an event that deletes what is erased. Its body may well have the values."""
        outputs = self.result.outputs
        is_delete = bool(outputs) and all(one.deleted for one in outputs)
        return is_delete and not (self.is_back or self.capture.is_snapshot)

    def knows(self, *traces: Json) -> bool:
        """Whether an erased event had any of these."""
        digests = (self.erased.digest(one) for one in traces if one is not None)
        return not set(self.note.traces.split()).isdisjoint(digests)

    def is_old(self) -> bool:
        if came_before(self.capture, self.note):
            return True
        result, mine = self.result, self.result.version
        is_behind = not self.is_back or (bool(mine) and self._against_record() < 0)
        if self.knows(result.record) and result.outcome != "retry":
            may_differ = result.fetched is not None or not is_behind
            if not (may_differ and result.outputs):  # whatever its version
                return True
        theirs = load_version(self.note.version)
        is_time_of_read = self.capture.is_snapshot and self.times_reads
        if mine and theirs and not is_time_of_read:
            if not same_value(mine, theirs) and (is_own(theirs) or compare(mine, theirs) < 0):
                return compare(mine, theirs) < 0
            if is_behind and is_own(theirs):
                return True
        # Once it is back, its values may really have changed back.
        outputs = [one.data for one in result.outputs if not (one.deleted or self.is_back)]
        return any(one.anonymous for one in result.outputs) or self.knows(result.dedupe, *outputs)

    def may_be_repeat(self) -> bool:
        """For one that is not old: it has an erased event's values, and nothing shows more."""
        result = self.result
        own = [one.data for one in result.outputs if not one.deleted and result.fetched is None]
        if not self.knows(result.record, *own) or self.capture.is_snapshot or result.dedupe:
            return False
        if not self.is_back:
            return True
        if result.fetched is None:
            return self._against_record() <= 0
        return not self._is_of_present()

    def may_be_in_gap(self) -> bool:
        is_harmless = self.is_back and self._is_of_present()
        return may_be_in_gap(self.capture, self.result, self.note) and not is_harmless

    def _is_of_present(self) -> bool:
        """A reply is, so only what its event's body says besides could be old."""
        result = self.result
        values = result.record.values() if isinstance(result.record, dict) else [result.record]
        says_no_more = {*map(as_text, values)} <= {result.id, result.event_type}
        return says_no_more and result.fetched is not None

    def _against_record(self) -> int:
        return compare(self.result.version, load_version(self.record.version))
