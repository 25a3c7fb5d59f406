"""Finds a page's items and the request for the next page, for a pull and a fetch alike."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar
from urllib.parse import parse_qsl, quote, unquote, urljoin, urlsplit

from forebay import exact_json
from forebay.errors import DataError
from forebay.exact_json import Json, as_text, digest
from forebay.private import private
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
from processors.expressions.presence import Presence, compile_probe
from processors.http.apis import ApiSettings
from processors.http.auth import ApiKeyAuth
from processors.http.client import HttpResponse
from processors.list_settings import ListSettings, NextSettings
from processors.pipeline.totals import as_count, sign_of_more, usual_place, usual_total

_MOST_EMPTY_PAGES = 1000
_TELLING_ITEMS = 50
_LINK = re.compile(r"<([^>]*)>([^<]*)")
_RELATION = re.compile(r""";\s*rel\s*=\s*(?:"([^"]*)"|([^\s;,]+))""", re.IGNORECASE)
# A link that the API gives may count off too, as with ?page=2, ?$skip=50 or ?page[offset]=50.
_COUNTER = re.compile(
    r"[?&]\$?(?:page[_\[]?)?(?:page|number|no|offset|skip|start(?:_?index|At)?)]?=\d+(?:&|$)", re.I
)
_SET_WHILE = "If its pages say which is the last, set next.while."


@dataclass(frozen=True, slots=True)
class Bookmark:
    """The request for a page, with what it takes to notice that a read is going in circles."""

    url: str
    body: dict[str, Any] | None = None
    number: int = 1
    landmark: str = ""  # a digest of an earlier request, which moves up at each power of two
    last_items: str = ""  # a digest
    empty_pages: int = 0
    knows_while: bool = False  # a page has had the fields that `while` reads
    # For each URL so far, the least total that its pages have stated.
    totals: Sequence[int | None] = (None,)
    total_fell: bool = False
    total_rose: bool = False
    counts_off: bool = False  # its pages go by an offset or a number, so a change can shift them

    @property
    def total(self) -> int | None:
        stated = [total for total in self.totals if total is not None]
        return sum(stated) if stated else None


B = TypeVar("B", bound=Bookmark)


class _RepeatedError(DataError):
    """The next page would be one that has been read."""


