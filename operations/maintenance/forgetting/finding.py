"""Works out all that holds what is to be forgotten."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import filterfalse, islice

from sqlalchemy import exists, select, union

from capture.tables import captures, pages, rejections
from forebay.bulk import among
from forebay.database import Store, Transaction
from forebay.errors import ConfigError, ForebayError
from forebay.exact_json import Json
from operations.config import Config
from operations.maintenance.forgetting.history import History, history_in
from operations.maintenance.forgetting.pages import Items, items_at, unprocessed
from operations.maintenance.forgetting.reading import (
    Found,
    is_last_fetched_by,
    needs_fetch,
    readers_of,
    records_in,
    replies_in,
)
from operations.maintenance.forgetting.transforms import hiding_own_ids, listed_by_transform
from processors.delivery.bundles import deliveries_of
from processors.destinations.sql import SqlDestination, as_table
from processors.jobs.id_rules import IdRules
from processors.jobs.readings import given_earlier
from processors.plan import Plan
from processors.rank import Version, compare
from processors.state.erased import Erased, is_catching_up
from processors.state.merges import Merged, merged_with, survivors_of
from processors.state.sightings import items_of, of_captures, pages_with
from processors.tables import (
    Outcome,
    bundles,
    deliveries,
    entries,
    jobs,
    processors,
    records,
)

_AT_ONCE = 20  # captures
_RECORDS_AT_ONCE = 1000

Place = tuple[str, int]  # a capture's id, and a position in it
Writers = dict[str, set[str]]  # records' ids, by processor


@dataclass
class Target:
    captures: set[str]  # those that go whole
    processor: str | None = None  # set if it is records that are forgotten
    ids: Collection[str] = ()
    merged: Merged = field(default_factory=Merged)
    items: dict[str, Items] = field(default_factory=dict)  # by page, those that leave it
    unsplit: set[str] = field(default_factory=set)  # pages whose items cannot be told apart
    # By page, the places of the items that have these ids by today's config.
    listed: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    unnamed: set[Place] = field(default_factory=set)  # their positions where no id is noted
    searched: bool = True  # False if such places, or a row's pruned records, may be missed
    # By processor and id, its records as they came, by which the same events are known again.
    # The id is empty for those that gave none.
    traces: dict[tuple[str, str], list[Json]] = field(default_factory=lambda: defaultdict(list))
    versions: dict[str, Version | None] = field(default_factory=dict)  # by id, its highest
    # The URLs that gave these ids, each with its id, or None if it has since given another.
    urls: dict[str, str | None] = field(default_factory=dict)
    history: History = field(default_factory=History)  # of all records in the captures that go
    unmerged: Collection[str] = ()  # ids that they name in `replaces`, where that is not in effect
    kin: Collection[str] = ()  # the other ids that their records have, by a transform or an edit
    tables: Mapping[str, SqlDestination] = field(default_factory=dict)  # the config's, by name
    # If it goes by a table's keys: that table, and for each key the records that have written it.
    rows: tuple[str, Mapping[str, Writers]] | None = None
    moved: Collection[str] = ()  # ids that had those keys before another record, and that stay


def processors_of(targets: Collection[Target]) -> set[str]:
    """Those whose records or rows are forgotten."""
    of_rows = (name for one in targets if one.rows for by in one.rows[1].values() for name in by)
    return {*of_rows, *(one.processor for one in targets if one.processor)}


def find_captures(config: Config, store: Store, ids: Collection[str]) -> Target:
    """A rejected request's id will do too."""
    known = union(*(select(t.c.id).where(among(t.c.id, "ids")) for t in (captures, rejections)))
    with store.read() as transaction:
        found = set(transaction.run(known, ids=ids).scalars())
        named = _ids_at(transaction, found)
        readers = readers_of(transaction, found)
    if missing := set(ids) - found:
        raise ForebayError(
            f"There is no capture {min(missing)!r}. For a record's id, add --processor NAME. "
            "For a dead letter, give its capture's id, which `forebay dead` lists."
        )
    target = Target(found)
    for name in readers & config.plan.processors.keys():
        with suppress(ConfigError):
            for one in records_in(config.plan, store, name, found):
                for id in named[name].get(one[:2], [""] if one.record else []):
                    target.traces[name, id].append(one.record)
    return target


