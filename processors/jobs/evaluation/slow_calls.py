"""Calls that go on in the background, while their records are committed as waiting.

Such a record takes up its call again when it is next run. Nothing here needs to last: after a
restart, or on another host, the record just makes a new call.
"""

from typing import Any, NamedTuple

from forebay.clock import Clock
from forebay.database import Store
from processors.jobs.queue import Place, first_waiting
from processors.pipeline.calls import Call
from processors.pipeline.pipeline import Pipeline
from processors.results import WAITS_ITS_TURN, Reason, Retry, TransientError

MOST_SLOW_CALLS = 8


class _Slow(NamedTuple):
    place: Place
    request: str
    call: Call[Any]


class SlowCalls:
    def __init__(self, store: Store, pipeline: Pipeline, clock: Clock) -> None:
        self._store = store
        self._pipeline = pipeline
        self._clock = clock
        self._by_id: dict[str, _Slow] = {}

    def accepts(self, id: str, call: Call[Any]) -> bool:
        """Whether the call has been waited for long enough, and there is room for it."""
        if not call.begun:
            return False
        if call.since is None:
            call.since = self._clock()
        room = id in self._by_id or len(self._by_id) < MOST_SLOW_CALLS
        return room and self._clock() - call.since >= call.patience

    def set_aside(self, id: str, place: Place, request: str, call: Call[Any]) -> TransientError:
        self._by_id[id] = _Slow(place, request, call)
        call.make_way(call)
        what = "The transform" if request == "transform" else "The fetch"
        taken = f"it has taken over {call.patience:g} s, and may take {call.timeout:g} s"
        problem = f"{what} is slow: {taken}."
        return TransientError(problem, self._look_again(call, Reason.SLOW))

    def resume(self, id: str, place: Place, request: str) -> Call[Any] | None:
        """The call that this record began earlier. Raises TransientError if it is behind one."""
        if not (slow := self._by_id.get(id)):
            return None
        if slow.place < place:
            raise TransientError(WAITS_ITS_TURN, self._look_again(slow.call, Reason.TURN))
        if slow.place > place:  # its reply would be older than this record's
            self._drop(id)
        return slow.call if (slow.place, slow.request) == (place, request) else None

    def finished(self, id: str, place: Place) -> None:
        if (slow := self._by_id.get(id)) and slow.place == place:
            self._drop(id)

    def review(self) -> None:
        """Drops those whose record is not the first of its id to wait.

        It is then out of turn, or has been run by another host, discarded or forgotten.
        """
        if not self._by_id:
            return
        name, source = self._pipeline.name, self._pipeline.settings.source
        with self._store.read() as transaction:
            waiting = first_waiting(transaction, name, source, self._by_id)
        first = {id: place for id, (place, _) in waiting.items()}
        for id in [id for id, slow in self._by_id.items() if first.get(id) != slow.place]:
            self._drop(id)

    def close(self) -> None:
        for id in list(self._by_id):
            self._drop(id)

    def holds(self, call: Call[Any]) -> bool:
        return any(slow.call is call for slow in self._by_id.values())

    def _drop(self, id: str) -> None:
        if not self.holds(call := self._by_id.pop(id).call):  # records may share a fetch
            call.future.cancel()

    def _look_again(self, call: Call[Any], reason: Reason) -> Retry:
        """Less and less often, since each look runs all the records that wait behind it."""
        assert call.since is not None
        taken = self._clock() - call.since
        return Retry(free=max(1, min(taken / 3, call.timeout - taken)), unfinished=reason)
