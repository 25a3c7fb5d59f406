"""Whether one pass over a list has had all of it, judged by a digest of each item's identity.

Say six rows are read two a page, by offset. If the first is edited and moves to the end, the third
slides into the page that has been read. The pass then has five distinct items, and one twice.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import bindparam, delete, func, select

from capture.tables import load_captures, pages
from forebay import exact_json
from forebay.clock import first_id_at
from forebay.database import Store, Transaction
from forebay.exact_json import Json
from processors.pipeline.paging import DIGEST_BYTES, Cursor, Pager, Reading
from processors.tables import listings, pulls

_ITEMS_AT_ONCE = 250_000  # a longer list is compared a share of its items at a time
_PAGES_AT_ONCE = 100
_LOADED_AT_ONCE = 5  # pages, with their items
_MOST_PASSES = 3

_PAGES_OF_RUN = select(pages.c.capture_id).where(
    pages.c.pull == bindparam("of"), pages.c.capture_id >= bindparam("at"), pages.c.kind == "state"
)
_OF_PULL = listings.c.pull == bindparam("pull")
_SIZE = select(func.sum(func.length(listings.c.digests))).where(_OF_PULL)
_PAGES = select(listings.c.page_number, listings.c.digests).where(
    _OF_PULL, listings.c.pass_number == bindparam("of"), listings.c.page_number > bindparam("after")
)
_PAGES = _PAGES.order_by(listings.c.page_number).limit(_PAGES_AT_ONCE)


class Tally(NamedTuple):
    distinct: int
    repeated: int  # items that an earlier page of the pass had too
    dropped: int  # items of the pass before, which this one lacks


class Repeats:
    """Spares a later pass the items that its run has stored already, and the fetches for them."""

    def __init__(self, store: Store, pull: str) -> None:
        self._store = store
        self._pull = pull
        self._stored: set[int] | None = None  # their hashes

    def left_out(self, reading: Reading) -> Reading:
        if reading.cursor.pass_number == 1:
            self._stored = None
            return reading
        if self._stored is None:
            self._stored = set(map(_hash, self._stored_items()))
        new = [item for item in reading.items if _hash(item) not in self._stored]
        self._stored.update(map(_hash, new))
        return reading._replace(items=new)

    def _stored_items(self) -> Iterator[Json]:
        with self._store.read() as transaction:
            began = transaction.run(select(pulls.c.started_at).filter_by(name=self._pull)).scalar()
            ids = pages_of_run(transaction, self._pull, began or 0)
        for at in range(0, len(ids), _LOADED_AT_ONCE):
            with self._store.read() as transaction:
                some = load_captures(transaction, ids[at : at + _LOADED_AT_ONCE])
            for page in some:
                yield from exact_json.loads(page.body)


def _hash(item: Json) -> int:
    return hash(exact_json.encode(item))


def pages_of_run(transaction: Transaction, pull: str, began: float) -> Sequence[str]:
    """The ids of the pages of items that it has stored, in all its passes."""
    return transaction.run(_PAGES_OF_RUN, of=pull, at=first_id_at(began)).scalars().all()


def note_page(transaction: Transaction, pull: str, cursor: Cursor, digests: bytes) -> None:
    place = {"pull": pull, "pass_number": cursor.pass_number, "page_number": cursor.number}
    transaction.run(listings.insert(), **place, digests=digests)


def forget_pages(transaction: Transaction, pull: str) -> None:
    transaction.run(delete(listings).filter_by(pull=pull))


def judge(
    transaction: Transaction, pull: str, pager: Pager, last: Cursor
) -> tuple[Cursor | None, str | None]:
    """The start of another pass if this one may have missed items, or why the run fails."""
    shifts, total = pager.may_shift(last), last.total
    if total is None and not shifts:
        return None, None
    tally = _tally(transaction, pull, last.pass_number)
    again = replace(pager.first(last.since, last.pass_number + 1), spans=last.spans)
    found = tally.distinct + (tally.dropped if shifts else 0)
    if total is not None and found < total:
        if last.pass_number == 1:
            return again, None
        return None, (
            f"pulls.{pull}: the list says that it has {total:,} items, but a second read "
            f"found only {found:,}, so nothing is deleted. Check `next`, and whether the API "
            "limits its results. If that number is no count of the items, set total = false."
        )
    shifted = tally.repeated or tally.dropped or last.total_fell
    # A removal leaves no sign if a new thing makes up the total, and `since` would never ask again.
    unproven = pager.settings.since and last.pass_number == 1
    several_pages = last.number > 2 or pager.settings.url[1:] or last.knows_while
    if shifts and (shifted or (unproven and several_pages)) and last.pass_number < _MOST_PASSES:
        return again, None
    return None, None


def _tally(transaction: Transaction, pull: str, pass_number: int) -> Tally:
    """Equal items within one page are no sign of a shift, so each of those counts."""
    stored = transaction.run(_SIZE, pull=pull).scalar() or 0
    shares = stored // DIGEST_BYTES // _ITEMS_AT_ONCE + 1
    distinct = repeated = dropped = 0
    for share in range(shares):
        seen: set[int] = set()
        for page in _pages(transaction, pull, pass_number, share, shares):
            again = len(seen.intersection(page))
            distinct, repeated = distinct + len(page) - again, repeated + again
            seen.update(page)
        for page in _pages(transaction, pull, pass_number - 1, share, shares):
            dropped += len(set(page) - seen)
    return Tally(distinct, repeated, dropped)


def _pages(
    transaction: Transaction, pull: str, pass_number: int, share: int, shares: int
) -> Iterator[list[int]]:
    after = 0
    while rows := transaction.run(_PAGES, pull=pull, of=pass_number, after=after).all():
        for _, stored in rows:
            digests = memoryview(stored).cast("Q").tolist()
            yield digests if shares == 1 else [one for one in digests if one % shares == share]
        after = rows[-1].page_number
