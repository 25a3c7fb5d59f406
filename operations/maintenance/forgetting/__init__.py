"""Erases captures, or records with all that holds them, and sees that they stay erased."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace
from sqlalchemy import delete, select

from capture.messages import Page
from capture.pages import store_page
from capture.tables import add_to_totals, captures, inbox, rejections
from forebay import exact_json
from forebay.bulk import among
from forebay.clock import Ids, instant, time_of
from forebay.database import Store, Transaction
from forebay.errors import ForebayError, StoreError
from forebay.private import without_values
from operations.config import Config
from operations.field_names import FieldNames
from operations.maintenance.finished import UNFINISHED
from operations.maintenance.forgetting.finding import Target, processors_of
from operations.maintenance.forgetting.items import erase_items, is_of
from operations.maintenance.forgetting.reading import needs_fetch, readers_of
from operations.maintenance.forgetting.weighing import Erasure as Erasure
from operations.maintenance.forgetting.weighing import (
    is_meant,
    reached,
    routed_to,
    weigh_deliveries,
    weigh_others,
    weigh_pruned,
)
from operations.maintenance.retention import lock_processors, remove_captures
from operations.maintenance.space import wipe
from operations.tables import verifications
from processors.delivery.bundles import deliveries_of
from processors.delivery.outbox import Outbox
from processors.delivery.outbox.removal import erase_digests, note_unsent
from processors.delivery.policies.events import event_key
from processors.delivery.policies.state import as_delete, queue_layer, queue_row, state_of
from processors.delivery.rows import DeliveryRow
from processors.destinations.sql import SqlDestination, as_table
from processors.jobs.id_rules import IdRules
from processors.jobs.queue import IS_NEW
from processors.rank import OLDEST, Rank, above, compare
from processors.state.answered import replies_to_captures, replies_to_records, with_further_replies
from processors.state.erased import Erased, is_catching_up, key_name
from processors.state.erasure import erase_captures, erase_layers, erase_records, tables_shared
from processors.state.merges import merged_with
from processors.state.merging import Kind, Layer
from processors.state.records import Records
from processors.state.stored_profiles import erase_rare_fields
from processors.state.targets import lock_all_targets
from processors.tables import entries, jobs, processors, pulls

_IN_FLIGHT_WAIT = 30
_AT_ONCE = 20  # captures


@dataclass(frozen=True)
class Choices:
    force: bool = False  # gives up other records' unfinished work in the same captures
    dry_run: bool = False
    delete: bool = False  # also sends a delete wherever the ids have been
    block: bool = False  # also erases any later record with those ids


def forget(config: Config, store: Store, targets: Sequence[Target], choices: Choices) -> Erasure:
    """All or nothing."""
    deadline = time.monotonic() + _IN_FLIGHT_WAIT
    touched = {id for target in targets for id in (*target.captures, *target.items)}
    while True:
        with store.write(within=3600, commit=not choices.dry_run) as transaction:
            lock_processors(transaction)
            outboxes = Outbox.lock_all(transaction)
            # Under the destinations' locks, so that no reply is stored meanwhile.
            replies = _replies_to(transaction, targets) - touched
            sent = [] if choices.dry_run else _deliveries(transaction, touched | replies)
            if not (busy := _in_flight(outboxes.values(), sent)):
                erasure = _erase_all(transaction, config, targets, replies, outboxes, choices)
                if erasure.unfinished and not (choices.force or choices.dry_run):
                    raise ForebayError(_refusal(erasure.unfinished, is_catching_up(transaction)))
                return erasure
        if time.monotonic() > deadline:
            raise ForebayError(
                f"It is being sent to {busy} just now. Try again after `forebay pause {busy}`."
            )
        time.sleep(0.1)


def unblock(config: Config, store: Store, processor: str, ids: Collection[str]) -> None:
    """The ids' records are taken again as they come, even erased ones and former ids'.

    A former id that has been blocked in its own right stays so. An id may also be the key of a row
    in one of the processor's tables.
    """
    plan = config.plan
    tables = [as_table(plan.destination(name)) for name in plan.processor(processor).to]
    names = {id: [id, *(key_name(one.table, id) for one in tables if one)] for id in ids}
    with store.write() as transaction:
        lock_processors(transaction)
        erased = Erased(transaction, processor)
        found = erased.find(name for some in names.values() for name in some)
        if missing := [id for id in ids if found.keys().isdisjoint(names[id])]:
            raise ForebayError(f"{processor} has neither blocked nor forgotten {min(missing)!r}.")
        former = erased.find(merged_with(transaction, processor, ids).absorbed)
        erased.drop([*found.values(), *(row for row in former.values() if not row.blocked)])


def carry_over(config: Config, store: Store, processor: str, ids: Collection[str]) -> None:
    """Blocks the ids, and ends the wait. It erases nothing, since no record has them yet."""
    with store.write() as transaction:
        lock_processors(transaction)
        rules = IdRules(transaction, config.plan.id_rules)
        if not rules.why_waiting(processor):
            raise ForebayError(
                f"{processor} is not waiting after an edit, so there is nothing to carry over. "
                "Run this after the edit. To block ids as the config stands, use --block."
            )
        erased = Erased(transaction, processor)
        for id in ids:
            erased.note(id, None, (), block=True, whole=True)
        rules.carry_over(processor, forgot=bool(ids))


def erase_quoted_values(store: Store) -> None:
    """From the last errors of runs, which may quote anyone. Each table is locked on its own."""
    for key in (pulls.c.name, processors.c.name, verifications.c.destination):
        table = key.table
        with store.write() as transaction:
            failed = select(key, table.c.error).where(table.c.error.is_not(None))
            rows = transaction.run(failed.order_by(key).with_for_update()).all()
            changes = [{key.name: name, "error": without_values(error)} for name, error in rows]
            transaction.update(table, changes)


def wipe_files(config: Config, store: Store) -> None:
    for file in (store.file, config.spool_file):
        if file and file.exists():
            try:
                wipe(file)
            except StoreError as error:
                raise StoreError(
                    f"The rows are gone, but their bytes may remain. {error} Once that is mended, "
                    f"run: sqlite3 {file} 'VACUUM; PRAGMA wal_checkpoint(TRUNCATE)'"
                ) from None


def _deliveries(transaction: Transaction, capture_ids: Collection[str]) -> list[DeliveryRow]:
    """Without their payloads, which may be many and large."""
    found, ids = [], sorted(capture_ids)
    for at in range(0, len(ids), _AT_ONCE):
        for delivery in deliveries_of(transaction, ids[at : at + _AT_ONCE]):
            delivery.payload = None
            found.append(delivery)
    return found


def _replies_to(transaction: Transaction, targets: Sequence[Target]) -> set[str]:
    """The captures of `replies_to` that hold what was sent of these, stored or pruned."""
    found = set()
    for target in targets:
        if not target.processor:
            found |= replies_to_captures(transaction, target.captures)
            continue
        found |= replies_to_records(transaction, target.processor, target.ids)
        # In a request about nobody else, what other processors made without an id is theirs too.
        noted = select(entries.c.capture_id, entries.c.record_id).filter_by(
            processor=target.processor
        )
        rows = transaction.run(noted.where(among(entries.c.capture_id, "ids")), ids=target.captures)
        shared = {capture_id for capture_id, id in rows if id and id not in target.ids}
        found |= replies_to_captures(transaction, target.captures - shared, only_anonymous=True)
    return with_further_replies(transaction, found)


def _erase_all(
    transaction: Transaction,
    config: Config,
    targets: Sequence[Target],
    replies: set[str],
    outboxes: dict[str, Outbox],
    choices: Choices,
) -> Erasure:
    names, erasure = FieldNames(config.plan), Erasure()
    _note_id_rules(transaction, config, processors_of(targets), erasure)
    _erase_replies(transaction, replies, outboxes, names, erasure)
    for target in targets:  # first, since the note of an erased id takes over its history
        target.history.keep(transaction)
    for target in targets:
        _note_erased(transaction, config, target, choices.block)
        _erase(transaction, target, outboxes, names, erasure)
        if target.rows:
            _erase_rows(config, target, outboxes, names, erasure, choices.delete)
        elif choices.delete and target.processor and target.processor in config.plan.processors:
            _send_deletes(transaction, config, target.processor, target)
    for target in targets:  # only now, since one may have erased another's neighbours
        if target.processor:
            erasure.shared |= tables_shared(transaction, target.processor, target.ids)
    if is_catching_up(transaction):
        erasure.unsure |= reached(config, targets, erasure)
    erasure.unsure -= erasure.delivered.keys()
    if choices.delete:
        erasure.unrouted = {*erasure.delivered, *erasure.unsure} - routed_to(config, targets)
    for name in reached(config, targets, erasure) & outboxes.keys():
        outboxes[name].mend_after_erasure(())
        outboxes[name].flush()
    return erasure


def _note_id_rules(
    transaction: Transaction, config: Config, forgetting: Collection[str], erasure: Erasure
) -> None:
    """The other processors are noted too, so that only one which is added later counts as new."""
    rules = IdRules(transaction, config.plan.id_rules)
    for name in config.plan.processors:
        if name in forgetting:
            rules.admit(name)
            rules.note(name, forgot=True)
            if rules.was_edited(name):
                erasure.id_edited.add(name)
        elif not rules.why_waiting(name):
            rules.note(name)


def _erase_replies(
    transaction: Transaction,
    ids: set[str],
    outboxes: dict[str, Outbox],
    names: FieldNames,
    erasure: Erasure,
) -> None:
    """Their own deliveries get no delete, so they count as other processors'."""
    theirs = Erasure()
    _erase(transaction, Target(ids), outboxes, names, theirs)
    erasure.replies = theirs.captures
    erasure.captures += theirs.captures
    erasure.records += theirs.records
    erasure.cancelled += theirs.cancelled
    erasure.delivered_by_others += theirs.delivered


