"""What each page listed, kept by the page and not by the item.

An item that equals its record writes nothing, though the record then counts as that new. Say a
pull reads Ann at 02:00 and finds her unchanged since Monday. If a delayed webhook from Tuesday
follows, `Confirmations` finds the page that listed her, and raises her rank before the webhook's
is compared with it.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import (
    ColumnElement,
    bindparam,
    delete,
    literal_column,
    select,
    tuple_,
    update,
)

from forebay import exact_json
from forebay.bulk import Query, among
from forebay.clock import first_id_at
from forebay.database import Transaction
from processors.rank import Rank
from processors.state.merging import Kind, Layer, MergedRow
from processors.tables import PageState, is_, processors, sightings

_PAGES_AT_ONCE = 50
_MOST_TRIMMED = 100_000  # ids in one step
_LATEST_TIME = Decimal(2**35)  # seconds. A version beyond it is no time, and fits in no id
HAS_UNCHANGED = sightings.c.unchanged > literal_column("0")  # as its partial index spells it
_MINE = sightings.c.processor == bindparam("by")
_PLACE = sightings.c["capture_id", "generation"]
_NEWEST = select(sightings.c.capture_id, sightings.c.timed).where(_MINE, HAS_UNCHANGED)
_NEWEST = _NEWEST.order_by(sightings.c.capture_id.desc()).limit(1)
_SINCE = select(*_PLACE, sightings.c.ids).where(
    _MINE, HAS_UNCHANGED, sightings.c.capture_id >= bindparam("since")
)
_ITEMS = select(sightings.c["items"]).where(
    _MINE, sightings.c.capture_id == bindparam("of"), sightings.c.generation == bindparam("run")
)
_OF_PULL = select(*_PLACE, *sightings.c["ids", "other_ids"]).where(
    _MINE, sightings.c.pull == bindparam("pull")
)
_PRUNED = select(sightings).where(is_(sightings.c.page, PageState.PRUNED))
_PRUNED = _PRUNED.order_by(*sightings.c["processor", "pull", "capture_id"])


class Item(Struct, array_like=True, gc=False):
    """An unchanged item of a page."""

    position: int
    id: str
    version: str | None
    event_type: str | None
    held: str  # the capture that had given its record


def items_of(stored: str | None) -> list[Item]:
    return msgspec.json.decode(stored or "[]", type=list[Item])


class Confirmations:
    """Raises records and rows to the rank of the last unchanged item, where that can matter."""

    def __init__(
        self, transaction: Transaction, first: str, ranks: Callable[[], list[Rank]]
    ) -> None:
        """For outputs with these `ranks`, from the capture `first` and later ones."""
        self._transaction = transaction
        self._first = first
        self._ranks = ranks

    def apply(self, rows: Mapping[str, MergedRow]) -> dict[str, Rank]:
        """Returns the keys of the rows that it has changed, each with the rank that it raised."""
        by_processor: dict[str, dict[str, list[tuple[str, Layer]]]] = defaultdict(dict)
        known: dict[str, str | None] = {}
        for key, row in rows.items():
            for layer in row.layers:
                if (name := layer.processor) not in known:
                    known[name] = self._first_page(name)
                # An item that has moved to another key says nothing more about the one it left.
                if known[name] is not None and layer.kind not in (Kind.DELETE, Kind.MARK):
                    by_processor[name].setdefault(layer.record_id, []).append((key, layer))
        changed: dict[str, Rank] = {}
        for name, held in by_processor.items():
            oldest = min(layer.rank.capture_id for some in held.values() for _, layer in some)
            for rank, item in self._last_items(name, max(known[name] or "", oldest), set(held)):
                raised = set()  # only a row's newest layer from that capture was compared
                for key, layer in held[item.id]:
                    same = layer.rank.capture_id == item.held and key not in raised
                    if same and rank.newer_than(layer.rank):
                        changed.setdefault(key, layer.rank)
                        rows[key].raise_rank(layer, rank)
                        raised.add(key)
        return changed

    def _first_page(self, processor: str) -> str | None:
        """The id from which on a page could outrank one of the outputs. None if no page does."""
        if not (newest := self._transaction.run(_NEWEST, by=processor).first()):
            return None
        since = self._first
        if newest.timed and (ranks := self._ranks()):
            # An output without a version follows its row's highest, so any page may matter to it.
            times = (rank.version.seconds if rank.version else Decimal(0) for rank in ranks)
            since = min(since, first_id_at(float(min(*times, _LATEST_TIME))))
        return since if newest.capture_id >= since else None

    def _last_items(self, processor: str, since: str, ids: set[str]) -> Iterator[tuple[Rank, Item]]:
        transaction = self._transaction
        for page in _in_order(transaction, _SINCE, newest_first=True, by=processor, since=since):
            if ids.isdisjoint(exact_json.loads(page.ids)):
                continue
            place = {"by": processor, "of": page.capture_id, "run": page.generation}
            for item in items_of(transaction.run(_ITEMS, **place).scalar_one()):
                if item.id in ids:
                    ids.remove(item.id)
                    yield Rank.load(item.version, page.capture_id, item.position, 0), item
            if not ids:
                return


def of_captures(transaction: Transaction, capture_ids: Collection[str]) -> Sequence[Any]:
    query = select(sightings).where(among(sightings.c.capture_id, "ids"))
    return transaction.run(query, ids=capture_ids).all() if capture_ids else ()


def pull_of(transaction: Transaction, capture_id: str) -> str | None:
    """None unless it was a pull's page of things. It may be pruned by now."""
    pulls = select(sightings.c.pull).filter_by(capture_id=capture_id).where(sightings.c.pull != "")
    return transaction.run(pulls.limit(1)).scalar()


