"""Erases values from the records table and from what is known of tables, keeping their order."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection

from sqlalchemy import ColumnElement, exists, func, select

from forebay.bulk import among
from forebay.database import Transaction
from forebay.exact_json import as_text
from processors.destinations.sql.names import name_digest
from processors.state.merging import Kind, Layer, MergedRow
from processors.state.records import Records
from processors.state.table_state import TableState
from processors.state.targets import lock_all_targets
from processors.tables import destinations, layers, records

_PAGE = 1000
_NAMELESS = (layers.c.owner == "") & among(layers.c.capture_id, "capture_ids")


def erase_records(
    transaction: Transaction,
    processor: str,
    ids: Collection[str],
    capture_ids: Collection[str],
    places: Collection[tuple[str, str, int]],
    is_stated: Callable[[str], bool],
) -> int:
    """Along with what these captures, and `places` in others, gave without an id.

    Each of those is a processor, a capture and a position.

    Returns how many records had data.
    """
    _erase_in_tables(
        transaction,
        _of_records(processor) | _NAMELESS,
        lambda layer: (
            layer.processor == processor and layer.record_id in ids
            if layer.record_id
            else layer.rank.capture_id in capture_ids
            or (layer.processor, *layer.rank[1:3]) in places
        ),
        is_stated,
        ids=ids,
        capture_ids={*capture_ids, *(capture_id for _, capture_id, _ in places)},
    )
    table = Records(transaction, processor, partial=False).load(ids)
    return len(_erase_in_records(table, lambda layer: True, is_stated))


def erase_captures(
    transaction: Transaction, ids: Collection[str], is_stated: Callable[[str], bool]
) -> list[Layer]:
    """Returns a layer of each record that has lost data."""

    def chosen(layer: Layer) -> bool:
        return layer.rank.capture_id in ids

    _erase_in_tables(transaction, among(layers.c.capture_id, "ids"), chosen, is_stated, ids=ids)
    # No index finds the older layers of a record, so all records that have some are read.
    suspects = select(records.c.processor, records.c.id).where(
        among(records.c.capture_id, "ids") | records.c.layers.is_not(None)
    )
    found = defaultdict(list)
    for processor, id in transaction.run(suspects, ids=ids):
        found[processor].append(id)
    erased = []
    for processor, some in found.items():
        for at in range(0, len(some), _PAGE):
            table = Records(transaction, processor, partial=False)
            erased += _erase_in_records(table.load(some[at : at + _PAGE]), chosen, is_stated)
    return erased


def erase_layers(
    transaction: Transaction,
    state: TableState,
    keys: Collection[str],
    chosen: Callable[[Layer], bool],
    is_stated: Callable[[str], bool],
) -> None:
    """In these loaded rows. Their fields stay, with no values, so that no older output fills them.

    A name that neither the config nor other rows have may be a value, as in `{"Ada Lark": 3}`, so
    only its digest stays.
    """
    sample = TableState(transaction, state.target)
    others = (sample.rows[key] for key in sample.load_page("", _PAGE) if key not in keys)
    usual = {name for row in others for layer in row.layers for name in layer.fields}

    def kept(name: str) -> str:
        return name if name in usual or is_stated(name) else name_digest(name)

    for key in keys:
        for layer in filter(chosen, state.change(key).layers):
            if layer.kind is Kind.UPSERT:
                layer.kind, layer.parsed = Kind.ERASED, dict.fromkeys(layer.fields)
            if layer.json and layer.kind is not Kind.MARK:
                fields = layer.fields.items()  # a delete's version keeps its name and value
                layer.set_fields({kept(name) if one is None else name: one for name, one in fields})


def tables_with(transaction: Transaction, processor: str, ids: Collection[str]) -> Counter[str]:
    """By destination, how many rows these records have written that are still there."""
    rows = select(*layers.c["destination", "key"]).where(_of_records(processor)).distinct()
    written = rows.where(layers.c.kind.in_((Kind.UPSERT, Kind.ERASED)), layers.c.destination != "")
    return Counter(transaction.run(written, ids=ids).scalars())


def tables_left(
    transaction: Transaction, processor: str, ids: Collection[str], capture_ids: Collection[str]
) -> set[str]:
    """The destinations that have written these records' rows to a table which none has now.

    Rows without an id are known by their captures.
    """
    written = select(layers.c.destination).where(_of_records(processor) | _NAMELESS).distinct()
    written = written.where(
        layers.c.kind.in_((Kind.UPSERT, Kind.ERASED)),
        exists().where(destinations.c.name == layers.c.destination),
        ~exists().where(destinations.c.target == layers.c.target),
    )
    return set(transaction.run(written, ids=ids, capture_ids=capture_ids).scalars())


def tables_shared(transaction: Transaction, processor: str, ids: Collection[str]) -> set[str]:
    """Once these are erased: the destinations with a row of their values and other records'."""
    theirs = layers.alias()
    same_row = (theirs.c.target == layers.c.target) & (theirs.c.key == layers.c.key)
    its_id = func.coalesce(theirs.c.owner, theirs.c.key)
    query = select(theirs.c.destination, theirs.c.processor, its_id).join(layers, same_row)
    query = query.where(_of_records(processor), layers.c.kind == Kind.ERASED)
    found = transaction.run(query.where(theirs.c.kind == Kind.UPSERT), ids=ids)
    return {name for name, by, id in found if name and not (by == processor and id in ids)}


def _of_records(processor: str) -> ColumnElement[bool]:
    its_id = func.coalesce(layers.c.owner, layers.c.key)
    return (layers.c.processor == processor) & among(its_id, "ids")


def _erase_in_records(
    table: Records, chosen: Callable[[Layer], bool], is_stated: Callable[[str], bool]
) -> list[Layer]:
    """Nothing older may take an erased value's place, now or when it arrives late."""
    changed = []
    for id, row in table.rows.items():
        if not (layers := list(filter(chosen, upserts := _upserts(row)))):
            continue
        before, first = table.shown[id], layers[0]
        is_merged = before != row.layers[0].json
        if is_merged and len(layers) < len(upserts):  # a partial record keeps its other fields
            for layer in layers:
                own = {name: one for name, one in layer.fields.items() if as_text(one) == id}
                layer.set_fields(dict.fromkeys(filter(is_stated, layer.fields)) | own)
        else:
            first.kind, first.json, first.parsed = Kind.ERASED, None, None
            del row.layers[row.layers.index(first) + 1 :]
        table.update(id, merged=is_merged)
        changed += [first] * (table.shown[id] != before)
    table.flush()
    return changed


def _erase_in_tables(
    transaction: Transaction,
    where: ColumnElement[bool],
    chosen: Callable[[Layer], bool],
    is_stated: Callable[[str], bool],
    **parameters: Collection[str],
) -> None:
    lock_all_targets(transaction)
    keys = defaultdict(set)
    for target, key in transaction.run(
        select(*layers.c["target", "key"]).where(where), **parameters
    ):
        keys[target].add(key)
    for target, some in keys.items():
        state = TableState(transaction, target).load(some)
        erase_layers(transaction, state, some, chosen, is_stated)
        state.flush()


def _upserts(row: MergedRow) -> list[Layer]:
    return [layer for layer in row.layers if layer.kind is Kind.UPSERT]
