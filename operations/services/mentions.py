"""Finds the requests that mention a record's id, though no record with an id was read from them.

Whose they are is for a person to judge: the text may be there by chance, or beside other records.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import chain

from sqlalchemy import select

from capture.tables import load_captures, load_headers, rejections
from forebay.database import Store
from operations.maintenance.forgetting.reading import needs_fetch
from operations.services.bodies import content_of, readings
from processors.pipeline.identity import parts_of
from processors.plan import Plan
from processors.tables import Outcome, entries

_Request = tuple[str, str, Mapping[str, str], bytes]  # its id, URL, headers and body
_FAILED = (Outcome.WAITING, Outcome.DEAD, Outcome.DISCARDED)
_UNFETCHED = (Outcome.FILTERED, Outcome.DUPLICATE)
_WORD = re.compile(r"\w+")


def requests_mentioning(
    plan: Plan, store: Store, processor: str, ids: Collection[str]
) -> Iterator[str]:
    """The ids of rejected requests, and of captures with a record whose id was never read."""
    outcomes = _FAILED + _UNFETCHED * needs_fetch(plan, processor)
    rejected = _rejected(store, plan.processor(processor).source)
    wanted = [_words(" ".join(map(str, parts_of(id)))) for id in ids]
    for id, url, headers, body in chain(rejected, _unread(store, processor, outcomes)):
        query = url.partition("?")[2].encode()
        texts = chain(readings(*content_of(body, headers)), readings(query, "utf-8"))
        if any(map(_words(" ".join(texts)).issuperset, wanted)):
            yield id


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def _rejected(store: Store, source: str) -> Iterator[_Request]:
    with store.read(within=3600) as transaction:
        rows = transaction.run(select(rejections).filter_by(source=source)).all()
    return ((row.id, row.url, load_headers(row.headers)[0], row.body or b"") for row in rows)


def _unread(store: Store, processor: str, outcomes: Collection[Outcome]) -> Iterator[_Request]:
    ended = entries.c.outcome.in_(outcomes)
    nameless = select(entries.c.capture_id).filter_by(processor=processor, record_id=None)
    with store.read(within=3600) as transaction:
        for id in transaction.run(nameless.where(ended).distinct()).scalars().all():
            for one in load_captures(transaction, [id]):
                yield one.id, one.url, one.headers, one.body
