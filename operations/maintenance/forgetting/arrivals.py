"""Erases a forgotten record from the captures that have brought it again."""

from collections import defaultdict
from typing import NamedTuple

from sqlalchemy import delete, exists, select, text

from capture.tables import captures, pages
from forebay.bulk import among
from forebay.database import Store, Transaction
from operations.maintenance.finished import FINISHED, UNFINISHED
from operations.maintenance.forgetting.history import history_in
from operations.maintenance.forgetting.items import erase_items
from operations.maintenance.forgetting.pages import Items, items_at, unprocessed
from operations.maintenance.retention import lock_processors, remove_captures
from operations.maintenance.space import empty_log
from operations.maintenance.withheld import IS_DECIDED
from processors.delivery.bundles import deliveries_of
from processors.delivery.outbox import Outbox
from processors.plan import Plan
from processors.state.erased import Erased
from processors.state.merges import survivors_of
from processors.tables import Outcome, entries, unwanted

_PLACES = (
    select(unwanted, pages.c.kind)
    .join(captures, captures.c.id == unwanted.c.capture_id)
    .outerjoin(pages, pages.c.capture_id == unwanted.c.capture_id)
    .where(IS_DECIDED)
)
# What such a place still gives are its deletes. Those of a page of ids tell of no merge.
_OUTPUTS = select(*entries.c["capture_id", "processor", "position", "record_id", "outcome"]).where(
    among(entries.c.capture_id, "ids"),
    entries.c.outcome.in_((Outcome.ROUTED, Outcome.KEPT, Outcome.DUPLICATE)),
    ~exists().where(pages.c.capture_id == entries.c.capture_id, pages.c.kind == "deletes"),
)


class Absorbed(NamedTuple):
    """An id that a forgotten record has absorbed since, and that is to be forgotten too."""

    capture_id: str
    processor: str
    id: str
    is_deleted: bool  # everywhere. Forgetting it any sooner would cancel those deletes


def absorbed_by_erased(store: Store) -> list[Absorbed]:
    with store.read() as transaction:
        places = set(map(tuple, transaction.run(select(unwanted))))
        by_processor = defaultdict(list)
        for entry in transaction.run(_OUTPUTS, ids={id for id, *_ in places}) if places else ():
            if entry[:3] in places:
                by_processor[entry.processor].append(entry)
        found = []
        for name, some in by_processor.items():
            survivors = survivors_of(transaction, name, {one.record_id for one in some})
            erased = Erased(transaction, name).find({*survivors, *survivors.values()})
            unsent = {
                (id, one.record_id)
                for id in {entry.capture_id for entry in some if entry.record_id in survivors}
                for one in deliveries_of(transaction, [id], name)
                if one.state in UNFINISHED
            }
            for id, _, _, record_id, outcome in some:
                if not (survivor := erased.get(survivors.get(record_id, ""))):
                    continue
                if record_id not in erased or (survivor.blocked and outcome != Outcome.DUPLICATE):
                    found.append(Absorbed(id, name, record_id, (id, record_id) not in unsent))
    return found


def erase_arrivals(plan: Plan, store: Store) -> None:
    """A request goes whole once its other records are done, and a page loses those items."""
    places: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    with store.read() as transaction:
        rows = transaction.run(_PLACES).all()
    if not rows:
        return
    awaited = {one.capture_id for one in absorbed_by_erased(store)}  # only they tell of those
    whole = set()
    for capture_id, processor, position, kind in rows:
        if capture_id in awaited:
            continue
        if kind in ("state", "events"):
            places[capture_id][processor].add(position)
        else:
            whole.add(capture_id)
    for page, positions in places.items():
        if not _erase_from_page(plan, store, page, positions):
            whole.add(page)
    with store.read() as transaction:
        ready = transaction.run(FINISHED, ids=whole).scalars().all()
    history = history_in(plan, store, ready)
    with store.write() as transaction:
        _lock(transaction, store)
        if finished := transaction.run(FINISHED, ids=ready).scalars().all():
            history.keep(transaction)
            remove_captures(transaction, finished)
        left = transaction.run(_PLACES).all()
    if store.file and (finished or len(left) < len(rows)):
        empty_log(store.file)


def _erase_from_page(plan: Plan, store: Store, page: str, positions: dict[str, set[int]]) -> bool:
    """False if it can only go whole."""
    with store.read() as transaction:
        if unprocessed(transaction, [page]):
            return False
    if not (items := items_at(plan, store, page, positions)):
        return False
    with store.write() as transaction:
        _lock(transaction, store)
        if not _is_busy(transaction, page, items):
            erase_items(transaction, page, items)
            for name, wanted in positions.items():
                done = delete(unwanted).filter_by(capture_id=page, processor=name)
                transaction.run(done.where(unwanted.c.position.in_(wanted)))
    return bool(items.counts)


def _is_busy(transaction: Transaction, page: str, items: Items) -> bool:
    """Whether these items have deliveries to come, or any of the page's is being sent."""
    rows = [outbox.destination for outbox in Outbox.lock_all(transaction).values()]
    claimed = {key for row in rows if row.is_leased(transaction.now) for key in row.claimed}
    return any(
        one.stored_as in claimed or (one.state in UNFINISHED and items.sent(one))
        for one in deliveries_of(transaction, [page])
    )


def _lock(transaction: Transaction, store: Store) -> None:
    lock_processors(transaction)
    if store.file:  # which is not rewritten for each of these, as it is by `forget`
        transaction.run(text("PRAGMA secure_delete = ON"))
