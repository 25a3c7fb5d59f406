"""Which page a pull asks for, and what it makes of one. It touches neither store nor network."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import blake2b
from itertools import chain
from typing import NamedTuple
from urllib.parse import quote

from forebay import exact_json
from forebay.errors import ConfigError, DataError
from forebay.exact_json import Json, as_text, digest
from processors.expressions import (
    Expression,
    Scope,
    compile_condition,
    compile_value,
    lookups_in,
)
from processors.expressions.keyed import Compiler
from processors.expressions.maps import Map
from processors.http.apis import ApiSettings
from processors.http.client import HttpResponse
from processors.pipeline.lists import Bookmark, ListReader, with_value
from processors.pipeline.mapped import FieldsRead
from processors.pipeline.optional import or_none
from processors.pipeline.since import Since
from processors.pipeline.totals import filled_fields, usual_place
from processors.pull_settings import PullSettings
from processors.settings import ProcessorSettings

DIGEST_BYTES = 8


class Span(NamedTuple):
    """What a run's first pass has read from one of its URLs."""

    part: int
    first_page: str  # this and the next are captures' ids
    last_page: str
    items: int
    counted: bool  # its pages stated a total
    first_items: int = 0  # on its first page
    fields: Sequence[str] = ()  # on any of its pages, as `totals.filled_fields` gives them


@dataclass(frozen=True, slots=True, kw_only=True)
class Cursor(Bookmark):
    """Where a run stands."""

    query: str  # a digest of the keys that say what is read
    full: bool  # whether the run reads everything, not just what has changed
    since: float | str | None = None  # as `Pager.first` was given it
    pass_number: int = 1  # a run reads its list again to make sure of it
    part: int = 0  # which of the pull's URLs is being read
    spans: Sequence[Span] = ()

    def with_page(self, id: str, items: int, fields: Sequence[str]) -> "Cursor":
        spans = {span.part: span for span in self.spans}
        so_far = spans.get(self.part) or Span(self.part, id, id, 0, False, items)
        spans[self.part] = so_far._replace(
            last_page=id,
            items=so_far.items + items,
            counted=self.totals[-1] is not None,
            fields=sorted({*so_far.fields, *fields}),
        )
        return replace(self, spans=list(spans.values()))


class Delivery(NamedTuple):
    event: str
    retry_url: str | None  # None unless it failed


class Reading(NamedTuple):
    cursor: Cursor  # the page's own, with what the page has stated
    items: list[Json]  # reshaped by `event`
    next: Cursor | None
    since_url: str | None  # on the last page, where the next run starts
    deliveries: Sequence[Delivery] = ()  # in place of the items, under `redeliver`
    digests: bytes = b""  # of each item's identity, where the pass can be judged by those
    fields: Sequence[str] = ()  # see `Span`
    gaps: Mapping[str, int] = {}  # by a field that `event` reads, how many items lack it


