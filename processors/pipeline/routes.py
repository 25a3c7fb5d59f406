"""What each destination wants of an output: its `events`, `when` and `map`."""

import re
from dataclasses import replace

from forebay.errors import DataError
from forebay.exact_json import Json
from forebay.secrets import scrub
from processors.destinations.base import Destination
from processors.expressions import Scope, compile_condition
from processors.expressions.keyed import Compiler
from processors.expressions.maps import Map
from processors.results import Output


class Route:
    def __init__(self, name: str, destination: Destination, processor: Compiler) -> None:
        # An output is JSON whatever the source. A destination may serve several processors, so
        # fetched() is allowed, and null for those that fetch nothing.
        compiler = replace(processor, table=f"destinations.{name}", xml=False, fetched=True)
        self._name = name
        patterns = [".*".join(map(re.escape, event.split("*"))) for event in destination.events]
        self._events = re.compile("|".join(patterns), re.DOTALL) if patterns else None
        self._when = None
        if destination.when is not None:
            self._when = compiler("when", destination.when, compile_condition)
        self._map = None if destination.map is None else Map("map", destination.map, compiler)

    def offer(self, output: Output, node: Json, scope: Scope) -> None:
        """Adds this destination's payload to the output, if it wants one."""
        try:
            if output.deleted:
                payload = self._map.salvage(node, scope) if self._map else output.data
            elif self._wants(node, scope):
                payload = self._map.build(node, scope) if self._map else output.data
            else:
                return
        except DataError as error:
            payload = DataError(scrub(f"destinations.{self._name}.{error}"))
        output.payloads[self._name] = payload

    def _wants(self, node: Json, scope: Scope) -> bool:
        if self._events and not self._events.fullmatch(scope.event_type or ""):
            return False
        return not self._when or bool(self._when(node, scope))
