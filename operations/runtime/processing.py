"""Keeps the processors running through store outages and config reloads."""

import logging
import threading
import time

from forebay.database import Store
from forebay.errors import ConfigError, StoreError
from forebay.secrets import scrub
from operations.config import Config
from operations.migrations import migrate
from processors.jobs.runner import Runner
from processors.scheduler import Scheduler
from processors.worker import Worker

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5  # after a tick that failed


class Processing:
    def __init__(self, config: Config, store: Store) -> None:
        self.store_problem: str | None = None
        self._store = store
        self._scheduler = Scheduler(self._worker(config))
        self._closing: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._migrated = False
        self._resume_at = 0.0
        self._log_faults()

    def tick(self) -> None:
        if time.monotonic() < self._resume_at:
            return
        try:
            if not self._migrated:
                migrate(self._store)
                self._migrated = True
            with self._lock:
                self._scheduler.tick()
            self.store_problem = None
        except StoreError as error:
            if str(error) != self.store_problem:
                log.warning("%s", error)
            self.store_problem = str(error)
            self._resume_at = time.monotonic() + _RETRY_SECONDS

    def switch(self, config: Config) -> None:
        """The new worker starts at once. Leases keep it off work that the old one is finishing.

        Once this returns, the old one starts on no further record or delivery.
        Raises ConfigError for a new fault. One that the running config has too holds up no edit.
        """
        worker, running = self._worker(config), self._scheduler.worker
        try:
            for place, fault in worker.faults.items():
                if place not in running.faults:
                    raise ConfigError(fault)
            for name, runner in worker.runners.items():
                if (problem := _load_problem(runner)) and not _is_stopped(running, name):
                    raise ConfigError(problem)
        except BaseException:
            worker.close()
            raise
        with self._lock:
            old, self._scheduler = self._scheduler, Scheduler(worker)
            old.worker.stop()
            closing = threading.Thread(target=old.close, name="closing", daemon=True)
            closing.start()
            self._closing = [*filter(threading.Thread.is_alive, self._closing), closing]
        self._log_faults()

    def has(self) -> dict[str, dict[str, str | None]]:
        """Its processors, destinations and pulls, each with the reason if it cannot be opened."""
        worker = self._scheduler.worker
        found: dict[str, dict[str, str | None]] = {
            "processors": dict.fromkeys(worker.runners),
            "destinations": dict.fromkeys(worker.dispatchers),
            "pulls": dict.fromkeys(worker.pullers),
        }
        for (section, name), fault in worker.faults.items():
            found[section][name] = scrub(fault)
        return found

    def problems(self) -> list[str]:
        return [
            f"The {section.removesuffix('s')} {name} waits. {fault}"
            for (section, name), fault in self._scheduler.worker.faults.items()
        ]

    def pools(self) -> dict[str, dict[str, int]]:
        """A shared pool counts once, under the first name among its destinations."""
        dispatchers = sorted(self._scheduler.worker.dispatchers.items(), reverse=True)
        names = {dispatcher.sink.pool: name for name, dispatcher in dispatchers}
        return {f"destinations.{name}": pool.stats() for pool, name in names.items() if pool}

    def close(self) -> None:
        with self._lock:
            self._scheduler.close()
            for closing in self._closing:
                closing.join()

    def _worker(self, config: Config) -> Worker:
        config.compile()
        plan = config.plan
        return Worker(
            self._store, plan, plan.processors, plan.destinations, pulls=plan.pulls, in_part=True
        )

    def _log_faults(self) -> None:
        for problem in self.problems():
            log.error("%s", problem)


def _load_problem(runner: Runner) -> str | None:
    try:
        runner.pipeline.check()
    except ConfigError as error:
        return str(error)
    return None


def _is_stopped(worker: Worker, name: str) -> bool:
    runner = worker.runners.get(name)
    return bool(_load_problem(runner) if runner else ("processors", name) in worker.faults)
