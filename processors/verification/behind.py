"""Finds the records that a table's state has missed, as while it was new or out of the config."""

from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cache

from sqlalchemy import bindparam, select

from forebay.database import Store, Transaction
from forebay.errors import DataError
from forebay.exact_json import disagree
from processors.destinations.sql import SqlDestination, as_table, row_keys
from processors.destinations.sql.spellings import folder
from processors.pipeline.pipeline import Pipeline
from processors.plan import Plan
from processors.results import Output
from processors.state.merging import Fields, Kind, Layer, MergedRow
from processors.state.records import Records
from processors.state.table_state import TableState
from processors.state.targets import keying_of
from processors.tables import DeliveryState, deliveries, layers, records
from processors.verification.reader import COUNT_SECONDS

# Most records have their id as the key, and have given that row its newest layer.
# It is no EXISTS, for which PostgreSQL may hash all the table's layers at each page.
_HAS_LAYER = (
    select(
        (layers.c.capture_id == records.c.capture_id) & (layers.c.processor == records.c.processor)
    )
    .where(layers.c.target == bindparam("target"), layers.c.key == records.c.id, layers.c.slot == 0)
    .correlate(records)
    .scalar_subquery()
)
_PAGE = (
    select(records.c.id, _HAS_LAYER)
    .where(records.c.processor == bindparam("by"), records.c.id > bindparam("after"))
    .order_by(records.c.id)
    .limit(1000)
)
_REFUSED = select(deliveries.c.record_id).where(
    deliveries.c.destination == bindparam("name"),
    deliveries.c.processor == bindparam("by"),
    deliveries.c.state.in_((DeliveryState.DEAD, DeliveryState.DISCARDED)),
    deliveries.c.error.is_not(None),
)


def count_behind(store: Store, plan: Plan, processor: str, name: str, target: str) -> int:
    """Of one processor that writes the destination `name`. A refused output has not been missed."""
    count, after = 0, ""

    @cache
    def refused() -> set[str]:
        with store.read(within=COUNT_SECONDS) as transaction:
            return set(transaction.run(_REFUSED, by=processor, name=name).scalars())

    with closing(plan.pipeline(processor)) as pipeline:
        while True:
            with store.read() as transaction:
                page = transaction.run(_PAGE, by=processor, after=after, target=target).all()
                if not page:
                    return count
                others = [id for id, has_layer in page if not has_layer]
                found = set(_behind(transaction, pipeline, name, target, others) if others else ())
            count += len(found - refused()) if found else 0
            after = page[-1].id


def _behind(
    transaction: Transaction, pipeline: Pipeline, name: str, target: str, ids: list[str]
) -> Iterator[str]:
    table = as_table(pipeline.destinations[name])
    assert table
    kept = Records(transaction, pipeline.name, partial=pipeline.settings.partial).load(ids)
    state = TableState(transaction, target).load((), kept.were_deleted)
    for id in kept.were_deleted if table.takes_deletes else ():
        if state.missed_by(kept.rows[id].layers[0]):
            yield id
    # A partial record's events were each judged alone, so it cannot tell which were wanted.
    is_judged_by_event = pipeline.settings.partial and (table.when or table.events)
    if is_judged_by_event or pipeline.needs_capture(name):
        return
    folded = folder(keying_of(transaction, target).folding)
    wanted = {id: (folded(key), one) for id, key, one in _rows_of(pipeline, name, table, kept)}
    state.load(key for key, _ in wanted.values())
    for id, (key, fields) in wanted.items():
        if _lacks(state.rows[key], kept.rows[id].layers[0], fields):
            yield id


def _lacks(row: MergedRow, newest: Layer, fields: Fields) -> bool:
    """Whether these fields of a record's newest layer would change the row."""
    if not (held := row.newest_of(newest.processor)):
        return True
    came_later = held.record_id == newest.record_id or newest.rank.arrival > held.rank.arrival
    if not (came_later and newest.rank.newer_than(held.rank)) or held.kind is Kind.ERASED:
        return False
    if held.kind is not Kind.UPSERT or disagree(fields, held.fields):
        return True
    return not row.is_gone and any(value is not None for value in row.unset(fields).values())


def _rows_of(
    pipeline: Pipeline, name: str, table: SqlDestination, kept: Records
) -> Iterator[tuple[str, str, Fields]]:
    """The id, key and fields of each live record that would write a row here."""
    for id, row in kept.rows.items():
        if not (kept.shown[id] and (newest := row.layers[0]).record_id):
            continue
        output = Output(id, row.values() if pipeline.settings.partial else newest.fields)
        pipeline.route_without_capture(name, output, newest.rank.capture_id, newest.event_type)
        fields = output.payloads.get(name)
        if isinstance(fields, dict) and not output.unmatched:
            with suppress(DataError):  # it has no key, and so was a dead letter
                yield id, row_keys.of(table, fields), fields
