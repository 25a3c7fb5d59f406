"""What is known of a table beyond its state: what is held, and when the source was last read."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import bindparam, exists, func, select

from forebay.bulk import unindexed
from forebay.clock import instant
from forebay.database import Store, Transaction
from operations.advice import advice
from operations.conditions import (
    behind_text,
    drift_text,
    left_rows_text,
    older_text,
    unaccounted_text,
)
from operations.config import Config
from operations.maintenance.verifications import last_results
from operations.services.drift import mapped_drift
from operations.services.pulls.held import held_for, waiting_by_pull
from operations.services.pulls.standing import pull_standing
from operations.services.status import rows_left
from operations.wording import counted
from processors.results import HELD_DELETES, Reason
from processors.state.merging import Kind
from processors.tables import (
    DEAD_DELIVERY,
    DEAD_RECORD,
    deliveries,
    destinations,
    entries,
    layers,
    processors,
    pulls,
    registrations,
    sightings,
)

_LETTERS = {
    Reason.NOT_FOUND: "The processor {} holds {}, since so many fetches found nothing.",
    Reason.UNPROVEN: "The processor {} holds {}, since the API's 404 may be false.",
    Reason.DRIFT: "The processor {} holds {}, since a mapped field is gone.",
    Reason.MERGED: "The processor {} holds {}, which the list has and also says were merged.",
    Reason.ERASED: "The processor {} holds {}, which may bring back what was erased.",
    Reason.SAME_KEY: "The processor {} holds {}, with the key of a row that was erased.",
    Reason.OTHER_IDS: "The processor {} holds {}, made along with what was erased.",
    Reason.MIXED: "The processor {} holds {}, whose requests hold what was erased.",
}
_DEAD_RECORDS = select(entries.c.processor, entries.c.reason, func.count()).where(DEAD_RECORD)
_DEAD_RECORDS = _DEAD_RECORDS.group_by("processor", "reason")
# Any other dead delivery is in its row's state, so comparing the table finds it.
_WITHOUT_ROW = select(func.count()).where(
    DEAD_DELIVERY, deliveries.c.destination == bindparam("name"), unindexed(deliveries.c.key) == ""
)


@dataclass(frozen=True)
class AgainstSource:
    held: list[str] = field(default_factory=list)  # each a sentence
    compared_at: str | None = None  # the oldest of its processors' last full reads
    remarks: list[str] = field(default_factory=list)


class _Read(NamedTuple):
    began: float
    pull: str


def against_source(config: Config, store: Store, name: str) -> AgainstSource:
    writers = sorted(one for one, settings in config.plan.processors.items() if name in settings.to)
    with store.read() as transaction:
        reads = {one: _full_reads(transaction, config, one) for one in writers}
        held = _held(transaction, config, name, writers)
        waiting = waiting_by_pull(transaction)
        dead = Counter[str]()
        for processor, reason, count in transaction.run(_DEAD_RECORDS):
            dead[processor] += count * (reason not in _LETTERS)
        remarks = [
            f"The processor {processor} has left the config, and was the last to write "
            f"{counted(count, 'row')}, which no pull deletes. If it has a new name, run "
            f"`forebay rename processor {processor} NEW`."
            for processor, count in _rows_of_removed(transaction, config, name)
        ]
    for processor, some in reads.items():
        whose = f"The records of {processor}" if writers[1:] else "Its records"
        remarks += [_remark(config, whose, read) for read in some]
        if not some:
            remarks.append(f"{whose} have never been compared with the source. A pull does that.")
        if dead[processor]:
            letters = counted(dead[processor], "dead record")
            remarks.append(f"The processor {processor} has {letters}, whose rows may differ.")
    sources = {config.plan.processors[one].source for one in writers}
    for pull, count in sorted(waiting.items()):
        if pull in config.plan.pulls and config.plan.pulls[pull].source in sources:
            missed = f"The pull {pull} no longer lists {counted(count, 'id')}"
            remarks.append(
                f"{missed}, to go once the other lists miss them too, and this one again."
            )
    times = [max(read.began for read in some) for some in reads.values() if some]
    compared_at = instant(min(times)) if times and len(times) == len(writers) else None
    return AgainstSource(held, compared_at, remarks)


def _held(transaction: Transaction, config: Config, name: str, writers: list[str]) -> list[str]:
    held = [
        f"The pull {pull} holds {counted(count, 'delete')}. "
        + advice(f"See `forebay pull {pull} --held`.", console="Review them under Pulls.")
        for pull, count in sorted(held_for(transaction, writers).items())
        if pull in config.plan.pulls
    ]
    see = advice("See `forebay dead`.", console="See Dead letters.")
    for processor, reason, count in transaction.run(_DEAD_RECORDS):
        if processor in writers and reason in _LETTERS:
            noun = "delete" if reason in HELD_DELETES else "record"
            held.append(f"{_LETTERS[reason].format(processor, counted(count, noun))} {see}")
    if count := transaction.run(_WITHOUT_ROW, name=name).scalar_one():
        held.append(f"{name} holds {counted(count, 'output')}, which no row has taken in. {see}")
    for pull, one in pull_standing(transaction, config).items():
        held += [older_text(pull)] if set(one["older_in"]).intersection(writers) else []
    drift = mapped_drift(transaction, config)
    held += [drift_text(one, drift[one]) for one in writers if drift.get(one)]
    if left := rows_left(transaction, config).get(name):
        held.append(left_rows_text(name, left))
    last = last_results(transaction).get(name, {})
    for key, text_of in (("unaccounted", unaccounted_text), ("behind", behind_text)):
        held += [text_of(name, last[key])] if last.get(key) else []
    return held


def _rows_of_removed(transaction: Transaction, config: Config, name: str) -> list[tuple[str, int]]:
    """By processor that has left the config, the live rows that it was the last to write."""
    on_no_host = select(processors.c.name).except_(select(registrations.c.processor))
    stored = transaction.run(on_no_host).scalars()
    if not (removed := set(stored).difference(config.plan.processors)):
        return []
    target = select(destinations.c.target).filter_by(name=name).scalar_subquery()
    counts = select(layers.c.processor, func.count()).filter_by(slot=0, kind=Kind.UPSERT)
    counts = counts.where(layers.c.target == target, unindexed(layers.c.processor).in_(removed))
    return sorted((by, count) for by, count in transaction.run(counts.group_by("processor")))


def _full_reads(transaction: Transaction, config: Config, processor: str) -> list[_Read]:
    """The latest of each pull that has given it records."""
    reads = []
    complete = select(pulls).where(pulls.c.full_read_at.is_not(None)).order_by(pulls.c.name)
    for pull in transaction.run(complete).all():
        gave = exists().where(
            sightings.c.processor == processor,
            sightings.c.pull == pull.name,
            sightings.c.ids != "[]",
        )
        if pull.name in config.plan.pulls and transaction.run(select(gave)).scalar():
            reads.append(_Read(pull.full_read_at, pull.name))
    return reads


def _remark(config: Config, whose: str, read: _Read) -> str:
    but = "" if config.plan.pulls[read.pull].deletes else ", which deletes nothing"
    when = f"{instant(read.began)[:19]}Z, by the pull {read.pull}{but}"
    return f"{whose} were last compared with the source at {when}."