class Pager:
    def __init__(
        self,
        name: str,
        settings: PullSettings,
        api: ApiSettings,
        processors: Iterable[ProcessorSettings] = (),
    ) -> None:
        """Raises ConfigError for a bad expression. `processors` are those of its source."""
        compiler, since = Compiler(f"pulls.{name}"), settings.since
        self.settings = settings
        self._list = ListReader(settings, api, compiler, usual_totals=not settings.redeliver)
        self._event = None if settings.event is None else Map("event", settings.event, compiler)
        self._read_by_event = FieldsRead(settings.event)
        self._since = since and Since(compiler.table, since, settings.timezone)
        self._since_url = compiler("since.url", since.url) if since and since.url else None
        self._redeliver = (keys := settings.redeliver) and (
            compiler("redeliver.key", keys.key),
            compiler("redeliver.when", keys.when, compile_condition),
            compiler("redeliver.path", keys.path),
        )
        # Whatever names an item, so that it is known again after an edit.
        ids = {"id", *(text for one in processors for text in one.id if not lookups_in(text))}
        self._identity = []
        for text in sorted(ids) if settings.kind == "state" else ():
            with suppress(ConfigError):  # XPath, which the processor's own loading judges
                self._identity.append(compile_value(text))
        urls = settings.url if settings.url[1:] else settings.url[0]
        self.query = digest([settings.api, urls, settings.method, settings.body])

    def first(self, since: float | str | None, pass_number: int = 1, part: int = 0) -> Cursor:
        """`since` is the time at which the last complete run began, or the URL that it ended on."""
        url, body, keys = self.settings.url[part], self.settings.body, self.settings.since
        if isinstance(since, str):
            url = since
        elif since is not None and keys and self._since:
            url, body = with_value(url, body, keys.query, keys.body, self._since.written(since))
        return Cursor(
            url,
            body,
            query=self.query,
            full=since is None,
            since=since,
            pass_number=pass_number,
            part=part,
        )

    def may_shift(self, cursor: Cursor) -> bool:
        """Whether a change to the list during a pass can hide an item that has not changed."""
        return bool(self.settings.url[1:]) or cursor.counts_off

    def read(self, cursor: Cursor, reply: HttpResponse) -> Reading:
        """Raises DataError rather than take a page that cannot be followed for the last."""
        cursor, scope, items, following = self._list.read(cursor, reply)
        if items and not following and self.settings.deletes:
            # A last page may still have a link, where something else has ended the read.
            style = self.settings.next
            links = not (style and (style.while_ or style.offset or style.page))
            self._list.refuse_early_end(reply, scope.document, "nothing is deleted", links=links)
        following, since_url = following or self._next_part(cursor), None
        if self._since_url and not following:
            if not (link := self._since_url(scope.document, scope)):
                raise DataError("since.url: the last page does not say where the next run starts.")
            since_url = self._list.link(as_text(link), reply)
        if self._redeliver:
            deliveries = [self._delivery(one, scope) for one in items]
            return Reading(cursor, [], following, since_url, deliveries)
        judged = self.may_shift(cursor) or cursor.total is not None
        digests = self._digests(cursor, items, scope) if judged else b""
        read = self._read_by_event
        gaps = Counter(chain.from_iterable(read.lacking(items).values())) if read else {}
        if self._event:
            items = [self._event.build(item, scope) for item in items]
        fields = filled_fields(scope.document, usual_place(self.settings.items) or [])
        return Reading(cursor, items, following, since_url, (), digests, fields, gaps)

    def _digests(self, cursor: Cursor, items: list[Json], scope: Scope) -> bytes:
        def identity(item: Json) -> Json:
            names = [or_none(part, item, scope) for part in self._identity]
            return names if names.count(None) < len(names) else item

        named = (exact_json.encode([cursor.part, identity(item)]) for item in items)
        return b"".join(blake2b(one, digest_size=DIGEST_BYTES).digest() for one in named)

    def _next_part(self, cursor: Cursor) -> Cursor | None:
        if cursor.part + 1 == len(self.settings.url):
            return None
        following = self.first(cursor.since, cursor.pass_number, cursor.part + 1)
        return replace(
            following,
            number=cursor.number + 1,
            totals=[*cursor.totals, None],
            total_fell=cursor.total_fell,
        )

    def _delivery(self, item: Json, scope: Scope) -> Delivery:
        assert self._redeliver
        key, failed, path = self._redeliver
        if (event := key(item, scope)) is None:
            raise DataError("redeliver.key: it finds nothing. Is this a list of deliveries?")
        if not failed(item, scope):
            return Delivery(as_text(event), None)
        base = self.settings.url[0].partition("?")[0].rstrip("/")
        return Delivery(as_text(event), f"{base}/{quote(as_text(path(item, scope)))}")


def compile_covers(name: str, settings: PullSettings) -> Expression | None:
    if not isinstance(settings.covers, str):
        return None
    return Compiler(f"pulls.{name}")("covers", settings.covers, compile_condition)
