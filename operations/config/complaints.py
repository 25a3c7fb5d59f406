"""Turns pydantic's errors into sentences that name the key, the value and the fix."""

from collections.abc import Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from forebay.errors import ConfigError, suggest

Model = TypeVar("Model", bound=BaseModel)

_PRIVATE = ("secret", "password", "token", "url", "auth", "headers", "access_key")
_WANTED = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "string": "text in quotes",
    "path": "a path in quotes",
    "tuple": "a list in [brackets]",
    "dict": "a table",
    "model": "a table",
}


def validate(model: type[Model], table: Any, context: object, *where: str) -> Model:
    try:
        return model.model_validate(table, context=context)
    except ValidationError as failure:
        errors = failure.errors(include_url=False)
    # A misspelt key is also a missing one, and its own complaint says more.
    unknown = {error["loc"][:-1] for error in errors if error["type"] == "extra_forbidden"}
    lines: dict[str, str] = {}
    for error in errors:
        if error["type"] != "missing" or error["loc"][:-1] not in unknown:
            key = ".".join([*where, *_keys(error, table)])
            lines.setdefault(key, _sentence(model, error, key))
    raise ConfigError("\n".join(f"{key}: {line}".removeprefix(": ") for key, line in lines.items()))


def _keys(error: ErrorDetails, table: Any) -> Iterator[str]:
    """The error's place, without the names that pydantic gives the arms of a union."""
    for depth, part in enumerate(error["loc"], 1):
        if isinstance(table, dict) and part in table:
            table = table[part]
            yield str(part)
        elif isinstance(table, list) and isinstance(part, int):
            table = table[part]
        elif error["type"] == "missing" and depth == len(error["loc"]):
            yield str(part)


def _sentence(model: type[BaseModel], error: ErrorDetails, key: str) -> str:
    kind, value = error["type"], error["input"]
    if kind == "extra_forbidden":
        return (
            f"there is no such key. {suggest(str(error['loc'][-1]), _fields(model, error['loc']))}"
        )
    if kind == "missing":
        return "this key is required. Add it."
    if kind == "value_error":
        sentence = str(error["ctx"]["error"])
        return sentence if sentence.endswith((".", "?")) else f"{sentence}."
    private = any(word in part for part in key.split(".")[1:] for word in _PRIVATE)
    shown = "the value" if private or isinstance(value, dict | list) else repr(str(value))
    if wanted := _WANTED.get(kind.partition("_")[0]):
        return f"{shown} is not {wanted}."
    return f"{shown} will not do: {error['msg'].replace('Input', 'it')}."


def _fields(model: type[BaseModel], place: tuple[int | str, ...]) -> set[str]:
    models = [model]
    for part in place[:-1]:
        fields = [each.model_fields[part] for each in models if part in each.model_fields]
        models = [inner for field in fields for inner in _models(field.annotation)] or models
    return {field.alias or name for each in models for name, field in each.model_fields.items()}


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models(argument)
