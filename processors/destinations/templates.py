"""`${...}` templates over a delivery, for URLs, headers and routing keys."""

import re
from collections.abc import Callable

from forebay import exact_json
from forebay.errors import DataError
from processors.destinations.base import Delivery

_FUNCTIONS = ("record_id()", "event_type()", "capture_id()")


class DeliveryTemplate:
    def __init__(self, text: str) -> None:
        self._parts = re.split(r"\$\{\s*(.*?)\s*\}", text)
        if "${" in self._parts[-1]:
            raise ValueError("a ${ is not closed with }")
        for name in self._parts[1::2]:
            if "(" in name and name not in _FUNCTIONS:
                raise ValueError(f"{name} is not one of {', '.join(_FUNCTIONS)}")

    def blanked(self, blank: str) -> str:
        return blank.join(self._parts[::2])

    def render(self, delivery: Delivery, escape: Callable[[str], str] = str) -> str:
        parts = list(self._parts)
        parts[1::2] = [escape(_value(name, delivery)) for name in parts[1::2]]
        return "".join(parts)


def _value(name: str, delivery: Delivery) -> str:
    try:
        if name in _FUNCTIONS:
            value = getattr(delivery, name[:-2])
        else:
            value = exact_json.loads(delivery.body)
            for key in name.split("."):
                value = value[key]
    except (ValueError, KeyError, TypeError):
        value = None
    if value is None:
        raise DataError(f"${{{name}}} has no value")
    return exact_json.as_text(value)
