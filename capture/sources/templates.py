"""The `${...}` templates of a source: its response, and the string that its sender signs."""

import re
from collections.abc import Collection
from typing import NamedTuple

from forebay.errors import suggest

_PLACEHOLDER = re.compile(r"\$\{([^}]*)\}")
_CALL = re.compile(r"""\s*(\w+)\s*(?:\(\s*(?:(['"])([^'"]+)\2\s*)?\))?\s*""")
_TAKE_A_NAME = {"header", "query"}


class Call(NamedTuple):
    function: str
    argument: str = ""


def parse(template: str, functions: Collection[str]) -> list[str | Call]:
    parts: list[str | Call] = []
    for position, piece in enumerate(_PLACEHOLDER.split(template)):
        if position % 2:
            parts.append(_call(piece, functions))
        elif "${" in piece:
            raise ValueError("a ${ in the template is never closed. Add its }")
        elif piece:
            parts.append(piece)
    return parts


def _call(text: str, functions: Collection[str]) -> Call:
    match = _CALL.fullmatch(text)
    if not match:
        raise ValueError(f"${{{text}}} must be one function, as in ${{header('X-Request-Id')}}")
    function, argument = match[1], match[3] or ""
    if function not in functions:
        raise ValueError(f"the template has no function {function}. {suggest(function, functions)}")
    if bool(argument) != (function in _TAKE_A_NAME):
        name = "" if argument else "'NAME'"
        raise ValueError(f"write ${{{text}}} as ${{{function}({name})}}")
    return Call(function, argument.lower() if function == "header" else argument)
