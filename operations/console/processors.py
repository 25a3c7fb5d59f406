"""The processors, and the records table of each."""

from starlette.responses import Response

from operations.console.context import Visit
from operations.console.lists import PAGE_ROWS, download, page_of
from operations.services import listings, processing
from operations.services.listings import Window

_SHOWN_FIELDS = 8


def listing(visit: Visit) -> Response:
    return visit.page("processors", status=visit.status())


def records(visit: Visit, name: str) -> Response:
    window = Window(after=visit.get("after") or None, limit=PAGE_ROWS + 1)
    rows, after = page_of(
        listings.list_records(visit.config, visit.store, window, name, id=visit.get("id"))
    )
    objects = [row["data"] for row in rows if isinstance(row["data"], dict)]
    fields = list(dict.fromkeys(field for data in objects for field in data if field != "id"))
    return visit.page(
        "records",
        name=name,
        rows=rows,
        after=after,
        fields=fields[:_SHOWN_FIELDS],
        hidden=len(fields[_SHOWN_FIELDS:]),
    )


def export(visit: Visit, name: str) -> Response:
    rows = listings.list_records(visit.config, visit.store, Window(), name)
    return download(f"{name}-records", listings.RECORD_COLUMNS, rows)


def run_now(visit: Visit, name: str) -> Response:
    back = "/processors" if visit.get("back") else "/"
    if processing.run_now(visit.config, visit.store, name):
        return visit.go(back, f"{name} will run in a moment.")
    return visit.go(back, f"Nothing is there to run {name}. Start `forebay process`.", "warn")
