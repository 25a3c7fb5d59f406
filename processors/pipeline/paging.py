"""Which page to ask for, and what a reply holds. It touches neither store nor network."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urljoin, urlsplit

from forebay import exact_json
from forebay.clock import instant
from forebay.errors import DataError
from forebay.exact_json import Json, as_text, digest
from forebay.secrets import scrub
from processors.decoding import json_text
from processors.decoding.text import to_utf8
from processors.expressions import (
    Expression,
    Origin,
    Scope,
    compile_condition,
    compile_selector,
    compile_value,
    explain_miss,
)
from processors.expressions.keyed import Compiler
from processors.expressions.maps import Map
from processors.http.apis import ApiSettings
from processors.http.auth import ApiKeyAuth
from processors.http.client import HttpResponse
from processors.pull_settings import NextSettings, PullSettings

_MOST_EMPTY_PAGES = 1000
_TELLING_ITEMS = 50
_LINK = re.compile(r"<([^>]*)>([^<]*)")
_RELATION = re.compile(r""";\s*rel\s*=\s*(?:"([^"]*)"|([^\s;,]+))""", re.IGNORECASE)
_SET_WHILE = "If its pages say which is the last, set next.while."


@dataclass(frozen=True, slots=True)
class Cursor:
    """The request for a page, with what it takes to notice that a run is going in circles."""

    url: str
    body: dict[str, Any] | None
    query: str  # a digest of the keys that say what is read
    full: bool  # whether the run reads everything, not just what has changed
    second_pass: bool = False  # the run is making sure of what seems to be missing
    number: int = 1
    landmark: str = ""  # a digest of an earlier request, which moves up at each power of two
    last_items: str = ""  # a digest
    empty_pages: int = 0


class Delivery(NamedTuple):
    event: str
    retry_url: str | None  # None unless it failed


class Reading(NamedTuple):
    items: list[Json]  # reshaped by `event`
    next: Cursor | None
    since_url: str | None  # on the last page, where the next run starts
    deliveries: Sequence[Delivery] = ()  # in place of the items, under `redeliver`


