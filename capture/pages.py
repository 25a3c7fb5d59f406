"""Stores what was pulled or imported, as captures that hold a list of items and no request."""

from collections.abc import Sequence
from dataclasses import asdict

from capture.messages import Capture, Page
from capture.tables import captures, pages, stored_rows
from forebay import exact_json
from forebay.clock import Ids
from forebay.database import Transaction
from forebay.exact_json import Json

_INSERT_CAPTURE, _INSERT_PAGE = captures.insert(), pages.insert()


def make_page(source: str, page: Page, items: Sequence[Json], read_at: float, ids: Ids) -> Capture:
    """Its id is of the time that the read began, and so it ranks as if it had arrived then."""
    body, id = exact_json.encode(items), ids.new(read_at)
    return Capture("", "", {}, body, "", read_at, id, source, page=page)


def store_page(
    transaction: Transaction,
    source: str,
    page: Page,
    items: Sequence[Json],
    read_at: float,
    ids: Ids,
) -> str:
    """Returns the capture's id. The pages of one read share `ids`, which keeps their order."""
    capture = make_page(source, page, items, read_at, ids)
    insert_page(transaction, capture)
    return capture.id


def insert_page(transaction: Transaction, capture: Capture) -> None:
    assert capture.page
    row = dict(zip(captures.c.keys(), next(stored_rows([capture])), strict=True))
    transaction.run(_INSERT_CAPTURE, **transaction.encrypted(captures, row))
    transaction.run(_INSERT_PAGE, capture_id=capture.id, **asdict(capture.page))
