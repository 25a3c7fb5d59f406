"""Takes what has been found out of the store, and queues its deletes."""

from collections import Counter
from collections.abc import Collection, Iterable

from msgspec.structs import replace
from sqlalchemy import delete, select

from capture.messages import Page
from capture.pages import store_page
from capture.tables import add_to_totals, captures, inbox, rejections
from forebay.bulk import among
from forebay.clock import Ids, time_of
from forebay.database import Transaction
from operations.config import Config
from operations.field_names import FieldNames
from operations.maintenance.finished import UNFINISHED
from operations.maintenance.forgetting.finding import Target
from operations.maintenance.forgetting.items import erase_items
from operations.maintenance.forgetting.reading import readers_of
from operations.maintenance.forgetting.weighing import (
    Erasure,
    is_meant,
    weigh_deliveries,
    weigh_others,
    weigh_pruned,
)
from operations.maintenance.retention import remove_captures
from processors.delivery.bundles import deliveries_of
from processors.delivery.outbox import Outbox
from processors.delivery.outbox.removal import erase_digests, note_unsent
from processors.delivery.policies.events import event_key
from processors.delivery.policies.state import as_delete, queue_layer, queue_row, state_of
from processors.delivery.rows import DeliveryRow
from processors.destinations.sql import SqlDestination
from processors.jobs.queue import IS_NEW
from processors.rank import OLDEST, Rank, above
from processors.state.erased import Erased, key_name
from processors.state.erasure import erase_captures, erase_layers, erase_records
from processors.state.merging import Kind, Layer
from processors.state.stored_profiles import erase_rare_fields
from processors.state.targets import lock_all_targets
from processors.tables import jobs

_AT_ONCE = 20  # captures


def erase(
    transaction: Transaction,
    target: Target,
    outboxes: dict[str, Outbox],
    names: FieldNames,
    erasure: Erasure,
) -> None:
    ids, sent = target.captures, deliveries_in(transaction, target.captures)
    for one in deliveries_in(transaction, target.items):
        sent += [one] if target.items[one.capture_id].sent(one) or is_meant(target, one) else []
    # The inbox first: a capture that is being taken from it then has its jobs where we see them.
    taken = delete(inbox).where(among(inbox.c.capture_id, "ids")).returning(inbox)
    untaken = transaction.run(taken, ids=ids).all()
    add_to_totals(transaction, (row.source for row in untaken))
    stored = select(captures.c.id).where(among(captures.c.id, "ids"))
    erasure.captures += len(transaction.run(stored, ids=ids).all())
    if target.processor:
        new = select(jobs.c.capture_id).where(among(jobs.c.capture_id, "ids"), IS_NEW)
        erasure.unfinished.update(row.capture_id for row in untaken)
        erasure.unfinished.update(transaction.run(new, ids=ids).scalars())
        weigh_others(transaction, target, sent, erasure)
    queues, owed = weigh_deliveries(target, sent, erasure)
    if name := target.processor:
        keys = [event_key(name, id) for id in target.ids]
        weigh_pruned(transaction, target, keys, erasure)
        places = {
            (by, page, at)
            for page, items in target.items.items()
            for by, positions in items.positions.items()
            for at in positions
        }
        erasure.records += erase_records(
            transaction, name, target.ids, ids, places, names.is_stated
        )
        erase_digests(transaction, keys=keys)
        unsent = (one for one in sent if one.state in UNFINISHED)
        note_unsent(transaction, [one for one in unsent if not is_meant(target, one)])
    elif ids:
        erased = erase_captures(transaction, ids, names.is_stated)
        erasure.records += len(erased)
        erasure.affected.update(filter(None, (layer.record_id for layer in erased)))
        erase_digests(transaction, capture_ids=ids)
    for processor in readers_of(transaction, [*ids, *target.items]):
        erase_rare_fields(transaction, processor, names.is_stated)
    remove_captures(transaction, ids)
    for page, items in target.items.items():
        erase_items(transaction, page, items, {one.id for one in sent if one.capture_id == page})
        erasure.items += len(items.counts)
    rejected = delete(rejections).where(among(rejections.c.id, "ids"))
    erasure.captures += transaction.run(rejected, ids=ids).rowcount
    for name, queue in queues.items():
        if name in owed:
            lost = _write_from_state(outboxes[name], target.tables[name], owed[name])
            erasure.cancelled += Counter({name: lost})
        outboxes[name].mend_after_erasure(queue)
        outboxes[name].flush()


