"""Notes what is erased, so that it is known when it comes again, and lifts those notes."""

from collections import defaultdict
from collections.abc import Collection

from sqlalchemy import select

from forebay import exact_json
from forebay.bulk import among
from forebay.database import Store, Transaction
from forebay.errors import ForebayError
from operations.config import Config
from operations.maintenance.forgetting.finding import Target
from operations.maintenance.forgetting.reading import needs_fetch
from operations.maintenance.forgetting.weighing import (
    Erasure,
    is_meant,
)
from operations.maintenance.retention import lock_processors
from processors.destinations.sql import as_table
from processors.jobs.id_rules import IdRules
from processors.rank import compare
from processors.state.erased import Erased, key_name
from processors.state.merges import merged_with
from processors.state.records import Records
from processors.tables import entries


def note_erased(transaction: Transaction, config: Config, target: Target, block: bool) -> None:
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


def note_id_rules(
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
