"""The functions of values, which JMESPath and XPath share.

A parameter is a reader, which checks its argument and gives it in the form that the function takes.
A ValueError, from either, holds the rest of a sentence that starts with the value.
"""

import re
from base64 import b64decode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from forebay.errors import ConfigError, DataError
from forebay.exact_json import Json, encode
from forebay.instants import zone_named
from processors.decoding import json_text
from processors.decoding.json_text import shown
from processors.decoding.shapes import read_number
from processors.expressions import arithmetic, times

Reader = Callable[[Json], Any]


@dataclass(frozen=True, slots=True)
class Function:
    usage: str  # such as "trim(text, [characters])"
    run: Callable[..., Json]
    readers: Sequence[Reader]
    operands: int = 1  # if one of the first so many arguments is null, so is the result

    @property
    def name(self) -> str:
        return self.usage.partition("(")[0]

    def __call__(self, *arguments: Json) -> Json:
        read = [self._read(index, argument) for index, argument in enumerate(arguments)]
        if None in read:
            return None
        try:
            return self.run(*read)
        except ValueError as error:
            raise DataError(f"{self.name}(): {shown(arguments[0])} {error}") from None
        except ArithmeticError:
            given = " and ".join(map(shown, arguments[: self.operands]))
            raise DataError(f"{self.name}(): the result for {given} is out of range.") from None

    def check(self, count: int, constants: Mapping[int, Json]) -> None:
        """Raises ConfigError for what can be seen of a call on loading."""
        if not len(self.readers) - self.usage.count("[") <= count <= len(self.readers):
            raise ConfigError(f"{self.name}() is written {self.usage}.")
        try:
            read = {index: self._read(index, value) for index, value in constants.items()}
            if len(constants) == count:
                self(*constants.values())
        except DataError as error:
            raise ConfigError(str(error)) from None
        if self.run is times.time and count == 2 and 1 in read and times.needs_zone(read[1]):
            raise ConfigError(
                f"the format has no offset (%z), so time() needs a zone: "
                f"time(value, {read[1]!r}, 'America/Chicago')."
            )

    def _read(self, index: int, argument: Json) -> Any:
        if argument is None and index < self.operands:
            return None
        try:
            return self.readers[index](argument)
        except ValueError as error:
            raise DataError(f"{self.name}(): {shown(argument)} {error}") from None


def _text(value: Json) -> str:
    if not isinstance(value, str):
        raise ValueError(f"is not text.{' Use to_string().' if _is_number(value) else ''}")
    return value


def _is_number(value: Json) -> bool:
    return type(value) in (int, Decimal)


def _unless_blank(read: Reader) -> Reader:
    """Forms, CSV and XML have no null, and send an empty text in its place."""
    return lambda value: None if isinstance(value, str) and not value.strip() else read(value)


def _number(value: Json) -> Json:
    number = read_number(value) if isinstance(value, str) else value
    if not _is_number(number):
        raise ValueError("is not a number like 1299.90.")
    return number


def _divisor(value: Json) -> Json:
    if not (number := _number(value)):
        raise ValueError("cannot be divided by.")
    return number


def _whole(least: int, most: int) -> Reader:
    def read(value: Json) -> int:
        if not least <= (number := _number(value)) <= most or number != int(number):
            raise ValueError(f"is not a whole number from {least:,} to {most:,}.")
        return int(number)

    return read


def _moment(value: Json) -> Json:
    if not (isinstance(value, str) or _is_number(value)):
        raise ValueError("is not a time.")
    return value


def _zone(value: Json) -> ZoneInfo:
    return zone_named(_text(value))


def _split(text: str, separator: str, count: int = -1) -> list[str]:
    if separator:
        return text.split(separator, count)
    return [*text[:count], text[count:]] if 0 <= count < len(text) else list(text)


def _from_json(text: str) -> Json:
    try:
        content = text.removeprefix("\ufeff").encode()
        value = json_text.parse(content)
        if json_text.has_surrogates(content):
            encode(value)
    except DataError as error:
        raise ValueError(f"cannot be read. {error}") from None
    except UnicodeError:
        raise ValueError("holds half of a character. The sender cut a text short.") from None
    return value


def _from_base64(text: str) -> str:
    """Either alphabet, with or without its padding and line breaks."""
    letters = re.sub(r"[\r\n]", "", text).strip().rstrip("=")
    try:
        content = b64decode(letters + "=" * (-len(letters) % 4), "-_", validate=True)
    except ValueError:
        raise ValueError("is not base64.") from None
    try:
        return content.decode("utf-8-sig")
    except UnicodeError:
        raise ValueError("holds bytes that are not UTF-8 text.") from None


_AMOUNT, _TIME, _COUNT = _unless_blank(_number), _unless_blank(_moment), _whole(0, 10**9)

VALUE_FUNCTIONS = {
    function.name: function
    for function in (
        Function("lower(text)", str.lower, [_text]),
        Function("upper(text)", str.upper, [_text]),
        Function("trim(text, [characters])", lambda s, of="": s.strip(of or None), [_text, _text]),
        Function("split(text, separator, [count])", _split, [_text, _text, _COUNT]),
        Function("replace(text, old, new, [count])", str.replace, [_text, _text, _text, _COUNT]),
        Function("add(a, b)", arithmetic.add, [_AMOUNT, _AMOUNT], 2),
        Function("subtract(a, b)", arithmetic.subtract, [_AMOUNT, _AMOUNT], 2),
        Function("multiply(a, b)", arithmetic.multiply, [_AMOUNT, _AMOUNT], 2),
        Function("divide(a, b)", arithmetic.divide, [_AMOUNT, _unless_blank(_divisor)], 2),
        Function("round(number, [places])", arithmetic.round_half_up, [_AMOUNT, _whole(-100, 100)]),
        Function(
            "time(value, [format], [zone])",
            times.time,
            [_TIME, lambda value: times.reading_format(_text(value)), _zone],
        ),
        Function(
            "format_time(value, format, [zone])",
            times.format_time,
            [_TIME, lambda value: times.writing_format(_text(value)), _zone],
        ),
        Function("from_json(text)", _from_json, [_unless_blank(_text)]),
        Function("from_base64(text)", _from_base64, [_text]),
    )
}
