"""A JSON Schema from sample records, loose enough for the records that follow them."""

from collections.abc import Iterable
from decimal import Decimal

from forebay.exact_json import Json

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_KINDS = {dict: "object", str: "string", bool: "boolean"}
_KINDS |= {int: "number", Decimal: "number", float: "number"}


class _Children(list[Json]):
    """An XML element's children of one name."""

    @property
    def is_one_value(self) -> bool:
        """A group of fields is not, since a sample with one line says nothing of the next."""
        return len(self) == 1 and (not isinstance(self[0], dict) or "#text" in self[0])


def mark_children(record: Json) -> Json:
    """For a record from XML, in which every child is a list."""
    if isinstance(record, list):
        return _Children(map(mark_children, record))
    if isinstance(record, dict):
        return {name: mark_children(value) for name, value in record.items()}
    return record


def infer_schema(records: Iterable[Json]) -> dict[str, Json]:
    """Names the types seen. Samples cannot show what is never null, absent or fractional.

    So any field may be null, any number may have a fraction, other fields are allowed, and only
    an `id` that every sample has is required.
    """
    seen = _Seen()
    for record in records:
        seen.add(record)
    schema = {"$schema": _DIALECT, **seen.schema(nullable=False)}
    id = seen.fields.get("id")
    if id and id.values == seen.values:
        schema["properties"]["id"] = id.schema(nullable=False)
        schema["required"] = ["id"]
    return schema


class _Seen:
    """Every value found at one place in the samples."""

    def __init__(self) -> None:
        self.values = 0  # those that were not null
        self.kinds: set[str] = set()
        self.fields: dict[str, _Seen] = {}
        self.items: _Seen | None = None
        self.single = True  # each value was one XML child that holds text

    def add(self, value: Json) -> None:
        if value is None:
            return
        self.values += 1
        self.kinds.add("array" if isinstance(value, list) else _KINDS[type(value)])
        self.single &= isinstance(value, _Children) and value.is_one_value
        if isinstance(value, dict):
            for name, field in value.items():
                self.fields.setdefault(name, _Seen()).add(field)
        elif isinstance(value, list):
            self.items = self.items or _Seen()
            for item in value:
                self.items.add(item)

    def schema(self, *, nullable: bool = True) -> dict[str, Json]:
        if not self.kinds:
            return {}
        if self.single and self.items:
            return self.items.schema(nullable=nullable)
        kinds = sorted(self.kinds) + ["null"] * nullable
        schema: dict[str, Json] = {"type": kinds if len(kinds) > 1 else kinds[0]}
        if self.fields:
            schema["properties"] = {name: field.schema() for name, field in self.fields.items()}
        if self.items and self.items.kinds:
            schema["items"] = self.items.schema()
        return schema
