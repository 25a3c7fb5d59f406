"""The logs of accepted and rejected requests, and one capture's trace."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.responses import Response

from capture.messages import Capture
from forebay.errors import ForebayError, StoreError
from operations.console.context import Visit
from operations.console.lists import PAGE_ROWS, attachment, download, page_of
from operations.console.rendering import LONGEST_TEXT
from operations.services import listings
from operations.services.listings import Row, Window
from operations.services.search import TextSearch
from operations.services.trace import find_capture, trace

_SHOWN_RECORDS = 25


def accepted(visit: Visit) -> Response:
    try:
        found = _accepted(visit, _window(visit, paged=True), bounded=True)
    except ForebayError as error:
        return _bad_filter(visit, "captures", error)
    rows, after = page_of(found)
    search = found if isinstance(found, TextSearch) else None
    if search and search.gave_up and search.last:
        after = search.last["id"]
    outcomes = listings.outcomes_of(visit.store, [row["id"] for row in rows])
    return visit.page("captures", rows=rows, after=after, search=search, outcomes=outcomes)


def export_accepted(visit: Visit) -> Response:
    rows = _accepted(visit, _window(visit, paged=False), bounded=False)
    return download("captures", listings.CAPTURE_COLUMNS, rows)


def rejected(visit: Visit) -> Response:
    try:
        found = _rejected(visit, paged=True)
    except ForebayError as error:
        return _bad_filter(visit, "rejected", error)
    rows, after = page_of(found)
    return visit.page("rejected", rows=rows, after=after)


def export_rejected(visit: Visit) -> Response:
    return download("rejected", listings.REJECTED_COLUMNS, _rejected(visit, paged=False))


def one(visit: Visit, id: str) -> Response:
    history = trace(visit.store, capture := _find(visit, id))
    outcome, record_id = visit.get("outcome"), visit.get("record")
    start = int(visit.get("start")[:9]) if visit.get("start").isdecimal() else 0
    for job in history["processors"].values():
        job["counts"] = Counter(record["outcome"] for record in job["records"])
        chosen = [
            record
            for record in job["records"]
            if outcome in ("", record["outcome"]) and record_id in ("", record["id"])
        ]
        job["records"] = chosen[start : start + _SHOWN_RECORDS]
        job["next"] = start + _SHOWN_RECORDS if len(chosen) > start + _SHOWN_RECORDS else None
    return visit.page("trace", trace=history, indented=_indented(capture.body))


def body(visit: Visit, id: str) -> Response:
    capture = _find(visit, id)
    return Response(capture.body, 200, attachment(f"{capture.id}.body"), "application/octet-stream")


def _window(visit: Visit, *, paged: bool) -> Window:
    page: Any = (visit.get("after") or None, PAGE_ROWS + 1) if paged else ()
    return Window(visit.moment("since"), visit.moment("until"), True, *page)


def _accepted(visit: Visit, window: Window, *, bounded: bool) -> Iterable[Row]:
    only = {"source": visit.get("source"), "record": visit.get("record")}
    if text := visit.get("text"):
        return TextSearch(visit.config, visit.store, window, text, bounded=bounded, **only)
    return listings.list_captures(visit.config, visit.store, window, **only)


def _rejected(visit: Visit, *, paged: bool) -> Iterable[Row]:
    window = _window(visit, paged=paged)
    return listings.list_rejected(visit.config, visit.store, window, source=visit.get("source"))


def _bad_filter(visit: Visit, template: str, error: ForebayError) -> Response:
    if isinstance(error, StoreError):
        raise error
    return visit.page(template, 400, rows=[], after=None, search=None, error=str(error))


def _find(visit: Visit, id: str) -> Capture:
    try:
        return find_capture(visit.config, visit.store, id)
    except StoreError:
        raise
    except ForebayError:
        raise HTTPException(404, f"There is no capture {id!r}. It may have been pruned.") from None


def _indented(body: bytes) -> str | None:
    """JSON with nothing changed but its spaces."""
    with suppress(ValueError, RecursionError):
        if len(body) <= LONGEST_TEXT:
            return msgspec.json.format(body, indent=2).decode()
    return None
