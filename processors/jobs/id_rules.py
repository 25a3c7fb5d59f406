"""Stops a processor where an edit of the config would let forgotten records come back.

Erasures are noted under a processor's name, and by the ids that it gave then. So the store notes
each rule by which a processor has given ids, and whether it forgot anything meanwhile. A rule is
its `id` and `records`, with its transform unless that has been seen to keep its records' ids.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from sqlalchemy import bindparam, delete, select, update

from forebay.database import Transaction
from forebay.errors import ConfigError
from forebay.exact_json import digest
from processors.pipeline.transform import digest_of_transform
from processors.results import Result
from processors.settings import ProcessorSettings
from processors.tables import id_rules

_ALL = select(id_rules).order_by("processor")
_NOTE_OUTPUTS = (
    update(id_rules)
    .where(id_rules.c.processor == bindparam("by"), id_rules.c.transform == bindparam("code"))
    .where(id_rules.c.keeps_ids.is_distinct_from(False))
    .where(id_rules.c.keeps_ids.is_distinct_from(bindparam("keeps")))
    .values(keeps_ids=bindparam("keeps"))
)


class IdRules:
    def __init__(
        self, transaction: Transaction, configured: Mapping[str, ProcessorSettings], folder: Path
    ) -> None:
        self._transaction = transaction
        self._configured = configured
        self._folder = folder
        self._rows = transaction.run(_ALL).all()

    def why_waiting(self, name: str) -> str | None:
        cure = f"`forebay forget --processor {name} --carry-over`"
        own = [row for row in self._rows if row.processor == name]
        for row in own:
            if row.forgot and (edited := self._edited_since(row)):
                return (
                    f"The {edited} of {name} has changed since it forgot records, which would come "
                    f"back under other ids, so its work waits. Put it back, or give all their new "
                    f"ids to {cure}. Give none if their ids are as before."
                )
        if own or not (other := self._forgetful_neighbour(name)):
            return None
        if other not in self._configured:
            cure += f". If {name} is a new name, run `forebay rename processor {other} {name}`"
        return (
            f"{name} is new, and would take the records that {other} has forgotten, so its work "
            f"waits. Give all their ids, or none if it is to take them, to {cure}."
        )

    def admit(self, name: str) -> None:
        if why := self.why_waiting(name):
            raise ConfigError(why)
        self.note(name)

    def note(self, name: str, *, forgot: bool = False) -> None:
        row = {"processor": name, "forgot": forgot, "source": self._configured[name].source}
        self._transaction.upsert(id_rules, [row | self._rule(name)])

    def carry_over(self, name: str, *, forgot: bool) -> None:
        """From now on its erasures go by today's rule."""
        earlier = delete(id_rules).filter_by(processor=name, forgot=True)
        self.note(name, forgot=bool(self._transaction.run(earlier).rowcount) or forgot)

    def was_edited(self, name: str) -> bool:
        """Whether its records may have had other ids."""
        today = self._rule(name)["transform"]
        return any(
            self._edited_since(row) or (row.transform != today and False in self._seen(name, today))
            for row in self._rows
            if row.processor == name
        )

    def _rule(self, name: str) -> dict[str, str]:
        settings = self._configured[name]
        return {
            "rule": digest([list(settings.id), settings.records]),
            "transform": digest_of_transform(settings, self._folder),
        }

    def _edited_since(self, row: Any) -> str | None:
        """The key whose edit may have changed the ids that this rule gave.

        Erasure also goes by a record's own id, so that one still counts under any transform.
        """
        today = self._rule(row.processor)
        if row.rule != today["rule"]:
            return "`id` or `records`"
        keeps_ids = self._seen(row.processor, row.transform) == {True}
        return None if row.transform in ("", today["transform"]) or keeps_ids else "transform"

    def _seen(self, name: str, transform: str) -> set[bool]:
        """Whether this transform has kept its records' ids. Empty until it has given an output."""
        rows = (row for row in self._rows if (row.processor, row.transform) == (name, transform))
        return {row.keeps_ids for row in rows if row.keeps_ids is not None}

    def _forgetful_neighbour(self, name: str) -> str | None:
        """Another processor that has forgotten records which this one may get."""
        settings = self._configured[name]
        sources = {one.source for one in self._configured.values()}
        for row in self._rows:
            if other := self._configured.get(row.processor):
                # Without an id of its own, it goes by the other's erasures.
                is_shared = other.source == settings.source and bool(settings.id)
            else:  # its source may have been renamed in the same edit
                is_shared = row.source == settings.source or row.source not in sources
            if row.forgot and is_shared:
                return str(row.processor)
        return None


def note_outputs(
    transaction: Transaction, processor: str, transform: str, results: Iterable[Result]
) -> None:
    """Notes whether the transform with this digest keeps its records' ids."""
    kept = {one.id == result.id for result in results for one in result.outputs if not one.deleted}
    if kept:
        transaction.run(_NOTE_OUTPUTS, by=processor, code=transform, keeps=all(kept))
