"""Erases captures, or records with all that holds them, and sees that they stay erased."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import select

from forebay.bulk import among
from forebay.clock import instant, time_of
from forebay.database import Store, Transaction
from forebay.errors import ForebayError, StoreError
from forebay.private import without_values
from operations.config import Config
from operations.field_names import FieldNames
from operations.maintenance.forgetting.blocks import note_erased, note_id_rules
from operations.maintenance.forgetting.erasing import (
    deliveries_in,
    erase,
    erase_replies,
    erase_rows,
    send_deletes,
)
from operations.maintenance.forgetting.finding import Target, processors_of
from operations.maintenance.forgetting.weighing import Erasure as Erasure
from operations.maintenance.forgetting.weighing import (
    namesakes_of,
    reached,
    routed_to,
)
from operations.maintenance.retention import lock_processors
from operations.maintenance.space import wipe
from operations.tables import verifications
from processors.delivery.outbox import Outbox
from processors.delivery.outbox.places import former_child_tables
from processors.delivery.rows import DeliveryRow
from processors.state.answered import replies_to_captures, replies_to_records, with_further_replies
from processors.state.erased import is_catching_up
from processors.state.erasure import tables_shared
from processors.tables import entries, processors, pulls

_IN_FLIGHT_WAIT = 30


@dataclass(frozen=True)
class Choices:
    force: bool = False  # gives up other records' unfinished work in the same captures
    dry_run: bool = False
    delete: bool = False  # also sends a delete wherever the ids have been
    block: bool = False  # also erases any later record with those ids


def forget(config: Config, store: Store, targets: Sequence[Target], choices: Choices) -> Erasure:
    """All or nothing."""
    unsplit = sorted(page for target in targets for page in target.unsplit)
    if unsplit and not (choices.force or choices.dry_run):
        raise ForebayError(
            f"Nothing was erased. The page {unsplit[0]} cannot lose just one item, since a "
            "processor, `records`, source or lookup that it was read with has left the config. Put "
            "that back for now, or give up the history of the page's other records with --force."
        )
    deadline = time.monotonic() + _IN_FLIGHT_WAIT
    touched = {id for target in targets for id in (*target.captures, *target.items)}
    while True:
        with store.write(within=3600, commit=not choices.dry_run) as transaction:
            lock_processors(transaction)
            outboxes = Outbox.lock_all(transaction)
            # Under the destinations' locks, so that no reply is stored meanwhile.
            replies = _replies_to(transaction, targets) - touched
            sent = [] if choices.dry_run else deliveries_in(transaction, touched | replies)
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


def wipe_traces(config: Config, store: Store) -> None:
    """What an erasure leaves in errors, and in files' free space."""
    _erase_quoted_values(store)
    wipe_files(config, store)


def _erase_quoted_values(store: Store) -> None:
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
    note_id_rules(transaction, config, processors_of(targets), erasure)
    erase_replies(transaction, replies, outboxes, names, erasure)
    for target in targets:  # first, since the note of an erased id takes over its history
        target.history.keep(transaction)
    for target in targets:
        note_erased(transaction, config, target, choices.block)
        erase(transaction, target, outboxes, names, erasure)
        if target.rows:
            erase_rows(config, target, outboxes, names, erasure, choices.delete)
        elif choices.delete and target.processor and target.processor in config.plan.processors:
            send_deletes(transaction, config, target.processor, target)
    for target in targets:  # only now, since one may have erased another's neighbours
        if target.processor:
            erasure.shared |= tables_shared(transaction, target.processor, target.ids)
            erasure.namesakes |= namesakes_of(transaction, target)
    if is_catching_up(transaction):
        erasure.unsure |= reached(config, targets, erasure)
    erasure.unsure -= erasure.delivered.keys()
    if choices.delete:
        erasure.unrouted = {*erasure.delivered, *erasure.unsure} - routed_to(config, targets)
    to = reached(config, targets, erasure)
    declared = {name: one for name, one in config.plan.destinations.items() if name in to}
    erasure.former_children = former_child_tables(transaction, declared)
    for name in to & outboxes.keys():
        outboxes[name].mend_after_erasure(())
        outboxes[name].flush()
    return erasure


def _in_flight(outboxes: Iterable[Outbox], sent: list[DeliveryRow]) -> str | None:
    """The destination that is being sent one of these. Its next must not start meanwhile."""
    ids = {delivery.stored_as for delivery in sent}
    for outbox in outboxes:
        row = outbox.destination
        if row.is_leased(outbox.transaction.now) and ids & row.claimed:
            return row.name
    return None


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