def _in_flight(outboxes: Iterable[Outbox], sent: list[DeliveryRow]) -> str | None:
    """The destination that is being sent one of these. Its next must not start meanwhile."""
    ids = {delivery.stored_as for delivery in sent}
    for outbox in outboxes:
        row = outbox.destination
        if row.is_leased(outbox.transaction.now) and ids & row.claimed:
            return row.name
    return None


def _note_erased(transaction: Transaction, config: Config, target: Target, block: bool) -> None:
    """Before it is erased: all by which the same events, or older ones, are known again."""
    traces = defaultdict(list, {key: list(some) for key, some in target.traces.items()})
    noted = select(*entries.c["processor", "record_id", "dedupe"]).where(
        among(entries.c.capture_id, "ids"), entries.c.record_id.is_not(None)
    )
    for entry in transaction.run(noted, ids=[*target.captures, *target.items]).all():
        if entry.dedupe and is_meant(target, entry):
            traces[entry.processor, entry.record_id].append(entry.dedupe)
    for (processor, id), some in traces.items():
        if not id or (processor in config.plan.processors and needs_fetch(config.plan, processor)):
            some += Erased(transaction, processor).note_events(some)
    if not (name := target.processor):
        for (processor, id), some in traces.items():
            if id:
                Erased(transaction, processor).note(id, None, some, block=False)
        return
    erased, table = Erased(transaction, name), Records(transaction, name, partial=False)
    for id, row in table.load(target.ids).rows.items():
        outputs = [exact_json.loads(shown)] if (shown := table.shown[id]) else []
        version = row.layers[0].rank.version if row.layers else None
        if compare(target.versions.get(id), version) > 0:
            version = target.versions[id]
        # A former id is another person's again if its merge is undone, so the guard asks about it.
        blocked = block and id not in target.merged.absorbed
        erased.note(id, version, [*traces[name, id], *outputs], blocked, whole=True)
    for url, owner in target.urls.items():
        erased.note_url(url, owner)


