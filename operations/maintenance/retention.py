"""Prunes what is finished and old, a small batch at a time."""

from collections.abc import Collection
from contextlib import suppress

from sqlalchemy import bindparam, delete, func, select, true, tuple_, update

from capture import rejections
from capture.tables import add_to_totals, backdated, captures, pages, rechecked
from forebay.bulk import among, found_by
from forebay.clock import first_id_at
from forebay.database import Store, Transaction
from forebay.errors import StoreError
from operations.config.settings import FOREVER, RetentionSettings
from operations.locks import take_turn
from operations.maintenance.finished import FINISHED, has
from operations.maintenance.space import give_back
from operations.tables import SPANS, actions, figures, heartbeats, turns
from processors.delivery.outbox.removal import remove_deliveries, remove_rebuilt
from processors.jobs.queue import BATCH_BYTES, SIZE
from processors.state import sightings
from processors.state.answered import drop_spent_links
from processors.tables import (
    Outcome,
    bundles,
    deliveries,
    entries,
    jobs,
    processors,
    pulls,
    records,
    replies,
    subscriptions,
    unwanted,
)

BATCH_CAPTURES = 200
_BATCH_ROWS = 2000
_BATCH_PAGES = 20
_DAY = 86400
_PAGE_SWEEP_SECONDS = 3600
_NAME = "retention"
_QUIET_PAGES = "quiet pages"


_ROWS = select(func.sum(jobs.c.entries + jobs.c.deliveries)).filter_by(capture_id=captures.c.id)
_NEXT = (
    select(captures.c.id, SIZE, _ROWS.scalar_subquery())
    .where(captures.c.id > bindparam("after"), captures.c.id < bindparam("before"))
    .order_by(captures.c.id)
    .limit(BATCH_CAPTURES)
)
_EXPIRED = FINISHED.where(~has(backdated, backdated.c.stored_at > bindparam("kept_from")))
# Pages that changed nothing, and whose items a later read has listed again.
_QUIET = FINISHED.where(
    ~has(deliveries, true()),
    ~has(bundles, true()),
    ~has(records, true()),
    ~has(entries, entries.c.outcome.in_((Outcome.ROUTED, Outcome.KEPT))),
)
_LISTINGS = (
    select(pages.c.capture_id, pulls.c.full_read_at)
    .join(pulls, pulls.c.name == pages.c.pull)
    .where(pages.c.kind == "state", pages.c.capture_id > bindparam("after"))
    .order_by(pages.c.capture_id)
    .limit(_BATCH_PAGES)
)
_WITH_EVENTS = select(captures.c.source).where(
    among(captures.c.id, "ids"), ~has(pages, pages.c.kind != "events")
)
_READERS = select(subscriptions.c.processor).where(subscriptions.c.source.in_(_WITH_EVENTS))
_NOTE_GAPS = update(processors).where(~processors.c.has_gaps, processors.c.name.in_(_READERS))


def lock_processors(transaction: Transaction) -> None:
    """Whatever gives a capture new work holds its processor's row."""
    transaction.run(select(processors.c.name).order_by("name").with_for_update()).all()


def remove_captures(transaction: Transaction, ids: Collection[str]) -> None:
    """With all that derives from them, but for watermarks, sightings and records with an id."""
    remove_deliveries(transaction, ids)
    sightings.note_pruned(transaction, ids)
    for table in (jobs, entries, replies, rechecked, backdated, unwanted, pages):
        transaction.run(delete(table).where(among(table.c.capture_id, "ids")), ids=ids)
    anonymous = delete(records).where(among(records.c.capture_id, "ids"), records.c.anonymous)
    transaction.run(anonymous, ids=ids)
    removed = delete(captures).where(among(captures.c.id, "ids")).returning(captures.c.source)
    add_to_totals(transaction, transaction.run(removed, ids=ids).scalars().all(), -1)
    drop_spent_links(transaction, ids)


def prune(store: Store, settings: RetentionSettings) -> bool:
    """One batch. True if there may be more."""
    if _prune_captures(store, settings.captures) or _prune_logs(store, settings):
        return True
    if settings.captures < FOREVER and _prune_quiet_pages(store):
        return True
    with store.write() as transaction:
        take_turn(transaction, _NAME)
        if sightings.trim(transaction):
            return True
    with suppress(StoreError):  # it does not wait for a busy store, and its turn comes again
        return bool(store.file and give_back(store.file))
    return False


def _prune_captures(store: Store, age: float) -> bool:
    """A sweep goes on from where it was, so what it has spared costs nothing until the next."""
    with store.write() as transaction:
        now, sweep = transaction.now, take_turn(transaction, _NAME)
        rows = transaction.run(_NEXT, after=sweep.swept_to, before=first_id_at(now - age)).all()
        if not rows:
            # What was spared may have finished, and a late spool may have drained behind us.
            again = bool(sweep.swept_to) and now - sweep.taken_at >= min(_DAY, age)
            if again:
                transaction.update(turns, [{"name": _NAME, "swept_to": ""}])
            return again
        ids, size, count = [], 0, 0
        for id, more_bytes, more_rows in rows:
            ids.append(id)
            size, count = size + more_bytes, count + (more_rows or 0)
            if size >= BATCH_BYTES or count >= _BATCH_ROWS:
                break
        lock_processors(transaction)
        if finished := transaction.run(_EXPIRED, ids=ids, kept_from=now - age).scalars().all():
            transaction.run(_NOTE_GAPS.values(has_gaps=True), ids=finished)
            remove_captures(transaction, finished)
        began = sweep.taken_at if sweep.swept_to else now
        transaction.update(turns, [{"name": _NAME, "swept_to": ids[-1], "taken_at": began}])
    return True


def _prune_quiet_pages(store: Store) -> bool:
    with store.write() as transaction:
        now, sweep = transaction.now, take_turn(transaction, _QUIET_PAGES)
        if not (rows := transaction.run(_LISTINGS, after=sweep.swept_to).all()):
            if again := bool(sweep.swept_to) and now - sweep.taken_at >= _PAGE_SWEEP_SECONDS:
                transaction.update(turns, [{"name": _QUIET_PAGES, "swept_to": ""}])
            return again
        if ids := [id for id, read_again in rows if id < first_id_at(read_again or 0)]:
            lock_processors(transaction)
            if quiet := transaction.run(_QUIET, ids=ids).scalars().all():
                remove_captures(transaction, quiet)
        began = sweep.taken_at if sweep.swept_to else now
        reached = {"name": _QUIET_PAGES, "swept_to": rows[-1].capture_id, "taken_at": began}
        transaction.update(turns, [reached])
    return True


def _prune_logs(store: Store, settings: RetentionSettings) -> bool:
    with store.write() as transaction:
        now = transaction.now
        take_turn(transaction, _NAME)
        transaction.run(delete(heartbeats).where(heartbeats.c.seen_at < now - _DAY))
        old = select(*figures.primary_key).where(
            figures.c.span.in_(SPANS), figures.c.start < int(now - settings.figures)
        )
        some = tuple_(*figures.primary_key).in_(old.limit(_BATCH_ROWS))
        more = transaction.run(delete(figures).where(some)).rowcount == _BATCH_ROWS
        past = select(actions.c.id).where(actions.c.id < first_id_at(now - settings.actions))
        expired = found_by(actions.c.id, past.limit(_BATCH_ROWS))
        more |= transaction.run(delete(actions).where(expired)).rowcount == _BATCH_ROWS
        more |= remove_rebuilt(transaction, first_id_at(now - settings.captures), _BATCH_ROWS) > 0
    return rejections.expire(store, now - settings.rejected) or more
