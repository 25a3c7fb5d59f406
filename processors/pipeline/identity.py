"""Ids, dedupe digests and versions, from the values that expressions found."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from email.utils import parsedate_to_datetime

from forebay.errors import DataError
from forebay.exact_json import Json, as_key, digest, dumps
from processors.decoding.shapes import read_number
from processors.rank import Instant
from processors.results import LONGEST_ID

_FRACTION = re.compile(r"(?<=:[0-9]{2})[.,]([0-9]{1,18})[0-9]*")


def dedupe_digest(parts: list[Json]) -> str | None:
    if any(part is None or part in ("", [], {}) for part in parts):
        return None
    return digest([part if isinstance(part, dict | list) else as_key(part) for part in parts])


def make_id(parts: list[Json]) -> str:
    texts = []
    for part in parts:
        if part is None or isinstance(part, dict | list):
            raise DataError(f"an id must be a text or a number, not {dumps(part)[:80]}.")
        text = as_key(part)
        if "\0" in text:
            raise DataError(f"an id cannot hold a NUL character, as {dumps(text[:80])} does.")
        texts.append(text)
    if not any(texts):
        raise DataError("an id cannot be empty.")
    id = texts[0] if len(texts) == 1 else dumps(texts)
    if len(id.encode()) > LONGEST_ID:
        raise DataError(f"an id cannot be longer than {LONGEST_ID:,} bytes: {id[:80]!r}...")
    return id


def make_version(value: Json) -> Decimal:
    number, timeless = value, True
    if isinstance(value, str):
        number = read_number(value)
        if number is None:
            number, timeless = _seconds(value.strip()), False
    if type(number) not in (int, Decimal):
        raise DataError(
            f"{dumps(value)[:80]} is not a number or an instant like 2026-03-02T15:15:00Z."
        )
    version = Decimal(number) if timeless else Instant(number)
    if version.adjusted() >= 40 or int(version.as_tuple().exponent) < -40:
        raise DataError(f"{dumps(value)[:80]} has over 40 digits before or after the point.")
    return version


def _seconds(text: str) -> Decimal | None:
    """Since the epoch, keeping the nanoseconds that a datetime would drop."""
    fraction = _FRACTION.search(text)
    whole = _FRACTION.sub("", text).upper().removesuffix(" UTC")
    try:
        if whole[:4].isdigit():
            moment = datetime.fromisoformat(re.sub(r" (?=[+-][0-9:]+$)", "", whole))
        else:
            moment = parsedate_to_datetime(whole)
            if not moment.tzinfo and not whole.endswith("-0000"):
                return None  # a zone that Python does not know
        seconds = int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    except (ValueError, OverflowError):
        return None
    return seconds + Decimal(f"0.{fraction[1]}" if fraction else 0)
