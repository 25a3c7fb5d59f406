"""Audits the store, retires what has left the config, and erases captures and records."""

from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from forebay.database import Store
from forebay.errors import StoreError
from operations.action_log import recorded
from operations.config import Config
from operations.maintenance import audit as auditing
from operations.maintenance import forgetting
from operations.services.status import spooled
from operations.wording import counted
from processors import retirement


@dataclass(frozen=True)
class Forgotten:
    erasure: forgetting.Erasure
    searched: bool  # False if filtered, duplicate and unprocessed copies could not be looked for
    wipe_error: StoreError | None  # the rows are gone, but their bytes may remain on disk


def audit(config: Config, store: Store) -> dict[str, Any]:
    """The document that `forebay audit --json` prints."""
    return {"spooled": spooled(config), **auditing.audit(store)}


def retire(config: Config, store: Store, name: str) -> int:
    """Discards a removed processor's or destination's waiting work, and returns the amount."""
    with recorded("retire", name) as entry:
        count = retirement.retire(store, config.plan, name)
        entry.detail = counted(count, "waiting item")
    return count


def forget(
    config: Config,
    store: Store,
    ids: Collection[str],
    *,
    processor: str | None,
    force: bool,
    dry_run: bool,
) -> Forgotten:
    """`ids` are of captures, or with a `processor` of its records."""
    if processor:
        found = forgetting.find_records(config, store, processor, ids)
    else:
        found = forgetting.find_captures(store, ids)
    amount = counted(len(ids), "record" if processor else "capture")
    with nullcontext() if dry_run else recorded("forget", processor or "", amount):
        erasure = forgetting.forget(store, found, force=force, dry_run=dry_run)
    try:
        if not dry_run:
            forgetting.wipe_files(config, store)
    except StoreError as error:  # the operator still needs to know where copies were delivered
        return Forgotten(erasure, found.searched, error)
    return Forgotten(erasure, found.searched, None)