def find_records(
    config: Config, store: Store, processor: str, ids: Collection[str], *, unseen: bool = False
) -> Target:
    """With `unseen`, an id need not have come yet. Nor need it if ids may have been lost."""
    with store.read() as transaction:
        may_be_lost = may_have_lost_ids(transaction, config, processor)
        listed = listed_by_transform(transaction, config.plan, processor, ids)
        ids = list(dict.fromkeys([*ids, *listed]))
        merged = merged_with(transaction, processor, ids)
        if not (erased := Erased(transaction, processor)).is_empty():
            blocked = {id for id, row in erased.find(merged.survivors).items() if row.blocked}
            merged = merged._replace(
                survivors=[*filterfalse(blocked.__contains__, merged.survivors)]
            )
    ids = [*ids, *merged.absorbed]
    places = union(
        *(
            select(id, table.c.capture_id).where(among(id, "ids"), table.c.processor == processor)
            for table, id in (
                (entries, entries.c.record_id),
                (deliveries, deliveries.c.record_id),  # reprocessing may have changed its entry
            )
        )
    )
    with store.read(within=3600) as transaction:
        rows = [tuple(row) for row in transaction.run(places, ids=ids)]
        rows += _in_bundles(transaction, processor, ids)
        worked_on = {capture_id for _, capture_id in rows}
        earlier = list(given_earlier(transaction, processor, set(ids)))
        rows += [(id, capture_id) for capture_id, _, id in earlier]
        is_stored = transaction.run(select(processors).filter_by(name=processor)).first()
        held = select(records.c.id, records.c.capture_id).filter_by(processor=processor)
        rows += map(tuple, transaction.run(held.where(among(records.c.id, "ids")), ids=ids))
        rows += pages_with(transaction, ids, processor)
    target = Target(
        {capture_id for _, capture_id in rows}, processor, ids, tables=tables_of(config)
    )
    target.merged = merged
    try:
        rows += _read_captures(config.plan, store, target, processor)
    except ConfigError:  # the processor has left the config, or cannot be loaded
        target.searched = False
    if not unseen and (missing := set(ids) - {*listed.values(), *(id for id, _ in rows)}):
        if not is_stored:
            config.plan.processor(processor)
        if not may_be_lost:
            raise ForebayError(
                f"{processor} has no record {min(missing)!r}. See `forebay records {processor}`."
                + " To keep it from coming, add --block." * (processor in config.plan.processors)
            )
    _find_items(config.plan, store, target, processor, worked_on, earlier)
    target.history = history_in(config.plan, store, target.captures)
    named = {one for id in ids for one in target.history.absorbed.get((processor, id), ())}
    with store.read() as transaction:
        survivors = survivors_of(transaction, processor, named)
    target.unmerged = {id for id in named.difference(ids) if not survivors.get(id)}
    return target


def may_have_lost_ids(transaction: Transaction, config: Config, processor: str) -> bool:
    """By its `keep`, or by a restore."""
    settings = config.plan.processors.get(processor)
    return bool(settings and settings.keep) or is_catching_up(transaction)


def tables_of(config: Config) -> dict[str, SqlDestination]:
    every = config.plan.destinations.items()
    return {name: table for name, one in every if (table := as_table(one))}


def _read_captures(plan: Plan, store: Store, target: Target, name: str) -> list[tuple[str, str]]:
    """Adds what only the bodies tell. Returns each further id that it finds, with its capture."""
    settings, more, own_ids = plan.processor(name), [], {}
    with store.read(within=3600) as transaction:
        named = _ids_at(transaction, target.captures, unchanged=True)[name]
        unnamed = _with_unnamed(transaction, name, settings.source)
        hidden = hiding_own_ids(transaction, plan, name, target.ids)
        # An event that would have fetched the same URL is taken to be of the same record.
        kept = replies_in(transaction, name, target.captures) if needs_fetch(plan, name) else {}
    # After an edit of the URL no reply is kept for it, so those that gave these ids must tell.
    own = records_in(plan, store, name, target.captures, kept) if kept else ()
    by_url = {
        one.url: id
        for one in own
        for id in named.get(one[:2], ())
        if one.url and not one.id and id in target.ids
    }
    every = records_in(plan, store, name, {*target.captures, *unnamed, *hidden}, kept)
    whole_urls = {}
    for one in _named_by_url(store, name, target.ids, every, by_url):
        noted = {id for id in named.get(one[:2], ()) if id in target.ids}
        if not noted and one.id and one.id in target.ids:
            more.append((one.id, one.capture_id))
            target.captures.add(one.capture_id)
            target.unnamed.add(one[:2])
            noted.add(one.id)
        for id in noted:
            target.traces[name, id].append(one.record)
            if one.url:
                target.urls[one.url], whole_urls[one.url] = id, one.fetches or ""
            if compare(one.version, target.versions.get(id)) > 0:  # even a dead letter's
                target.versions[id] = one.version
        if one.item is not None and one.id in target.ids:
            target.listed[one.capture_id].add(one.item)
        if noted:
            own_ids[one[:2]] = one.id if settings.id else None
    with store.read(within=3600) as transaction:
        # An edit of `records` puts other records at a position, and gives none another id.
        are_shifted = IdRules(transaction, plan.id_rules).has_only_other_records(name)
        kin = set() if are_shifted else _other_ids(transaction, name, own_ids)
        merged = survivors_of(transaction, name, kin)  # those are named as merges
    target.kin = kin.difference(target.ids, merged, target.merged.survivors)
    for url, whole in whole_urls.items():
        if not is_last_fetched_by(plan, name, kept, whole, target.captures):
            target.urls[url] = None
    return more