class ListReader:
    def __init__(
        self,
        settings: ListSettings,
        api: ApiSettings,
        compiler: Compiler,
        *,
        usual_totals: bool = True,
    ) -> None:
        """Raises ConfigError for a bad expression."""

        def optional(key: str, text: str | None, compile: Any = compile_value) -> Expression | None:
            return None if text is None else compiler(key, text, compile)

        style = settings.next
        self._settings = settings
        self._key_parameter = api.auth.query if isinstance(api.auth, ApiKeyAuth) else None
        self._success = optional("success", settings.success, compile_condition)
        self._items = optional("items", settings.items, compile_selector)
        self._url = optional("next.url", style.url if style else None)
        self._token = optional("next.token", style.token if style else None)
        self._while = optional("next.while", style.while_ if style else None, compile_condition)
        self._while_probe = compile_probe(style.while_) if style and style.while_ else None
        self._total = optional("total", settings.total or None)
        guesses = usual_totals and settings.total is None
        self._total_place = usual_place(settings.items) if guesses else None

    def read(self, mark: B, reply: HttpResponse) -> tuple[B, Scope, list[Json], B | None]:
        """Its bookmark with what the page states, the page, its items, and the next bookmark.

        Raises DataError rather than take a page that cannot be followed for the last.
        """
        page = [] if reply.status == 204 else json_text.parse(to_utf8(reply.body, None))
        scope = Scope(Origin.blank(reply.headers), page)
        items: list[Json] = []
        if reply.status != 204:
            self._refuse_failure(reply, scope)
            items = self._find_items(page, scope)
            mark = self._with_total(mark, reply, scope, len(items))
        following = self._next_page(mark, reply, scope, items)
        if following and self._counts_off(following.url):
            mark, following = (replace(one, counts_off=True) for one in (mark, following))
        return mark, scope, items, following

    def refuse_early_end(
        self, reply: HttpResponse, page: Json, outcome: str, *, links: bool
    ) -> None:
        """Raises DataError if a last page tells of more. With `links`, a next link counts too."""
        if self._settings.total is False:
            return
        place = usual_place(self._settings.items) or []
        header = links and _next_link(reply.headers.get("link", "")) and "Link"
        if sign := sign_of_more(page, place, links=links) or header:
            raise DataError(
                f"next: it finds no further page, but this one's `{sign}` says that there is one, "
                f"so {outcome}. Mend `next`. If the list is whole, set total = false."
            )

    def link(self, link: str, reply: HttpResponse) -> str:
        """Without the API's key, which the client adds again and the store must not hold."""
        try:
            url = urljoin(reply.url, link)
        except ValueError:
            raise DataError("next: the link is not a URL.") from None
        return _with_parameter(url, self._key_parameter, None) if self._key_parameter else url

    def _counts_off(self, next_url: str) -> bool:
        style = self._settings.next
        if not style or style.token:
            return False
        return bool(style.offset or style.page or _COUNTER.search(unquote(next_url)))

    def _refuse_failure(self, reply: HttpResponse, scope: Scope) -> None:
        page = scope.document
        if self._success and not self._success(page, scope):
            said = _excerpt(page)
            raise DataError(f"success: the API answered {reply.status}, but with {said}")
        if not self._success and isinstance(page, dict) and page.get("errors"):
            raise DataError(
                "It has errors, so its items may lack values. If such a page is sound, set "
                f"`success`. The errors: {_excerpt(page['errors'])}"
            )

    def _with_total(self, mark: B, reply: HttpResponse, scope: Scope, items: int) -> B:
        *earlier, least = mark.totals
        stated = None
        if self._total:
            stated = as_count(self._total(scope.document, scope))
            if stated is None and least is None:
                raise DataError("total: it finds no number in the first page.")
        elif self._total_place is not None:
            stated = usual_total(scope.document, reply.headers, self._total_place, items)
        if stated is None or stated == least:
            return mark
        if least is not None and stated > least:
            return replace(mark, total_rose=True)
        return replace(mark, totals=[*earlier, stated], total_fell=least is not None)

    def _next_page(self, mark: B, reply: HttpResponse, scope: Scope, items: list[Json]) -> B | None:
        style, following = self._settings.next, None
        if style and not self._while:
            following = self._follow(style, mark, reply, scope, items, says_more=False)
        elif style and self._while and self._while_probe:
            told = Presence.MISSED not in self._while_probe(scope.document, scope)
            if self._while(scope.document, scope):
                mark = replace(mark, knows_while=True)
                following = self._follow(style, mark, reply, scope, items, says_more=True)
            elif items and not (told or mark.knows_while):  # a flag that is absent says nothing
                with suppress(_RepeatedError):
                    following = self._follow(style, mark, reply, scope, items, says_more=False)
        return following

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
        mark: B,
        reply: HttpResponse,
        scope: Scope,
        items: list[Json],
        *,
        says_more: bool,
    ) -> B | None:
        ran_out = not (items or (style.page and says_more))
        request = self._next_request(style, mark, reply, scope, len(items))
        if ran_out and (style.offset or style.page):
            request = None
        repeats = request == (mark.url, mark.body)
        if not request or (repeats and not items):
            if says_more:
                raise DataError("next: `while` says that there are more pages, but not where.")
            return None
        if repeats or digest(request) == mark.landmark:
            raise _RepeatedError(f"next: it leads back to a page that has been read. {_SET_WHILE}")
        # The ends of a page tell it from others as well as all of it would.
        these_items = digest([len(items), items[:_TELLING_ITEMS], items[-_TELLING_ITEMS:]])
        if items and these_items == mark.last_items:
            raise _RepeatedError(
                "next: it has the same items as the page before. Check the name of the "
                f"parameter. {_SET_WHILE}"
            )
        if mark.empty_pages >= _MOST_EMPTY_PAGES:
            raise DataError(f"next: {_MOST_EMPTY_PAGES:,} pages in a row were empty. {_SET_WHILE}")
        return replace(
            mark,
            url=request[0],
            body=request[1],
            number=mark.number + 1,
            landmark=digest(request) if mark.number.bit_count() == 1 else mark.landmark,
            last_items=these_items,
            empty_pages=0 if items else mark.empty_pages + 1,
        )

    def _next_request(
        self, style: NextSettings, mark: B, reply: HttpResponse, scope: Scope, count: int
    ) -> tuple[str, dict[str, Any] | None] | None:
        url, body = mark.url, mark.body
        if counter := style.offset or style.page:
            start, step = (0, count) if style.offset else (1, 1)
            name = style.query if counter is True else counter
            given = _value_at(url, body, name, style.body)
            position = step + (start if (known := as_count(given)) is None else known)
            spelled = str(position) if isinstance(given, str) else position
            return with_value(url, body, name, style.body, spelled)
        find = self._token or self._url
        found = find(scope.document, scope) if find else _next_link(reply.headers.get("link", ""))
        if found is None or found is False or found == "":
            return None
        if style.token:
            return with_value(url, body, style.query, style.body, found)
        return self.link(as_text(found), reply), body


def _excerpt(reply: Json) -> str:
    return private(scrub(exact_json.dumps(reply))[:300])


def _next_link(header: str) -> str | None:
    for url, parameters in _LINK.findall(header):
        relation = _RELATION.search(parameters)
        if relation and "next" in (relation[1] or relation[2] or "").lower().split():
            return str(url)
    return None


def with_value(
    url: str, body: dict[str, Any] | None, parameter: str | None, field: str | None, value: Json
) -> tuple[str, dict[str, Any] | None]:
    """The request with the value as that parameter of its query, or else as that field."""
    if parameter:
        return _with_parameter(url, parameter, as_text(value)), body
    assert field
    return url, _with_field(body, field, value)


def _value_at(url: str, body: Json, parameter: str | None, field: str | None) -> Json:
    if parameter:
        return dict(parse_qsl(urlsplit(url).query)).get(parameter)
    assert field
    for name in field.split("."):
        body = body.get(name) if isinstance(body, dict) else None
    return body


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
