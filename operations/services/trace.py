"""One capture's history: the request, its records, their outputs and each attempt."""

from dataclasses import asdict, replace
from operator import attrgetter, itemgetter
from typing import Any

from sqlalchemy import select

from capture.masking import masked_body
from capture.messages import Capture
from capture.tables import load_captures, load_headers, rejections
from forebay import exact_json
from forebay.clock import instant
from forebay.database import Store
from forebay.errors import ForebayError
from forebay.secrets import scrub, storable
from operations.config import Config
from operations.field_names import FieldNames
from operations.maintenance.withheld import WITHHELD, withheld_among
from operations.payloads import look, reasons_only, require_look
from operations.services.bodies import body_text
from operations.services.deliveries import describe, hide_values
from operations.services.kept_replies import KeptReply, replies_of
from processors.delivery.bundles import deliveries_of
from processors.rank import load_version, readable
from processors.state.sightings import Item, items_of, of_captures
from processors.tables import LETTERS, entries, jobs

# A record with several deliveries takes the first of these states that any of them has.
_STATE_ORDER = ("dead", "waiting", "discarded", "delivered", "superseded")


def find_capture(config: Config, store: Store, id: str) -> Capture:
    """By its own id or a dead letter's, with the secrets in its body masked."""
    with store.read() as transaction:
        id = storable(id.strip())
        letter = transaction.run(select(LETTERS.c.capture).where(LETTERS.c.id == id)).scalar()
        found = load_captures(transaction, [letter or id])
        withheld = withheld_among(transaction, [letter or id])
    if not found:
        raise ForebayError(f"There is no capture {id!r}. `forebay captures` lists them.")
    return _emptied(found[0]) if withheld else _as_shown(config, found[0], "capture")


def find_body(config: Config, store: Store, id: str) -> Capture:
    """Like `find_capture`, for one who wants nothing but the body."""
    capture = find_capture(config, store, id)
    require_look("capture", capture.id)
    with store.read() as transaction:
        if withheld_among(transaction, [capture.id]):
            raise ForebayError(WITHHELD)
    return capture


def _as_shown(config: Config, request: Capture, kind: str) -> Capture:
    if look(kind, request.id):
        return replace(request, body=masked_body(request, config.plan.sources))
    return _emptied(request)


def _emptied(request: Capture) -> Capture:
    return replace(request, url=request.url.partition("?")[0], headers={}, body=b"")


def find_rejection(config: Config, store: Store, id: str) -> dict[str, Any] | None:
    """A rejected request, with its body if that was kept, and without secrets."""
    with store.read() as transaction:
        row = transaction.run(select(rejections).filter_by(id=storable(id.strip()))).first()
    if not row:
        return None
    request = Capture(row.method, row.url, {}, row.body or b"", "", 0, row.id, row.source)
    request.headers, request.secret_fields = load_headers(row.headers)
    request = _as_shown(config, request, "rejected")
    body = body_text(request.body, request.headers)
    return {
        "id": row.id,
        "source": row.source,
        "received_at": instant(row.received_at),
        "method": row.method,
        "url": scrub(request.url),
        "client": row.client,
        "headers": {name: scrub(value) for name, value in request.headers.items()},
        "reason": row.reason,
        "kept": row.body is not None,
        "body": None if row.body is None else body,
        "hidden": not look("rejected", row.id),
    }


def trace(config: Config, store: Store, capture: Capture) -> dict[str, Any]:
    with store.read() as transaction:
        runs, entered = (
            transaction.run(select(table).filter_by(capture_id=capture.id)).all()
            for table in (jobs, entries)
        )
        pages = of_captures(transaction, [capture.id])
        sent = deliveries_of(transaction, [capture.id])
        sent.sort(key=attrgetter("destination", "seq"))
        described = list(describe(transaction, sent))
        kept = replies_of(config, transaction, capture.id)
        withheld = withheld_among(transaction, [capture.id])
    runs = sorted(runs, key=attrgetter("processor"))
    listed = [(one.position, one.part, one.processor, _record(one)) for one in entered]
    listed += [
        (item.position, 0, page.processor, _unchanged(item))
        for page in pages
        for item in items_of(page._mapping["items"])
    ]
    processors: dict[str, dict[str, Any]] = {
        job.processor: {
            "state": job.state,
            "records": [],
            "earlier_deliveries": [],
            "replies": [_reply(one) for one in kept if one.processor == job.processor],
        }
        for job in runs
    }
    by_place = {}
    for position, part, name, record in sorted(listed, key=itemgetter(0, 1)):
        by_place[name, position, part, record["id"]] = record
        processors[name]["records"].append(record)
    for row, delivery in zip(sent, described, strict=True):
        owner = by_place.get((row.processor, row.position, row.part, row.record_id))
        if owner and owner["outcome"] == "routed" and not row.replaced:
            owner["deliveries"].append(delivery)
        else:
            processors[row.processor]["earlier_deliveries"].append(delivery)
    # A change that was delivered stays so, though reprocessing finds its new form outdated.
    made = {
        (row.processor, row.position, row.record_id, row.destination)
        for row in sent
        if row.state == "delivered"
    }
    for (name, position, _, id), record in by_place.items():
        if record["outcome"] == "routed":
            for one in record["deliveries"]:
                was_made = (name, position, id, one["destination"]) in made
                one["delivered_before"] = was_made and one["state"] == "superseded"
            states = {
                "delivered" if one["delivered_before"] else one["state"]
                for one in record["deliveries"]
            }
            record["outcome"] = next((state for state in _STATE_ORDER if state in states), "kept")
    if hidden := not look("capture", capture.id):
        processors = _without_values(processors, FieldNames(config.plan))
    return {
        "id": capture.id,
        "source": capture.source,
        "received_at": instant(capture.received_at),
        "page": capture.page and asdict(capture.page),
        "method": capture.method,
        "url": capture.url,
        "client": capture.client,
        "secret": capture.secret,
        "headers": capture.headers,
        "bytes": None if hidden or withheld else len(capture.body),
        "body": body_text(capture.body, capture.headers),
        "hidden": hidden,
        "withheld": WITHHELD if withheld else None,
        "processors": processors,
    }


def _without_values(
    processors: dict[str, dict[str, Any]], names: FieldNames
) -> dict[str, dict[str, Any]]:
    for job in processors.values():
        sent = [one for record in job["records"] for one in record["deliveries"]]
        for record in job["records"]:
            record["data"] = None
        for reply in job["replies"]:
            reply["body"] = None
        for delivery in (*sent, *job["earlier_deliveries"]):
            hide_values(delivery, names)
    return reasons_only(processors)


def _record(entry: Any) -> dict[str, Any]:
    return {
        "position": entry.position,
        "id": entry.record_id,
        "outcome": entry.outcome,
        "event_type": entry.event_type and scrub(entry.event_type),
        "version": readable(load_version(entry.version)),
        "dead_letter": entry.letter,
        "attempts": entry.attempts,
        "error": entry.error,
        "data": entry.data and exact_json.loads(entry.data),
        "deliveries": [],
    }


def _reply(reply: KeptReply) -> dict[str, Any]:
    return {
        "request": reply.request,
        "position": reply.position,
        "status": reply.status,
        "body": scrub(body_text(reply.content, {})),
    }


def _unchanged(item: Item) -> dict[str, Any]:
    return {
        "position": item.position,
        "id": item.id,
        "outcome": "duplicate",
        "event_type": item.event_type and scrub(item.event_type),
        "version": readable(load_version(item.version)),
        "dead_letter": None,
        "attempts": 0,
        "error": None,
        "data": None,
        "deliveries": [],
    }
