"""What an erasure takes, what it disturbs, and where the data stays."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import bindparam, exists, select

from forebay.bulk import among
from forebay.database import Transaction
from operations.config import Config
from operations.maintenance.finished import UNFINISHED
from operations.maintenance.forgetting.finding import Target
from processors.delivery.rows import NO_NOTICE, DeliveryRow
from processors.results import WHOLE_CAPTURE, Reason
from processors.state.erasure import tables_left, tables_with
from processors.state.sightings import items_of, of_captures
from processors.tables import (
    DeliveryState,
    PageState,
    deliveries,
    entries,
    processors,
    records,
    watermarks,
)

_HELD = select(records.c.id).where(
    records.c.processor == bindparam("by"), records.c.data.is_not(None)
)


@dataclass
class Erasure:
    captures: int = 0
    replies: int = 0  # those of them that are a destination's replies
    items: int = 0  # taken out of pages, which stay
    records: int = 0  # rows of the records table that lose their data
    affected: set[str] = field(default_factory=set)  # their ids, where it is captures that go
    bystanders: int = 0  # other records in those captures, whose history goes with them
    unfinished: set[str] = field(default_factory=set)  # captures with others' work still to do
    given_up: set[str] = field(default_factory=set)  # the ids of the records that it is for
    delivered: Counter[str] = field(default_factory=Counter)  # by destination: beyond our reach
    # The same for other processors' deliveries from those captures and replies.
    delivered_by_others: Counter[str] = field(default_factory=Counter)
    cancelled: Counter[str] = field(default_factory=Counter)
    kept: Counter[str] = field(default_factory=Counter)  # by other processor: rows that stay
    kept_ids: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # of those
    rows: int = 0  # of a table, that were forgotten by their keys
    # Where the outputs of those rows went too, with no id by which to erase or delete them there.
    not_followed: set[str] = field(default_factory=set)
    # Where it may have gone, as by an attempt that seemed to fail or after a restored backup.
    unsure: set[str] = field(default_factory=set)
    unrouted: set[str] = field(default_factory=set)  # those of either kind that have left its `to`
    retargeted: set[str] = field(default_factory=set)  # those that wrote it to an earlier table
    id_edited: set[str] = field(default_factory=set)  # processors that may have given other ids
    shared: set[str] = field(default_factory=set)  # tables whose rows have others' values too
    # By destination, the child tables that it no longer has, and so sends no delete to.
    former_children: dict[str, list[str]] = field(default_factory=dict)
    namesakes: set[str] = field(default_factory=set)  # other processors with a record of such an id


def reached(config: Config, targets: Sequence[Target], erasure: Erasure) -> set[str]:
    """The destinations that may have been sent these, even by deliveries that are pruned."""
    return {*erasure.delivered, *routed_to(config, targets)}


def namesakes_of(transaction: Transaction, target: Target) -> set[str]:
    """The other processors that hold values under one of its ids."""
    others = transaction.run(select(processors.c.name)).scalars().all()
    return {
        name
        for name in others
        if name != target.processor and transaction.lookup(_HELD, records.c.id, target.ids, by=name)
    }


def routed_to(config: Config, targets: Sequence[Target]) -> set[str]:
    """The destinations that a delete of these can reach by today's config."""
    settings = (config.plan.processors.get(target.processor or "") for target in targets)
    tables = {target.rows[0] for target in targets if target.rows}
    return tables | {name for one in settings if one for name in one.to}


def weigh_deliveries(
    target: Target, sent: list[DeliveryRow], erasure: Erasure
) -> tuple[dict[str, set[str]], dict[str, dict[str, None]]]:
    """By destination: the keys whose queues lose one, and those of other records' rows."""
    # Also where nothing waits, since a destination's last error may quote what it was sent.
    queues: dict[str, set[str]] = {one.destination: set() for one in sent}
    owed: dict[str, dict[str, None]] = defaultdict(dict)
    for delivery in sent:
        if delivery.history and is_meant(target, delivery):
            erasure.unsure.add(delivery.destination)
        if delivery.state == DeliveryState.DELIVERED and is_meant(target, delivery):
            erasure.delivered[delivery.destination] += 1
        elif delivery.state == DeliveryState.DELIVERED and delivery.processor != target.processor:
            erasure.delivered_by_others[delivery.destination] += 1
        elif delivery.state in UNFINISHED:
            queues[delivery.destination].add(delivery.key)
            waits = delivery.state == DeliveryState.WAITING and not is_meant(target, delivery)
            if waits and delivery.destination in target.tables:
                owed[delivery.destination][delivery.key] = None
            else:
                erasure.cancelled[delivery.destination] += 1
                if not is_meant(target, delivery) and delivery.processor == target.processor:
                    erasure.given_up.add(delivery.record_id)
    return queues, owed


