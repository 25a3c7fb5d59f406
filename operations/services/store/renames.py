"""Renames a source, processor or destination in the store, and notices where that is wanted."""

from contextlib import ExitStack
from time import monotonic, sleep
from typing import NamedTuple

from sqlalchemy import Executable, select, union

from capture.tables import inbox, rejections, totals
from forebay.database import Store
from forebay.errors import ConfigError, ForebayError, suggest
from operations.action_log import recorded
from operations.config import Config
from operations.config.settings import check_name
from operations.maintenance import renaming
from operations.maintenance.copying import TIME_ALLOWED
from operations.services.status import spooled
from operations.services.store.names import configured
from processors.delivery.outbox import Outbox
from processors.delivery.outbox.controls import set_paused
from processors.jobs.subscriptions import catch_up
from processors.tables import destinations, processors, registrations, renames, subscriptions

_PATIENCE = 60  # seconds for which attempts in flight are waited for
_PAUSED = "Paused by `forebay rename`. If that was interrupted, resume it."


class Renamed(NamedTuple):
    in_config: bool  # whether that has the new name already
    forgotten: list[str]  # the ids that one name had forgotten, and the other has records of


def rename(config: Config, store: Store, kind: str, old: str, new: str) -> Renamed:
    _validate(config, store, kind, old, new)
    with store.read(within=TIME_ALLOWED) as transaction:
        forgotten = renaming.half_forgotten(transaction, old, new) if kind == "processor" else []
    patience = monotonic() + _PATIENCE
    with recorded("rename", f"{kind} {old}", f"to {new}"), ExitStack() as resuming:
        while busy := _rename_if_idle(config, store, kind, old, new):
            if monotonic() > patience:
                raise ForebayError(f"{', '.join(busy)} still has attempts in flight. Try again.")
            for name in (name for name, paused in busy.items() if not paused):
                resuming.callback(_resume, store)
                set_paused(store, name, True, _PAUSED)
            sleep(0.1)
    if edited := new in configured(config)[kind]:
        _catch_up(config, store)
    return Renamed(edited, forgotten)


def follow_renames(config: Config, store: Store) -> None:
    """Moves the captures that came under a source's old name since, as they do from a spool."""
    sources = config.plan.sources
    late = select(inbox).where(inbox.c.source == renames.c.old_name).exists()
    with store.read() as transaction:
        rows = transaction.run(select(renames).filter_by(kind="source").where(late)).all()
    for _, old, new, _ in rows:
        if new in sources and old not in sources:
            _rename_if_idle(config, store, "source", old, new)


def _validate(config: Config, store: Store, kind: str, old: str, new: str) -> None:
    names = configured(config)[kind]
    try:
        check_name(new)
    except ValueError as error:
        raise ConfigError(f"{new!r} cannot be a name: {error}.") from None
    if old == new:
        raise ConfigError("The two names are the same.")
    if old in names and new in names:
        raise ConfigError(
            f"{config.file.name} has both {old} and {new}, so they are two {kind}s. Remove one."
        )
    if old not in names and new not in names:
        raise ConfigError(f"{config.file.name} has no {kind} {new!r}. {suggest(new, names)}")
    queries: dict[str, Executable] = {
        "source": union(
            *(select(one.c.source) for one in (totals, inbox, rejections, subscriptions))
        ),
        "processor": select(processors.c.name),
        "destination": select(destinations.c.name),
    }
    with store.read() as transaction:
        known = set(transaction.run(queries[kind]).scalars())
    # All that a source has may be in a spool.
    if old not in known and not (kind == "source" and (old in names or spooled(config))):
        raise ConfigError(f"The store has no {kind} {old!r}. {suggest(old, known)}")


def _rename_if_idle(config: Config, store: Store, kind: str, old: str, new: str) -> dict[str, bool]:
    """Or else returns the destinations that are in the way, and whether each is paused.

    An attempt in flight would be settled under the names that it was claimed with.
    """
    with store.write(within=TIME_ALLOWED) as transaction:
        renaming.lock(transaction, kind)
        busy = {
            name: outbox.destination.paused
            for name, outbox in Outbox.lock_all(transaction).items()
            if outbox.destination.is_leased(transaction.now)
            and (kind == "processor" or (kind == "destination" and name in (old, new)))
        }
        if not busy:
            renaming.rename(transaction, config.plan, kind, old, new)
    return busy


def _resume(store: Store) -> None:
    """Those that the rename paused, whatever they are called by now."""
    with store.read() as transaction:
        held = transaction.run(select(destinations.c.name).filter_by(pause_reason=_PAUSED)).all()
    for (name,) in held:
        set_paused(store, name, False)


def _catch_up(config: Config, store: Store) -> None:
    """Gives back what went by, or was given up, between the config's edit and the rename."""
    with store.read() as transaction:
        pairs = transaction.run(select(*registrations.c["processor", "source"]).distinct()).all()
    for name, source in pairs:
        if name in config.plan.processors:
            catch_up(store, name, source)
