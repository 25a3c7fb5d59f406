"""Stops a processor where an edit of the config would let forgotten records come back.

Erasures are noted under a processor's name, and by the ids that its `id` gave then.
"""

from typing import Any

from sqlalchemy import bindparam, select, update

from forebay.database import Transaction
from forebay.errors import ConfigError
from forebay.exact_json import digest
from processors.pipeline.pipeline import Pipeline
from processors.settings import ProcessorSettings
from processors.tables import processors, subscriptions

_WITH_ERASURES = select(processors.c.name).where(
    processors.c.forgot_by.is_not(None),
    processors.c.name.in_(select(subscriptions.c.processor).filter_by(source=bindparam("of"))),
)


def note_id_rule(
    transaction: Transaction, name: str, settings: ProcessorSettings, *, is_block: bool
) -> None:
    """Only a block accepts an edited `id`, so that somebody else's erasure ends no wait."""
    note = update(processors).filter_by(name=name).values(forgot_by=digest(list(settings.id)))
    transaction.run(note if is_block else note.filter_by(forgot_by=None))


def refuse_lifted_erasures(transaction: Transaction, pipeline: Pipeline, row: Any) -> None:
    """`row` is the processor's."""
    name, settings = pipeline.name, pipeline.settings
    if row.forgot_by not in (None, digest(list(settings.id))):
        raise ConfigError(
            f"processors.{name}.id has changed since it forgot records, which would come back, "
            "so its work waits. Put it back, or give all their new ids to one "
            f"`forebay forget --processor {name} --block`."
        )
    if row.forgot_by or row.last_run_at:
        return
    for old in transaction.run(_WITH_ERASURES, of=settings.source).scalars():
        if old not in pipeline.configured:
            raise ConfigError(
                f"{name} is new, and would take the records that {old} has forgotten, so its work "
                f"waits. If they are the same, run `forebay rename processor {old} {name}`. "
                f"Otherwise block those ids in {name} too, or run `forebay retire {old}`."
            )
