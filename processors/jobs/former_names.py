"""Keeps a config that has yet to follow a rename from starting afresh under the old name."""

from collections.abc import Collection, Mapping

from sqlalchemy import delete, select

from forebay.database import Transaction
from forebay.errors import StoreError
from processors.tables import renames

Names = Mapping[str, Collection[str]]  # by kind: "source", "processor" or "destination"

_KEPT_SECONDS = 7 * 86400
_RENAMES = select(renames)


def refuse_former_names(transaction: Transaction, names: Names) -> None:
    for kind, old, new, _ in transaction.run(_RENAMES).all():
        if old in names.get(kind, ()):
            raise StoreError(
                f"The {kind} {old} has been renamed to {new}, so work waits until the config calls "
                f"it that. To undo it, run `forebay rename {kind} {new} {old}`."
            )


def free_former_names(transaction: Transaction, names: Names) -> None:
    """In a config that also has the new name, the old one is something else. So it is in time."""
    for kind, old, new, renamed_at in transaction.run(_RENAMES).all():
        if old in names[kind] and (
            new in names[kind] or renamed_at < transaction.now - _KEPT_SECONDS
        ):
            transaction.run(delete(renames).filter_by(kind=kind, old_name=old))
