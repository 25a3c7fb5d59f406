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


def unset_fields(
    transaction: Transaction,
    table: SqlDestination,
    unshaped: Collection[str],
    rows: Mapping[str, MergedRow],
) -> dict[str, list[str]]:
    """By a live row's key, the names or digests of those that should be empty, though unwritten.

    `unshaped` are the processors whose items' fields are the columns.
    """
    lists = {name: ListedFields(transaction, name) for name in unshaped}
    sources = {name_digest(child.source): child.source for child in table.children}
    found = {}
    for key, row in rows.items():
        if (newest := row.layers[0]).kind is Kind.UPSERT:
            names = list(table.marked_columns)
            if listed := lists.get(newest.processor):
                digests = listed.clearable_by(newest.rank.capture_id)
                names += sorted(sources.get(one, one) for one in digests)
            found[key] = list(row.unset(dict.fromkeys(names)))
    return found
