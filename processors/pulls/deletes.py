"""Deletes what a pull has given before and its latest complete read did not find."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from sqlalchemy import bindparam, func, select

from capture.messages import Page
from capture.pages import store_page
from capture.tables import pages
from forebay.bulk import unindexed
from forebay.clock import Ids, first_id_at
from forebay.database import Transaction
from processors.settings import ProcessorSettings
from processors.state.sightings import listed_by, unchanged_since
from processors.tables import JobState, Outcome, entries, jobs, pulls, records, sightings

_ALWAYS_ALLOWED = 10
_PER_PAGE = 1000
_IDS_AT_ONCE = 250_000  # a longer list is compared a share of its ids at a time

_OF_RUN = select(pages.c.capture_id).where(
    pages.c.pull == bindparam("of"), pages.c.capture_id >= bindparam("at")
)
_PAGES_OF_RUN = _OF_RUN.where(pages.c.kind == "state")
_QUEUED = _OF_RUN.where(pages.c.kind == "deletes", pages.c.processor == bindparam("by")).limit(1)
_DONE = select(jobs.c.capture_id).where(
    jobs.c.processor == bindparam("by"), jobs.c.state == JobState.DONE
)
_FAILED = select(func.count()).where(
    entries.c.processor == bindparam("by"), entries.c.outcome.in_((Outcome.DEAD, Outcome.DISCARDED))
)
_NAMELESS = _FAILED.where(unindexed(entries.c.record_id).is_(None))
_LIVE = select(records.c.id, records.c.capture_id).where(
    records.c.processor == bindparam("by"), ~records.c.deleted
)


@dataclass
class Comparison:
    """The latest run of a pull, against what its earlier runs gave one processor."""

    known: int = 0  # the ids that they gave, less those that are deleted and not listed
    missing: list[str] = field(default_factory=list)  # of those, not listed and not written since


def has_finished(transaction: Transaction, pull: Any, processor: str) -> bool:
    """Whether it has done all the pages of the latest run. `pull` is the pull's row."""
    done = transaction.lookup(_DONE, jobs.c.capture_id, _pages(transaction, pull), by=processor)
    return bool(len(done) >= pull.pages)


def compare(transaction: Transaction, pull: Any, processor: str) -> Comparison:
    start, found = first_id_at(pull.started_at), Comparison()
    if transaction.run(_QUEUED, of=pull.name, at=start, by=processor).first():
        return found  # its deletes went while another processor had pages left
    before = sightings.c.capture_id < start
    shares = pull._mapping["items"] // _IDS_AT_ONCE + 1
    for share in range(shares):
        given: set[str] = set()
        for ids, _ in listed_by(transaction, processor, pull.name, before):
            given.update(ids if shares == 1 else [id for id in ids if hash(id) % shares == share])
        found.known += len(given)
        for ids, others in listed_by(transaction, processor, pull.name, ~before) if given else ():
            given.difference_update(ids, others)
        live = dict(chain.from_iterable(_live(transaction, processor, sorted(given))))
        found.known -= len(given) - len(live)
        missing = {id for id, capture_id in live.items() if capture_id < start}
        for ids in unchanged_since(transaction, processor, start) if missing else ():
            missing.difference_update(ids)
        found.missing += missing
    found.missing.sort()
    return found


def settle_deletes(
    transaction: Transaction,
    pull: Any,
    processors: Mapping[str, ProcessorSettings],
    found: Mapping[str, Comparison],
) -> int:
    """For the processors that have finished, and so been compared. Returns how many it queued.

    The caller has locked the pull's row.
    """
    queued, held, error = 0, 0, None
    allowed, ids = pull.confirmed_deletes, Ids()
    for name, comparison in found.items():
        if not (missing := comparison.missing):
            continue
        # A transform may give other ids than the record's own.
        query = _FAILED if processors[name].transform else _NAMELESS
        counts = transaction.lookup(query, entries.c.capture_id, _pages(transaction, pull), by=name)
        failed = sum(count for (count,) in counts)
        if failed or len(missing) > max(_ALWAYS_ALLOWED, comparison.known / 10):
            if len(missing) > allowed:
                held += len(missing)
                if failed:
                    error = (
                        f"Deletes are held: {failed:,} of the items failed in {name}, and may be "
                        "among those that seem to be missing. See `forebay dead`."
                    )
                continue
            allowed -= len(missing)
        page, source = Page("deletes", pull.name, processor=name), processors[name].source
        for at in range(0, len(missing), _PER_PAGE):
            store_page(
                transaction, source, page, missing[at : at + _PER_PAGE], pull.started_at, ids
            )
        queued += len(missing)
    waiting = len(found) < len(processors)
    outcome = {"deleted": pull.deleted + queued, "held_deletes": held, "error": error}
    outcome |= {"deletes_due": waiting, "confirmed_deletes": allowed if waiting else 0}
    transaction.update(pulls, [{"name": pull.name, **outcome}])
    return queued


def _pages(transaction: Transaction, pull: Any) -> list[str]:
    start = first_id_at(pull.started_at)
    return list(transaction.run(_PAGES_OF_RUN, of=pull.name, at=start).scalars())


def _live(transaction: Transaction, processor: str, ids: list[str]) -> Iterator[Any]:
    for at in range(0, len(ids), _PER_PAGE):
        yield transaction.lookup(_LIVE, records.c.id, ids[at : at + _PER_PAGE], by=processor)
