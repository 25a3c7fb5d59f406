"""A bundle is the deliveries of one capture to one table, kept as a single row.

A page of 1,000 records is queued by one insert and settled by one update. If the table refuses
record 7, that delivery leaves for a row of its own, and the other 999 stay bundled.

Its `members` are lines of text: a JSON list that describes them, and then each one's payload.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any

import msgspec
from sqlalchemy import bindparam, select

from capture.tables import body_of
from forebay.bulk import among, unindexed
from forebay.compression import unpack
from forebay.database import Transaction
from processors.delivery.rows import (
    DELIVERY_ROWS,
    BundleRef,
    DeliveryRow,
    base_columns,
    insert_rows,
    load_deliveries,
    pack_against,
    read_rows,
)
from processors.tables import BULK, DeliveryState, bundles, deliveries

MOST_MEMBERS = 1000
_MOST_BYTES = 8 * 2**20
# What the members of a bundle have in common, and so can be changed without reading them.
SHARED = ("state", "replaced", "due_at", "attempts", "history", "layout")
_what_is_shared = attrgetter("capture_id", "destination", "processor", "created_at", *SHARED)

_BUNDLES = select(bundles, *base_columns(bundles.c.members))
_OF_CAPTURES = _BUNDLES.where(among(bundles.c.capture_id, "ids"))
_HAS_KEY = among(bundles.c.capture_id, "ids") & among(unindexed(bundles.c.id), "own_ids")
_BY_KEYS = _BUNDLES.where(_HAS_KEY)
_ROWS_OF_CAPTURES = DELIVERY_ROWS.where(among(deliveries.c.capture_id, "ids"))
_WAITING = select(bundles.c.capture_id, bundles.c.id).where(
    bundles.c.destination == bindparam("name"), bundles.c.due_at.is_not(None)
)
_WAITING = _WAITING.order_by(bundles.c.due_at, bundles.c.seq).limit(20)


def key_of(capture_id: str, id: str) -> str:
    return f"{capture_id} {id}"


def primary_key(key: str) -> dict[str, str]:
    capture_id, id = key.split()
    return {"capture_id": capture_id, "id": id}


def nth_id(first: int, offset: int) -> str:
    """The deliveries of one transaction have ids that rise as their `seq` does."""
    return f"{first + offset:024x}"


def load_bundles(
    transaction: Transaction, keys: Collection[str], bodies: dict[str, bytes] | None = None
) -> list[DeliveryRow]:
    """Their members. It adds to `bodies` the captures that they were packed against."""
    capture_ids = {key.partition(" ")[0] for key in keys}
    ids = [key.partition(" ")[2] for key in keys]
    rows = transaction.run(_BY_KEYS, ids=capture_ids, own_ids=ids).all() if keys else []
    return [member for row in rows for member in _members(row, bodies)]


def load_stored(transaction: Transaction, keys: Collection[str]) -> list[DeliveryRow]:
    """Deliveries by their `stored_as`, in the order in which they were queued."""
    bundled = [key for key in keys if " " in key]
    alone = [key for key in keys if " " not in key]
    found = load_deliveries(transaction, alone) if alone else []
    return sorted(found + load_bundles(transaction, bundled), key=attrgetter("seq"))


def deliveries_of(
    transaction: Transaction,
    capture_ids: Collection[str],
    processor: str | None = None,
    *,
    standing: bool = False,
) -> list[DeliveryRow]:
    """What these captures have given, bundled or not. The `standing` ones are of their last run."""
    rows, bundled = _ROWS_OF_CAPTURES, _OF_CAPTURES
    if processor:
        rows = rows.where(deliveries.c.processor == processor)
        bundled = bundled.where(bundles.c.processor == processor)
    if standing:
        rows = rows.where(~deliveries.c.replaced, ~deliveries.c.rebuilt)
        bundled = bundled.where(~bundles.c.replaced)
    found = read_rows(transaction.run(rows, ids=capture_ids).all())
    for bundle in transaction.run(bundled, ids=capture_ids).all():
        found += _members(bundle, None)
    return found


def insert_bundles(
    transaction: Transaction, members: Iterable[DeliveryRow], bodies: Mapping[str, bytes]
) -> None:
    """In as few bundles as they allow. `members` are in the order of their `seq`."""
    alike: dict[tuple[Any, ...], list[DeliveryRow]] = defaultdict(list)
    for member in members:
        alike[_what_is_shared(member)].append(member)
    rows = (_row(some, bodies) for group in alike.values() for some in _cut(group))
    transaction.load(bundles, rows)


def remove_bundles(transaction: Transaction, keys: Iterable[str]) -> None:
    gone = bundles.delete().where(_HAS_KEY)
    if pairs := [key.split() for key in keys]:
        transaction.run(gone, ids={one for one, _ in pairs}, own_ids=[id for _, id in pairs])


def unbundle_waiting(transaction: Transaction, destination: str) -> None:
    """Gives each waiting delivery a row of its own, for the rare changes that go by rows."""
    while keys := [key_of(*row) for row in transaction.run(_WAITING, name=destination)]:
        bodies: dict[str, bytes] = {}
        insert_rows(transaction, load_bundles(transaction, keys, bodies), bodies)
        remove_bundles(transaction, keys)


def _cut(members: list[DeliveryRow]) -> Iterator[list[DeliveryRow]]:
    start = size = 0
    for at, member in enumerate(members):
        if at - start == MOST_MEMBERS or size >= _MOST_BYTES:
            yield members[start:at]
            start, size = at, 0
        size += member.size
    yield members[start:]


def _row(members: list[DeliveryRow], bodies: Mapping[str, bytes]) -> tuple[Any, ...]:
    first = members[0]
    described = [
        (
            one.seq - first.seq,
            one.record_id,
            None if one.key == one.record_id else one.key,
            one.version,
            one.position,
            one.part,
            one.action,
            one.event_type,
            one.scope,
        )
        for one in members
    ]
    payloads = "\n".join([one.payload or "" for one in members])
    text = f"{msgspec.json.encode(described).decode()}\n{payloads}"
    packed = pack_against(text, bodies.get(first.capture_id, b""))
    return first.id, first.seq, len(members), len(payloads), *_what_is_shared(first), packed


def _members(row: Sequence[Any], bodies: dict[str, bytes] | None) -> list[DeliveryRow]:
    id, seq, count, _, capture_id, destination, processor, created_at, *rest = row
    state, replaced, due_at, attempts, history, layout, packed, body, full_size = rest
    base = body_of(body, full_size) if body else b""
    if base and bodies is not None:
        bodies[capture_id] = base
    described, *payloads = str(unpack(packed, base)).split("\n")
    first, ref, state = int(id, 16), BundleRef(key_of(capture_id, id), count), DeliveryState(state)
    return [
        DeliveryRow(
            id=nth_id(first, offset),
            destination=destination,
            seq=seq + offset,
            processor=processor,
            record_id=record_id,
            version=version,
            capture_id=capture_id,
            position=position,
            part=part,
            key=key or record_id,
            action=action,
            event_type=event_type,
            state=state,
            replaced=replaced,
            due_at=due_at,
            attempts=attempts,
            created_at=created_at,
            size=len(payload),
            error=None,
            history=history,
            payload=payload,
            scope=scope,
            rebuilt=False,
            layout=layout,
            idempotency_key=None,
            batch=None,
            bulk=due_at == BULK,
            lost=False,
            bundle=ref,
        )
        for (
            offset,
            record_id,
            key,
            version,
            position,
            part,
            action,
            event_type,
            scope,
        ), payload in zip(msgspec.json.decode(described), payloads, strict=True)
    ]
