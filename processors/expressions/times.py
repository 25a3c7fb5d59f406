"""`time()` and `format_time()`, which never guess a unit, the order of a date, or a zone.

Each ValueError holds the rest of a sentence that starts with the value.
"""

import re
from datetime import UTC, datetime, timedelta
from decimal import ROUND_FLOOR, Decimal
from zoneinfo import ZoneInfo

from forebay.exact_json import Json, as_text
from forebay.instants import read_time
from processors.decoding.shapes import read_number
from processors.expressions.arithmetic import EXACT

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PER_SECOND = {"unix": 1, "unix_ms": 1000}
_NAMED = ("iso", *_PER_SECOND)
# The seconds of the years 1980 to 2199. Any wider, and 203105020900 would pass for milliseconds.
_EARLIEST, _LATEST = 315_532_800, 7_258_118_400
_DIRECTIVE = re.compile(r"%(.?)", re.DOTALL)
_DIRECTIVES = "YymbBdjaAHIpMSfzZ%"
_SHORTHANDS = {"F": "%Y-%m-%d", "T": "%H:%M:%S"}
_DOT_NET = re.compile(r"/Date\((-?[0-9]{1,15})(?:[+-][0-9]{4})?\)/")
_TIME_OR_OFFSET = re.compile(r"[0-9-]{10}[+-]")  # as in 2031-05-02-0500
_RESPELLINGS = {
    re.compile(r"\[[\w/+-]+\]$"): "",  # Java names the zone after the offset
    re.compile(r" GMT(?=[+-][0-9]{4})"): " ",  # JavaScript
    re.compile(r"^([0-9-]{10})(?=Z$|[+-][0-9:]{5}$)"): r"\1T00:00",  # XML's date with an offset
}


def time(value: Json, format: str = "iso", zone: ZoneInfo | None = None) -> str:
    """Always of one length, so that instants compare as texts."""
    moment = _placed(_read(value, format), zone).astimezone(UTC)
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")


def format_time(value: Json, format: str, zone: ZoneInfo | None = None) -> Json:
    moment = _read(value, "iso")
    # A date or a local time can be spelled anew without knowing where it is.
    if moment.tzinfo or zone or format in _NAMED or _directives(format) & {"z", "Z"}:
        moment = _placed(moment, None).astimezone(zone or UTC)
    if format in _PER_SECOND:
        return (moment - _EPOCH) * _PER_SECOND[format] // timedelta(seconds=1)
    if format == "iso":
        return moment.isoformat(timespec="seconds").replace("+00:00", "Z")
    return moment.strftime(format)


def writing_format(format: str) -> str:
    """Only the directives that mean the same on every host."""
    format = _DIRECTIVE.sub(lambda found: _SHORTHANDS.get(found[1], found[0]), format)
    used = _directives(format)
    if format not in _NAMED and not (used and used <= set(_DIRECTIVES)):
        known = " ".join(f"%{letter}" for letter in _DIRECTIVES)
        raise ValueError(
            "is no format. Write 'iso', 'unix', 'unix_ms', or one like '%d.%m.%Y %H:%M' "
            f"from {known}."
        )
    return format


def reading_format(format: str) -> str:
    format = writing_format(format)
    if format in _NAMED:
        return format
    used, letters = _directives(format), _DIRECTIVE.findall(format.replace("%%", ""))
    if not (used & set("Yy") and ("j" in used or ("d" in used and used & set("mbB")))):
        raise ValueError("needs a year, a month and a day: %Y, %m and %d.")
    if len(set(letters)) < len(letters):
        raise ValueError("has a directive twice. %m is the month, and %M the minute.")
    if ("I" in used) != ("p" in used):
        raise ValueError("needs %I and %p together, or %H alone for hours up to 23.")
    if "Z" in used:
        raise ValueError("has %Z, but a name like CST stands for several zones. Use %z, or a zone.")
    return format


def needs_zone(format: str) -> bool:
    return format not in _NAMED and "z" not in _directives(format)


def _directives(format: str) -> set[str]:
    return set(_DIRECTIVE.findall(format))


def _read(value: Json, format: str) -> datetime:
    text = as_text(value).strip()
    if format not in _NAMED:
        if "%f" in format:
            text = re.sub(r"(?<=:[0-9]{2}[.,][0-9]{6})[0-9]+", "", text)
        try:
            return datetime.strptime(text, format)  # noqa: DTZ007
        except ValueError:
            raise ValueError(f"is not a time written as {format!r}.") from None
    if (number := read_number(text)) is not None:
        return _unix(number, _PER_SECOND.get(format) or _unit_by_size(number))
    if format != "iso":
        raise ValueError("is not a number.")
    if wrapped := _DOT_NET.fullmatch(text):
        return _unix(int(wrapped[1]), 1000)
    for pattern, replacement in _RESPELLINGS.items():
        text = pattern.sub(replacement, text)
    found = read_time(text)
    if not found or f"{found[0].year:04}" not in text or _TIME_OR_OFFSET.match(text):
        raise ValueError(
            "is not a time that can be read in only one way. Give its format and zone, "
            "as in time(value, '%d/%m/%Y', 'Europe/Paris')."
        )
    return found[0].replace(microsecond=int(found[1] * 10**6))


def _unit_by_size(number: int | Decimal) -> int:
    for per_second in (1, 10**3, 10**6, 10**9):
        if not number or _EARLIEST * per_second <= number < _LATEST * per_second:
            return per_second
    raise ValueError(
        "is no Unix time of the years 1980 to 2199. Say what it is: time(value, 'unix'), "
        "time(value, 'unix_ms'), or a format as in time(value, '%Y%m%d', 'UTC')."
    )


def _unix(number: int | Decimal, per_second: int) -> datetime:
    micros = EXACT.divide(EXACT.multiply(number, 10**6), per_second)
    return _EPOCH + timedelta(microseconds=int(micros.to_integral_value(ROUND_FLOOR)))


def _placed(moment: datetime, zone: ZoneInfo | None) -> datetime:
    """The value's own offset wins over the zone."""
    if moment.tzinfo:
        return moment
    if not zone:
        raise ValueError(
            "has no offset to say which instant it is. Give its zone, as in "
            "time(value, 'iso', 'America/Chicago')."
        )
    first, second = (moment.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    if first.utcoffset() == second.utcoffset():
        return first
    if first.timestamp() < second.timestamp():
        raise ValueError(f"came twice in {zone}, where the clocks went back. It needs an offset.")
    raise ValueError(f"never came in {zone}, where the clocks went forward.")
