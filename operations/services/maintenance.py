"""Audits the store, retires what has left the config, erases and prunes."""

import logging
from collections import defaultdict
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from sqlalchemy import select

from forebay.database import Store
from forebay.errors import ConfigError, ForebayError, StoreError
from operations.action_log import recorded
from operations.config import Config
from operations.maintenance import audit as auditing
from operations.maintenance import forgetting, retention
from operations.maintenance.forgetting import Choices as Choices
from operations.maintenance.forgetting import blocks, finding
from operations.maintenance.forgetting.arrivals import absorbed_by_erased, erase_arrivals
from operations.maintenance.forgetting.rows import find_rows
from operations.maintenance.keeping import prune_ids
from operations.services.forgotten import Forgotten, describe
from operations.services.status import spooled
from operations.services.store.names import configured
from operations.wording import counted
from processors import retirement
from processors.jobs.former_names import free_former_names, refuse_former_names
from processors.tables import processors

log = logging.getLogger(__name__)


def audit(config: Config, store: Store) -> dict[str, Any]:
    """The document that `forebay audit --json` prints."""
    return {"spooled": spooled(config), **auditing.audit(store)}


def retire(config: Config, store: Store, name: str) -> int:
    """Discards the waiting work of whatever had this name and was removed. Returns the amount."""
    with recorded("retire", name) as entry:
        count = retirement.retire(store, config.plan, name)
        entry.detail = counted(count, "waiting item")
    return count


def forget(
    config: Config,
    store: Store,
    ids: Collection[str],
    choices: Choices,
    *,
    processor: str | None = None,
    destination: str | None = None,
) -> Forgotten:
    """`ids` are of captures, of a `processor`'s records, or the keys of a `destination`'s rows."""
    if processor and destination:
        raise ConfigError("Give a processor for records' ids, or a destination for keys, not both.")
    if choices.block and not processor:
        raise ConfigError("Only records' ids can be blocked. Name their processor.")
    if choices.delete and not (processor or destination):
        raise ConfigError(
            "Only records and rows can be deleted. Name a processor or a destination."
        )
    _refuse_half_done_renames(config, store)
    if processor:
        if choices.delete or choices.block:
            _check_ids_are_known(config, store, processor)
        found = [finding.find_records(config, store, processor, ids, unseen=choices.block)]
    elif destination:
        found = find_rows(config, store, destination, ids)
    else:
        found = [finding.find_captures(config, store, ids)]
    amount = counted(len(ids), "record" if processor else "row" if destination else "capture")
    detail = ", ".join([amount, *["delete"] * choices.delete, *["block"] * choices.block])
    subject = processor or destination or ""
    with nullcontext() if choices.dry_run else recorded("forget", subject, detail):
        erasure = forgetting.forget(config, store, found, choices)
    done = describe(config, store, found, erasure)
    try:
        if not choices.dry_run:
            forgetting.wipe_traces(config, store)
    except StoreError as error:  # the operator still needs to know where copies were delivered
        return replace(done, wipe_error=error)
    return done


def _check_ids_are_known(config: Config, store: Store, processor: str) -> None:
    """A delete or a block needs the processor's config, and its `id`."""
    if processor not in config.plan.processors:
        with store.read() as transaction:
            is_stored = transaction.run(select(processors).filter_by(name=processor)).first()
        if is_stored:
            raise ConfigError(
                f"{processor} has left the config, so it can neither delete nor block. Forget its "
                "records without those options, or their rows with --destination."
            )
    settings = config.plan.processor(processor)
    if not (settings.id or settings.transform):
        raise ConfigError(f"{processor} has no `id`. Forget a row by its table and key instead.")


def _refuse_half_done_renames(config: Config, store: Store) -> None:
    """The store would find nothing under the config's name, and note a block under it in vain."""
    names = configured(config)
    with store.write(commit=False) as transaction:
        free_former_names(transaction, names)
        try:
            refuse_former_names(transaction, names)
        except StoreError as error:  # which a worker waits out, but a command cannot
            raise ConfigError(str(error)) from None


def unblock(config: Config, store: Store, ids: Collection[str], processor: str | None) -> None:
    if not processor:
        raise ConfigError("Only records' ids can be unblocked. Name their processor.")
    config.plan.processor(processor)
    _refuse_half_done_renames(config, store)
    with recorded("unblock", processor, counted(len(ids), "record")):
        blocks.unblock(config, store, processor, ids)


def carry_over(config: Config, store: Store, ids: Collection[str], processor: str) -> None:
    config.plan.processor(processor)
    if ids:
        _check_ids_are_known(config, store, processor)
    _refuse_half_done_renames(config, store)
    with recorded("carry over", processor, counted(len(ids), "record")):
        blocks.carry_over(config, store, processor, ids)


def prune(config: Config, store: Store) -> bool:
    """One batch of all that is erased or pruned in the background. True if there may be more."""
    _forget_absorbed(config, store)
    erase_arrivals(config.plan, store)
    return retention.prune(store, config.settings.retention) or prune_ids(config.plan, store)


def _forget_absorbed(config: Config, store: Store) -> None:
    by_processor = defaultdict(set)
    for one in absorbed_by_erased(store):
        if one.is_deleted:
            by_processor[one.processor].add(one.id)
    for processor, ids in by_processor.items():
        _forget_each(config, store, processor, sorted(ids))


def _forget_each(config: Config, store: Store, processor: str, ids: list[str]) -> None:
    """Together if it can, since each erasure rewrites a SQLite store."""
    try:
        _refuse_half_done_renames(config, store)
        found = finding.find_records(config, store, processor, ids)
        with recorded("forget", processor, counted(len(ids), "record")):
            forgetting.forget(config, store, [found], Choices())
    except StoreError:
        raise
    except ForebayError as error:
        if half := len(ids) // 2:
            _forget_each(config, store, processor, ids[:half])
            _forget_each(config, store, processor, ids[half:])
        else:
            log.warning("An id that a forgotten record has absorbed stays for now. %s", error)
    else:
        forgetting.wipe_traces(config, store)
