"""Moves a table's state to other keys, once it is known which spellings name one row."""

from collections.abc import Iterable

from forebay.errors import DataError
from processors.delivery.outbox import Outbox
from processors.delivery.outbox.renames import rekey_deliveries
from processors.delivery.policies.state import queue_layer, queue_row, state_of
from processors.destinations.sql import SqlDestination, row_keys
from processors.destinations.sql.spellings import folder
from processors.state.merging import Kind, MergedRow
from processors.state.table_state import TableState
from processors.state.targets import Keying, keying_of, record_keying

_PAGE = 5000  # more than a batch, or a backlog would add rows faster than this passes them


def rekey_page(outbox: Outbox, table: SqlDestination) -> bool:
    """Takes the next rows, if any are left. Returns whether there may be more."""
    state = state_of(outbox)
    folding, after = keying_of(outbox.transaction, state.target)
    if after is None:
        return False
    keys = state.load_page(after, _PAGE)
    rekey(outbox, table, state, keys)
    record_keying(outbox.transaction, state.target, Keying(folding, keys[-1] if keys else None))
    return bool(keys)


def rekey(outbox: Outbox, table: SqlDestination, state: TableState, keys: Iterable[str]) -> None:
    """Rows that turn out to be one are written again, since an older one may have come last."""
    fold = folder(keying_of(outbox.transaction, state.target).folding)
    rows = state.load(keys := set(keys)).rows
    wanted = {key: fold(_spelling(table, key, rows[key])) for key in keys if rows[key].layers}
    moves = {old: new for old, new in wanted.items() if old != new}
    state.load(moves.values())
    moved = {old: state.change(old).withdraw(lambda layer: True) for old in moves}
    merged = set()
    for old, new in moves.items():
        if rows[new].layers:
            merged.add(new)
        for layer in moved[old]:
            state.add(new, layer)
    state.flush()
    rekey_deliveries(outbox.transaction, state.target, moves)
    for key in sorted(merged):
        row = rows[key]
        queue_row(outbox, table, key, row)
        for layer in row.layers[1:]:
            if layer.kind is Kind.DELETE and row.shows(layer):  # it has columns to clear
                queue_layer(outbox, table, key, layer, 0)


def _spelling(table: SqlDestination, key: str, row: MergedRow) -> str:
    """The newest output's, since the rules that made `key` may no longer hold."""
    try:
        return row_keys.of(table, row.values())
    except DataError:
        return key