def pages_with(
    transaction: Transaction, ids: Collection[str], processor: str | None = None
) -> Iterator[tuple[str, str]]:
    """Each of these ids with each stored page that listed it unchanged. No index finds them."""
    with_unchanged = select(sightings.c.processor).where(HAS_UNCHANGED).distinct()
    names = [processor] if processor else transaction.run(with_unchanged).scalars().all()
    stored, wanted = _SINCE.where(sightings.c.page == PageState.STORED), set(ids)
    for name in names:
        for page in _in_order(transaction, stored, by=name, since=""):
            for id in wanted.intersection(exact_json.loads(page.ids)):
                yield id, page.capture_id


def listed_by(
    transaction: Transaction, processor: str, pull: str, pages: ColumnElement[bool]
) -> Iterator[tuple[list[str], list[str]]]:
    """For each of a pull's pages, oldest first: the ids that gave an output, and the others."""
    for page in _in_order(transaction, _OF_PULL.where(pages), by=processor, pull=pull):
        yield exact_json.loads(page.ids), exact_json.loads(page.other_ids)


def unchanged_since(transaction: Transaction, processor: str, since: str) -> Iterator[list[str]]:
    """The ids on each page from then on that had unchanged items, whichever pull read it."""
    for page in _in_order(transaction, _SINCE, by=processor, since=since):
        yield exact_json.loads(page.ids)


def note_pruned(transaction: Transaction, capture_ids: Collection[str]) -> None:
    pruned = update(sightings).where(among(sightings.c.capture_id, "pages"))
    transaction.run(pruned.values(page=PageState.PRUNED), pages=capture_ids)


def note_full_read(transaction: Transaction, pull: str) -> None:
    """It has listed again what the pull's trimmed pages still hold, so they are trimmed anew."""
    of_any_processor = sightings.c.processor.in_(select(processors.c.name))
    trimmed = update(sightings).where(of_any_processor).filter_by(pull=pull, page=PageState.TRIMMED)
    transaction.run(trimmed.values(page=PageState.PRUNED))


def trim(transaction: Transaction) -> bool:
    """Drops from some pruned pages the ids that later ones have listed. True if there were any.

    What is left still says that the pull has given the id, and how new its record is.
    """
    pages: list[Any] = []
    last_page: dict[str, str] = {}  # by id
    for page in transaction.run(_PRUNED.limit(1000)).all():
        if pages and (page.processor, page.pull) != (pages[0].processor, pages[0].pull):
            break
        pages.append(page)
        last_page |= dict.fromkeys(exact_json.loads(page.ids), page.capture_id)
        if len(last_page) >= _MOST_TRIMMED:
            break
    if not pages:
        return False
    later = sightings.c.capture_id > pages[-1].capture_id
    for ids, _ in listed_by(transaction, pages[0].processor, pages[0].pull, later):
        for id in last_page.keys() & ids:
            del last_page[id]
        if not last_page:
            break
    for page in pages:
        ids = [id for id in exact_json.loads(page.ids) if last_page.get(id) == page.capture_id]
        _keep_only(transaction, page, ids)
    return True


def _keep_only(transaction: Transaction, page: Any, ids: list[str]) -> None:
    key = {name: getattr(page, name) for name in ("capture_id", "processor", "generation")}
    if not ids:
        transaction.run(delete(sightings).filter_by(**key))
        return
    kept = set(ids)
    items = [item for item in items_of(page._mapping["items"]) if item.id in kept]
    trimmed = {"page": PageState.TRIMMED, "ids": exact_json.dumps(ids), "other_ids": "[]"}
    trimmed |= {"items": exact_json.dumps(items)}
    transaction.run(update(sightings).filter_by(**key).values(**trimmed, unchanged=len(items)))


def _in_order(
    transaction: Transaction, query: Query, *, newest_first: bool = False, **parameters: str
) -> Iterator[Any]:
    """Its rows, read a few at a time, so that memory does not grow with their number."""
    order = [column.desc() for column in _PLACE] if newest_first else _PLACE
    query = step = query.order_by(*order).limit(_PAGES_AT_ONCE)
    while rows := transaction.run(step, **parameters).all():
        yield from rows
        if len(rows) < _PAGES_AT_ONCE:
            return
        last = rows[-1].capture_id, rows[-1].generation
        id, place = sightings.c.capture_id, tuple_(*_PLACE)
        beyond = (id <= last[0], place < last) if newest_first else (id >= last[0], place > last)
        step = query.where(*beyond)
