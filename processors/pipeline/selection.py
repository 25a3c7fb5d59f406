"""The first half of the pipeline: decode, `records`, `when`, `schema` and `dedupe`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from operator import countOf

from msgspec import Struct

from capture.messages import Capture
from capture.sources import Source
from forebay.errors import DataError, StoreError, explained
from forebay.exact_json import Json, as_text, encode, loads
from forebay.private import private
from forebay.secrets import scrub, storable
from processors.decoding import Body, decode
from processors.decoding.json_text import escape_surrogates, may_be_too_deep
from processors.decoding.limits import MOST_RECORDS, too_many
from processors.decoding.shapes import UNDECLARED, Typed, form_as_json, xml_as_json
from processors.decoding.xml import Element
from processors.expressions import (
    Expression,
    Origin,
    Scope,
    calls,
    compile_condition,
    compile_required,
    compile_selector,
    explain_miss,
)
from processors.expressions.keyed import Compiler, naming
from processors.expressions.reads import Reads, refusing_cut_lists
from processors.expressions.scope import Find
from processors.pipeline.fetch_url import FetchUrl
from processors.pipeline.identity import dedupe_digest, make_id
from processors.pipeline.lookups import Lookups
from processors.pipeline.optional import by_default, or_none
from processors.pipeline.schemas import Schema
from processors.pipeline.versions import Versions
from processors.results import WHOLE_CAPTURE, Reason, Result, TransientError
from processors.settings import ProcessorSettings

_FORM_HEADERS = {"content-type": "application/x-www-form-urlencoded"}

_ERASED = ":erased"


class Candidate(Struct):
    """A record that passed `when` and `schema`, and goes on unless it is a duplicate."""

    position: int
    record: Json
    dedupe: str | None
    node: Json  # what expressions read: the record, or its XML element
    event: Json  # what the sender's defaults read: see `Selector._events`
    scope: Scope
    surrogates: bool
    original: str | None = None  # the capture that had its event first, if it is run all the same


def failure(error: Exception) -> str:
    """The text of a dead letter."""
    if isinstance(error, UnicodeEncodeError):
        half = ord(error.object[error.start])
        return f"The record holds \\u{half:04x}, half of a character. The sender cut a text short."
    return scrub(explained(error))


def erased_item(counts: Mapping[str, int]) -> Json:
    """Stands in a page for an item whose records keep their positions.

    `counts` has their number by each `records` that has read the page, and by "" for the default.
    """
    return {_ERASED: dict(counts)}


def _records_erased(item: Json, selector: str) -> int | None:
    counts = item.get(_ERASED) if type(item) is dict and len(item) == 1 else None
    count = counts.get(selector, 1) if type(counts) is dict else None
    return min(count, MOST_RECORDS) if type(count) is int else None


class Selector:
    def __init__(
        self, name: str, settings: ProcessorSettings, source: Source, limit: int, lookups: Lookups
    ) -> None:
        self._source = source
        self._limit = limit
        self._raw = settings.raw
        defaults = source.defaults
        self.compiler = compiler = Compiler(
            f"processors.{name}",
            xml=source.format == "xml",
            admit_lookup=lookups.admit,
            decode=self._decode_late if settings.raw else None,
        )
        sender = replace(compiler, table=f"sources.{settings.source}")

        own = settings.records
        self._selector = own or ""
        self._text = defaults.records if own is None else own
        self._own_records = None
        if own is not None:
            select = compiler("records", own, compile_selector)
            # A list at the top of the body is a page, whose rest comes in other bodies.
            inner = [path for path in Reads(own, xml=compiler.xml).whole_lists if path[2:]]
            self._own_records = refusing_cut_lists(select, inner)
        self._default_records = None
        if defaults.records:
            self._default_records = sender("records", defaults.records, compile_selector)
        self._default_events = self._default_records
        if defaults.events:
            self._default_events = sender("records", defaults.events, compile_selector)
        self._event_type = None
        if defaults.event_type:
            self._event_type = sender.bare("event_type", defaults.event_type)
        self._when = None
        if settings.when is not None:
            self._when = compiler("when", settings.when, compile_condition)
        with naming(f"{compiler.table}.schema"):
            self._schema = Schema(settings.schema_file) if settings.schema_file else None
        self._shape = self._schema.shape if self._schema else UNDECLARED
        self._own_dedupe = [compiler("dedupe", text) for text in settings.dedupe or ()]
        dedupe = defaults.dedupe if settings.dedupe is None else ()
        self._default_dedupe = [sender.bare("dedupe", text) for text in dedupe]
        self.url = FetchUrl(settings.fetch, compiler) if settings.fetch else None
        self.id_is_fetched = any(calls(text, "fetched") for text in settings.id)
        ids = () if self.id_is_fetched else settings.id
        self._id = [compiler.bare("id", text, compile_required) for text in ids]
        self.versions = Versions(settings, source, replace(compiler, fetched=bool(settings.fetch)))

    def select(self, capture: Capture, find: Find) -> list[Candidate | Result]:
        origin = Origin(capture, find)
        try:
            if self._raw:
                return [self._filter_and_validate(0, _describe(capture), None, Scope(origin), None)]
            body = self._decode(capture)
            found = self._split(body, origin)
        except Exception as error:
            return [Result(WHOLE_CAPTURE, "dead", error=failure(error))]
        return [
            Result(position, "dead", error=failure(node))
            if type(node) is DataError
            else self._filter_and_validate(
                position, node, event, Scope(origin, document, textual=body.textual), body
            )
            for position, (node, event, document) in enumerate(found)
        ]

    def apparent_id(self, node: Json, scope: Scope) -> str | None:
        """A record's id, if it can be read without a fetch."""
        try:
            return make_id([part(node, scope) for part in self._id]) if self._id else None
        except Exception:  # the record may be anything, and already has its outcome
            return None

    def apparent_url(self, node: Json, scope: Scope) -> str | None:
        try:
            return self.url(node, scope) if self.url else None
        except Exception:  # as for its id
            return None

    def note_whose(self, result: Result, node: Json, scope: Scope) -> None:
        """Notes what a record is found by if it gets no id."""
        result.apparent_id = self.apparent_id(node, scope)
        if self.id_is_fetched and self.url and self.apparent_url(node, scope):
            result.url = self.url.variables(node, scope)

    def select_items(self, page: Capture, find: Find) -> list[Candidate | Result]:
        """Each item is read as one body."""
        selected: list[Candidate | Result] = []
        origin, items = Origin(page, find), loads(page.body)
        # An item from CSV gets the types of its values from the schema.
        parsed = Body("csv" if page.page and page.page.textual else "json", [])
        # Mostly an object needs no more decoding, once its page has been parsed.
        is_decoded = not (self._source.row.secret_fields or self._source.format == "xml")
        is_decoded = is_decoded and not may_be_too_deep(
            page.body, siblings=countOf(map(type, items), dict)
        )
        textual, has_erased = parsed.textual, _ERASED.encode() in page.body
        for item in items:
            if has_erased and (count := _records_erased(item, self._selector)) is not None:
                places = range(len(selected), len(selected) + count)
                selected += [Result(at, "filtered", reason=Reason.ERASED) for at in places]
                continue
            if is_decoded and self._text is None and type(item) is dict:
                scope = Scope(origin, item, None, None, None, textual, item)
                selected.append(self._filter_and_validate(len(selected), item, item, scope, parsed))
                continue
            try:
                body = (
                    Body("json", [item])
                    if is_decoded and type(item) is dict
                    else self._decode_item(item)
                )
                body.format = "csv" if textual else body.format
                # It has an origin of its own, since that remembers documents which may not last.
                found = self._split(body, own := Origin(page, find), item)
            except Exception as error:
                selected.append(Result(len(selected), "dead", error=failure(error)))
                continue
            for node, event, document in found:
                if type(node) is DataError:
                    selected.append(Result(len(selected), "dead", error=failure(node)))
                    continue
                scope = Scope(own, document, textual=body.textual, item=item)
                selected.append(self._filter_and_validate(len(selected), node, event, scope, body))
            if len(selected) > MOST_RECORDS:
                break
        if len(selected) > MOST_RECORDS:
            return [Result(WHOLE_CAPTURE, "dead", error=failure(too_many()))]
        return selected

    def _decode_item(self, item: Json) -> Body:
        source, content, text = self._source, as_text(item).encode(), isinstance(item, str)
        if source.format == "xml" and not text:
            raise DataError('The item is JSON, but the source has format = "xml".')
        return decode(content, {}, source.format if text else "json", source.mask, self._limit)

    def _decode(self, capture: Capture) -> Body:
        source = self._source
        mask = partial(source.mask, earlier=capture.secret_fields)
        if capture.method == "GET" and not capture.body:
            return decode(source.query_data(capture.url).encode(), _FORM_HEADERS, "form", mask)
        return decode(capture.body, capture.headers, source.format, mask, self._limit)

    def _decode_late(self, scope: Scope) -> Json:
        if scope.document is None:
            try:
                body = self._decode(scope.origin.capture)
            except DataError as error:
                scope.document = error
            else:
                scope.document = body.documents if body.by_line else body.documents[0]
                scope.typed = {} if body.format == "xml" else None
                scope.textual = body.textual
        if isinstance(scope.document, DataError):
            raise scope.document
        return scope.document

    def _split(
        self, body: Body, origin: Origin, item: Json = None
    ) -> list[tuple[Json, Json, Json]]:
        """Each record, or the DataError of a bad line, with its event and its document."""
        found: list[tuple[Json, Json, Json]] = []
        for document in body.documents:
            if type(document) is dict and self._text is None:
                found.append((document, document, document))
                continue
            try:
                typed: Typed | None = {} if body.format == "xml" else None
                scope = Scope(origin, document, typed, textual=body.textual, item=item)
                nodes = self._records(document, scope)
            except DataError as error:
                if not body.by_line:
                    raise
                found.append((DataError(str(error)), None, None))
                continue
            if len(found) + len(nodes) > MOST_RECORDS:
                raise too_many()
            events = self._events(nodes, scope)
            found += [(node, event, document) for node, event in zip(nodes, events, strict=True)]
        return found

    def _records(self, document: Json, scope: Scope) -> list[Json]:
        if isinstance(document, DataError):
            raise document
        if not isinstance(document, dict | list | Element):
            raise DataError(
                f"The body is {private(as_text(document)[:60])}, not an object or an array."
            )
        select = self._own_records or self._default_records
        if not select:
            return document if isinstance(document, list) else [document]
        nodes: list[Json] | None = select(document, scope)
        if nodes is None:
            miss = explain_miss(
                self._text or "", document, scope, "the body", xml=self.compiler.xml
            )
            raise DataError(f"records: {miss}")
        if scope.typed is not None and not all(isinstance(node, Element) for node in nodes):
            raise DataError(f"records: {self._text!r} must select elements.")
        return nodes

    def _events(self, nodes: list[Json], scope: Scope) -> list[Json]:
        """For each record, the one that the sender's own `records` would have put it in.

        Stripe's default `dedupe` is the event's `id`. Read from a record further down, it would be
        the id of a customer, and every later update to that customer would be dropped.
        """
        document = scope.document
        if not (select := self._own_records):
            return nodes
        events = document if isinstance(document, list) else []
        if self._default_events:
            events = or_none(self._default_events, document, scope) or []
        if not events:
            return [document] * len(nodes)
        if scope.typed is not None:
            known = set(events)
            return [
                next((each for each in (node, *node.iterancestors()) if each in known), document)
                for node in nodes
            ]
        owners = {id(part): event for event in events for part in _parts(event)}
        if not all(id(node) in owners for node in nodes):
            # `records` builds its own objects, so see which of them each event gives alone.
            made = [
                (node, event)
                for event in events
                for node in or_none(select, _with_only(event, events, document), scope) or ()
            ]
            if [node for node, _ in made] == nodes:
                return [event for _, event in made]
        return [owners.get(id(node), document) for node in nodes]

    def _filter_and_validate(
        self, position: int, node: Json, event: Json, scope: Scope, body: Body | None
    ) -> Candidate | Result:
        record = node
        surrogates = body is not None and body.surrogates
        try:
            if body and body.format == "xml":
                scope.typed = {}
                record = xml_as_json(node, self._shape, scope.typed)
            elif scope.textual and (self._schema or type(node) is not dict):
                record = node = form_as_json(node, self._shape)
            elif node is None:
                raise DataError("The record is null.")
            if self._event_type:
                scope.event_type = self._find_event_type(self._event_type, node, event, scope)
            if self._when and not self._when(node, scope):
                shown = escape_surrogates(record) if surrogates else record
                return self._stopped(Result(position, "filtered", shown), node, event, scope)
            if surrogates:
                encode(record)
            if self._schema:
                self._schema.validate(record)
            dedupe = None
            if not (self._own_dedupe or self._default_dedupe) or scope.origin.capture.is_snapshot:
                pass  # an item is no event, and the same thing is listed again at every read
            elif self._own_dedupe:
                dedupe = dedupe_digest([part(node, scope) for part in self._own_dedupe])
            else:
                dedupe = dedupe_digest(
                    [by_default(part, event, scope) for part in self._default_dedupe]
                )
        except TransientError as error:
            waiting = Result(position, "retry", error=scrub(str(error)), retry=error.retry)
            waiting.record = escape_surrogates(record)
            waiting.id = self.apparent_id(node, scope)  # so that later ones with it wait
            return self._stopped(waiting, node, event, scope)
        except StoreError:
            raise
        except Exception as error:
            shown = None if isinstance(record, Element) else escape_surrogates(record)
            dead = Result(position, "dead", shown, error=failure(error))
            return self._stopped(dead, node, event, scope)
        return Candidate(position, record, dedupe, node, event, scope, surrogates)

    def _stopped(self, result: Result, node: Json, event: Json, scope: Scope) -> Result:
        result.event_type = scope.event_type
        self.note_whose(result, node, scope)
        if result.apparent_id:
            result.version = self.versions.apparent(node, event, scope)
        return result

    def _find_event_type(
        self, find: Expression, node: Json, event: Json, scope: Scope
    ) -> str | None:
        first, second = (node, event) if self._source.event_type else (event, node)
        value = by_default(find, first, scope)
        if value is None and second is not first:
            value = by_default(find, second, scope)
        if value is None and self._source.defaults.events:
            value = by_default(find, scope.document, scope)
        return None if value in (None, "") else storable(as_text(value))[:200]


def _parts(event: Json) -> Iterator[Json]:
    """The event, and all the objects and lists inside it."""
    if isinstance(event, dict | list):
        yield event
        for item in event.values() if isinstance(event, dict) else event:
            yield from _parts(item)


def _with_only(event: Json, events: list[Json], document: Json) -> Json:
    """The document, had its batch held only this event."""
    if document is events:
        return [event]
    if not isinstance(document, dict):
        return document
    return {name: _with_only(event, events, value) for name, value in document.items()}


def _describe(capture: Capture) -> Json:
    content_type = capture.headers.get("content-type")
    return {"capture_id": capture.id, "content_type": content_type, "size": len(capture.body)}
