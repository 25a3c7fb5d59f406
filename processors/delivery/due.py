"""Finds the deliveries that are due, in the order in which to claim them."""

import heapq
from collections.abc import Collection, Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Double,
    Executable,
    Table,
    bindparam,
    cast,
    exists,
    func,
    literal,
    literal_column,
    select,
)

from forebay.database import Transaction
from processors.delivery.bundles import load_stored
from processors.delivery.rows import DESTINATION_ROWS, DeliveryRow, DestinationRow
from processors.tables import BULK, bundles, deliveries, destinations

CLAIM_BYTES = 16 * 2**20

_MINE = deliveries.c.destination == bindparam("name")
# Each row of a lookup has a delivery's `stored_as`, size, count, `due_at` and `seq`.
_DUE = select(*deliveries.c["id", "size"], literal_column("1"), *deliveries.c["due_at", "seq"])
_DUE = _DUE.where(_MINE, deliveries.c.due_at.is_not(None))
_DUE = _DUE.order_by(deliveries.c.due_at, deliveries.c.seq).limit(bindparam("limit"))
OLDEST_FIRST = _DUE.where(deliveries.c.due_at <= BULK)
RETRIES = _DUE.where(deliveries.c.due_at > BULK, deliveries.c.due_at <= bindparam("now"))
_BUNDLES = (
    select(bundles.c.capture_id + " " + bundles.c.id, *bundles.c["size", "count", "due_at", "seq"])
    .where(bundles.c.destination == bindparam("name"), bundles.c.due_at.is_not(None))
    .order_by(bundles.c.due_at, bundles.c.seq)
    .limit(bindparam("limit"))
)

_FIRST_LANE = select(func.min(deliveries.c.due_at)).where(_MINE, deliveries.c.due_at <= BULK)
_IS_UNTRIED = deliveries.c.due_at == _FIRST_LANE.correlate(None).scalar_subquery()
_UNTRIED = select(deliveries.c.seq).where(_MINE, _IS_UNTRIED).correlate(None).limit(1)
_FIRST, _LAST = (
    _UNTRIED.order_by(seq).scalar_subquery() for seq in (deliveries.c.seq, deliveries.c.seq.desc())
)


def _any_due(table: Table) -> ColumnElement[bool]:
    return exists().where(
        table.c.destination == bindparam("name"),
        table.c.due_at <= bindparam("now"),
        table.c.seq <= bindparam("up_to", type_=BigInteger),
    )


def _head_is_due(table: Table) -> ColumnElement[bool]:
    """As a value and not EXISTS, so that no planner reads a backlog to join it."""
    head = select(table.c.due_at).order_by(table.c.due_at).limit(1)
    head = head.where(table.c.destination == destinations.c.name, table.c.due_at.is_not(None))
    return head.scalar_subquery() <= bindparam("now")


_PEEK = DESTINATION_ROWS.add_columns(_any_due(deliveries) | _any_due(bundles))
_PEEK = _PEEK.where(destinations.c.name == bindparam("name"))
_WITH_DUE = select(destinations.c.name).where(
    ~destinations.c.paused,
    _head_is_due(deliveries) | (destinations.c.target.is_not(None) & _head_is_due(bundles)),
)


class Lookup(NamedTuple):
    query: Executable
    limit: int  # on all that has been found, by the lookups before this one too
    with_bundles: bool = False


def part_way(turn: int) -> Executable:
    """Looks from the start, the end, the middle, the quarters and so on, as `turn` counts up."""
    bits = f"{turn % 64 - 1:b}"
    share = turn % 64 if turn % 64 < 2 else int(bits[::-1], 2) / 2 ** len(bits)
    start = cast(_FIRST + (_LAST - _FIRST) * literal(share, Double), BigInteger)
    return _DUE.where(_IS_UNTRIED, deliveries.c.seq >= start)


def peek(transaction: Transaction, name: str, up_to: int) -> tuple[DestinationRow, bool]:
    """Without a lock: a destination's row, and whether anything queued that far is due."""
    *row, due = transaction.run(_PEEK, name=name, now=transaction.now, up_to=up_to).one()
    return DestinationRow(*row), due


def with_due_deliveries(transaction: Transaction) -> set[str]:
    """The names of the destinations that have any, and are not paused."""
    return set(transaction.run(_WITH_DUE, now=transaction.now).scalars())


def find_due(
    transaction: Transaction, name: str, lookups: Sequence[Lookup], running: Collection[str]
) -> list[DeliveryRow]:
    """A bundle that does not fit waits for the next claim. If it is the first, a part is taken."""
    taken: list[str] = []
    count = size = 0
    for lookup in lookups:
        before = count
        for stored_as, more, members, *_ in _look(transaction, name, lookup, count, len(running)):
            if count >= lookup.limit or size >= CLAIM_BYTES:
                break
            if count + members > lookup.limit:
                if count > before:
                    break
                part = load_stored(transaction, [stored_as])[: lookup.limit - count]
                return load_stored(transaction, taken) + part
            if stored_as not in running:
                taken.append(stored_as)
                count, size = count + members, size + more
    return load_stored(transaction, taken)


def _look(
    transaction: Transaction, name: str, lookup: Lookup, found: int, running: int
) -> Iterator[Any]:
    queries = [lookup.query, _BUNDLES] if lookup.with_bundles else [lookup.query]
    parameters = {"name": name, "now": transaction.now, "limit": lookup.limit + running}
    results = [transaction.run(one, **parameters).all() for one in queries if found < lookup.limit]
    return heapq.merge(*results, key=itemgetter(3, 4))
