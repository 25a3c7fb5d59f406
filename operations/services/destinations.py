"""Pauses, resumes and retries a destination, and checks that one can be opened."""

import asyncio

from sqlalchemy import select

from forebay.database import Store
from operations.action_log import Outcome, recorded
from operations.config import Config
from processors.delivery.outbox import controls
from processors.tables import destinations


def set_paused(config: Config, store: Store, name: str, paused: bool) -> None:
    config.plan.destination(name)
    with recorded("pause" if paused else "resume", name) as entry:
        if paused:
            entry.outcome = Outcome.NO_EFFECT if _is_paused(store, name) else Outcome.DONE
            controls.set_paused(store, name, True)
        elif not controls.retry_now(store, name, resume=True):
            entry.outcome = Outcome.NO_EFFECT


def retry_now(config: Config, store: Store, name: str) -> bool:
    """Ends the waits that its failures have brought. False if it is paused, which it stays."""
    config.plan.destination(name)
    with recorded("retry now", name) as entry:
        if paused := _is_paused(store, name):
            entry.outcome = Outcome.REFUSED
        elif not controls.retry_now(store, name):
            entry.outcome = Outcome.NO_EFFECT
    return not paused


def _is_paused(store: Store, name: str) -> bool:
    with store.read() as transaction:
        return bool(transaction.run(select(destinations.c.paused).filter_by(name=name)).scalar())


def check_opens(config: Config, name: str) -> None:
    """Reads its secrets as the processors will, and connects to nothing."""

    async def open_and_close() -> None:
        await config.plan.open(name).close()

    if config.plan.destination(name).active:
        asyncio.run(open_and_close())
