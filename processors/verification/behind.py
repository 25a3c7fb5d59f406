"""Finds the records that a table's state has missed, as while it was new or out of the config."""

from collections.abc import Iterator
from contextlib import closing, suppress

from sqlalchemy import bindparam, select

from forebay.database import Store, Transaction
from forebay.errors import DataError
from forebay.exact_json import disagree
from processors.destinations.sql import SqlDestination, as_table, row_keys
from processors.destinations.sql.spellings import folder
from processors.pipeline.pipeline import Pipeline
from processors.plan import Plan
from processors.results import Output
from processors.state.merging import Fields, Kind
from processors.state.records import Records
from processors.state.table_state import TableState
from processors.state.targets import keying_of
from processors.tables import records

_PAGE = (
    select(records.c.id, records.c.capture_id)
    .where(records.c.processor == bindparam("by"), records.c.id > bindparam("after"))
    .order_by(records.c.id)
    .limit(1000)
)


def count_behind(store: Store, plan: Plan, processor: str, name: str, target: str) -> int:
    """Of one processor that writes the destination `name`."""
    count, after = 0, ""
    with closing(plan.pipeline(processor)) as pipeline:
        while True:
            with store.read() as transaction:
                if not (page := transaction.run(_PAGE, by=processor, after=after).all()):
                    return count
                # Most records have their id as the key, and have given its newest layer.
                layers = TableState(transaction, target).newest_layers([id for id, _ in page])
                others = [id for id, by in page if id not in layers or layers[id].capture_id != by]
                count += len({*_behind(transaction, pipeline, name, target, others)})
            after = page[-1].id


def _behind(
    transaction: Transaction, pipeline: Pipeline, name: str, target: str, ids: list[str]
) -> Iterator[str]:
    table = as_table(pipeline.destinations[name])
    assert table
    kept = Records(transaction, pipeline.name, partial=pipeline.settings.partial).load(ids)
    state = TableState(transaction, target).load((), kept.were_deleted)
    for id in kept.were_deleted if table.removes_rows or table.is_soft else ():
        if state.missed_by(kept.rows[id].layers[0]):
            yield id
    if pipeline.needs_capture(name):
        return
    folded = folder(keying_of(transaction, target).folding)
    wanted = {id: (folded(key), one) for id, key, one in _rows_of(pipeline, name, table, kept)}
    state.load(key for key, _ in wanted.values())
    for id, (key, fields) in wanted.items():
        rank, row = kept.rows[id].layers[0].rank, state.rows[key]
        if not (held := row.newest_of(pipeline.name)):
            yield id
        elif rank.arrival > held.rank.arrival and rank.newer_than(held.rank):
            is_gone = held.kind in (Kind.DELETE, Kind.MARK)
            if is_gone or (held.kind is Kind.UPSERT and disagree(fields, held.fields)):
                yield id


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
        if isinstance(fields, dict) and not (output.filtered_by or output.unmatched):
            with suppress(DataError):  # it has no key, and so was a dead letter
                yield id, row_keys.of(table, fields), fields
