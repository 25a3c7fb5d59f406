"""Whether one pass over a list has had all of it, judged by a digest of each item's identity.

Say six rows are read two a page, by offset. If the first is edited and moves to the end, the third
slides into the page that has been read. The pass then has five distinct items, and one twice.
"""

from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import bindparam, delete, func, select

from forebay.database import Transaction
from processors.pipeline.paging import DIGEST_BYTES, Cursor, Pager
from processors.tables import listings

_ITEMS_AT_ONCE = 250_000  # a longer list is compared a share of its items at a time
_PAGES_AT_ONCE = 100
_MOST_PASSES = 3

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


def note_page(transaction: Transaction, pull: str, cursor: Cursor, digests: bytes) -> None:
    place = {"pull": pull, "pass_number": cursor.pass_number, "page_number": cursor.number}
    transaction.run(listings.insert(), **place, digests=digests)


def forget_pages(transaction: Transaction, pull: str) -> None:
    transaction.run(delete(listings).filter_by(pull=pull))


def judge(
    transaction: Transaction, pull: str, pager: Pager, last: Cursor
) -> tuple[Cursor | None, str | None]:
    """The start of another pass if this one may have missed items, or why the run fails."""
    shifts, total = pager.may_shift, last.total
    if total is None and not shifts:
        return None, None
    tally = _tally(transaction, pull, last.pass_number)
    again = pager.first(last.since, last.pass_number + 1)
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
    # Without a total, a removal leaves no sign, and `since` would never ask again.
    unproven = pager.settings.since and total is None and last.pass_number == 1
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
