"""The text that names a row of a SQL destination, in the form that a record's id has."""

from contextlib import suppress

from forebay import exact_json
from forebay.errors import DataError
from forebay.exact_json import Json
from processors.destinations.sql import SqlDestination
from processors.results import LONGEST_ID


def of(table: SqlDestination, output: Json) -> str:
    values = table.key_of(output)
    key = values[0] if len(values) == 1 else exact_json.dumps(values)
    if not key or "\0" in key or len(key.encode()) > LONGEST_ID:
        raise DataError(
            f"The key {key[:40]!r} is empty, holds a NUL or is over {LONGEST_ID} bytes. "
            "Mend the map, or choose another `key`."
        )
    return key


def of_delete(table: SqlDestination, id: str, fields: Json) -> str:
    """From the delete's own fields, else its id if that has the key's shape, else empty."""
    with suppress(DataError):
        if isinstance(fields, dict):
            return of(table, fields)
    return id if _values(table, id) else ""


def payload(table: SqlDestination, key: str) -> str:
    """The payload that deletes this row."""
    return exact_json.dumps(dict(zip(table.key, _values(table, key), strict=False)))


def unknown(table: SqlDestination, id: str) -> str:
    return (
        f"The delete of {id!r} does not say which row to remove: it has no value for "
        f"{', '.join(table.key)}, and no row is known under its id. Map the key, or discard this."
    )


def _values(table: SqlDestination, key: str) -> list[str]:
    if len(table.key) == 1:
        return [key]
    with suppress(ValueError):
        values = exact_json.loads(key)
        if isinstance(values, list) and len(values) == len(table.key):
            return values
    return []
