"""What an erasure has taken, and what else may be the same person's."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

from sqlalchemy import select

from forebay.database import Store
from forebay.errors import StoreError
from operations.config import Config
from operations.maintenance.forgetting import Erasure
from operations.maintenance.forgetting.finding import Target, processors_of
from operations.services.mentions import records_mentioning, requests_mentioning
from processors.pipeline.delete_keys import key_includes_id
from processors.tables import processors


@dataclass(frozen=True)
class Forgotten:
    erasure: Erasure
    processors: list[str]  # those in the config whose records they were
    searched: bool  # False if some copies could not be looked for
    mentions: list[str]  # rejected and unreadable requests that stay, and have one of the ids
    mentioned_by: dict[str, list[str]]  # by neighbouring processor, its records that have one
    absorbed: list[str]  # the former ids of these records, which were erased with them
    survivors: list[str]  # the ids into which these were merged
    unmerged: list[str]  # those that their events absorb, but to no effect
    moved: list[str]  # the ids that had these rows' keys earlier, and have other keys now
    kin: list[str]  # the other ids that these records have, by a transform or an earlier `id`
    writers: list[str]  # the ids of the records that went with these rows
    others: list[str]  # the other processors of their sources
    removed: list[str]  # the processors that have left the config
    with_keep: list[str]  # their processors whose `keep` may have dropped what was known of them
    wipe_error: StoreError | None = None  # the rows are gone, but their bytes may remain on disk


def describe(
    config: Config, store: Store, targets: Collection[Target], erasure: Erasure
) -> Forgotten:
    every, own = config.plan.processors, processors_of(targets)
    others, removed = _other_processors(config, own), _removed_processors(config, store, own)
    neighbours = {*others, *removed, *_sharing_destinations(config, own)}
    if by_rows := any(one.rows for one in targets):
        neighbours |= own - every.keys()  # whose records can no longer be told by their keys
    return Forgotten(
        erasure,
        processors=[str(one.processor) for one in targets if one.processor in every],
        searched=all(one.searched for one in targets),
        mentions=_mentions(config, store, targets),
        mentioned_by=_mentioned_by(config, store, targets, neighbours),
        absorbed=sorted({id for one in targets for id in one.merged.absorbed}),
        survivors=sorted({id for one in targets for id in one.merged.survivors}),
        unmerged=sorted({id for one in targets for id in one.unmerged}),
        moved=sorted({id for one in targets for id in one.moved}),
        kin=sorted({id for one in targets for id in one.kin}),
        writers=sorted({id for one in targets for id in one.ids}) if by_rows else [],
        others=others,
        removed=removed,
        with_keep=[name for name, one in every.items() if one.keep and name in own],
    )


def _other_processors(config: Config, own: Collection[str]) -> list[str]:
    every = config.plan.processors
    sources = {one.source for name, one in every.items() if name in own}
    return [name for name, one in every.items() if one.source in sources and name not in own]


def _removed_processors(config: Config, store: Store, own: Collection[str]) -> list[str]:
    """Those that the store has and the config lacks, whatever their source was."""
    with store.read() as transaction:
        stored = transaction.run(select(processors.c.name)).scalars()
        return sorted(set(stored).difference(config.plan.processors, own))


def _mentions(config: Config, store: Store, targets: Collection[Target]) -> list[str]:
    found, search = set[str](), partial(requests_mentioning, config.plan, store)
    for target in targets:
        if target.processor and target.processor in config.plan.processors:
            found.update(search(target.processor, target.ids, are_keys=False))
        if target.rows:
            table, keys = target.rows
            for name, settings in config.plan.processors.items():
                if table in settings.to and not key_includes_id(target.tables[table], settings):
                    found.update(search(name, keys, are_keys=True))
    return sorted(found.difference(*(target.captures for target in targets)))


def _mentioned_by(
    config: Config, store: Store, targets: Collection[Target], neighbours: Collection[str]
) -> dict[str, list[str]]:
    ids = {id for target in targets for id in (*target.ids, *(target.rows or ("", ()))[1])}
    found = {name: list(records_mentioning(store, name, ids)) for name in neighbours if ids}
    return {name: some for name, some in sorted(found.items()) if some}


def _sharing_destinations(config: Config, own: Collection[str]) -> list[str]:
    every = config.plan.processors
    to = {name for one in own if one in every for name in every[one].to}
    return [name for name, one in every.items() if name not in own and to.intersection(one.to)]
