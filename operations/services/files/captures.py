"""Writes a source's captures as JSON Lines, and reads them into this store or another."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from hashlib import blake2b
from pathlib import Path
from typing import Annotated, BinaryIO, NamedTuple

import msgspec
from sqlalchemy import func, select

from capture.masking import masked_body
from capture.messages import Capture, Page
from capture.pages import insert_page
from capture.schemes.bodies import peek
from capture.tables import (
    captures,
    load_captures,
    note_backdated,
    rechecked,
    stored_among,
    stored_rows,
)
from forebay.bulk import among
from forebay.clock import time_of
from forebay.database import Store, Transaction
from forebay.errors import DataError
from forebay.secrets import storable
from operations.action_log import recorded
from operations.config import Config
from operations.maintenance.withheld import WITHHELD, withheld_among
from operations.services import Progress
from operations.services.deliveries import targets_by_destination
from operations.services.files.reading import batches, checked_first
from operations.services.kept_replies import KeptReply, keep_replies, replies_of
from operations.services.listings import Window, list_captures
from processors.rank import load_version, readable
from processors.tables import deliveries, entries, replies

log = logging.getLogger(__name__)

_BATCH, _BATCH_BYTES = 500, 4 * 2**20
_CLOCKS_DIFFER = 60

_Text = Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*\Z")]

_PLACE = ("capture_id", "processor", "position", "part")
_RECORDS = (
    select(*entries.c[*_PLACE, "record_id", "version"])
    .where(among(entries.c.capture_id, "ids"), entries.c.record_id.is_not(None))
    .order_by(*_PLACE)
)
_IDEMPOTENCY_KEYS = select(
    *deliveries.c[*_PLACE, "destination"],
    func.coalesce(deliveries.c.idempotency_key, deliveries.c.id),
).where(among(deliveries.c.capture_id, "ids"), ~deliveries.c.replaced)
_WITH_REPLIES = select(replies.c.capture_id).where(among(replies.c.capture_id, "ids")).distinct()


class _Record(msgspec.Struct, omit_defaults=True):
    """Only for whoever reads the file. The store that imports it works these out anew."""

    processor: str
    position: int
    id: str
    version: str | None = None
    idempotency_keys: dict[str, str] = {}  # by destination


class _Line(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    id: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{24}\Z")]
    source: str
    received_at: Annotated[float, msgspec.Meta(ge=0, lt=10**11)]
    method: _Text
    url: _Text
    client: _Text
    headers: dict[_Text, _Text]
    secret: _Text | None = None  # its label
    body: str | None = None
    body_base64: bytes | None = None  # in place of `body`, if that is not UTF-8
    page: Page | None = None
    records: list[_Record] = []
    replies: list[KeptReply] = []


class _Arrival(NamedTuple):
    capture: Capture
    replies: list[KeptReply]

    @property
    def size(self) -> int:
        return len(self.capture.body) + sum(len(reply.content) for reply in self.replies)


@dataclass
class Imported:
    new: int = 0
    known: int = 0  # which the store already had


def export_captures(config: Config, store: Store, source: str, window: Window) -> Iterator[bytes]:
    rows = list_captures(config, store, window, source=source)
    for batch in batches(rows, lambda row: row["bytes"], _BATCH, _BATCH_BYTES):
        ids = [row["id"] for row in batch]
        with store.read() as transaction:
            loaded, records = load_captures(transaction, ids), _records_of(transaction, ids)
            with_replies = set(transaction.run(_WITH_REPLIES, ids=ids).scalars())
            withheld = withheld_among(transaction, ids)
        for capture in loaded:
            if capture.id in withheld:
                log.warning("%s is left out. %s", capture.id, WITHHELD)
                continue
            line = _to_line(replace(capture, body=masked_body(capture, config.plan.sources)))
            line.records = records[capture.id]
            if capture.id in with_replies:  # one at a time, since they may dwarf their captures
                with store.read() as transaction:
                    line.replies = replies_of(config, transaction, capture.id)
            yield msgspec.json.encode(line) + b"\n"


def _records_of(transaction: Transaction, ids: list[str]) -> dict[str, list[_Record]]:
    tables = targets_by_destination(transaction)
    keys: dict[tuple[str, str, int, int], dict[str, str]] = defaultdict(dict)
    for *place, destination, key in transaction.run(_IDEMPOTENCY_KEYS, ids=ids):
        if destination not in tables:
            keys[tuple(place)][destination] = key
    found = defaultdict(list)
    for capture_id, processor, position, part, id, stored in transaction.run(_RECORDS, ids=ids):
        sent = keys.get((capture_id, processor, position, part), {})
        version = readable(load_version(stored))
        found[capture_id].append(_Record(processor, position, id, version, sent))
    return found


def import_captures(
    config: Config, store: Store, source: str, path: Path, progress: Progress
) -> Imported:
    """They keep their place in the order of arrival, so none overwrites what came later."""
    config.plan.source(source)
    with store.read() as transaction:
        latest = transaction.now + _CLOCKS_DIFFER

    def read(file: BinaryIO) -> Iterator[list[_Arrival]]:
        found = _read(file, source, latest)
        return batches(found, lambda one: one.size, _BATCH, _BATCH_BYTES)

    done = Imported()
    with recorded("import", source, f"the captures in {storable(path.name)}"):
        for batch in checked_first(path, read, progress):
            new = _store(store, batch)
            done.new, done.known = done.new + new, done.known + len(batch) - new
    return done


def _store(store: Store, batch: list[_Arrival]) -> int:
    """Returns how many were new. No processor can take a capture before its replies are there."""
    with store.write() as transaction:
        known = stored_among(transaction, [one.capture.id for one in batch])
        new = {one.capture.id: one for one in batch if one.capture.id not in known}
        # Newer events may have been sent on already, so each is marked to be held back.
        transaction.upsert(rechecked, [{"capture_id": id} for id in new])
        note_backdated(transaction, new)
        keep_replies(transaction, {id: one.replies for id, one in new.items()})
        requests = []
        for capture, _ in new.values():
            if capture.page:
                insert_page(transaction, capture)
            else:
                requests.append(capture)
        transaction.load(captures, stored_rows(requests))
    return len(new)


def _to_line(capture: Capture) -> _Line:
    line = _Line(
        capture.id,
        capture.source,
        capture.received_at,
        capture.method,
        capture.url,
        capture.client,
        capture.headers,
        capture.secret,
        page=capture.page,
    )
    try:
        line.body = capture.body.decode()
    except UnicodeDecodeError:
        line.body_base64 = capture.body
    return line


def _read(file: BinaryIO, source: str, latest: float) -> Iterator[_Arrival]:
    for number, text in enumerate(file, 1):
        if not text.strip():
            continue
        try:
            line = msgspec.json.decode(text.decode("utf-8-sig"), type=_Line)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            problem = f"Line {number} is not a capture as `forebay export` writes it: {error}."
            raise DataError(problem) from None
        body = line.body_base64 if line.body is None else line.body.encode()
        if body is None:
            raise DataError(f"Line {number} has neither body nor body_base64.")
        if bool(line.method) == bool(line.page):
            raise DataError(f"Line {number} must have a method or a page, and not both.")
        if line.page and peek(body, list[msgspec.Raw]) is None:
            raise DataError(f"Line {number} is a page, but its body is not a JSON array.")
        if time_of(line.id) > latest:  # receivers would number all later captures from there
            raise DataError(f"The id at line {number} is of a time to come. Check both clocks.")
        id = line.id if line.source == source else _id_under(source, line.id)
        request = (line.method, line.url, line.headers, body, line.client, line.received_at)
        yield _Arrival(Capture(*request, id, source, line.secret, line.page), line.replies)


def _id_under(source: str, id: str) -> str:
    """Of the same time, and apart from the original, which this store may hold too."""
    return id[:14] + blake2b(f"{source} {id}".encode(), digest_size=5).hexdigest()