def erase_rows(
    config: Config,
    target: Target,
    outboxes: dict[str, Outbox],
    names: FieldNames,
    erasure: Erasure,
    with_deletes: bool,
) -> None:
    """What is left of them once their records are erased: the outputs that had no id."""
    assert target.rows
    name, keys = target.rows
    outbox, table = outboxes[name], target.tables[name]
    lock_all_targets(transaction := outbox.transaction)
    state = state_of(outbox).load(keys)
    for key, writers in keys.items():
        layers = state.rows[key].layers
        for processor, ids in writers.items():
            own = [layer for layer in layers if layer.processor == processor]
            has_no_id = not all(layer.record_id for layer in own)
            if has_no_id or ids != {key}:  # else its id keeps older events out
                Erased(transaction, processor).note_row(key_name(table.table, key), own, ids)
            if has_no_id and (settings := config.plan.processors.get(processor)):
                erasure.not_followed.update(set(settings.to) - {name})
    erase_layers(transaction, state, keys, lambda layer: True, names.is_stated)
    for key in keys:
        row = state.rows[key]
        if with_deletes and keys[key] and not row.is_gone:
            table.check_deletes()
            # After a restore the table may have a row that the state lacks.
            like = (
                row.layers[0]
                if row.layers
                else Layer(OLDEST, Kind.DELETE, None, min(keys[key]), "", name)
            )
            newest = like.rank
            after = _after(transaction, filter(None, [newest.capture_id]))
            rank = Rank(above([newest.version]), Ids().new(after), 0, 0)
            state.add(key, gone := as_delete(table, replace(like, rank=rank)))
            queue_layer(outbox, table, key, gone, 0)
    state.flush()
    outbox.flush()
    erasure.rows += len(keys)
    erasure.delivered[name] = erasure.delivered[name] or len(keys)


def erase_replies(
    transaction: Transaction,
    ids: set[str],
    outboxes: dict[str, Outbox],
    names: FieldNames,
    erasure: Erasure,
) -> None:
    """Their own deliveries get no delete, so they count as other processors'."""
    theirs = Erasure()
    erase(transaction, Target(ids), outboxes, names, theirs)
    erasure.replies = theirs.captures
    erasure.captures += theirs.captures
    erasure.records += theirs.records
    erasure.cancelled += theirs.cancelled
    erasure.delivered_by_others += theirs.delivered


def send_deletes(transaction: Transaction, config: Config, processor: str, target: Target) -> None:
    """As a pull's are: by a page, which the processor routes to wherever each id has been."""
    settings = config.plan.processor(processor)
    if settings.id or settings.transform:
        page = Page("deletes", processor=processor)
        at = _after(transaction, [*target.captures, *target.items])
        store_page(transaction, settings.source, page, sorted(target.ids), at, Ids())


def deliveries_in(transaction: Transaction, capture_ids: Collection[str]) -> list[DeliveryRow]:
    """Without their payloads, which may be many and large."""
    found, ids = [], sorted(capture_ids)
    for at in range(0, len(ids), _AT_ONCE):
        for delivery in deliveries_of(transaction, ids[at : at + _AT_ONCE]):
            delivery.payload = None
            found.append(delivery)
    return found


def _after(transaction: Transaction, capture_ids: Iterable[str]) -> float:
    """Now, unless a receiver's clock has given one of these a later id."""
    return max([transaction.now, *(time_of(id) + 0.001 for id in capture_ids)])


def _write_from_state(outbox: Outbox, table: SqlDestination, keys: Collection[str]) -> int:
    """The state counts these rows as written, so no later pull would send them again.

    Returns how many have gone with their captures, as those of records without an id do.
    """
    rows = state_of(outbox).load(keys).rows
    left = [key for key in keys if rows[key].layers and rows[key].layers[0].kind is not Kind.ERASED]
    for key in left:
        queue_row(outbox, table, key, rows[key])
    return len(keys) - len(left)
