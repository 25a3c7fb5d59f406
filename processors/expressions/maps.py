"""`map` tables, which build an output field by field."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date, time
from typing import Any

from forebay.errors import ConfigError, DataError
from forebay.exact_json import Json
from processors.expressions import compile_selector
from processors.expressions.keyed import Compiler
from processors.expressions.scope import Expression, Scope


class Map:
    def __init__(self, key: str, table: Mapping[str, Any], compiler: Compiler) -> None:
        self._key = key
        self._fields = [
            (name, _field(f"{key}.{name}", value, compiler)) for name, value in table.items()
        ]

    def build(self, node: Json, scope: Scope) -> dict[str, Json]:
        output = {}
        try:
            for name, value in self._fields:
                output[name] = value(node, scope)
        except DataError as error:
            named = str(error).startswith(f"{self._key}.")  # by a table inside this one
            raise error if named else DataError(f"{self._key}.{name}: {error}") from None
        return output

    def salvage(self, node: Json, scope: Scope) -> dict[str, Json]:
        """The fields that have a value. The notice of a delete seldom holds them all."""
        output = {}
        for name, value in self._fields:
            with suppress(DataError):
                if (found := value(node, scope)) is not None:
                    output[name] = found
        return output


def _field(key: str, value: Any, compiler: Compiler) -> Expression:
    match value:
        case str():
            return compiler.bare(key, value)
        case {"each": str(selector), "map": dict(table), **others} if not others:
            select = compiler(f"{key}.each", selector, compile_selector)
            return _each(select, Map(f"{key}.map", table, compiler))
        case {"each": str(), **others} if any(isinstance(one, dict) for one in others.values()):
            extra = next(name for name in others if name != "map")
            raise ConfigError(
                f"{compiler.table}.{key}.{extra}: there is no such key. "
                "A table that makes a list has just 'each' and 'map'."
            )
        case dict():
            return Map(key, value, compiler).build
        case list():
            items = [_field(f"{key}[{index}]", item, compiler) for index, item in enumerate(value)]
            return lambda node, scope: [item(node, scope) for item in items]
        case float():
            return compiler.bare(key, f"`{value!r}`")
        case date() | time():
            value = value.isoformat()
    return lambda node, scope: value


def _each(select: Expression, table: Map) -> Expression:
    def each(node: Json, scope: Scope) -> Json:
        items = select(node, scope)
        if items is None:
            return None if scope.typed is None else []
        return [table.build(item, scope) for item in items]

    return each
