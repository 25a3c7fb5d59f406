"""Ids, dedupe digests and versions, from the values that expressions found."""

from contextlib import suppress
from datetime import UTC
from decimal import Decimal

from forebay.errors import DataError
from forebay.exact_json import Json, as_key, digest, dumps, loads
from forebay.instants import read_time
from processors.decoding.json_text import shown
from processors.decoding.shapes import read_number
from processors.rank import Instant
from processors.results import LONGEST_ID


def dedupe_digest(parts: list[Json]) -> str | None:
    if any(part is None or part in ("", [], {}) for part in parts):
        return None
    return digest([part if isinstance(part, dict | list) else as_key(part) for part in parts])


def make_id(parts: list[Json]) -> str:
    if len(parts) == 1 and type(parts[0]) in (int, str):
        id = str(parts[0])
        if 0 < len(id) <= LONGEST_ID and id.isascii() and "\0" not in id:
            return id  # the usual id, which has none of the faults below
    texts = []
    for part in parts:
        if part is None or isinstance(part, (dict, list)):
            raise DataError(f"an id must be a text or a number, not {shown(part)}.")
        text = as_key(part)
        if "\0" in text:
            raise DataError(f"an id cannot hold a NUL character, as {shown(text)} does.")
        texts.append(text)
    if not any(texts):
        raise DataError("an id cannot be empty.")
    id = texts[0] if len(texts) == 1 else dumps(texts)
    if len(id.encode()) > LONGEST_ID:
        raise DataError(f"an id cannot be longer than {LONGEST_ID:,} bytes: {shown(id)}")
    return id


def start_of_listed(id: str) -> str:
    """How the ids begin that a transform's list gives by its places, as in `["7","0"]`."""
    return dumps([id]).removesuffix("]") + ","


def is_made_from(id: str, own: str) -> bool:
    """Whether a transform's output has its record's own id, alone or with a place."""
    start = start_of_listed(own)
    return id == own or (id.startswith(start) and id[len(start) :].strip('"]').isdecimal())


def parts_of(id: str) -> list[str]:
    """The texts that `make_id` has put together."""
    with suppress(ValueError):
        if isinstance(parts := loads(id), list):
            return parts
    return [id]


def make_version(value: Json) -> Decimal:
    number = value
    if isinstance(value, str):
        if ":" in value or (number := read_number(value)) is None:
            number = _instant(value)
        if type(number) is Instant:
            return number
    if type(number) not in (int, Decimal):
        raise DataError(f"{shown(value)} is not a number or an instant like 2026-03-02T15:15:00Z.")
    version = Decimal(number)
    too_fine = type(number) is Decimal and int(version.as_tuple().exponent) < -40
    if too_fine or version.adjusted() >= 40:
        raise DataError(f"{shown(value)} has over 40 digits before or after the point.")
    return version


def _instant(text: str) -> Instant | None:
    """Versions are only compared, so a time without an offset may be read as UTC."""
    if not (found := read_time(text)):
        return None
    moment, fraction = found
    seconds = int((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp())
    return Instant(seconds + fraction if fraction.adjusted() else seconds)
