"""Finds the requests and records that mention an id or a row's key, but are not known by it.

Whose they are is for a person to judge: the text may be there by chance, or beside other records.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import chain

from sqlalchemy import ColumnElement, bindparam, select

from capture.tables import load_captures, load_headers, rejections
from forebay import exact_json
from forebay.database import Store
from forebay.exact_json import Json
from operations.maintenance.forgetting.reading import needs_fetch
from operations.services.bodies import content_of, readings
from processors.pipeline.identity import parts_of
from processors.plan import Plan
from processors.tables import Outcome, entries, records

_Request = tuple[str, str, Mapping[str, str], bytes]  # its id, URL, headers and body
_FAILED = (Outcome.WAITING, Outcome.DEAD, Outcome.DISCARDED)
_UNFETCHED = (Outcome.FILTERED, Outcome.DUPLICATE)
_WORD = re.compile(r"\w+")
_RECORDS = select(records.c.id, records.c.data).where(
    records.c.processor == bindparam("by"),
    records.c.id > bindparam("after"),
    ~records.c.anonymous,
    records.c.data.is_not(None),
)
_RECORDS = _RECORDS.order_by(records.c.id).limit(1000)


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


def records_mentioning(store: Store, processor: str, ids: Collection[str]) -> Iterator[str]:
    """The ids of its records that have one of these as a value, or all of its parts."""
    wanted, after = defaultdict(list), ""  # each id's parts, under its first
    for parts in ([*map(str, parts_of(id))] or [id] for id in ids):
        wanted[parts[0]].append(parts)
    while True:
        with store.read() as transaction:
            rows = transaction.run(_RECORDS, by=processor, after=after).all()
        if not rows:
            return
        for id, data in rows:
            values = set(_values_in(exact_json.loads(data)))
            if any(values.issuperset(parts) for one in values for parts in wanted.get(one, ())):
                yield id
        after = rows[-1].id


def _values_in(value: Json) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _values_in(inner)
    else:
        yield exact_json.as_key(value)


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
