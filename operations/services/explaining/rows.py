"""One row of a table: the output that set each column, and what has yet to reach it."""

from collections.abc import Container, Sequence
from typing import Any

from capture.tables import stored_among
from forebay.database import Store
from forebay.errors import ConfigError, ForebayError
from forebay.private import HIDDEN
from forebay.secrets import storable
from operations.config import Config
from operations.field_names import FieldNames
from operations.payloads import look, reasons_only
from operations.services.deliveries import hide_values, targets_by_destination
from operations.services.explaining.history import History
from operations.services.explaining.origins import origin
from operations.services.explaining.writes import Writes
from operations.services.pulls.held import held_of
from processors.destinations.sql import SqlDestination, as_table, row_keys
from processors.destinations.sql.names import fold, is_digest
from processors.destinations.sql.spellings import folder
from processors.state.merging import Kind, Layer, MergedRow
from processors.state.table_state import TableState
from processors.state.targets import keying_of

_SET_BY = {
    Kind.UPSERT: "output",
    Kind.DELETE: "delete",
    Kind.MARK: "soft delete",
    Kind.ERASED: "erasure",
}


class UnknownRowError(ForebayError):
    """No output with this key has been routed to the table."""


def table_of(config: Config, name: str) -> SqlDestination:
    if table := as_table(config.plan.destination(name)):
        return table
    raise ConfigError(
        f"{name} is no table with a row for each key, so it has no rows to explain. "
        "Look for a record's captures instead, as with `forebay captures --record ID`."
    )


def explain_row(config: Config, store: Store, name: str, key: Sequence[str]) -> dict[str, Any]:
    """`key` is a text for each of its columns, or one JSON list of them.

    It reads the store alone, so it tells what the row should hold. `verify` reads the table.
    """
    table = table_of(config, name)
    spelled = row_keys.from_texts(table, name, list(map(storable, key)))
    with store.read() as transaction:
        targets = targets_by_destination(transaction)
        target = targets.get(name, "")  # it has none until it is first used
        stored = folder(keying_of(transaction, target).folding)(spelled) if target else spelled
        row = TableState(transaction, target).load([stored]).rows[stored]
        writers = {name, *(other for other, its in targets.items() if its == target)}
        history = History(transaction, config.plan, writers, stored, row)
        kept = stored_among(transaction, {layer.rank.capture_id for layer in row.layers})
        held = [one for its in history.record_ids.items() for one in held_of(transaction, *its)]
    if not (row.layers or history.events):
        raise UnknownRowError(
            f"Forebay has written no row with the key {spelled!r} to {name}, and no write waits. "
            "Its capture may be waiting for a processor. Check the key, or search for it."
        )
    writes = Writes(row, history.deliveries)
    state = writes.state()
    columns = {} if state == "absent" else _columns(table, row, kept, writes)
    if hidden := not look("row", name):
        names = FieldNames(config.plan)
        columns = names.shown_in({field: one | {"value": None} for field, one in columns.items()})
        for event in history.events:
            if event["delivery"]:
                hide_values(event["delivery"], names)
    events = reasons_only(history.events) if hidden else history.events
    delete = next((one for one in row.layers if one.kind is Kind.DELETE or one in row.marks), None)
    return {
        "destination": name,
        "table": table.table,
        "key": row_keys.fields_of(table, stored),
        "state": state,
        "hidden": hidden,
        "columns": columns,
        "delete": delete and _origin_of(delete, kept),
        "held_deletes": held,
        "waiting": [event for event in events if event["state"] == "waiting"],
        "dead": [event for event in events if event["state"] == "dead"],
        "history": events,
        "more_history": history.is_cut_short,
    }


def _columns(
    table: SqlDestination, row: MergedRow, kept: Container[str], writes: Writes
) -> dict[str, dict[str, Any]]:
    values = row.values()
    children = {fold(child.source): child.table for child in table.children}
    return {
        HIDDEN if is_digest(name) else name: {
            "value": values.get(name),
            **_origin_of(layer, kept),
            "set_by": _SET_BY[layer.kind],
            "delivery": writes.of_field(layer, name, values.get(name)),
            "child_table": children.get(fold(name)),
        }
        for name, layer in row.setters().items()
    }


def _origin_of(layer: Layer, kept: Container[str]) -> dict[str, Any]:
    found = origin(layer.rank, layer.processor, layer.record_id)
    return found | {"pruned": layer.rank.capture_id not in kept}
