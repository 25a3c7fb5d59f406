"""What a table may have been sent after a backup, and no later output takes back.

Say Ann's row gets a phone, or is softly deleted, and the store is then restored to before that. It
knows of nothing to clear when Ann is listed without a phone, or comes back.
"""

from collections.abc import Collection, Mapping

from forebay.database import Transaction
from processors.destinations.sql import SqlDestination
from processors.destinations.sql.names import name_digest
from processors.state.listed_fields import ListedFields
from processors.state.merging import Kind, MergedRow
from processors.verification.comparison import Wanted


def add_doubts(
    transaction: Transaction,
    table: SqlDestination,
    unshaped: Collection[str],
    rows: Mapping[str, MergedRow],
    wanted: Mapping[str, Wanted],
) -> None:
    """Has each live row looked at for such values.

    `unshaped` are the processors whose items' fields are the columns.
    """
    has_other_writers = table.mode == "update" or table.version_column
    lists = {name: ListedFields(transaction, name) for name in unshaped if not has_other_writers}
    sources = {name_digest(child.source): child.source for child in table.children}
    for key, row in rows.items():
        if (newest := row.layers[0]).kind is not Kind.UPSERT:
            continue
        marks = row.unset(table.marks(newest.rank.capture_id))
        fixed = {name: marks[name] for name in marks.keys() & table.fixed_marks}
        wanted[key].undone = fixed | (wanted[key].undone or {})
        names = [] if fixed else list(marks)  # a time is the only sign, if there is no other
        if listed := lists.get(newest.processor):
            digests = listed.clearable_by(newest.rank.capture_id)
            names += sorted(sources.get(one, one) for one in digests)
        wanted[key].unset = list(row.unset(dict.fromkeys(names)))
