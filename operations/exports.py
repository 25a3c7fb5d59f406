"""Rows as CSV that a spreadsheet will not run."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from forebay import exact_json

_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")


def csv_lines(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    for cells in chain([columns], ([row.get(name) for name in columns] for row in rows)):
        line = io.StringIO()
        csv.writer(line).writerow(map(_cell, cells))
        yield line.getvalue()


def _cell(value: Any) -> str:
    if isinstance(value, str) and (value.startswith(_FORMULA) or value.lstrip().startswith("=")):
        return f"'{value}"
    return "" if value is None else exact_json.as_text(value)
