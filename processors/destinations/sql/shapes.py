"""The fields that outputs will have, known from maps and schemas, and the columns they need."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from forebay.errors import ConfigError, DataError
from forebay.exact_json import Json, loads
from processors.destinations.sql.database import Database, Kind
from processors.destinations.sql.names import field_for, match
from processors.settings import ProcessorSettings

Schema = dict[str, Any]

_PLAIN_PATH = re.compile(r"[\w-]+([./][\w-]+)*")
_DEEPEST = 8  # references and alternatives followed in a row, since they may form a loop
_FORMATS: dict[str, Kind] = {"date-time": "instant", "date": "date"}
_DECLARED: dict[str, Kind] = {
    "string": "text",
    "integer": "integer",
    "number": "number",
    "boolean": "boolean",
    "object": "json",
    "array": "json",
}
_SEEN: dict[type, Kind] = {
    str: "text",
    int: "integer",
    Decimal: "number",
    bool: "boolean",
    dict: "json",
    list: "json",
}


class Shape:
    """A part of a JSON Schema, with its references followed and its alternatives pooled."""

    def __init__(self, schemas: Iterable[Any] = (), root: Schema | None = None) -> None:
        self._root = root or {}
        self._parts = [part for schema in schemas for part in self._spread(schema, _DEEPEST)]

    def _spread(self, schema: Any, depth: int) -> Iterable[Schema]:
        if not (depth and isinstance(schema, dict)):
            return
        yield schema
        others = [each for word in ("allOf", "anyOf", "oneOf") for each in schema.get(word, ())]
        if (reference := schema.get("$ref", "")).startswith("#/"):
            with suppress(LookupError, TypeError):
                target: Any = self._root
                for step in reference.split("/")[1:]:
                    target = target[step]
                others.append(target)
        for other in others:
            yield from self._spread(other, depth - 1)

    @property
    def fields(self) -> list[str]:
        return list({name: 0 for part in self._parts for name in part.get("properties", ())})

    @property
    def kinds(self) -> set[Kind]:
        kinds = set()
        for part in self._parts:
            types = part.get("type", [])
            for name in [types] if isinstance(types, str) else types:
                if name == "string" and part.get("format") in _FORMATS:
                    kinds.add(_FORMATS[part["format"]])
                elif name in _DECLARED:
                    kinds.add(_DECLARED[name])
        return kinds

    def at(self, path: Iterable[str]) -> "Shape":
        shape = self
        for name in path:
            shape = Shape((p.get("properties", {}).get(name) for p in shape._parts), self._root)
        return shape

    def items(self) -> "Shape":
        return Shape((part.get("items") for part in self._parts), self._root)

    def mapped(self, fields: Mapping[str, Any]) -> "Shape":
        """The shape of what a map makes of this one."""

        def schema(rule: Any) -> Schema:
            if isinstance(rule, dict):
                return {"type": "object", "properties": {k: schema(v) for k, v in rule.items()}}
            if isinstance(rule, str) and "${" in rule:
                return {"type": "string"}
            if isinstance(rule, str) and _PLAIN_PATH.fullmatch(path := rule.lstrip("$./")):
                return {"anyOf": self.at(re.split("[./]", path))._parts}
            return {}

        return Shape([schema(dict(fields))], self._root)


def output_shape(processor: ProcessorSettings, own_map: Mapping[str, Any] | None) -> Shape:
    """A schema describes the record, so it is followed through the maps, but not a transform."""
    shape = Shape()
    if processor.schema_file and not processor.transform:
        try:
            root = loads(processor.schema_file.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise ConfigError(f"Cannot read {processor.schema_file}: {error}. Fix it.") from None
        shape = Shape([root], root)
    if processor.map and not processor.transform:
        shape = shape.mapped(processor.map)
    return shape.mapped(own_map) if own_map else shape


def plan_columns(
    database: Database,
    key: Sequence[str],
    shapes: Iterable[Shape],
    samples: Iterable[Mapping[str, Json]],
    without: Sequence[str] = (),
) -> dict[str, Kind]:
    """The columns of a new table, the key's first."""
    declared: dict[str, set[Kind]] = {column: set() for column in key}
    seen: dict[str, set[Kind]] = {column: set() for column in key}
    placed: dict[tuple[str, ...], dict[str, str]] = {}

    def place(fields: tuple[str, ...]) -> dict[str, str]:
        if fields not in placed:
            placed[fields] = {}
            with suppress(DataError):  # such an output is refused when its turn comes
                skipped = {field_for(name, fields) for name in without}
                wanted = [field for field in fields if field not in skipped]
                placed[fields] = found = match(wanted, declared)
                for field in wanted:
                    if field not in found and (column := new_column(field)):
                        found[field], declared[column], seen[column] = column, set(), set()
        return placed[fields]

    def new_column(field: str) -> str | None:
        if len(declared) >= database.most_columns or field.lower() in map(str.lower, declared):
            return None
        return database.column_name(field)

    for shape in shapes:
        for field, column in place(tuple(shape.fields)).items():
            declared[column] |= shape.at([field]).kinds
    for sample in samples:
        for field, column in place(tuple(sample)).items():
            if sample[field] is not None:
                seen[column].add(_SEEN[type(sample[field])])
    return {column: _roomy(declared[column], seen[column], column in key) for column in declared}


def _roomy(declared: set[Kind], seen: set[Kind], is_key: bool) -> Kind:
    if declared & {"instant", "date"}:
        seen = seen - {"text"}
    kinds = declared | seen
    if kinds == {"integer"} and (declared or is_key):
        return "integer"
    if kinds and kinds <= {"integer", "number"}:
        return "number"  # a price of 20 may be followed by one of 19.99
    if not kinds and not is_key:
        return "unknown"
    return kinds.pop() if len(kinds) == 1 else "text"
