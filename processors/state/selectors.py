"""The `records` that a processor has read a page with, by which an erasure finds one item's work.

A record's position counts the records before it, and an item may give any number of those. So a
position means nothing without its selector, which may since have been edited or left the config.
"""

from collections.abc import Iterable

import msgspec
from msgspec import Struct

from forebay import exact_json


class Reading(Struct, array_like=True):
    selector: str  # empty for the default
    # Once another has followed: its records' positions and ids, which its deliveries still have.
    gave: list[tuple[int, str]] = []


def readings_of(stored: str | None) -> list[Reading]:
    """The latest is last. Release 0.2 noted none."""
    return msgspec.json.decode(stored or "[]", type=list[Reading])


def with_reading(stored: str | None, selector: str, last_gave: Iterable[tuple[int, str]]) -> str:
    readings = readings_of(stored)
    if not readings or readings[-1].selector != selector:
        if readings:
            readings[-1].gave = sorted(set(last_gave))
        readings.append(Reading(selector))
    return exact_json.dumps(readings)
