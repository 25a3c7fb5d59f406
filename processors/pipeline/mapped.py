"""The fields of records and fetched replies that maps, conditions and child tables read."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import compress, count, groupby, repeat
from operator import attrgetter, countOf, not_
from typing import Any, NamedTuple

from forebay.exact_json import Json
from forebay.private import private
from processors.destinations.base import Destination
from processors.destinations.sql import as_table
from processors.expressions.reads import RECORD, REPLY, FieldPath, Reads, spell
from processors.results import Result
from processors.settings import ProcessorSettings

Gaps = dict[str, dict[str, Json]]  # by an absent or null field's path, the object where it belongs
_EMPTY: tuple[Json, ...] = (None, "", [])


class Lacking(NamedTuple):
    """By the place of each record that has such fields. Of nested ones, only the outermost."""

    absent: defaultdict[int, Gaps]
    null: defaultdict[int, Gaps]  # or empty

    @classmethod
    def none(cls) -> "Lacking":
        return cls(defaultdict(dict), defaultdict(dict))


class _Branch:
    """The mapped fields below one."""

    __slots__ = ("deeper", "fields", "prefix")

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.fields: dict[str, str] = {}  # each name, with its whole path
        self.deeper: dict[str, _Branch] = {}

    def add(self, names: FieldPath) -> None:
        path = self.fields[names[0]] = self.prefix + names[0]
        if names[1:]:
            self.deeper.setdefault(names[0], _Branch(f"{path}.")).add(names[1:])

    def look(
        self, values: list[Json], places: Sequence[int], found: Lacking, partial: bool
    ) -> None:
        """Adds the fields that these lack, each under its place. A `partial` record lacks none.

        It goes a field at a time, so that one which they all fill takes no step for each.
        """
        if countOf(map(type, values), dict) < len(values):
            self._look_in_lists(zip(places, values, strict=True), found)
            are_objects = [type(value) is dict for value in values]
            values, places = [*compress(values, are_objects)], [*compress(places, are_objects)]
        for name, path in self.fields.items() if values else ():
            inner = list(map(dict.get, values, repeat(name)))
            for at in () if all(inner) else compress(count(), map(not_, inner)):
                if name not in (value := values[at]):
                    if not partial:
                        found.absent[places[at]][path] = value
                elif inner[at] in _EMPTY:
                    found.null[places[at]][path] = value
            if name in self.deeper:
                self.deeper[name].look(inner, places, found, partial)

    def _look_in_lists(self, values: Iterable[tuple[int, Json]], found: Lacking) -> None:
        """A list lacks what none of its items has. It is replaced whole, so is never partial."""
        items: list[Json] = []
        owners: list[int] = []
        for place, value in values:
            if type(value) is list:
                items += (own := [item for item in value if type(item) is dict])
                owners += [place] * len(own)
        if not items:
            return
        self.look(items, range(len(items)), by_item := Lacking.none(), False)
        for at in sorted(by_item.null):
            found.null[owners[at]] |= by_item.null[at]
        for place, its in groupby(range(len(items)) if by_item.absent else (), owners.__getitem__):
            first, *others = (by_item.absent.get(at, {}) for at in its)
            for path, holder in first.items():
                if all(path in other for other in others):
                    found.absent[place][path] = holder


class FieldsRead:
    """Those of a record that one expression or map reads."""

    def __init__(self, rule: Any, *, xml: bool = False) -> None:
        self._root = _Branch("")
        self.paths: set[str] = set()
        for path in _needed(rule, [(RECORD,)], xml=xml):
            self.paths.add(spell(path))
            if path[0] == RECORD:
                self._root.add(path[1:])

    def __bool__(self) -> bool:
        return bool(self._root.fields)

    def lacking(self, records: list[Json]) -> Mapping[int, Gaps]:
        """By the place of each record that lacks any."""
        self._root.look(records, range(len(records)), found := Lacking.none(), False)
        return found.absent


class MappedFields:
    def __init__(
        self, settings: ProcessorSettings, destinations: Collection[Destination], *, xml: bool
    ) -> None:
        # By each field's path, the fields of the output that depend on it.
        self.outputs: dict[str, set[str]] = defaultdict(set)
        self._roots = {RECORD: _Branch(""), REPLY: _Branch(f"{REPLY}.")}
        self._partial = settings.partial
        passed_on: dict[str, set[FieldPath]] = {}
        for name, rule in (settings.map or {}).items():
            self._add(_needed(rule, [(RECORD,)], xml=xml), name)
            passed_on[name] = Reads(rule, xml=xml).gives if isinstance(rule, str) else set()
        # These decide whether there is an output, and fill none of its fields.
        for rule in filter(None, (settings.when, settings.delete_when, settings.replaces)):
            self._add(_needed(rule, [(RECORD,)], xml=xml))
        self.filter = FieldsRead(None if settings.partial else settings.when, xml=xml)
        self.delete_flags = FieldsRead(settings.delete_when, xml=xml).paths
        # The lists that `_lines_of` gives, each with its output field.
        self._lines: dict[str, tuple[FieldPath, str]] = {}
        read_fields = set(self.outputs)
        for destination in () if settings.transform else destinations:
            lines = set(_lines_of(destination))
            read = set(_needed([destination.when, destination.map], [(RECORD,)], xml=False))
            for root, *names in sorted(lines.union(read)):
                paths, output = [(root, *names)], names[0] if root == RECORD else ""
                if output and settings.map is not None:
                    paths = [(*base, *names[1:]) for base in passed_on.get(output, ())]
                self._add(paths, output)
                if (root, *names) in lines:
                    self._lines |= {spell(path): (path, output) for path in paths}
            read_fields.update(names[0] for _, *names in read if names)
        self._stated = set(self.outputs)
        # With no map, a record that lacks its lines or their object leaves them as they are.
        holders = {output for _, output in self._lines.values()} if settings.map is None else set()
        self.kept_if_absent = holders - read_fields
        self.has_column_for_each = not (
            settings.map is not None or settings.transform or settings.partial
        ) and any(one.map is None and as_table(one) for one in destinations)

    @property
    def depended_on(self) -> set[str]:
        return self.outputs.keys() - self.kept_if_absent

    @property
    def has_lines(self) -> bool:
        return bool(self._lines)

    def add_columns_of_lines(self, known: Iterable[str]) -> None:
        """Such lines are replaced whole, so each field that they are known to have is mapped."""
        for path in known:
            parent, _, name = path.rpartition(".")
            if parent in self._lines and path not in self.outputs:
                lines, output = self._lines[parent]
                self._add([(*lines, name)], output)

    def fills_column(self, path: str, *, is_top: bool) -> bool:
        """With no map. While such a field is gone, its column keeps values that may be stale.

        `is_top` if it is known to be at the top of its record, though its name may have a dot.
        """
        return self.has_column_for_each and (is_top or "." not in path)

    def in_message(self, path: str) -> str:
        """Where only the records name a column, that name is marked as a value."""
        parent, dot, name = path.rpartition(".")
        return path if path in self._stated else f"{parent}{dot}{private(name)}"

    def lacking(self, results: Sequence[Result]) -> Lacking:
        """Each one's place is its identity."""
        found, places = Lacking.none(), list(map(id, results))
        for root, read in ((RECORD, attrgetter("record")), (REPLY, attrgetter("fetched"))):
            if (branch := self._roots[root]).fields:
                branch.look(list(map(read, results)), places, found, self._partial)
        return found

    def _add(self, paths: Iterable[FieldPath], *outputs: str) -> None:
        for path in paths:
            if path[0] in self._roots and path[1:]:
                self._roots[path[0]].add(path[1:])
                for length in range(2, len(path) + 1):
                    self.outputs[spell(path[:length])].update(outputs)


def _needed(rule: Any, bases: list[FieldPath], *, xml: bool) -> Iterator[FieldPath]:
    match rule:
        case str():
            yield from Reads(rule, xml=xml, bases=bases).needed
        case {"each": str(selector), "map": dict(table)}:
            items = Reads(selector, xml=xml, bases=bases)
            yield from items.needed
            yield from _needed(table, list(items.gives), xml=xml)
        case Mapping() | list():
            for inner in rule.values() if isinstance(rule, Mapping) else rule:
                yield from _needed(inner, bases, xml=xml)


def _lines_of(destination: Destination) -> Iterator[FieldPath]:
    """The output's lists whose items become a child table's rows as they are."""
    if destination.map is None and (table := as_table(destination)):
        yield from ((RECORD, *child.source.split(".")) for child in table.children)