class Pager:
    def __init__(self, name: str, settings: PullSettings, api: ApiSettings) -> None:
        """Raises ConfigError for a bad expression."""

        def optional(key: str, text: str | None, compile: Any = compile_value) -> Expression | None:
            return None if text is None else compiler(key, text, compile)

        compiler, style, since = Compiler(f"pulls.{name}"), settings.next, settings.since
        self._settings = settings
        self._key_parameter = api.auth.query if isinstance(api.auth, ApiKeyAuth) else None
        self._success = optional("success", settings.success, compile_condition)
        self._items = optional("items", settings.items, compile_selector)
        self._event = None if settings.event is None else Map("event", settings.event, compiler)
        self._url = optional("next.url", style.url if style else None)
        self._token = optional("next.token", style.token if style else None)
        self._while = optional("next.while", style.while_ if style else None, compile_condition)
        self._since_url = optional("since.url", since.url if since else None)
        self._redeliver = (keys := settings.redeliver) and (
            compiler("redeliver.key", keys.key),
            compiler("redeliver.when", keys.when, compile_condition),
            compiler("redeliver.path", keys.path),
        )
        self.query = digest([settings.api, settings.url, settings.method, settings.body])

    def first(self, since: float | str | None) -> Cursor:
        """`since` is the time at which the last complete run began, or the URL that it ended on."""
        url, keys = self._settings.url, self._settings.since
        if isinstance(since, str):
            url = since
        elif since is not None and keys and keys.query:
            start = int(since - keys.overlap)
            text = str(start) if keys.format == "unix" else instant(start).replace(".000", "")
            url = _with_parameter(url, keys.query, text)
        return Cursor(url, self._settings.body, self.query, full=since is None)

    def read(self, cursor: Cursor, reply: HttpResponse) -> Reading:
        """Raises DataError rather than take a page that cannot be followed for the last."""
        page = [] if reply.status == 204 else json_text.parse(to_utf8(reply.body, None))
        scope = Scope(Origin.blank(), page)
        if self._success and reply.status != 204 and not self._success(page, scope):
            said = scrub(exact_json.dumps(page))[:300]
            raise DataError(f"success: the API answered {reply.status}, but with {said}")
        items = [] if reply.status == 204 else self._find_items(page, scope)
        following = since_url = None
        if self._settings.next and (not self._while or self._while(page, scope)):
            following = self._follow(self._settings.next, cursor, reply, scope, items)
        if self._since_url and not following:
            if not (link := self._since_url(page, scope)):
                raise DataError("since.url: the last page does not say where the next run starts.")
            since_url = self._link(as_text(link), reply)
        if self._redeliver:
            return Reading([], following, since_url, [self._delivery(one, scope) for one in items])
        if self._event:
            items = [self._event.build(item, scope) for item in items]
        return Reading(items, following, since_url)

    def _delivery(self, item: Json, scope: Scope) -> Delivery:
        assert self._redeliver
        key, failed, path = self._redeliver
        if (event := key(item, scope)) is None:
            raise DataError("redeliver.key: it finds nothing. Is this a list of deliveries?")
        if not failed(item, scope):
            return Delivery(as_text(event), None)
        base = self._settings.url.partition("?")[0].rstrip("/")
        return Delivery(as_text(event), f"{base}/{quote(as_text(path(item, scope)))}")

    def _find_items(self, page: Json, scope: Scope) -> list[Json]:
        items = self._items(page, scope) if self._items else page
        if isinstance(items, list):
            return items
        if text := self._settings.items:
            raise DataError(f"items: {explain_miss(text, page, scope, 'the page', xml=False)}")
        raise DataError("The page is not an array. Set items to the field that holds them.")

    def _follow(
        self,
        style: NextSettings,
        cursor: Cursor,
        reply: HttpResponse,
        scope: Scope,
        items: list[Json],
    ) -> Cursor | None:
        request = self._next_request(style, cursor, reply, scope, len(items))
        repeats = request == (cursor.url, cursor.body)
        if not request or (repeats and not items):
            if self._while:
                raise DataError("next: `while` says that there are more pages, but not where.")
            return None
        if repeats or digest(request) == cursor.landmark:
            raise DataError(f"next: it leads back to a page that has been read. {_SET_WHILE}")
        # The ends of a page tell it from others as well as all of it would.
        these_items = digest([len(items), items[:_TELLING_ITEMS], items[-_TELLING_ITEMS:]])
        if items and these_items == cursor.last_items:
            raise DataError(
                "next: it has the same items as the page before. Check the name of the "
                f"parameter. {_SET_WHILE}"
            )
        if cursor.empty_pages >= _MOST_EMPTY_PAGES:
            raise DataError(f"next: {_MOST_EMPTY_PAGES:,} pages in a row were empty. {_SET_WHILE}")
        return replace(
            cursor,
            url=request[0],
            body=request[1],
            number=cursor.number + 1,
            landmark=digest(request) if cursor.number.bit_count() == 1 else cursor.landmark,
            last_items=these_items,
            empty_pages=0 if items else cursor.empty_pages + 1,
        )

    def _next_request(
        self, style: NextSettings, cursor: Cursor, reply: HttpResponse, scope: Scope, count: int
    ) -> tuple[str, dict[str, Any] | None] | None:
        url, body = cursor.url, cursor.body
        if name := style.offset or style.page:
            if not (count or (style.page and self._while)):
                return None
            start, step = (0, count) if style.offset else (1, 1)
            given = dict(parse_qsl(urlsplit(url).query)).get(name, "")
            position = int(given) if given.isdecimal() else start
            return _with_parameter(url, name, str(position + step)), body
        find = self._token or self._url
        found = find(scope.document, scope) if find else _next_link(reply.link)
        if found is None or found is False or found == "":
            return None
        if style.query:
            return _with_parameter(url, style.query, as_text(found)), body
        if style.body:
            return url, _with_field(body, style.body, found)
        return self._link(as_text(found), reply), body

    def _link(self, link: str, reply: HttpResponse) -> str:
        """Without the API's key, which the client adds again and the store must not hold."""
        try:
            url = urljoin(reply.url, link)
        except ValueError:
            raise DataError("next: the link is not a URL.") from None
        return _with_parameter(url, self._key_parameter, None) if self._key_parameter else url


def _next_link(header: str) -> str | None:
    for url, parameters in _LINK.findall(header):
        relation = _RELATION.search(parameters)
        if relation and "next" in (relation[1] or relation[2] or "").lower().split():
            return str(url)
    return None


def _with_parameter(url: str, name: str, value: str | None) -> str:
    """The other parameters stay as they were spelled."""
    path, _, query = url.partition("?")
    pairs = [pair for pair in query.split("&") if pair and unquote(pair.partition("=")[0]) != name]
    if value is not None:
        pairs.append(f"{quote(name, safe='[]$')}={quote(value, safe='')}")
    return f"{path}?{'&'.join(pairs)}" if pairs else path


def _with_field(table: Json, path: str, value: Json) -> dict[str, Any]:
    table = table if isinstance(table, dict) else {}
    name, _, rest = path.partition(".")
    return {**table, name: _with_field(table.get(name), rest, value) if rest else value}
