"""Values written as `{ env = "NAME" }`, and errors that say where a value came from."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from forebay.errors import ConfigError
from forebay.secrets import Secret
from operations.config.layers import Layers
from operations.config.places import OMITTED, Key, Place, Table, rewrite

_QUOTED = r"""(?<!Did you mean )(?<!\w)(['"])(.+?)\1"""


class VariableError(ConfigError):
    """A variable is missing or wrong, so the same files may do on another host."""


class Variables:
    def __init__(self, layers: Layers, needed: Callable[[Key], bool] = lambda key: True) -> None:
        self.layers = layers
        self._needed = needed
        self._read: dict[str, dict[str, str]] = {}  # by dotted key, each variable and its value

    def fill(self, tables: Table, model: type[BaseModel]) -> Table:
        """The tables with each variable's value, except for secrets, which are read when used."""
        filled = rewrite(tables, self._value, model)
        if missing := [
            f"{key}: the environment variable {name} is empty or not set. Set it."
            for key, values in self._read.items()
            for name, text in values.items()
            if not text
        ]:
            raise ConfigError("\n".join(missing))
        return filled

    @contextmanager
    def naming_origins(self) -> Iterator[None]:
        """Starts each line of a ConfigError with the file that holds its key."""
        try:
            yield
        except ConfigError as error:
            lines, key, kind = [], "", ConfigError
            for line in self._lines(str(error)):
                if start := re.match(r"([^\s:]+): ", line):
                    key = start[1]
                head = start[0] if start else ""
                sentence = line.removeprefix(head)
                for name, text in self._behind(key):
                    kind = VariableError
                    sentence = _without_value(sentence, name, text) if text else sentence
                lines.append(f"{self.layers.name_of(self.layers.holder(key))}: {head}{sentence}")
            raise kind("\n".join(lines)) from None

    def _lines(self, message: str) -> list[str]:
        """A value of several lines goes first, since no one line would be seen to hold it."""
        for name, text in self._behind(""):
            if "\n" in text:
                message = message.replace(text, f"${name}")
        return message.splitlines()

    def _behind(self, key: str) -> Iterator[tuple[str, str]]:
        """The variables of this key, or for an error about a whole table, of the keys in it."""
        for own, values in self._read.items():
            if not key or f"{own}.".startswith(f"{key}."):
                yield from values.items()

    def _value(self, place: Place, value: Any) -> Any:
        if Secret in place.types or not (
            place.types and isinstance(value, dict) and "env" in value
        ):
            return value
        name = value["env"]
        if len(value) > 1 or not (isinstance(name, str) and re.fullmatch(r"[^\s=$\0]+", name)):
            raise ConfigError(f'{place.dotted}: write a variable as {{ env = "NAME" }}, no more.')
        if not self._needed(place.key):
            return _stand_in(place, name)
        text = os.environ.get(name, "").strip()
        self._read.setdefault(place.dotted, {})[name] = text
        if bool in place.types and text.lower() in ("true", "false"):
            return text.lower() == "true"
        return int(text) if int in place.types and re.fullmatch(r"[0-9]{1,18}", text) else text


def _stand_in(place: Place, name: str) -> object:
    """For a variable that is not needed: the key's default, or a text that the key accepts."""
    field = place.field
    if field and field.examples:
        return field.examples[0]
    if field and (field.is_required() or (not field.default and {*place.types} <= {str, Path})):
        return name.lower().replace("_", "-").strip("-")
    return OMITTED


def _without_value(sentence: str, name: str, text: str) -> str:
    """A variable that was named by mistake may hold a secret, so none of it is shown."""
    shown = f"${name}"
    sentence = sentence.replace(repr(text), shown)
    bare = "|".join(map(re.escape, (text, str(Path(text)))))
    sentence = re.sub(rf'(?<![\w"$])({bare})(?![\w"]|,[0-9])', lambda _: shown, sentence)
    sentence = re.sub(_QUOTED, lambda part: shown if part[2] in text else part[0], sentence)
    return sentence if shown in sentence else f"{sentence} It reads {shown}."
