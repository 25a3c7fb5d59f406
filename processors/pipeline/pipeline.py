"""From a capture to outputs, touching no store.

`select` stops at the dedupe value, since only the store knows what is a duplicate. `finish` does
the rest for one record. Neither raises for any body.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from capture.messages import Capture
from capture.sources import Source
from forebay.clock import time_of
from forebay.errors import ConfigError, DataError, StoreError
from forebay.exact_json import Json, digest, encode, loads
from forebay.secrets import scrub
from processors.decoding import LARGEST_BODY, inflated_size
from processors.decoding.shapes import xml_as_json
from processors.destinations.base import Destination
from processors.destinations.sql import SqlDestination, as_table
from processors.expressions import (
    Expression,
    Origin,
    Scope,
    compile_flag,
    compile_required,
)
from processors.expressions.keyed import naming
from processors.expressions.maps import Map, PartialMap
from processors.pipeline.calls import Blocked, Call
from processors.pipeline.delete_keys import DeleteKeys
from processors.pipeline.id_rule import IdRule
from processors.pipeline.identity import make_id
from processors.pipeline.lookups import Ask, Lookups
from processors.pipeline.mapped import MappedFields
from processors.pipeline.routes import Route
from processors.pipeline.schemas import Schema
from processors.pipeline.selection import Candidate, Selector, failure
from processors.pipeline.siblings import Sibling
from processors.pipeline.workers import Workers
from processors.results import (
    WHOLE_CAPTURE,
    NotFound,
    Output,
    Result,
    TransientError,
    UnprovenError,
)
from processors.settings import LookupSettings, ProcessorSettings

__all__ = ["Candidate", "Fetch", "Pipeline"]

Fetch = Callable[[str], Json]
Apply = Callable[[Output, Scope], list[Output]]

_NEED_DECODING = (
    "records",
    "partial",
    "schema_file",
    "fetch",
    "version",
    "delete_when",
    "replaces",
    "map",
    "transform",
)


class Pipeline:
    def __init__(
        self,
        name: str,
        settings: ProcessorSettings,
        source: Source,
        destinations: Mapping[str, Destination],
        folder: Path,
        max_body: int = LARGEST_BODY,
        lookups: Mapping[str, LookupSettings] | None = None,
        *,
        is_listed_in_part: bool = False,
        has_deleting_pull: bool = False,
        siblings: Sequence[Sibling] = (),
        id_rules: Callable[[], Mapping[str, IdRule]] = dict,
    ) -> None:
        self.id_rules = id_rules  # of all the processors in its config
        self.siblings = siblings  # without an id of its own, it goes by what these have forgotten
        self.name = name
        self.is_listed_in_part = is_listed_in_part  # a pull's `covers` selects among its records
        self.settings = settings
        deleting = has_deleting_pull, settings.transform, *_deleting_keys(settings).values()
        self.may_delete = any(deleting)
        self.destinations = destinations
        self._max_body = max_body
        self._refuse_contradictions()
        self._lookups = Lookups(lookups or {}, folder)
        self._selector = Selector(name, settings, source, max_body, self._lookups)

        compiler = self._selector.compiler
        self._url, self._reply_schema = self._selector.url, None
        if fetch := settings.fetch:
            with naming(f"{compiler.table}.fetch.schema"):
                self._reply_schema = fetch.schema_file and Schema(fetch.schema_file, "reply")
            compiler = replace(compiler, fetched=True)
        self._id = [compiler.bare("id", text, compile_required) for text in settings.id]
        self._versions = self._selector.versions
        self._delete_when = None
        if settings.delete_when is not None:
            self._delete_when = compiler("delete_when", settings.delete_when, compile_flag)
        self._replaces = None
        if settings.replaces is not None:
            self._replaces = compiler.bare("replaces", settings.replaces)
        make_map = PartialMap if settings.partial else Map
        self._map = None if settings.map is None else make_map("map", settings.map, compiler)
        with naming(f"processors.{name}.transform"):
            used = settings.transform is not None
            self._transform = Workers(name, settings, folder) if used else None
        self._routes = {
            key: Route(key, each, compiler, partial=settings.partial)
            for key, each in destinations.items()
        }
        self._delete_keys = [
            DeleteKeys(key, each, settings)
            for key, each in destinations.items()
            if isinstance(each, SqlDestination) and each.policy == "state"
        ]
        self._keeps_xml = source.format == "xml" and not (self._map or self._transform)
        self.mapped = MappedFields(settings, destinations.values(), xml=source.format == "xml")
        self._refuse_unmergeable()

    @property
    def may_wait(self) -> bool:
        """Whether a record can fail for now, and be run again."""
        return bool(self._transform or self._url or self._lookups.queries)

    @property
    def times_reads(self) -> bool:
        """Whether an item's version is the time at which its page was read."""
        return self._versions.times_reads

    @cached_property
    def replies_restore(self) -> bool:
        """Whether a 404's delete has no version, so that a later reply must undo it by arrival."""
        fetch = self.settings.fetch
        return bool(fetch and fetch.not_found == "delete" and self._versions.are_fetched)

    @property
    def lets_requests_pass(self) -> bool:
        """Whether a request may be run before an earlier page, whatever ids they share.

        Ranks put the two in order afterwards. But an event destination is not sent an item that
        is older than its record, and a partial update would leave it without the other fields.
        """
        has_events = any(one.policy == "events" for one in self.destinations.values())
        return not (self.settings.partial and has_events)

    def check(self) -> None:
        """Loads the transform, which runs the user's code. Raises ConfigError."""
        for query in self._lookups.queries.values():
            query.open()
        if self._transform:
            try:
                self._transform.check()
            except TransientError as error:
                raise ConfigError(scrub(f"processors.{self.name}.transform: {error}")) from None

    def close(self) -> None:
        self._lookups.close()
        if self._transform:
            self._transform.close()

    def size_of(self, capture: Capture) -> int:
        """The bytes that `select` will decode."""
        return inflated_size(capture.body, capture.headers, self._max_body)

    def select(self, capture: Capture, ask: Ask | None = None) -> list[Candidate | Result]:
        """One item for each record, in order. A Result is final. `ask` also serves `finish`."""
        find = partial(self._lookups.find, ask)
        if not capture.page:
            return self._selector.select(capture, find)
        if capture.page.kind == "deletes":
            return [*self._deletes(capture)] if capture.page.processor == self.name else []
        if self.settings.raw:  # there is no request to relay
            return [Result(WHOLE_CAPTURE, "filtered")]
        return self._selector.select_items(capture, find)

    def finish(self, candidate: Candidate, fetch: Fetch, transform: Apply | None = None) -> Result:
        """`transform` stands in for calling the function and waiting for it.

        Blocked and StoreError, which say nothing about the record, are passed on.
        """
        result = Result(candidate.position, "filtered", candidate.record)
        result.dedupe, result.event_type = candidate.dedupe, candidate.scope.event_type
        result.original = candidate.original
        try:
            if outputs := self._outputs(candidate, fetch, transform, result):
                result.outcome, result.outputs = "output", outputs
        except TransientError as error:
            result.outcome, result.error, result.retry = "retry", scrub(str(error)), error.retry
        except (Blocked, StoreError):
            raise
        except Exception as error:
            result.outcome, result.error = "dead", failure(error)
        if not result.id or self._selector.id_is_fetched:
            self.note_whose(result, candidate)
        return result

    def start_transform(self, given: Output, scope: Scope) -> Call[list[Output]]:
        assert self._transform
        return self._transform.start(given, scope)

    def early_id(self, candidate: Candidate) -> str | None:
        """The id that `finish` will give it. None if that reads the fetch, and "" if it fails."""
        if self._selector.id_is_fetched:
            return None
        try:
            return self._identify(candidate)
        except Exception:  # `finish` will say why
            return ""

    def url_of(self, candidate: Candidate) -> str | None:
        """What it would fetch."""
        return self._selector.apparent_url(candidate.node, candidate.scope)

    def note_whose(self, result: Result, candidate: Candidate) -> None:
        self._selector.note_whose(result, candidate.node, candidate.scope)

    def needs_capture(self, destination: str) -> bool:
        """Whether a destination's `when` or `map` reads more than the records table keeps."""
        route = self._routes[destination]
        asks = f"destinations.{destination}" in self._lookups.querying  # answers go with captures
        return asks or route.reads_request or (route.reads_output and self._keeps_xml)

    def route_without_capture(
        self, destination: str, output: Output, capture_id: str, event_type: str | None
    ) -> None:
        capture = Capture(
            "", "", {}, b"", "", time_of(capture_id), capture_id, self.settings.source
        )
        scope = Scope(Origin(capture, partial(self._lookups.find, None)), event_type=event_type)
        self._routes[destination].offer(output, output.data, scope)
        for keys in self._delete_keys if output.deleted else ():
            keys.fill([output])

    def _deletes(self, capture: Capture) -> Iterator[Result]:
        """Of ids that a complete read did not find. Each goes only where its id has been."""
        version, everywhere = self._versions.time_read(capture), frozenset(self.destinations)
        told = [name for name, each in self.destinations.items() if each.on_delete != "ignore"]
        for position, id in enumerate(loads(capture.body)):
            output = Output(id, {}, deleted=True, filtered_by=everywhere)
            output.payloads = dict.fromkeys(told, output.data)
            for keys in self._delete_keys:
                keys.fill([output])
            yield Result(position, "output", id=id, version=version, outputs=[output])

    def _outputs(
        self, candidate: Candidate, fetch: Fetch, transform: Apply | None, result: Result
    ) -> list[Output]:
        node, scope = candidate.node, candidate.scope
        gone = False
        if self._url:
            try:
                self._fetch(candidate, fetch)
            except TransientError:
                result.id = self._selector.apparent_id(node, scope)  # so that later ones wait
                raise
            except NotFound as error:
                policy = self.settings.fetch and self.settings.fetch.not_found
                if policy == "dead":
                    raise DataError(
                        f"fetch: {str(error).rstrip('.') or 'not found'}. "
                        'If that is expected, set not_found to "delete", "filter" or "null".'
                    ) from None
                if policy == "filter":
                    return []
                gone = policy == "delete"
                result.doubt = str(error) if isinstance(error, UnprovenError) else None
        result.id = id = self._identify(candidate)
        if self._versions.exist:
            result.version = self._versions.of(node, candidate.event, scope, gone=gone)

        result.not_found, result.fetched = gone, scope.fetched
        if gone or (self._delete_when and self._delete_when(node, scope)):
            outputs = [Output(id, self._deleted_fields(candidate), deleted=True)]
        else:
            result.mapped, result.textual = True, scope.textual
            data = self._map.build(node, scope) if self._map else candidate.record
            outputs = [Output(id, data, False, not self._id)]
            if self._transform:
                try:
                    outputs = (transform or self._transform.apply)(outputs[0], scope)
                except DataError as error:
                    raise DataError(f"transform: {error}") from None
            if self._replaces and outputs:
                outputs = [*outputs, *self._absorbed(self._replaces, candidate, outputs)]
        for output in outputs:
            # XML that nothing reshaped is still read as elements, whatever their shape in JSON.
            subject = node if output.data is candidate.record else output.data
            for route in self._routes.values():
                route.offer(output, subject, scope)
            if candidate.surrogates:
                payloads = [p for p in output.payloads.values() if not isinstance(p, DataError)]
                encode([output.data, payloads])
        if self._transform or outputs[-1].deleted:
            for keys in self._delete_keys:
                keys.fill(outputs)
        return outputs

    def _fetch(self, candidate: Candidate, fetch: Fetch) -> None:
        node, scope = candidate.node, candidate.scope
        scope.fetched = None
        if self._url and (url := self._url(node, scope)):
            scope.fetched = fetch(url)
            if self._reply_schema:
                self._reply_schema.validate(scope.fetched)

    def _absorbed(
        self, replaces: Expression, candidate: Candidate, outputs: list[Output]
    ) -> list[Output]:
        try:
            found = replaces(candidate.node, candidate.scope)
            listed = found if isinstance(found, list) else [] if found is False else [found]
            parts = (one if isinstance(one, list) else [one] for one in listed)
            ids = dict.fromkeys(make_id(one) for one in parts if one not in ([None], [""]))
        except DataError as error:
            raise DataError(f"replaces: {error}") from None
        own, survivor = {output.id for output in outputs}, outputs[0].id
        return [Output(id, {}, deleted=True, absorbed_by=survivor) for id in ids if id not in own]

    def _identify(self, candidate: Candidate) -> str:
        node, scope = candidate.node, candidate.scope
        if not self._id:
            if self.settings.raw:
                return scope.origin.capture.id
            # Without the schema, which leaves out some attributes.
            return digest(candidate.record if scope.typed is None else xml_as_json(node))
        try:
            if len(self._id) == 1:
                return make_id([self._id[0](node, scope)])
            return make_id([part(node, scope) for part in self._id])
        except DataError as error:
            raise DataError(f"id: {error}") from None

    def _deleted_fields(self, candidate: Candidate) -> Json:
        """What is known of a deleted record, from which a SQL destination takes its key."""
        if self._map:
            return self._map.salvage(candidate.node, candidate.scope)
        return {} if self._transform or type(candidate.record) is not dict else candidate.record

    def _refuse_unmergeable(self) -> None:
        for name, destination in self.destinations.items() if self.settings.partial else ():
            if destination.send == "latest":
                setting, other = 'send = "latest"', 'send = "all"'
            elif (table := as_table(destination)) and table.on_key_change == "move":
                setting, other = 'on_key_change = "move"', 'on_key_change = "keep"'
            else:
                continue
            if self.needs_capture(name):
                raise ConfigError(
                    f"destinations.{name}: {setting} merges the partial records of {self.name}, so "
                    "its `when` and `map` can read only the output. Move the rest to the "
                    f"processor's map, or set {other}."
                )

    def _refuse_contradictions(self) -> None:
        settings, table = self.settings, f"processors.{self.name}"
        if settings.raw:
            for key in _NEED_DECODING:
                if getattr(settings, key) not in (None, False):
                    raise ConfigError(
                        f"{table}.{key.removesuffix('_file')}: raw = true relays the body as it "
                        "is, so this key cannot apply. Remove one of the two."
                    )
            for name, destination in self.destinations.items():
                if not destination.relays_raw:
                    raise ConfigError(
                        f"{table}.to: {name} is a {destination.type} destination, which cannot "
                        "take raw bodies. Remove it, or raw = true."
                    )
                if destination.map is not None:
                    raise ConfigError(
                        f"destinations.{name}.map: {table} has raw = true, and a raw body "
                        "cannot be mapped. Remove one of the two."
                    )
        if settings.workers > 1 and settings.transform is None:
            raise ConfigError(
                f"{table}.workers: it counts the processes of a transform, and there is none. "
                "Remove it. For fetches, set `concurrency` on the API."
            )
        for key, used in _deleting_keys(settings).items():
            if used and not settings.id:
                raise ConfigError(f"{table}.{key}: a delete must name what it deletes. Set id.")
        for name, destination in self.destinations.items():
            if (rows := as_table(destination)) and rows.on_key_change == "move":
                try:
                    rows.check_deletes()
                except DataError as error:
                    raise ConfigError(f'{table}.to: {name} has "move". {error}') from None
            if destination.sends_notices and not settings.id:
                raise ConfigError(
                    f'destinations.{name}.send: "{destination.send}" goes by the id of a record, '
                    f"and {table} has no `id`. Set one, or remove `send`."
                )


def _deleting_keys(settings: ProcessorSettings) -> dict[str, bool]:
    """Each with whether it is set."""
    return {
        "delete_when": settings.delete_when is not None,
        "replaces": settings.replaces is not None,
        "fetch.not_found": bool(settings.fetch and settings.fetch.not_found == "delete"),
    }
