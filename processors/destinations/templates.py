"""`${...}` templates over a delivery, for URLs, headers, routing keys and bodies."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from capture.messages import Capture
from forebay import exact_json, templates
from forebay.errors import ConfigError, DataError
from forebay.exact_json import Json
from processors.destinations.base import Delivery

# Imported where it is used: it loads lxml, and the receiver loads the destinations' settings.
if TYPE_CHECKING:
    from processors.expressions import Scope

_RECORD_ID = re.compile(r"\brecord_id\s*\(\s*\)")
_ABOUT_DELIVERY = {"record_id", "event_type", "capture_id"}
_NOT_IN_DELETE = (
    "A template reads a field, and a delete has only `id` and `deleted`. Write it with "
    "${record_id()}, in `delete.url` for a URL, or else delete the record there by hand."
)


def compile_template(
    text: str, where: str, escape: Callable[[str], str] = str
) -> Callable[[Delivery], str]:
    """Raises ConfigError, and the function that it returns raises DataError."""
    if "${" not in text:
        return lambda delivery: text
    from processors.expressions import compile_value, reads_body

    try:
        _refuse_unknown_calls(text, _ABOUT_DELIVERY)
        template = compile_value(_record_id_as("body()", text), escape=lambda v, _: escape(v))
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None
    reads_output = reads_body(_record_id_as("capture_id()", text))

    def render(delivery: Delivery) -> str:
        output = None
        if reads_output:
            with suppress(ValueError, ArithmeticError, RecursionError):  # a raw body is anything
                output = exact_json.loads(delivery.body)
        try:
            return str(template(output, _scope_of(delivery)))
        except DataError:
            if delivery.action == "delete" and reads_output:
                raise DataError(_NOT_IN_DELETE) from None
            raise

    return render


def compile_body(
    text: str, where: str, escapes: Sequence[Callable[[Json], str]], *, batch: bool
) -> Callable[[Json, Delivery], str]:
    """Like `compile_template`, with an escape for each value, over an output or a list of them."""
    from processors.expressions import compile_value

    try:
        _refuse_unknown_calls(text, set() if batch else _ABOUT_DELIVERY)
        start, *parts = templates.split(_record_id_as("body()", text))
        values = [compile_value(code) for code in parts[::2]]
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None
    slots = list(zip(templates.split(text)[1::2], values, escapes, parts[1::2], strict=True))

    def render(output: Json, delivery: Delivery) -> str:
        scope, pieces = _scope_of(delivery), [start]
        for code, evaluate, escape, literal in slots:
            value = evaluate(output, scope)
            if value is None and escape is not exact_json.dumps:  # only JSON can say null
                raise DataError(
                    f"${{{code}}} in the body found nothing. "
                    f"If it may be absent, write ${{{code} || ''}}."
                )
            pieces += escape(value), literal
        return "".join(pieces)

    return render


def _refuse_unknown_calls(text: str, known: set[str]) -> None:
    from processors.expressions import calls
    from processors.expressions.scope import FUNCTIONS

    for name in sorted((FUNCTIONS.keys() | _ABOUT_DELIVERY) - known):
        if calls(text, name):
            raise ConfigError(f"{name}() is not known here. Put it in the output with `map`.")


def _scope_of(delivery: Delivery) -> "Scope":
    from processors.expressions import Origin, Scope

    origin = Origin(Capture("", "", {}, b"", "", 0, id=delivery.capture_id, source=""))
    # A delivery has no use for body(), so its place in the scope carries the record's id.
    return Scope(origin, document=delivery.record_id, event_type=delivery.event_type)


def _record_id_as(call: str, text: str) -> str:
    return templates.rewrite(text, lambda code: _RECORD_ID.sub(call, code))
