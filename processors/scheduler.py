"""Starts each processor's run when it is due. The due times are in the store, for all hosts."""

import logging
import threading
import time
from typing import Any

from sqlalchemy import bindparam, exists, select, update

from capture.tables import inbox
from forebay.database import Store
from forebay.errors import ForebayError, StoreError
from processors.jobs.queue import IS_NEW
from processors.jobs.runner import Runner
from processors.tables import jobs, processors, registrations
from processors.worker import Worker

log = logging.getLogger(__name__)

_OF_PROCESSOR = jobs.c.processor == processors.c.name
_STANDING = (
    select(
        processors,
        exists().where(_OF_PROCESSOR, jobs.c.retry_at <= bindparam("now")).label("retries"),
        (
            exists().where(inbox.c.source == registrations.c.source)
            | exists().where(_OF_PROCESSOR, IS_NEW)
        ).label("captures"),
    )
    .join(registrations, registrations.c.processor == processors.c.name)
    .where(registrations.c.host == bindparam("host"))
)
_REGISTER_EVERY = 3600


class Scheduler:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self._runs: dict[str, threading.Thread] = {}
        self._registered_at: float | None = None

    def tick(self) -> None:
        """Hands each due run to a thread of its own."""
        if self._registered_at is None or time.monotonic() - self._registered_at > _REGISTER_EVERY:
            self.worker.register()
            if self._registered_at is None:
                self.worker.start_dispatchers()
            self._registered_at = time.monotonic()
        idle = {name for name in self.worker.runners if not self._is_running(name)}
        for runner in self.due() if idle else []:
            if runner.name in idle:
                run = threading.Thread(
                    target=self._run, args=[runner], name=runner.name, daemon=True
                )
                self._runs[runner.name] = run
                run.start()

    def due(self) -> list[Runner]:
        with self.worker.store.read(within=5) as transaction:
            now = transaction.now
            rows = transaction.run(_STANDING, host=self.worker.plan.host, now=now).all()
        runners = self.worker.runners
        return [
            runners[r.name] for r in rows if r.name in runners and _is_due(runners[r.name], r, now)
        ]

    def close(self) -> None:
        """Lets each run commit the captures it has finished."""
        self.worker.stopping.set()
        for run in self._runs.values():
            run.join()
        self.worker.close()

    def _is_running(self, name: str) -> bool:
        return name in self._runs and self._runs[name].is_alive()

    def _run(self, runner: Runner) -> None:
        try:
            runner.run()
        except Exception as error:
            foreseen = isinstance(error, ForebayError)
            log.warning("The run of %s stopped. %s", runner.name, error, exc_info=not foreseen)
            self.worker.stopping.wait(1 if isinstance(error, StoreError) or not foreseen else 10)


def _is_due(runner: Runner, row: Any, now: float) -> bool:
    if row.lease not in (None, runner.token) and row.lease_until >= now:
        return False
    scheduled = row.next_run_at is not None and row.next_run_at <= now
    return bool(scheduled or row.retries or (row.captures and runner.schedule.continuous))


def request_run(store: Store, name: str) -> None:
    """Makes a run due now, whatever the schedule, for whichever host takes it."""
    with store.write() as transaction:
        transaction.run(update(processors).filter_by(name=name).values(next_run_at=transaction.now))
