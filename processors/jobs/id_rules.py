"""Stops a processor where an edit of the config would let forgotten records come back.

Erasures are noted under a processor's name, and by the ids that it gave then. So the store notes
each rule by which a processor has given ids, and whether it forgot anything meanwhile. An edit of
a transform does not count if that had been seen to keep its records' own ids.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from sqlalchemy import bindparam, delete, exists, select, update

from forebay import exact_json
from forebay.database import Transaction
from forebay.errors import ConfigError
from processors.pipeline.id_rule import IdRule
from processors.results import Result
from processors.tables import id_rules, sightings

_CURE = "`forebay forget --processor {} --carry-over`"
_GIVE_IDS = "Give all their ids, or none if it is to take them, to"
_ALL = select(id_rules).order_by("processor")
_HAS_READ = select(
    exists().where(sightings.c.processor == bindparam("by"), sightings.c.pull == bindparam("pull"))
)
_NOTE_OUTPUTS = (
    update(id_rules)
    .where(id_rules.c.processor == bindparam("by"), id_rules.c.transform == bindparam("code"))
    .where(id_rules.c.keeps_ids.is_distinct_from(False))
    .where(id_rules.c.keeps_ids.is_distinct_from(bindparam("keeps")))
    .values(keeps_ids=bindparam("keeps"))
)


class IdRules:
    def __init__(self, transaction: Transaction, configured: Mapping[str, IdRule]) -> None:
        self._transaction = transaction
        self._configured = configured
        self._rows = transaction.run(_ALL).all()
        forgetful = sorted({row.processor for row in self._rows if row.forgot} & configured.keys())
        pulls = {pull for rule in configured.values() for pull in rule.pulls}
        # Each with the processor that read it, has forgotten records, and no longer gets it.
        self._moved_pulls = [
            (name, pull)
            for name in forgetful
            for pull in sorted(pulls.difference(configured[name].pulls))
            if transaction.run(_HAS_READ, by=name, pull=pull).scalar()
        ]

    def why_waiting(self, name: str) -> str | None:
        """Without an id, a processor goes by the others of its source, and so waits with them."""
        rule = self._configured[name]
        if (why := self._why_own_work_waits(name)) or rule.has_id:
            return why
        for other, theirs in self._configured.items():
            if theirs.source == rule.source and (why := self._why_own_work_waits(other)):
                return f"{name} drops what {other} has forgotten, and waits with it. {why}"
        for row in self._left(rule.source):
            if not row.carried_over:
                return (
                    f"{name} dropped what {row.processor} had forgotten, which has left its "
                    "source. Those records would come back, so its work waits. Put it back, or if "
                    f"{name} is to take them, run {_CURE.format(name)}."
                )
        return None

    def admit(self, name: str) -> None:
        if why := self.why_waiting(name):
            raise ConfigError(why)
        self.note(name)

    def note(self, name: str, *, forgot: bool = False) -> None:
        rule = self._configured[name]
        row = {"processor": name, "rule": rule.whole, "transform": rule.transform, "forgot": forgot}
        row |= {"source": rule.source, "has_id": rule.has_id, "pulls": exact_json.dumps(rule.pulls)}
        forgetful = (id_rules.c.processor == name) & id_rules.c.forgot
        earlier = self._transaction.run(select(id_rules.c.pulls).where(forgetful)).scalar()
        self._transaction.upsert(id_rules, [row])
        # Its erasures hold for each pull that it has had since, so a later edit of any counts.
        every = exact_json.dumps({**exact_json.loads(earlier or "{}"), **rule.pulls})
        self._transaction.run(update(id_rules).where(forgetful).values(pulls=every))
        is_back = update(id_rules).filter_by(processor=name, source=rule.source, carried_over=True)
        self._transaction.run(is_back.values(carried_over=False))

    def carry_over(self, name: str, *, forgot: bool) -> None:
        """From now on its erasures go by today's rule."""
        for row in self._left(self._configured[name].source):
            theirs = update(id_rules).filter_by(processor=row.processor, source=row.source)
            self._transaction.run(theirs.values(carried_over=True))
        earlier = delete(id_rules).filter_by(processor=name, forgot=True)
        self.note(name, forgot=bool(self._transaction.run(earlier).rowcount) or forgot)

    def was_edited(self, name: str) -> bool:
        """Whether its records may have had other ids."""
        today = self._configured[name].transform
        return any(
            self._edit_since(row) or (row.transform != today and False in self._seen(name, today))
            for row in self._rows
            if row.processor == name
        )

    def has_only_other_records(self, name: str) -> bool:
        """Whether its `records` was edited, while no other `id` or any transform has given ids."""
        today, rows = self._configured[name], [row for row in self._rows if row.processor == name]
        if today.transform or any(
            row.transform or not row.rule.startswith(today.id) for row in rows
        ):
            return False
        return not all(row.rule.startswith(today.own) for row in rows)

    def _why_own_work_waits(self, name: str) -> str | None:
        cure = _CURE.format(name)
        own = [row for row in self._rows if row.processor == name]
        for row in own:
            if row.forgot and (edit := self._edit_since(row)):
                return (
                    f"{edit} The records that it has forgotten would come back under other ids, "
                    f"so its work waits. Put it back, or give all their new ids to {cure}. Give "
                    "none if their ids are as before."
                )
        had = {pull for row in own for pull in exact_json.loads(row.pulls)}
        for other, pull in self._moved_pulls:
            if pull in self._configured[name].pulls and pull not in had:
                return (
                    f"{name} has taken over the pull {pull}, which may list the records that "
                    f"{other} has forgotten, so its work waits. {_GIVE_IDS} {cure}."
                )
        # With its first `id` it stops going by the others' erasures.
        is_known = any(row.has_id or not self._configured[name].has_id for row in own)
        if is_known or not (other := self._forgetful_neighbour(name)):
            return None
        if not own and other not in self._configured:
            cure += f". If {name} is a new name, run `forebay rename processor {other} {name}`"
        return (
            f"{name} {'has a new `id`' if own else 'is new'}, and may take the records that "
            f"{other} has forgotten, so its work waits. {_GIVE_IDS} {cure}."
        )

    def _edit_since(self, row: Any) -> str | None:
        """What may have changed the ids that this rule gave.

        Erasure also goes by a record's own id, so that one still counts under any transform.
        """
        name, today = row.processor, self._configured[row.processor]
        if not row.rule.startswith(today.own) or today.departs_from(exact_json.loads(row.pulls)):
            return (
                f"How {name} gives its ids has changed: by its `id` or `records`, by what the URL "
                "of its fetch reads, or by the field of the id in its `schema` or a pull's `event`."
            )
        if row.transform in ("", today.transform) or self._seen(name, row.transform) == {True}:
            return None
        return (
            f"The transform of {name} may give ids, and it has changed, or so has the `map`, "
            "`schema` or pull's `event` before it."
        )

    def _seen(self, name: str, transform: str) -> set[bool]:
        """Whether this transform has kept its records' ids. Empty until it has given an output."""
        rows = (row for row in self._rows if (row.processor, row.transform) == (name, transform))
        return {row.keeps_ids for row in rows if row.keeps_ids is not None}

    def _forgetful_neighbour(self, name: str) -> str | None:
        """Another processor that has forgotten records which this new one may get."""
        rule = self._configured[name]
        for row in self._rows:
            if not (row.forgot and (other := self._configured.get(row.processor))):
                continue
            is_beside = other.source == rule.source or not set(other.to).isdisjoint(rule.to)
            if is_beside and rule.has_id:
                return str(row.processor)
        return next((row.processor for row in self._left(rule.source)), None)

    def _left(self, source: str) -> list[Any]:
        """The rows of the processors that have forgotten records of this source, and left it."""
        sources = {one.source for one in self._configured.values()}
        left = []
        for row in self._rows:
            if now := self._configured.get(row.processor):
                has_left = row.source == source != now.source
            else:  # its source may have been renamed in the same edit
                has_left = row.source == source or row.source not in sources
            if row.forgot and has_left:
                left.append(row)
        return left


def note_outputs(
    transaction: Transaction, processor: str, rule: IdRule, results: Iterable[Result]
) -> None:
    """Notes whether its transform keeps its records' ids."""
    kept = {one.id == result.id for result in results for one in result.outputs if not one.deleted}
    if kept:
        transaction.run(_NOTE_OUTPUTS, by=processor, code=rule.transform, keeps=all(kept))
