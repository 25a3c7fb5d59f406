"""Stops a processor where an edit of the config would let forgotten records come back.

Erasures are noted under a processor's name, and by the ids that its `id` gave then. So the store
notes each `id` that a processor has had, and whether it forgot anything meanwhile.
"""

from collections.abc import Mapping

from sqlalchemy import delete, select

from forebay.database import Transaction
from forebay.errors import ConfigError
from forebay.exact_json import digest
from processors.settings import ProcessorSettings
from processors.tables import id_rules

_ALL = select(id_rules).order_by("processor")


class IdRules:
    def __init__(
        self, transaction: Transaction, configured: Mapping[str, ProcessorSettings]
    ) -> None:
        self._transaction = transaction
        self._configured = configured
        self._rows = transaction.run(_ALL).all()

    def why_waiting(self, name: str) -> str | None:
        cure = f"`forebay forget --processor {name} --carry-over`"
        own = [row for row in self._rows if row.processor == name]
        if any(row.forgot and row.rule != self._rule(name) for row in own):
            return (
                f"processors.{name}.id has changed since it forgot records, which would come back, "
                f"so its work waits. Put it back, or give all their new ids to {cure}."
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
        source = self._configured[name].source
        row = {"processor": name, "rule": self._rule(name), "forgot": forgot, "source": source}
        self._transaction.upsert(id_rules, [row])

    def carry_over(self, name: str, *, forgot: bool) -> None:
        """From now on its erasures go by today's `id`."""
        earlier = delete(id_rules).filter_by(processor=name, forgot=True)
        self.note(name, forgot=bool(self._transaction.run(earlier).rowcount) or forgot)

    def was_edited(self, name: str) -> bool:
        return any(row.processor == name and row.rule != self._rule(name) for row in self._rows)

    def _rule(self, name: str) -> str:
        return digest(list(self._configured[name].id))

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
