"""What each destination wants of an output: its `events`, `when` and `map`."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from forebay.errors import ConfigError, DataError
from forebay.exact_json import Json
from forebay.secrets import scrub
from processors.destinations.base import Destination
from processors.destinations.sql import as_table
from processors.expressions import Scope, calls, compile_condition
from processors.expressions.keyed import Compiler
from processors.expressions.maps import Map, PartialMap
from processors.expressions.presence import Presence, compile_probe
from processors.results import Output

_READ_THE_REQUEST = ("header", "query", "body", "body_hash", "fetched")


class Route:
    def __init__(
        self, name: str, destination: Destination, processor: Compiler, *, partial: bool = False
    ) -> None:
        # An output is JSON whatever the source. A destination may serve several processors, so
        # fetched() is allowed, and null for those that fetch nothing.
        compiler = replace(processor, table=f"destinations.{name}", xml=False, fetched=True)
        self._name = name
        self._ignores_deletes = destination.on_delete == "ignore"
        table = as_table(destination)
        self._drops_unmatched = table and table.unmatched == "delete"
        if partial and self._drops_unmatched:
            raise ConfigError(
                f"{compiler.table}.unmatched: {processor.table} has partial = true, and an event "
                "with only what changed cannot show whether its row should stay, or bring it back. "
                "Map what `when` reads to a column, or fetch the whole record."
            )
        patterns = [".*".join(map(re.escape, event.split("*"))) for event in destination.events]
        self._events = re.compile("|".join(patterns), re.DOTALL) if patterns else None
        self._when = self._when_probe = None
        if destination.when is not None:
            self._when = compiler("when", destination.when, compile_condition)
            if partial:
                self._when_probe = compile_probe(destination.when)
        make_map = PartialMap if partial else Map
        self._map = None if destination.map is None else make_map("map", destination.map, compiler)
        self._expressions = list(_texts([destination.when, destination.map]))

    @property
    def reads_output(self) -> bool:
        return bool(self._expressions)

    @property
    def reads_request(self) -> bool:
        return any(calls(text, name) for text in self._expressions for name in _READ_THE_REQUEST)

    def offer(self, output: Output, node: Json, scope: Scope) -> None:
        """Adds this destination's payload to the output, if it wants one."""
        if output.deleted:
            if not self._ignores_deletes:
                self._offer_delete(output, node, scope)
            return
        try:
            if not (self._when or self._events):
                pass
            elif self._when_probe and self._cannot_judge(node, scope):
                output.filtered_by |= {self._name}
            elif not self._wants(node, scope):
                if self._drops_unmatched and self._takes_event(scope):
                    output.payloads[self._name] = self._salvage(output, node, scope)
                    output.unmatched |= {self._name}
                return
            payload = self._map.build(node, scope) if self._map else output.data
            output.payloads[self._name] = payload
        except DataError as error:
            output.payloads[self._name] = DataError(scrub(f"destinations.{self._name}.{error}"))

    def _offer_delete(self, output: Output, node: Json, scope: Scope) -> None:
        """Always, since only the store knows whether its id has been sent here."""
        output.payloads[self._name] = self._salvage(output, node, scope)
        with suppress(DataError):  # a delete seldom has the fields that `when` reads
            if self._wants(node, scope):
                return
        output.filtered_by |= {self._name}

    def _salvage(self, output: Output, node: Json, scope: Scope) -> Json:
        return self._map.salvage(node, scope) if self._map else output.data

    def _cannot_judge(self, node: Json, scope: Scope) -> bool:
        """Whether `when` fails on a partial output that lacks a field which it reads."""
        assert self._when_probe
        if not (self._takes_event(scope) and self._when_probe(node, scope) & Presence.ABSENT):
            return False
        with suppress(DataError):
            return not self._wants(node, scope)
        return True

    def _wants(self, node: Json, scope: Scope) -> bool:
        return self._takes_event(scope) and (not self._when or bool(self._when(node, scope)))

    def _takes_event(self, scope: Scope) -> bool:
        return not self._events or bool(self._events.fullmatch(scope.event_type or ""))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