def _find_items(
    plan: Plan,
    store: Store,
    target: Target,
    name: str,
    worked_on: Collection[str],
    earlier: Collection[tuple[str, int, str]],
) -> None:
    """Leaves among its captures only the pages that cannot lose just their items.

    `earlier` are as `given_earlier` finds them.
    """
    listing = select(pages.c.capture_id, pages.c.kind).where(among(pages.c.capture_id, "ids"))
    with store.read(within=3600) as transaction:
        kinds = dict(transaction.run(listing, ids=target.captures).all())
        named = _ids_at(transaction, kinds, unchanged=True)[name]
        waiting = unprocessed(transaction, kinds)
    positions, unlisted = defaultdict(set), defaultdict(list)
    for (page, position), ids in named.items():
        if any(id in target.ids for id in ids):
            positions[page].add(position)
    for page, position, id in earlier:
        unlisted[page].append((name, position, id))
    for page, kind in kinds.items():
        if kind == "deletes":  # which holds only ids
            target.captures.remove(page)
            continue
        own, places = {name: positions[page]}, target.listed[page]
        items = items_at(plan, store, page, own, unlisted=unlisted[page], places=places)
        if items and not (items.counts or page in worked_on):
            target.captures.remove(page)  # its item was erased before, and left only its id
        elif not (items and (items.counts or unlisted[page])):
            target.unsplit.add(page)
        elif page not in waiting:
            target.captures.remove(page)
            target.items[page] = items


def _other_ids(
    transaction: Transaction, processor: str, own_ids: Mapping[Place, str | None]
) -> set[str]:
    """All that the records at these places have, also by an `id` that has since been edited."""
    capture_ids = {capture_id for capture_id, _ in own_ids}
    named = _ids_at(transaction, capture_ids, unchanged=True)[processor]
    given = {id for place in own_ids for id in named[place]}
    live = select(*records.c["capture_id", "position", "id"]).filter_by(processor=processor)
    live = live.where(records.c.data.is_not(None), ~records.c.anonymous)
    rows = transaction.run(live.where(among(records.c.capture_id, "ids")), ids=capture_ids)
    found = {id for capture_id, position, id in rows if (capture_id, position) in own_ids}
    found.update(row.id for row in transaction.lookup(live, records.c.id, given))
    return found.union(filter(None, own_ids.values()))


def _named_by_url(
    store: Store,
    processor: str,
    ids: Collection[str],
    found: Iterator[Found],
    known: Mapping[str, str],
) -> Iterator[Found]:
    """Gives records their ids where an earlier erasure has taken the reply that would tell."""
    while some := list(islice(found, _RECORDS_AT_ONCE)):
        named = {}
        if urls := {one.url for one in some if one.url and not one.id}:
            with store.read() as transaction:
                if not (erased := Erased(transaction, processor)).is_empty():
                    by_digest = {erased.digest(id): id for id in ids}
                    links = erased.links_of(urls).items()
                    named = {url: by_digest.get(link.digest) for url, link in links}
        for one in some:
            yield one._replace(id=one.id or named.get(one.url or "") or known.get(one.url or ""))


def _ids_at(
    transaction: Transaction, capture_ids: Collection[str], *, unchanged: bool = False
) -> dict[str, dict[Place, set[str]]]:
    """By processor and place, the ids that are noted there."""
    found: dict[str, dict[Place, set[str]]] = defaultdict(lambda: defaultdict(set))
    noted = select(*entries.c["processor", "capture_id", "position", "record_id"])
    noted = noted.where(among(entries.c.capture_id, "ids"), entries.c.record_id.is_not(None))
    for processor, capture_id, position, id in transaction.run(noted, ids=capture_ids):
        found[processor][capture_id, position].add(id)
    for page in of_captures(transaction, capture_ids) if unchanged else ():
        for item in items_of(page._mapping["items"]):
            found[page.processor][page.capture_id, item.position].add(item.id)
    return found


def _in_bundles(
    transaction: Transaction, processor: str, ids: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Only a capture that was run again can have a delivery whose id none of its entries has."""
    its_bundle = (bundles.c.capture_id == jobs.c.capture_id) & (bundles.c.processor == processor)
    reruns = select(jobs.c.capture_id).filter_by(processor=processor).where(jobs.c.generation > 1)
    capture_ids = transaction.run(reruns.where(exists().where(its_bundle))).scalars().all()
    for at in range(0, len(capture_ids), _AT_ONCE):
        for delivery in deliveries_of(transaction, capture_ids[at : at + _AT_ONCE], processor):
            if delivery.record_id in ids:
                yield delivery.record_id, delivery.capture_id


def _with_unnamed(transaction: Transaction, name: str, source: str) -> Collection[str]:
    """The captures with records that were filtered, duplicate or dead, or never run."""
    named = select(jobs.c.capture_id).where(
        jobs.c.capture_id == captures.c.id, jobs.c.processor == name, jobs.c.generation > 0
    )
    never_run = select(captures.c.id).filter_by(source=source).where(~named.exists())
    gave_none = entries.c.outcome.not_in((Outcome.ROUTED, Outcome.KEPT))
    others = select(entries.c.capture_id).filter_by(processor=name).where(gave_none)
    return transaction.run(union(never_run, others)).scalars().all()
