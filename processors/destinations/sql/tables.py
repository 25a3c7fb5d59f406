"""A table as the database describes it, and the rows that outputs make in it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from forebay.errors import ConfigError, DataError
from forebay.exact_json import Json, dumps
from forebay.secrets import scrub
from processors.destinations.sql.names import field_for, listed, match
from processors.destinations.sql.values import Converter

_LONGEST_SHOWN = 80  # characters of a value in a message


@dataclass(frozen=True, slots=True, eq=False)
class Column:
    name: str
    declared: str  # its type, in the database's words
    convert: Converter
    required: bool = False  # an insert must give it a value
    cast: str = ""  # on PostgreSQL, its type without a length, since a cast to one cuts silently
    convert_key: Converter | None = None  # takes the place of `convert` if it is part of the key


class Row(NamedTuple):
    columns: tuple[Column, ...]  # the key's come first
    values: list[Any]


@dataclass
class Table:
    name: str  # as the config has it
    sql: str  # quoted
    columns: dict[str, Column]  # those that can be written
    unique: list[set[str | None]]  # each unique index's columns; None is an expression or prefix
    packet: int = 0  # on MySQL, the most bytes in a statement
    key: tuple[Column, ...] = ()
    left_out: set[str] = field(default_factory=set)  # fields seen that have no column
    _layouts: dict[Any, tuple[tuple[Column, ...], list[str]]] = field(default_factory=dict)

    def use_key(self, names: Sequence[str]) -> None:
        found = match(names, self.columns)
        if missing := [name for name in names if name not in found]:
            raise ConfigError(
                f"Table {self.name} has no column {missing[0]!r} for the key. "
                f"Add it, or choose from: {listed(self.columns)}."
            )
        for name in found.values():
            if convert := self.columns[name].convert_key:
                self.columns[name] = replace(self.columns[name], convert=convert)
        self.key = tuple(self.columns[found[name]] for name in names)

    def key_values(self, texts: Sequence[str]) -> list[Any]:
        """From the texts of `key_of`, so that an upsert and a delete find the same row."""
        values = [self._convert(*pair) for pair in zip(self.key, texts, strict=True)]
        if None in values:
            raise DataError(f"The key of table {self.name} is empty. Map a value to it.")
        return values

    def row(
        self, key: list[Any], data: Mapping[str, Json], mapped: frozenset[str] = frozenset()
    ) -> Row:
        shape = (tuple(data), mapped)
        if not (layout := self._layouts.get(shape)):
            layout = self._layouts[shape] = self._layout(*shape)
        columns, fields = layout
        pairs = zip(columns[len(key) :], fields, strict=True)
        return Row(columns, key + [self._convert(column, data[name]) for column, name in pairs])

    def _layout(
        self, fields: tuple[str, ...], mapped: frozenset[str]
    ) -> tuple[tuple[Column, ...], list[str]]:
        keyed = {field_for(column.name, fields) for column in self.key}
        others = [name for name in fields if name not in keyed]
        free = [name for name, column in self.columns.items() if column not in self.key]
        found = match(others, free)
        unmatched = [name for name in others if name not in found]
        if lost := [name for name in unmatched if name in mapped]:
            raise DataError(self.lacks(lost))
        self.left_out.update(unmatched)
        names = sorted(found, key=found.__getitem__)  # so that the fields' order makes no new shape
        return (*self.key, *(self.columns[found[name]] for name in names)), names

    def lacks(self, fields: Collection[str]) -> str:
        return (
            f"Table {self.name} has no column for the mapped field {listed(fields)}. Add one with "
            f"ALTER TABLE, or take the field out of the map. Its columns: {listed(self.columns)}."
        )

    def _convert(self, column: Column, value: Json) -> Any:
        try:
            return None if value is None else column.convert(value)
        except ValueError as error:
            raise DataError(
                f"Column {column.name} ({column.declared}) of table {self.name} cannot hold "
                f"{_shown(value)}: it {error}. Change the column's type, or the map."
            ) from None


def _shown(value: Json) -> str:
    text = scrub(dumps(value))  # before it is shortened, or the start of a secret would stay
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."
