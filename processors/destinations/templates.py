"""`${...}` templates over a delivery, for URLs, headers and routing keys."""

import re
from collections.abc import Callable
from contextlib import suppress

from capture.messages import Capture
from forebay import exact_json, templates
from forebay.errors import ConfigError
from processors.destinations.base import Delivery

_RECORD_ID = re.compile(r"\brecord_id\s*\(\s*\)")


def compile_template(
    text: str, where: str, escape: Callable[[str], str] = str
) -> Callable[[Delivery], str]:
    """Raises ConfigError, and the function that it returns raises DataError."""
    if "${" not in text:
        return lambda delivery: text
    # Not at the top: these load lxml, and the receiver loads the destinations' settings.
    from processors.expressions import Origin, Scope, calls, compile_value, reads_body
    from processors.expressions.scope import FUNCTIONS

    try:
        for name in FUNCTIONS.keys() - {"event_type", "capture_id"}:
            if calls(text, name):
                raise ConfigError(f"{name}() is not known here. Put it in the output with `map`.")
        # A delivery has no use for body(), so its place in the scope carries the record's id.
        template = compile_value(_record_id_as("body()", text), escape=lambda v, _: escape(v))
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None
    reads_output = reads_body(_record_id_as("capture_id()", text))

    def render(delivery: Delivery) -> str:
        output = None
        if reads_output:
            with suppress(ValueError, ArithmeticError, RecursionError):  # a raw body is anything
                output = exact_json.loads(delivery.body)
        origin = Origin(Capture("", "", {}, b"", "", 0, id=delivery.capture_id, source=""))
        scope = Scope(origin, document=delivery.record_id, event_type=delivery.event_type)
        return str(template(output, scope))

    return render


def _record_id_as(call: str, text: str) -> str:
    return templates.rewrite(text, lambda code: _RECORD_ID.sub(call, code))