def _erase(
    transaction: Transaction,
    target: Target,
    outboxes: dict[str, Outbox],
    names: FieldNames,
    erasure: Erasure,
) -> None:
    ids, sent = target.captures, _deliveries(transaction, target.captures)
    for one in _deliveries(transaction, target.items):
        sent += [one] if is_of(target.items[one.capture_id], one) or is_meant(target, one) else []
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
        places = {(page, at) for page, items in target.items.items() for at in items.of(name)}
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
        erasure.items += len(items.positions)
    rejected = delete(rejections).where(among(rejections.c.id, "ids"))
    erasure.captures += transaction.run(rejected, ids=ids).rowcount
    for name, queue in queues.items():
        if name in owed:
            lost = _write_from_state(outboxes[name], target.tables[name], owed[name])
            erasure.cancelled += Counter({name: lost})
        outboxes[name].mend_after_erasure(queue)
        outboxes[name].flush()


def _erase_rows(
    config: Config,
    target: Target,
    outboxes: dict[str, Outbox],
    names: FieldNames,
    erasure: Erasure,
    send_deletes: bool,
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
        if send_deletes and keys[key] and not row.is_gone:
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


def _send_deletes(transaction: Transaction, config: Config, processor: str, target: Target) -> None:
    """As a pull's are: by a page, which the processor routes to wherever each id has been."""
    settings = config.plan.processor(processor)
    if settings.id or settings.transform:
        page = Page("deletes", processor=processor)
        at = _after(transaction, [*target.captures, *target.items])
        store_page(transaction, settings.source, page, sorted(target.ids), at, Ids())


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


def _refusal(unfinished: set[str], is_restored: bool) -> str:
    some = ", ".join(sorted(unfinished)[:5]) + (" and more" if len(unfinished) > 5 else "")
    cure = "Let that work finish (`forebay show ID` has it), or give it up with --force."
    if is_restored:
        cure = (
            "After a restore that work may send the record again, so give it up with --force, and "
            f"have the sender replay from {instant(time_of(min(unfinished)))[:19]}Z."
        )
    return (
        "Nothing was erased. These captures hold the record, but are not yet processed or have "
        f"other records that are waiting or dead: {some}. {cure}"
    )
