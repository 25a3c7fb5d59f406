"""Works out which records have written the rows that are to be forgotten."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial

from sqlalchemy import select

from forebay.bulk import among
from forebay.database import Store, Transaction
from forebay.errors import ConfigError, ForebayError
from operations.config import Config
from operations.maintenance.forgetting.finding import (
    Target,
    Writers,
    find_records,
    may_have_lost_ids,
    tables_of,
)
from operations.maintenance.forgetting.reading import (
    records_for_rows,
)
from processors.delivery.bundles import deliveries_of
from processors.destinations.sql import as_table, row_keys
from processors.destinations.sql.spellings import folder
from processors.state.merging import Kind
from processors.state.table_state import TableState
from processors.state.targets import keying_of
from processors.tables import (
    bundles,
    deliveries,
    destinations,
)

_AT_ONCE = 20  # captures


def find_rows(config: Config, store: Store, name: str, keys: Collection[str]) -> list[Target]:
    """One for each processor whose records have written them, and the last for the rows."""
    if not (settings := as_table(config.plan.destination(name))):
        raise ConfigError(f"{name} is no table with a key. Forget its records with --processor.")
    by_key: dict[str, Writers] = defaultdict(lambda: defaultdict(set))

    def keys_now(transaction: Transaction, processor: str, ids: Collection[str]) -> dict[str, str]:
        with suppress(ConfigError):
            found = records_for_rows(transaction, config.plan, processor, name, ids)
            return {id: fold(key) for key, id in found}
        return {}

    with store.read(within=3600) as transaction:
        table = transaction.run(select(destinations.c.target).filter_by(name=name)).scalar()
        fold = folder(keying_of(transaction, table).folding) if table else str
        wanted = {fold(row_keys.from_texts(settings, name, [key])): key for key in keys}
        state = TableState(transaction, table or "")
        rows = state.load(wanted).rows
        senders = [one for one, its in config.plan.processors.items() if name in its.to]
        unsure = [one for one in senders if may_have_lost_ids(transaction, config, one)]
        for key, given in wanted.items():
            if unsure:  # any of them may have written it
                by_key[key].update({processor: set() for processor in unsure})
            elif not rows[key].layers:
                raise ForebayError(
                    f"Forebay knows no row with the key {given!r} in {name}. If it was retracted, "
                    "forget its record with --processor."
                )
            for layer in rows[key].layers:
                by_key[key][layer.processor].update(filter(None, [layer.record_id]))
        # The layers of older records are gone, but their captures hold values too.
        for key, processor, id in _senders_to(transaction, name, wanted):
            by_key[key][processor].add(id)
        rest = Target(set(), tables=tables_of(config), rows=(name, by_key))
        for processor in senders:
            try:
                for key, id in records_for_rows(transaction, config.plan, processor, name):
                    if (key := fold(key)) in wanted:
                        by_key[key][processor].add(id)
            except ConfigError:
                rest.searched = False
        rest.moved = _leave_out_moved(state, by_key, partial(keys_now, transaction))
    writers: Writers = defaultdict(set)
    for some in by_key.values():
        for processor, ids in some.items():
            writers[processor] |= ids
    found = [
        find_records(config, store, processor, ids, unseen=True)
        for processor, ids in sorted(writers.items())
        if ids
    ]
    return [*found, rest]


def _leave_out_moved(
    state: TableState,
    by_key: Mapping[str, Writers],
    keys_now: Callable[[str, Collection[str]], dict[str, str]],
) -> set[str]:
    """Takes out the records that have left a key to another, as an address that is reassigned.

    So too those that have moved to another's row, as a badge that is reissued. Returns their ids.
    """
    moved = set()
    meant = {(by, id) for some in by_key.values() for by, ids in some.items() for id in ids}

    def has_joined_another(processor: str, id: str) -> bool:
        rows = (state.rows[key] for key in state.written_by(processor, id) if key not in by_key)
        return any(
            one.processor != processor and (one.processor, one.record_id) not in meant
            for row in rows
            for one in row.layers
            if one.kind is Kind.UPSERT and not row.is_gone
        )

    for key, writers in by_key.items():
        for processor, ids in writers.items():
            last = state.rows[key].newest_of(processor)
            earlier = ids - {last.record_id} if last else set()
            state.load((), ids)
            now = keys_now(processor, earlier) if earlier else {}
            for id in earlier:
                others = (state.rows[k] for k in state.written_by(processor, id) if k not in by_key)
                if now.get(id, key) not in by_key or not all(row.is_gone for row in others):
                    ids.remove(id)
                    moved.add(id)
            moved |= (joined := {id for id in ids if has_joined_another(processor, id)})
            ids -= joined
    return moved


def _senders_to(
    transaction: Transaction, destination: str, keys: Collection[str]
) -> Iterator[tuple[str, str, str]]:
    """No index finds a key's past deliveries."""
    alone = select(*deliveries.c["key", "processor", "record_id"]).filter_by(
        destination=destination
    )
    alone = alone.where(among(deliveries.c.key, "keys"), ~deliveries.c.rebuilt)
    yield from transaction.run(alone, keys=keys).all()
    bundled = select(bundles.c.capture_id).filter_by(destination=destination).distinct()
    capture_ids = transaction.run(bundled).scalars().all()
    for at in range(0, len(capture_ids), _AT_ONCE):
        for one in deliveries_of(transaction, capture_ids[at : at + _AT_ONCE]):
            if one.destination == destination and one.key in keys and not one.rebuilt:
                yield one.key, one.processor, one.record_id
