"""Joins the pages of a fetch into one list, which it gives whole or not at all."""

from collections import Counter
from collections.abc import Generator
from dataclasses import dataclass, field

from forebay.errors import DataError
from forebay.exact_json import Json, digest, encode
from processors.expressions.keyed import Compiler
from processors.http.apis import LARGEST_REPLY, ApiSettings
from processors.http.client import HttpResponse
from processors.pipeline.lists import Bookmark, ListReader
from processors.settings import FetchSettings

MOST_PAGES = 1000
_MOST_READS = 3
_NOT_FOUND = (404, 410)


@dataclass
class _Read:
    """One pass over the list."""

    last: Bookmark
    identities: set[tuple[str, int]] = field(default_factory=set)
    items: list[Json] = field(default_factory=list)
    filled_pages: int = 0
    size: int = 0
    not_found: int | None = None  # the status that cut it short


class FetchedList:
    def __init__(self, processor: str, settings: FetchSettings, api: ApiSettings) -> None:
        """Raises ConfigError for a bad expression."""
        self._next = settings.next
        self._reader = ListReader(settings, api, Compiler(f"processors.{processor}.fetch"))

    def read(self, url: str) -> Generator[Bookmark, HttpResponse, tuple[int, bytes]]:
        """Yields each page to ask for, and is sent its reply. Raises DataError.

        Returns 200 with the items as JSON, or the first page's 404 or 410.
        """
        before = None
        for _ in range(_MOST_READS):
            read = yield from self._read_once(url)
            if read.not_found and read.last.number == 1:
                return read.not_found, b""
            if not (doubt := self._doubt(read, before)):
                return 200, encode(read.items)
            before = read
        raise DataError(f"fetch: {_MOST_READS} reads did not give the whole list. {doubt}")

    def _read_once(self, url: str) -> Generator[Bookmark, HttpResponse, _Read]:
        read = _Read(Bookmark(url))
        while True:
            reply = yield read.last
            if reply.status in _NOT_FOUND:
                read.not_found = reply.status
                return read
            try:
                following = self._add(read, reply)
            except DataError as error:
                raise DataError(f"fetch, page {read.last.number:,}: {error}") from None
            if not following:
                return read
            read.last = following

    def _add(self, read: _Read, reply: HttpResponse) -> Bookmark | None:
        read.last, scope, items, following = self._reader.read(read.last, reply)
        read.size += len(reply.body)
        read.filled_pages += bool(items)
        read.items += items
        read.identities |= _identities(items)
        if read.size > LARGEST_REPLY:
            raise DataError("the list is over 25 MiB. Ask for less, or use a pull.")
        if following and following.number > MOST_PAGES:
            raise DataError(
                f"the list has over {MOST_PAGES:,} pages. Ask for larger ones, or use a pull."
            )
        if not following:
            # A last page may still have a link if it is empty, or if `while` has ended the read.
            links = not self._next or bool(items and not self._next.while_)
            self._reader.refuse_early_end(reply, scope.document, "none of it is used", links=links)
        return following

    def _doubt(self, read: _Read, before: _Read | None) -> str | None:
        """Why items may be missing from it."""
        last, found = read.last, len(read.identities)
        if read.not_found:
            return f"Page {last.number:,} was answered with {read.not_found}. Check `next`."
        if last.total is not None and found < last.total:
            return (
                f"It says that it has {last.total:,} items, but {found:,} were found. "
                "Check `next`. If that number is no count of the items, set total = false."
            )
        steady = last.total is not None and not (last.total_fell or last.total_rose)
        agreed = before and not before.not_found and before.identities == read.identities
        if last.counts_off and read.filled_pages > 1 and not (steady or agreed):
            return "It changed from each read to the next. Retry the record once it has settled."
        return None


def _identities(page: list[Json]) -> set[tuple[str, int]]:
    """Equal items within one page are no sign of a shift, so each of those counts."""
    names = (one.get("id") if isinstance(one, dict) else None for one in page)
    counts = Counter(
        digest(one if name is None else [name]) for one, name in zip(page, names, strict=True)
    )
    return {(identity, copy) for identity, count in counts.items() for copy in range(count)}