def weigh_pruned(
    transaction: Transaction, target: Target, keys: list[str], erasure: Erasure
) -> None:
    """Where a record's deliveries are no longer stored, the state still says where it has been."""
    is_unsent = exists().where(
        deliveries.c.id == watermarks.c.delivery_id,
        deliveries.c.action == "delete",
        deliveries.c.state.in_(UNFINISHED),
    )
    marked = select(*watermarks.c["destination", "digest"], is_unsent)
    marked = marked.where(among(watermarks.c.key, "keys"))
    processor = target.processor or ""
    counts = tables_with(transaction, processor, target.ids)
    erasure.retargeted |= tables_left(transaction, processor, target.ids, target.captures)
    for name, digest, awaits_delete in transaction.run(marked, keys=keys):
        if digest == NO_NOTICE or awaits_delete:  # an earlier erasure may have cancelled it
            erasure.unsure.add(name)
        else:
            counts[name] += 1
    for name, count in counts.items():
        if known := max(erasure.delivered[name], count - erasure.cancelled[name]):
            erasure.delivered[name] = known


def is_meant(target: Target, row: Any) -> bool:
    return not target.processor or (
        row.processor == target.processor and row.record_id in target.ids
    )


def weigh_others(
    transaction: Transaction, target: Target, sent: list[DeliveryRow], erasure: Erasure
) -> None:
    columns = entries.c["capture_id", "processor", "position", "record_id", "outcome", "reason"]
    query = select(*columns).where(among(entries.c.capture_id, "ids"))
    shared, following = set[str](), set[str]()
    for entry in transaction.run(query, ids=target.captures).all():
        mine = entry.processor == target.processor
        unnamed = not entry.record_id and (entry.capture_id, entry.position) in target.unnamed
        if not (is_meant(target, entry) or (mine and unnamed)):
            erasure.bystanders += mine and entry.position != WHOLE_CAPTURE
            if mine:
                shared.add(entry.capture_id)
            if entry.outcome in UNFINISHED:
                waiting = following if entry.reason == Reason.SIBLING else erasure.unfinished
                waiting.add(entry.capture_id)
                if mine and entry.record_id:
                    erasure.given_up.add(entry.record_id)
    for entry in transaction.run(query, ids=target.items).all():  # a transform may split an item
        if entry.processor == target.processor and not is_meant(target, entry):
            its = target.items[entry.capture_id].of(entry.processor)
            erasure.bystanders += bool(entry.record_id) and entry.position in its
    # Unless its request has others too, what waits for this processor's verdict is the same record.
    erasure.unfinished |= following & shared
    for page in of_captures(transaction, target.captures):
        if page.processor == target.processor and page.page == PageState.STORED:
            unchanged = items_of(page._mapping["items"])
            erasure.bystanders += sum(item.id not in target.ids for item in unchanged)
    for delivery in sent:
        if delivery.state in UNFINISHED and not is_meant(target, delivery):
            erasure.unfinished.add(delivery.capture_id)
    with_data = select(*records.c["processor", "capture_id", "position", "id"]).where(
        among(records.c.capture_id, "ids"), ~records.c.anonymous, records.c.data.is_not(None)
    )
    for name, capture_id, at, id in transaction.run(
        with_data, ids=[*target.captures, *target.items]
    ):
        items = target.items.get(capture_id)
        if name != target.processor and (not items or at in items.of(name)):
            erasure.kept[name] += 1
            erasure.kept_ids[name].add(id)
