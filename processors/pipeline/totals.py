"""What a page says of the rest of its list, by the usual fields and headers."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice

from forebay.exact_json import Json, digest

_FIELDS = {"total", "totalcount", "totalsize", "totalresults", "totalitems", "totalentries"}
_FIELDS |= {"totalelements", "totalrecords", "count", "@odata.count"}
_FLAGS = {"hasmore", "more", "hasnext", "hasnextpage", "morerowsexist"}
_LINKS = {"next", "nextpage", "nexturl", "nextlink", "nextcursor", "nextpagetoken"}
_LINKS |= {"@odata.nextlink", "nextrecordsurl", "nexttoken", "continuation", "continuationtoken"}
_HOLDERS = ("meta", "metadata", "pagination", "paging", "page", "pageInfo", "links")
_MOST_FIELDS = 100
_HEADERS = ("x-total-count", "x-total", "total-count", "x-wp-total")
_RANGE = re.compile(r"(?!bytes)(?:\w+ )?(?:\d+-\d+|\*)/(\d+)")
# A path that takes every item of one list, such as `data` or `data.users.edges[*].node`.
_WHOLE_LIST = re.compile(r"(?:\$?[./])?((?:[\w-]+[./])*)[\w-]+(?:\[\*?\](?:\.node)?)?")


def usual_place(items: str | None) -> list[str] | None:
    """The path to the object that holds the list. None if `items` takes only some of a list."""
    if items is None or items.strip() in ("@", "$", "[*]", "[]"):
        return []
    path = _WHOLE_LIST.fullmatch(items.partition("||")[0].strip())
    return re.findall(r"[\w-]+", path[1]) if path else None


def usual_total(page: Json, headers: Mapping[str, str], place: list[str], items: int) -> int | None:
    """The highest that it states. A `count` that equals its own `items` says nothing of others."""
    named = _named(_FIELDS, page, place)
    stated = [value for name, value in named if (name.lower(), as_count(value)) != ("count", items)]
    stated += map(headers.get, _HEADERS)
    if whole := _RANGE.fullmatch(headers.get("content-range", "")):
        stated.append(whole[1])
    return max((count for count in map(as_count, stated) if count is not None), default=None)


def sign_of_more(page: Json, place: list[str], *, links: bool) -> str | None:
    """The field which says that there is another page. Some last pages have `links` too."""
    for name, value in _named(_FLAGS, page, place):
        if value is True:
            return name
    return next((name for name, value in _named(_LINKS, page, place) if links and value), None)


def filled_fields(page: Json, place: list[str]) -> list[str]:
    """Digests of the names of those that could tell of more, whatever they are called."""
    filled = (
        name for name, value in _beside_list(page, place) if value and type(value) is not list
    )
    return sorted({digest(name)[:8] for name in islice(filled, _MOST_FIELDS)})


def as_count(value: Json) -> int | None:
    if isinstance(value, str) and value.isdecimal() and len(value) < 19:
        return int(value)
    return value if type(value) is int and value >= 0 else None


def _named(names: set[str], page: Json, place: list[str]) -> Iterator[tuple[str, Json]]:
    return (one for one in _beside_list(page, place) if one[0].replace("_", "").lower() in names)


def _beside_list(page: Json, place: list[str]) -> Iterator[tuple[str, Json]]:
    """The fields of the page, and of the object that holds its list."""
    holder = page
    for name in place:
        holder = holder.get(name) if isinstance(holder, dict) else None
    yield from _fields(page)
    yield from _fields(holder)


def _fields(holder: Json) -> Iterator[tuple[str, Json]]:
    for name, value in holder.items() if isinstance(holder, dict) else ():
        yield from _fields(value) if name in _HOLDERS else [(name, value)]
