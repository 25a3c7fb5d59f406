"""Who did what."""

from starlette.responses import Response

from operations.console.context import Context
from operations.console.lists import PAGE_ROWS, page_of
from operations.services.listings import Window, list_actions


def listing(context: Context) -> Response:
    window = Window(newest_first=True, after=context.get("after") or None, limit=PAGE_ROWS + 1)
    rows, after = page_of(list_actions(context.store, window, actor=context.get("actor")))
    return context.page("actions", rows=rows, after=after)
