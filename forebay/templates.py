"""The syntax of `${...}` templates, wherever the config has one."""

import re
from collections.abc import Callable

QUOTED = re.compile(r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+"|`(?:\\.|[^`\\])*+`""", re.DOTALL)
_BRACE_OR_QUOTED = re.compile(rf"{QUOTED.pattern}|[{{}}]", re.DOTALL)


def split(template: str, *, escapes: bool = True) -> list[str]:
    r"""Literal text and the code of placeholders in turn, starting and ending with the former.

    With `escapes`, `\${` is a literal `${`. The ValueError does not quote the template, which
    may be a secret.
    """
    parts, position = [""], 0
    while (start := template.find("${", position)) >= 0:
        literal = template[position:start]
        if escapes and literal.endswith("\\"):
            parts[-1] += literal[:-1] + "${"
            position = start + 2
        else:
            position = _end_of_placeholder(template, start)
            parts[-1] += literal
            parts += [template[start + 2 : position - 1], ""]
    parts[-1] += template[position:]
    return parts


def rewrite(template: str, change: Callable[[str], str]) -> str:
    """The same template, with `change` applied to the code of each placeholder."""
    return "".join(
        f"${{{change(part)}}}" if index % 2 else part.replace("${", "\\${")
        for index, part in enumerate(split(template))
    )


def _end_of_placeholder(template: str, start: int) -> int:
    depth = 0
    for token in _BRACE_OR_QUOTED.finditer(template, start):
        depth += (token[0] == "{") - (token[0] == "}")
        if not depth:
            return token.end()
    raise ValueError(f"the ${{ at column {start + 1} is never closed")
