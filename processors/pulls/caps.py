"""Whether a list that lacks some ids may have been cut off by a limit of its API.

Say an API gives only its newest 37 things. Once there is a 38th, the list has a new id at one end,
and has lost one at the other. Each of a pull's URLs is a list of its own.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement

from forebay.clock import first_id_at
from forebay.database import Transaction
from processors.pipeline.paging import Span
from processors.pulls.checkpoints import Checkpoint
from processors.state.sightings import listed_by
from processors.tables import Doubt, sightings

# Lists are often cut at these sizes. Short lists have one by chance, so there it takes new ids too.
_USUAL_LIMITS = {100, 200, 250, 300, 500, 1000, 2000, 2500, 5000, 10_000, 128, 256, 512, 1024}
_SHORT_LIMITS = {10, 20, 25, 30, 50}
_ANY_LIMIT = range(10, 250_001)  # a longer list would take too much memory to compare with the last
_END = 1000  # ids
_PAGE = sightings.c.capture_id


class Caps:
    def __init__(self, transaction: Transaction, processor: str, pull: Any, *, whole: bool) -> None:
        """`pull` is the pull's row. With `whole`, the config says that its list is."""
        self._transaction = transaction
        self._processor = processor
        self._pull = pull.name
        self._whole = whole
        self._read_from = first_id_at(pull.started_at)
        checkpoint = Checkpoint.load(pull.checkpoint)
        self._spans = checkpoint.spans
        self._before = {span.part: span for span in checkpoint.compared}

    def doubt(self, absent: Mapping[str, str]) -> Doubt | None:
        """`absent` has the missing ids, each with the capture that last wrote it."""
        for span in self._spans:
            if span.items in _USUAL_LIMITS or (
                span.items in _SHORT_LIMITS
                and self._new_in(span, sightings.c.capture_id < self._read_from)
            ):
                return Doubt.CAPPED
            before = self._before.get(span.part)
            unproven = span.items in _ANY_LIMIT and not (span.counted or self._whole)
            if before and unproven and self._has_pushed_out(span, before, absent):
                return Doubt.PUSHED_OUT
        return None

    def _has_pushed_out(self, span: Span, before: Span, absent: Mapping[str, str]) -> bool:
        """Whether other ids have come, and these were at an end or an edit may have moved them."""
        if span.items < before.items or not (new := self._new_in(span, _pages_of(before))):
            return False
        edited = {id for id, written_by in absent.items() if written_by > before.last_page}
        if span.items == before.items and not edited.isdisjoint(self._ids(_pages_of(before))):
            return True
        ends = (_ends(self._ids(_pages_of(one))) for one in (before, span))
        for was, (outermost, *_) in zip(*ends, strict=True):
            lost = was[: was.index(outermost)] if outermost in was else was[:1]
            if outermost not in new and not absent.keys().isdisjoint(lost):
                return True
        return False

    def _new_in(self, span: Span, earlier: ColumnElement[bool]) -> set[str]:
        new = set(self._ids(_pages_of(span)))
        new.difference_update(self._ids(earlier))
        return new

    def _ids(self, pages: ColumnElement[bool]) -> Iterator[str]:
        for ids, _ in listed_by(self._transaction, self._processor, self._pull, pages):
            yield from ids


def _pages_of(span: Span) -> ColumnElement[bool]:
    return _PAGE.between(span.first_page, span.last_page)


def _ends(ids: Iterator[str]) -> tuple[Sequence[str], Sequence[str]]:
    """The ids at the start and at the end of a list, each from the outside in."""
    start = list(islice(ids, _END))
    end = deque(start, maxlen=_END)
    end.extend(ids)
    return start, list(reversed(end))
