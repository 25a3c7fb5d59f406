"""Asks the running workers to run a pull."""

from sqlalchemy import update

from forebay.database import Store
from forebay.errors import ForebayError
from operations.action_log import recorded
from operations.config import Config
from operations.services.processes import live_processes
from processors.pulls.puller import request_pull
from processors.tables import pulls


def run_now(config: Config, store: Store, name: str) -> bool:
    """Returns False if no worker is running."""
    config.plan.pull(name)
    with recorded("pull", name):
        return _request(store, name)


def confirm_deletes(config: Config, store: Store, name: str, count: int) -> bool:
    """Runs it again, and lets up to `count` deletes go: the number that the caller saw held."""
    config.plan.pull(name)
    held = update(pulls).filter_by(name=name, held_deletes=count).where(pulls.c.held_deletes > 0)
    with recorded("confirm deletes", name, f"{count:,}"):
        with store.write() as transaction:
            if not transaction.run(held.values(confirmed_deletes=count)).rowcount:
                raise ForebayError(f"The pull {name} does not hold {count:,} deletes. Look again.")
        return _request(store, name)


def _request(store: Store, name: str) -> bool:
    request_pull(store, name)
    with store.read() as transaction:
        return any(one["role"] == "processors" for one in live_processes(transaction))
