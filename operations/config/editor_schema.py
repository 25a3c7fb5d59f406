"""A JSON Schema of forebay.toml, with which an editor completes and checks its keys."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from capture.sources import SOURCE_TYPES
from operations.config.settings import FileSettings
from processors.destinations import DESTINATION_TYPES

_TYPED: dict[str, Mapping[str, type[BaseModel]]] = {
    "sources": SOURCE_TYPES,
    "destinations": DESTINATION_TYPES,
}


class _AsWritten(GenerateJsonSchema):
    """Describes values as TOML has them, not as the models keep them."""

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        # Other defaults are kept in forms that may not be written, such as 30 for "30s".
        described = self.generate_inner(schema["schema"])
        plain = schema["schema"]["type"] in ("bool", "int", "str", "literal")
        return described | {"default": schema["default"]} if plain else described

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        described = super().function_before_schema(schema)
        if schema["schema"]["type"] == "tuple":  # OneOrMore
            return {"anyOf": [described["items"], described]}
        return described

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def editor_schema() -> JsonSchemaValue:
    models: list[type[BaseModel]] = [FileSettings]
    models += [model for types in _TYPED.values() for model in types.values()]
    references, whole = models_json_schema(
        [(model, "validation") for model in models], schema_generator=_AsWritten
    )
    tables = whole["$defs"]
    top = tables.pop(FileSettings.__name__)
    for section, types in _TYPED.items():
        for name, model in types.items():
            table = tables[model.__name__]
            table["properties"]["type"]["const"] = name
            table["required"] = sorted({"type", *table["required"]})
        choices = [references[model, "validation"] for model in types.values()]
        top["properties"][section]["additionalProperties"] = {"oneOf": choices}
    dialect = _AsWritten.schema_dialect
    return {"$schema": dialect, **top, "title": "forebay.toml", "$defs": tables}
