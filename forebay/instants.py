"""Dates and times as senders write them. Versions, columns and `time()` all read them here."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from email.utils import parsedate_to_datetime
from zoneinfo import ZoneInfo, available_timezones

from forebay.errors import suggest

_FRACTION = re.compile(r"(?:(?<=:[0-9]{2})|(?<=[Tt][0-9]{6}))[.,]([0-9]{1,18})[0-9]*")
_BEFORE_OFFSET = re.compile(r" (?=[+-][0-9:]+$)")
_ZERO = Decimal(0)


def read_time(text: str) -> tuple[datetime, Decimal] | None:
    """An ISO 8601 or a mail date, with a `tzinfo` only if the text says where it is.

    The fraction of a second comes apart, because a datetime would drop its nanoseconds.
    """
    fraction = _FRACTION.search(text) if "." in text or "," in text else None
    written = (_FRACTION.sub("", text) if fraction else text).strip().upper()
    try:
        if written[:4].isdigit():
            whole = (
                _BEFORE_OFFSET.sub("", written.removesuffix(" UTC")) if " " in written else written
            )
            moment = datetime.fromisoformat(whole)
        else:
            # Python would take +02 for two minutes.
            moment = parsedate_to_datetime(re.sub(r"(?<= [+-][0-9]{2})$", "00", written))
            if not moment.tzinfo and not written.endswith("-0000"):
                return None  # a zone that Python does not know
    except (ValueError, OverflowError):
        return None
    if moment.microsecond:
        return None  # the fraction of an hour, which Python takes for that of a second
    if not moment.tzinfo and written.endswith((" UTC", "-0000")):
        moment = moment.replace(tzinfo=UTC)
    return moment, Decimal(f"0.{fraction[1]}") if fraction else _ZERO


def zone_named(name: str) -> ZoneInfo:
    """Raises ValueError with the rest of a sentence that starts with the name."""
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = suggest(name, available_timezones())
        hint = hint if hint.startswith("Did") else "Write one like 'America/Chicago' or 'UTC'."
        raise ValueError(f"is no time zone. {hint}") from None
