"""Turning outputs into rows, and writing many in few statements as if one by one."""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from forebay.errors import DataError
from forebay.exact_json import Json, as_key
from processors.destinations.sql.database import Database
from processors.destinations.sql.names import field_for
from processors.destinations.sql.settings import Children
from processors.destinations.sql.tables import Column, Row, Table

Lines = list[dict[str, Json]]


@dataclass(slots=True)
class Parsed:
    """A delivery, read but not yet fitted to any table."""

    place: int  # in its batch
    processor: str
    key: list[str]
    data: dict[str, Json] | None  # None for a delete
    lines: dict[str, Lines]  # by child table, for those to replace


@dataclass(slots=True)
class RowChange:
    place: int
    key: list[Any]
    row: Row | None  # None for a delete
    # By child table: the parent's key as that table has it, and the new lines.
    lines: dict[str, tuple[list[Any], list[Row]]]
    left_out: Sequence[str] = ()  # fields of the row or a line


def lines_of(children: Children, data: Mapping[str, Json]) -> Lines | None:
    """None if the output does not mention its lines, which then stay as they are."""
    found: Json = data
    for step in children.source.split("."):
        if not (isinstance(found, dict) and (name := field_for(step, tuple(found)))):
            return None
        if (found := found[name]) in (None, ""):
            return []
    lines = found if isinstance(found, list) else [found]  # XML cannot say "a list of one"
    if not all(isinstance(line, dict) for line in lines):
        raise DataError(
            f"The field {children.source} must list objects, one for each row of "
            f"{children.table}. Change the map."
        )
    return lines


def fit(
    parsed: Parsed, parent: Table, children: Mapping[str, Table], mapped: frozenset[str]
) -> RowChange:
    key = parent.key_values(parsed.key)
    row = None if parsed.data is None else parent.row(key, parsed.data, mapped)
    change = RowChange(parsed.place, key, row, {}, row.left_out if row else ())
    for name, lines in parsed.lines.items():
        if child := children.get(name):  # it is missing only until there is a line to put in it
            link = child.key_values(parsed.key)
            for line in lines:
                _check_link(child, parsed.key, line)
            rows = [child.row(link, line) for line in lines]
            change.lines[name] = link, rows
            if child.left_out:
                fields = {field for row in rows for field in row.left_out}
                change.left_out = sorted(fields.union(change.left_out))
    return change


def _check_link(child: Table, key: list[str], line: Mapping[str, Json]) -> None:
    for column, text in zip(child.key, key, strict=True):
        name = field_for(column.name, tuple(line))
        if name and line[name] is not None and as_key(line[name]) != text:
            raise DataError(
                f"A line's own field {name} differs from its parent's key, which column "
                f"{column.name} of table {child.name} holds. Choose another parent_key."
            )


def apply(
    database: Database, parent: Table, children: Mapping[str, Table], changes: Sequence[RowChange]
) -> None:
    for wave in _waves(changes):
        for name, child in children.items():
            if links := [change.lines[name][0] for change in wave if name in change.lines]:
                database.delete(child, links)
        upserts: dict[tuple[Column, ...], list[list[Any]]] = defaultdict(list)
        for change in wave:
            if change.row:
                upserts[change.row.columns].append(change.row.values)
        for columns, rows in upserts.items():
            database.upsert(parent, columns, rows)
        if keys := [change.key for change in wave if not change.row]:
            database.delete(parent, keys)
        for name, child in children.items():
            lines = [
                row for change in wave if name in change.lines for row in change.lines[name][1]
            ]
            for columns, alike in groupby(lines, lambda row: row.columns):
                database.insert(child, columns, [row.values for row in alike])


def _waves(changes: Sequence[RowChange]) -> list[list[RowChange]]:
    """Each key's first change is in the first wave, its second in the second, and so on."""
    waves: list[list[RowChange]] = []
    turns: dict[tuple[Any, ...], int] = {}
    for change in changes:
        key = tuple(map(_loosely, change.key))
        turn = turns[key] = turns.get(key, -1) + 1
        if turn == len(waves):
            waves.append([])
        waves[turn].append(change)
    return waves


def _loosely(value: Any) -> Any:
    """A collation or a uuid column may take two texts for one key. Erring that way is harmless."""
    if not isinstance(value, str):
        return value
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", value).casefold()))
