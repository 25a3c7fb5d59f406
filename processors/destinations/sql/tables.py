"""A table as the database describes it, and the rows that outputs make in it."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from types import NoneType
from typing import Any, NamedTuple

from msgspec import Struct

from forebay.errors import ConfigError, DataError
from forebay.exact_json import Json
from forebay.private import private
from processors.decoding.json_text import shown
from processors.destinations.sql.names import field_for, fold, is_digest, listed, match
from processors.destinations.sql.values import Converter, or_unix_time, refusal

_AS_TEXT = "Other values were written as JSON in these text"
_AS_NUMBER = "True and false were written as 1 and 0 in these"
_REMEDY = "Change the column's type, or the map"
_USUAL_NAME = re.compile(r"(?!.*\d{4})\w+")


class NoColumnError(DataError):
    """A field has no column, or one that has no type yet."""


@dataclass(frozen=True, slots=True, eq=False)
class Column:
    name: str
    declared: str  # its type, in the database's words
    convert: Converter
    required: bool = False  # an insert must give it a value
    cast: str = ""  # on PostgreSQL, its type without a length, since a cast to one cuts silently
    convert_key: Converter | None = None  # takes the place of `convert` if it is part of the key
    # If Forebay chose its type, the values that it holds as they are. None while it awaits a type.
    made_for: tuple[type, ...] | None = ()
    default: str = "NULL"  # as SQL
    takes_json: bool = False  # any kind of value, or a list, is at home in it
    keeps: type | None = None  # `convert` leaves a value of this type as it is, but for a NUL

    def changes(self, kind: type) -> bool:
        """Whether a value of this type could be converted or refused."""
        is_at_home = self.made_for is not None and (not self.made_for or kind in self.made_for)
        return not (kind is NoneType or (kind is self.keeps and is_at_home))

    def recasts(self, value: Json, stored: Any) -> str | None:
        """What to tell the user, if it holds the value as another kind."""
        if type(stored) is str:
            return None if type(value) is str or self.takes_json else _AS_TEXT
        return _AS_NUMBER if type(value) is bool and type(stored) is not bool else None


class Row(Struct, gc=False):
    columns: tuple[Column, ...]  # the key's come first
    values: list[Any]
    left_out: Sequence[str] = ()  # the fields that have no column


class _Placing(NamedTuple):
    columns: tuple[Column, ...]
    fields: list[str]  # for the columns after the key's
    left_out: list[str]
    # Pairs of a field that is left out, and one with a name like it that has taken its column.
    displaced: list[tuple[str, str]]
    # By the types of a row's values, where those are that need converting.
    to_convert: dict[tuple[type, ...], list[int]]


@dataclass
class Table:
    name: str  # as the config has it
    sql: str  # quoted
    columns: dict[str, Column]  # those that can be written
    unique: list[set[str | None]]  # each unique index's columns; None is an expression or prefix
    packet: int = 0  # on MySQL, the most bytes in a statement
    reserved: list[str] = field(default_factory=list)  # columns that the database fills
    made: bool = False  # by Forebay
    grows: bool = False  # a new field gets a column
    key: tuple[Column, ...] = ()
    version: Column | None = None
    source: str = ""  # for a child table, the field that lists its lines
    lists: Sequence[str] = ()  # fields that need no column, since they go to a child table
    left_out: set[str] = field(default_factory=set)  # fields seen that have no column
    recast: dict[str, str] = field(default_factory=dict)  # by column, what `recasts` said
    _placings: dict[Any, _Placing] = field(default_factory=dict)

    def named(self, column: str) -> str:
        """For a message. A column that was made for a field may be named by an address or an id."""
        return private(column) if self.grows and not _USUAL_NAME.fullmatch(column) else column

    @property
    def listed_columns(self) -> str:
        return listed([self.named(name) for name in self.columns])

    def use_key(self, names: Sequence[str]) -> None:
        found = match(names, self.columns)
        if missing := [name for name in names if name not in found]:
            raise ConfigError(
                f"Table {self.name} has no column {missing[0]!r} for the key. "
                f"Add it, or choose from: {self.listed_columns}."
            )
        for name in found.values():
            column = self.columns[name]
            convert = column.convert_key or column.convert
            self.columns[name] = replace(column, convert=convert, made_for=())
        self.key = tuple(self.columns[found[name]] for name in names)

    def use_version(self, name: str) -> None:
        if not (found := match([name], self.columns).get(name)):
            raise ConfigError(
                f"Table {self.name} has no column {name!r} for version_column. "
                f"Add it, or choose from: {self.listed_columns}."
            )
        convert = or_unix_time(self.columns[found].convert)
        self.version = replace(self.columns[found], convert=convert, made_for=())
        self.columns[found] = self.version

    def key_values(self, texts: Sequence[str]) -> list[Any]:
        """From the texts of `key_of`, so that an upsert and a delete find the same row."""
        values = list(map(self.convert, self.key, texts))
        if None in values:
            raise DataError(f"The key of table {self.name} is empty. Map a value to it.")
        return values

    def row(
        self,
        key: list[Any],
        data: Mapping[str, Json],
        mapped: frozenset[str] = frozenset(),
        *,
        has_nul: bool = True,
    ) -> Row:
        shape = (tuple(data), mapped)
        if not (placing := self._placings.get(shape)):
            placing = self._placings[shape] = self._place(*shape)
        columns, fields, left_out, displaced, to_convert = placing
        for lost, kept in displaced:
            if data[lost] not in (None, data[kept]):
                raise NoColumnError(
                    f"The fields {private(kept)} and {private(lost)} differ, and table "
                    f"{self.name} has one column for both. Give each a column with its exact "
                    "name, or choose one in a `map`."
                )
        values = [*key, *map(data.__getitem__, fields)]
        places: Sequence[int] | None
        if has_nul:
            places = range(len(key), len(values))
        elif (places := to_convert.get(types := tuple(map(type, values)))) is None:
            after_key = range(len(key), len(values))
            places = to_convert[types] = [at for at in after_key if columns[at].changes(types[at])]
        for at in places:
            values[at] = self.convert(columns[at], values[at])
        return Row(columns, values, left_out)

    def _place(self, fields: tuple[str, ...], mapped: frozenset[str]) -> _Placing:
        keyed = {field_for(column.name, fields) for column in self.key}
        others = [name for name in fields if name not in keyed]
        free = [name for name, column in self.columns.items() if column not in self.key]
        found = match(others, free)
        lists = {field_for(name, fields) for name in self.lists}
        named = filterfalse(is_digest, others)  # a digest only clears a column that is there
        unmatched = [name for name in named if name not in found and name not in lists]
        if lost := [name for name in unmatched if name in mapped]:
            raise NoColumnError(self.lacks(lost))
        self.left_out.update(unmatched)
        names = sorted(found, key=found.__getitem__)  # so that the fields' order makes no new shape
        columns = (*self.key, *(self.columns[found[name]] for name in names))
        placed = {fold(name): name for name in (*found, *keyed) if name}
        displaced = [
            (name, placed[fold(name)])
            for name in unmatched
            if fold(name) in placed and not name.startswith("_")  # _id is not meant for id
        ]
        return _Placing(columns, names, unmatched, displaced, {})

    def lacks(self, fields: Collection[str]) -> str:
        return (
            f"Table {self.name} has no column for the mapped field {listed(fields)}. Add one with "
            f"ALTER TABLE, or take the field out of the map. Its columns: {self.listed_columns}."
        )

    def convert(self, column: Column, value: Json) -> Any:
        if value is None:
            return None
        if (made_for := column.made_for) is None:
            raise NoColumnError(
                f"Column {self.named(column.name)} of table {self.name} has no type yet."
            )
        try:
            # An empty text is the null of XML and forms.
            if made_for and type(value) not in made_for and str not in made_for and value != "":
                raise ValueError("is another kind of value than the column was made for")
            stored = column.convert(value)
        except ValueError as error:
            raise DataError(
                f"Column {self.named(column.name)} ({column.declared}) of table {self.name} "
                f"cannot hold {shown(value)}: {refusal(error, _REMEDY)}"
            ) from None
        if type(stored) is not type(value) and (how := column.recasts(value, stored)):
            self.recast[column.name] = how
        return stored


def recast_notes(recast: Mapping[str, str], what: str) -> list[str]:
    return [
        f"{how} {what}: {listed(sorted(name for name in recast if recast[name] == how))}."
        for how in sorted(set(recast.values()))
    ]
