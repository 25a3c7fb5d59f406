"""Deletes what a pull has given before and its latest complete read did not find."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import bindparam, delete, exists, func, select, update

from capture.messages import Page
from capture.pages import store_page
from capture.tables import pages
from forebay.clock import Ids, first_id_at
from forebay.database import Transaction
from processors.settings import ProcessorSettings
from processors.tables import JobState, Outcome, entries, jobs, pulled, pulls, records

_ALWAYS_ALLOWED = 10
_PER_PAGE = 1000

_PULL, _PROCESSOR, _START = (bindparam(name, type_=pulled.c.id.type) for name in ("of", "by", "at"))
_PAGES_OF_RUN = select(pages.c.capture_id).where(
    pages.c.pull == _PULL, pages.c.capture_id >= _START, pages.c.kind == "state"
)
_PAGES_DONE = select(func.count()).where(
    jobs.c.capture_id.in_(_PAGES_OF_RUN),
    jobs.c.processor == _PROCESSOR,
    jobs.c.state == JobState.DONE,
)
_FAILED = select(func.count()).where(
    entries.c.capture_id.in_(_PAGES_OF_RUN),
    entries.c.processor == _PROCESSOR,
    entries.c.outcome.in_((Outcome.DEAD, Outcome.DISCARDED)),
)
_GIVEN = (pulled.c.pull == _PULL) & (pulled.c.processor == _PROCESSOR)
_UNSEEN = _GIVEN & (pulled.c.last_seen < _START)
_IS_LIVE = exists().where(
    records.c.processor == pulled.c.processor, records.c.id == pulled.c.id, ~records.c.deleted
)
_MISSING = _UNSEEN & _IS_LIVE.where(records.c.capture_id < _START)
_SOME_MISSING = select(pulled.c.id).where(_MISSING, pulled.c.id > bindparam("after"))
_SOME_MISSING = _SOME_MISSING.order_by(pulled.c.id).limit(_PER_PAGE)


def has_finished(transaction: Transaction, pull: Any, processor: str) -> bool:
    """Whether it has done all the pages of the latest run. `pull` is the pull's row."""
    return bool(transaction.run(_PAGES_DONE, **_which(pull, processor)).scalar_one() >= pull.pages)


def count_missing(transaction: Transaction, pull: Any, processor: str) -> int:
    return _count(transaction, _MISSING, _which(pull, processor))


def settle_deletes(
    transaction: Transaction,
    pull: Any,
    processors: Mapping[str, ProcessorSettings],
    *,
    waiting: bool,
) -> int:
    """For processors that have finished, while others may be `waiting`. Returns how many it queued.

    The caller has locked the pull's row.
    """
    queued, held, error = 0, 0, None
    allowed, ids = pull.confirmed_deletes, Ids()
    for name, settings in processors.items():
        which = _which(pull, name)
        transaction.run(delete(pulled).where(_UNSEEN, ~_IS_LIVE), **which)
        if not (missing := count_missing(transaction, pull, name)):
            continue
        known = _count(transaction, _GIVEN & (pulled.c.first_seen < _START), which)
        # A transform may give other ids than the record's own.
        nameless = _FAILED if settings.transform else _FAILED.where(entries.c.record_id.is_(None))
        failed = transaction.run(nameless, **which).scalar_one()
        if failed or missing > max(_ALWAYS_ALLOWED, known / 10):
            if missing > allowed:
                held += missing
                if failed:
                    error = (
                        f"Deletes are held: {failed:,} of the items failed in {name}, and may be "
                        "among those that seem to be missing. See `forebay dead`."
                    )
                continue
            allowed -= missing
        page, after = Page("deletes", pull.name, processor=name), ""
        while some := transaction.run(_SOME_MISSING, after=after, **which).scalars().all():
            store_page(transaction, settings.source, page, some, pull.started_at, ids)
            after = some[-1]
        # Not removed yet: an id stays the pull's until its delete has proved to be the newest.
        transaction.run(update(pulled).where(_MISSING).values(last_seen=_START), **which)
        queued += missing
    outcome = {"deleted": pull.deleted + queued, "held_deletes": held, "error": error}
    outcome |= {"deletes_due": waiting, "confirmed_deletes": allowed if waiting else 0}
    transaction.update(pulls, [{"name": pull.name, **outcome}])
    return queued


def _which(pull: Any, processor: str) -> dict[str, str]:
    return {"of": pull.name, "by": processor, "at": first_id_at(pull.started_at)}


def _count(transaction: Transaction, where: Any, which: Mapping[str, str]) -> int:
    counting = select(func.count()).select_from(pulled).where(where)
    return int(transaction.run(counting, **which).scalar_one())
