"""Whether a list that lacks some ids may have been cut off by a limit of its API.

Say an API gives only its newest 37 things. Once there is a 38th, the list is as long as before,
and has lost an id at one end. Each of a pull's URLs is a list of its own.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, exists, select

from forebay.clock import first_id_at
from forebay.database import Transaction
from processors.pipeline.paging import Span
from processors.pulls.checkpoints import Checkpoint
from processors.state.sightings import listed_by
from processors.tables import Doubt, Missing, missing, sightings

# Lists are often cut at these sizes. Short lists have one by chance, so there it takes new ids too.
_USUAL_LIMITS = {100, 200, 250, 300, 500, 1000, 2000, 2500, 5000, 10_000, 128, 256, 512, 1024}
_SHORT_LIMITS = {10, 20, 25, 30, 50}
# Whatever else a person might pick as a limit. That tells only once the list has lost an end.
_ROUND = {
    size * 10**power for size in (10, 15, 20, 25, 30, 40, 50, 60, 75, 80) for power in range(5)
}
_ROUND |= {2**power for power in range(4, 20)} | {10**power - 1 for power in range(2, 6)}
_END = 100  # ids


class Ends(NamedTuple):
    """What the next read of a list is compared with, since its pages may be pruned by then."""

    span: Span
    start: list[str]  # this and the next are ids, from the outside in
    end: list[str]
    usual_fields: Sequence[str] = ()  # what its pages had when it was last known to be whole


class Caps:
    def __init__(
        self, transaction: Transaction, processor: str, pull: Any, last: str | None, *, whole: bool
    ) -> None:
        """`pull` is the pull's row, and `last` the `ends` of its last read, as JSON.

        With `whole`, the config says that its list is.
        """
        self._transaction = transaction
        self._processor = processor
        self._pull = pull
        self._whole = whole
        earlier = msgspec.json.decode(last or "[]", type=list[Ends])
        self._before = {one.span.part: one for one in earlier}
        confirmed = exists().where(
            missing.c.pull == pull.name, missing.c.state == Missing.CONFIRMED
        )
        self._is_confirmed = transaction.run(select(confirmed)).scalar()
        self.ends = list(map(self._ends_of, Checkpoint.load(pull.checkpoint).spans))

    def doubt(self, lost: Mapping[str, str]) -> Doubt | None:
        """`lost` are the missing ids that it once listed, each with the capture that wrote it."""
        for ends in self.ends:
            size, before = ends.span.items, self._before.get(ends.span.part)
            if size in _USUAL_LIMITS or (size in _SHORT_LIMITS and self._has_new(ends.span)):
                return Doubt.CAPPED
            unproven = size >= min(_SHORT_LIMITS) and not (ends.span.counted or self._whole)
            if not (before and unproven):
                continue
            if not set(ends.span.fields) <= set(ends.usual_fields):
                return Doubt.NEW_FIELD
            had = {id: lost[id] for id in self._ids(_pages_of(before.span)) if id in lost}
            if _has_pushed_out(ends, before, lost, had):
                return Doubt.PUSHED_OUT
            pages = size / (before.span.first_items or size)
            is_round = size in _ROUND or pages in _ROUND or size == before.span.first_items
            if is_round and _lost_an_end(ends, before, lost):
                return Doubt.CAPPED
        return None

    def _ends_of(self, span: Span) -> Ends:
        ids = self._ids(_pages_of(span))
        start = list(islice(ids, _END))
        end = deque(start, maxlen=_END)
        end.extend(ids)
        # A cursor that leads to a second page has not been renamed.
        is_whole = self._is_confirmed or span.first_page != span.last_page
        before = None if is_whole else self._before.get(span.part)
        usual = before.usual_fields if before else span.fields
        return Ends(span, start, list(reversed(end)), usual)

    def _has_new(self, span: Span) -> bool:
        earlier = self._ids(sightings.c.capture_id < first_id_at(self._pull.started_at))
        return bool(set(self._ids(_pages_of(span))).difference(earlier))

    def _ids(self, pages: ColumnElement[bool]) -> Iterator[str]:
        for ids, _ in listed_by(self._transaction, self._processor, self._pull.name, pages):
            yield from ids


def _has_pushed_out(
    now: Ends, before: Ends, lost: Mapping[str, str], had: Mapping[str, str]
) -> bool:
    """Whether others have taken the place of ids that were at an end, or that an edit has moved.

    `had` are those of the `lost` that the read before listed.
    """
    if now.span.items < before.span.items:
        return False
    if (
        now.span.items == before.span.items
        and max(had.values(), default="") > before.span.last_page
    ):
        return True
    return _lost_an_end(now, before, lost)


def _lost_an_end(now: Ends, before: Ends, lost: Mapping[str, str]) -> bool:
    for end, was in ((now.start, before.start), (now.end, before.end)):
        if end and end[0] in was:
            if not lost.keys().isdisjoint(was[: was.index(end[0])]):
                return True
        elif was and lost.keys() >= set(was):
            return True
    return False


def _pages_of(span: Span) -> ColumnElement[bool]:
    page = sightings.c.capture_id
    return (page >= span.first_page) & (page <= span.last_page)
