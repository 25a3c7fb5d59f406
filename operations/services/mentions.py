"""Finds the requests that mention a record's id or a row's key, though none was read from them.

Whose they are is for a person to judge: the text may be there by chance, or beside other records.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import chain

from sqlalchemy import ColumnElement, select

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
    plan: Plan, store: Store, processor: str, ids: Collection[str], *, are_keys: bool
) -> Iterator[str]:
    """The ids of rejected requests, and of captures with a record that gave no id or key."""
    unread: ColumnElement[bool] = entries.c.outcome.in_((*_FAILED, Outcome.FILTERED))
    if not are_keys:
        outcomes = _FAILED + _UNFETCHED * needs_fetch(plan, processor)
        unread = entries.c.outcome.in_(outcomes) & entries.c.record_id.is_(None)
    rejected = _rejected(store, plan.processor(processor).source)
    wanted = [_words(" ".join(map(str, parts_of(id)))) for id in ids]
    for id, url, headers, body in chain(rejected, _requests_with(store, processor, unread)):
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


def _requests_with(store: Store, processor: str, entry: ColumnElement[bool]) -> Iterator[_Request]:
    found = select(entries.c.capture_id).filter_by(processor=processor).where(entry)
    with store.read(within=3600) as transaction:
        for id in transaction.run(found.distinct()).scalars().all():
            for one in load_captures(transaction, [id]):
                yield one.id, one.url, one.headers, one.body
