"""The fields that outputs will have, known from maps and schemas, and the columns they need."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from forebay.errors import ConfigError, DataError
from forebay.exact_json import Json, loads
from processors.decoding.shapes import UNDECLARED, Shape, declared_types
from processors.destinations.sql.database import Database, Kind
from processors.destinations.sql.names import field_for, is_digest, match
from processors.destinations.sql.tables import Table
from processors.settings import ProcessorSettings

_PLAIN_PATH = re.compile(r"[\w-]+([./][\w-]+)*")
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


def _kinds(shape: Shape) -> set[Kind]:
    """The kinds of column that the schema's own `type` and `format` ask for."""
    kinds = set()
    for schema in shape.schemas:
        for name in declared_types(schema):
            if name == "string" and schema.get("format") in _FORMATS:
                kinds.add(_FORMATS[schema["format"]])
            elif name in _DECLARED:
                kinds.add(_DECLARED[name])
    return kinds


def _mapped(shape: Shape, fields: Mapping[str, Any]) -> Shape:
    """The shape of what a map makes of a value of this shape."""

    def schema(rule: Any) -> Json:
        if isinstance(rule, dict):
            return {"type": "object", "properties": {k: schema(v) for k, v in rule.items()}}
        if isinstance(rule, str) and "${" in rule:
            return {"type": "string"}
        if isinstance(rule, str) and _PLAIN_PATH.fullmatch(path := rule.lstrip("$./")):
            return {"anyOf": shape.at(re.split("[./]", path)).schemas}
        return {}

    return Shape([schema(dict(fields))], shape.root)


def output_shape(processor: ProcessorSettings, own_map: Mapping[str, Any] | None) -> Shape:
    """A schema describes the record, so it is followed through the maps, but not a transform."""
    shape = UNDECLARED
    if processor.schema_file and not processor.transform:
        try:
            root = loads(processor.schema_file.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise ConfigError(f"Cannot read {processor.schema_file}: {error}. Fix it.") from None
        shape = Shape([root], root)
    if processor.map and not processor.transform:
        shape = _mapped(shape, processor.map)
    return _mapped(shape, own_map) if own_map else shape


def plan_columns(
    database: Database,
    key: Sequence[str],
    shapes: Iterable[Shape],
    samples: Sequence[Mapping[str, Json]],
    without: Sequence[str] = (),
    table: Table | None = None,
) -> dict[str, Kind]:
    """The columns of a new table, the key's first, or those that `table` needs for the samples."""
    declared: dict[str, set[Kind]] = {column: set() for column in (table.columns if table else key)}
    seen: dict[str, set[Kind]] = {column: set() for column in declared}
    reserved = table.reserved if table else []
    arrived = {field for sample in samples for field in sample}
    placed: dict[tuple[str, ...], dict[str, str]] = {}

    def place(fields: tuple[str, ...]) -> dict[str, str]:
        if fields not in placed:
            placed[fields] = {}
            with suppress(DataError):  # such an output is refused when its turn comes
                skipped = {field_for(name, fields) for name in without}
                wanted = [field for field in fields if field not in skipped]
                placed[fields] = found = match(wanted, declared)
                for field in wanted:
                    if not (field in found or is_digest(field)) and (column := new_column(field)):
                        found[field], declared[column], seen[column] = column, set(), set()
        return placed[fields]

    def new_column(field: str) -> str | None:
        taken = [*declared, *reserved]
        if len(taken) >= database.most_columns or not (column := database.column_name(field)):
            return None
        computed = column == field and match([field], reserved)
        return None if computed or column.lower() in map(str.lower, taken) else column

    for shape in shapes:
        fields = tuple(field for field in shape.fields if not table or field in arrived)
        for field, column in place(fields).items():
            declared[column] |= _kinds(shape.at([field]))
    for sample in samples:
        for field, column in place(tuple(sample)).items():
            if sample[field] is not None:
                seen[column].add(_SEEN[type(sample[field])])
    return {column: _widest(declared[column], seen[column], column in key) for column in declared}


def _widest(declared: set[Kind], seen: set[Kind], is_key: bool) -> Kind:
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
