"""Dead letters, grouped by the way they failed."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import func, select

from forebay import exact_json
from forebay.database import Store
from forebay.errors import cause
from operations.config import Config
from operations.services.listings import Row, Window, list_dead
from processors.dead_letters import LETTERS

# What differs between dead letters with one cause: ids, numbers, and a value that a schema refused.
_VARIABLE_PARTS = re.compile(r'"[^"]*"(?= is not)|(?<!HTTP )(?<![\w.-])(?=[\w.-]*\d)[\w.-]+')


@dataclass
class Cause:
    """The dead letters of one processor or destination that failed in the same way."""

    key: str
    processor: str
    destination: str | None
    error: str  # the newest one's
    newest: str  # this and the next are captures' ids
    oldest: str
    count: int = 0


def cause_key(letter: Mapping[Any, Any]) -> str:
    pattern = _VARIABLE_PARTS.sub("", cause(letter["error"])[:500])
    return hashlib.sha256(
        exact_json.encode([letter["processor"], letter["destination"], pattern])
    ).hexdigest()[:16]


def dead_by_cause(store: Store) -> list[Cause]:
    """The commonest first."""
    alike = LETTERS.c["processor", "destination", "error"]
    newest, oldest = func.max(LETTERS.c.capture), func.min(LETTERS.c.capture)
    query = select(*alike, newest, oldest, func.count()).group_by(*alike).order_by(newest.desc())
    causes: dict[str, Cause] = {}
    with store.read() as transaction:
        rows = transaction.run(query).all()
    for row in rows:
        processor, destination, error, last, first, count = row
        key = cause_key(row._mapping)
        one = causes.setdefault(key, Cause(key, processor, destination, cause(error), last, first))
        one.oldest, one.count = min(one.oldest, first), one.count + count
    return sorted(causes.values(), key=lambda one: -one.count)


def list_of_cause(config: Config, store: Store, window: Window, key: str) -> Iterator[Row]:
    """The dead letters with this cause. An empty `key` means every cause."""
    return (row for row in list_dead(config, store, window) if not key or cause_key(row) == key)
