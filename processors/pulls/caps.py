"""Whether a list that lacks some ids may have been cut off by a limit of its API.

Say an API gives only its newest 37 things. Once there is a 38th, the list has a new id at one end,
and has lost one at the other.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from forebay import exact_json
from forebay.clock import first_id_at
from forebay.database import Transaction
from processors.state.sightings import listed_by
from processors.tables import sightings

# Lists are often cut at these sizes. Short lists have one by chance, so there it takes new ids too.
_USUAL_LIMITS = {100, 200, 250, 300, 500, 1000, 2000, 2500, 5000, 10_000, 128, 256, 512, 1024}
_SHORT_LIMITS = {10, 20, 25, 30, 50}
_ANY_LIMIT = range(10, 250_001)  # a longer list would take too much memory to compare with the last
_END = 1000  # ids


def may_be_capped(
    transaction: Transaction, processor: str, pull: Any, last_read_from: str, absent: set[str]
) -> bool:
    """`pull` is the pull's row, and `last_read_from` sorts before the pages of the read before."""
    size, mark = pull._mapping["items"], exact_json.loads(pull.checkpoint)
    if size in _USUAL_LIMITS:
        return True
    if size not in _ANY_LIMIT or (mark.get("counted") and size not in _SHORT_LIMITS):
        return False
    page, read_from = sightings.c.capture_id, first_id_at(pull.started_at)

    def listed(*, now: bool) -> Iterator[str]:
        pages = page >= read_from if now else (page >= last_read_from) & (page < read_from)
        return (id for ids, _ in listed_by(transaction, processor, pull.name, pages) for id in ids)

    new = set(listed(now=True))
    new.difference_update(listed(now=False))
    if not new or size in _SHORT_LIMITS:
        return bool(new)
    for before, now in zip(_ends(listed(now=False)), _ends(listed(now=True)), strict=True):
        if now[0] not in new:
            lost = before[: before.index(now[0])] if now[0] in before else before[:1]
            if not absent.isdisjoint(lost):
                return True
    return False


def _ends(ids: Iterator[str]) -> tuple[Sequence[str], Sequence[str]]:
    """The ids at the start and at the end of a list, each from the outside in."""
    start = list(islice(ids, _END))
    end = deque(start, maxlen=_END)
    end.extend(ids)
    return start, list(reversed(end))
