"""An event destination's deliveries with one key stand in line: only the first is ever due."""

from collections.abc import Collection
from functools import cache
from typing import Any

from sqlalchemy import Executable, bindparam, select

from forebay.bulk import each
from forebay.database import Transaction
from processors.tables import deliveries, destinations, is_

_LOCK = select(destinations).where(destinations.c.name == bindparam("name")).with_for_update()


def lock_destination(transaction: Transaction, name: str) -> Any:
    return transaction.run(_LOCK, name=name).one()


def first_in_line(transaction: Transaction, name: str, keys: Collection[str]) -> dict[str, Any]:
    """For each of these keys that has a line, its first delivery's `id` and `due_at`."""
    if not keys:
        return {}
    query = _firsts(transaction.connection.dialect.name)
    return {row.key: row for row in transaction.run(query, destination=name, keys=keys).all()}


def advance(transaction: Transaction, name: str, keys: Collection[str]) -> None:
    """Makes due whichever delivery is now first in each of these lines."""
    firsts = first_in_line(transaction, name, keys).values()
    transaction.update(deliveries, [{"id": r.id, "due_at": 0} for r in firsts if r.due_at is None])


@cache
def _firsts(dialect: str) -> Executable:
    # One index probe for each key, however long its line is.
    keys, line = each("keys", dialect), deliveries.alias("line")
    first = (
        select(line.c.id)
        .where(line.c.destination == bindparam("destination"), line.c.key == keys.c.value)
        .where(is_(line.c.state, "waiting"))
        .order_by(line.c.seq)
        .limit(1)
        .correlate(keys)
    )
    firsts = select(first.scalar_subquery()).select_from(keys)
    return select(*deliveries.c["key", "id", "due_at"]).where(deliveries.c.id.in_(firsts))
