"""Keeps the processors running through store outages and config reloads."""

import logging
import threading
import time

from forebay.database import Store
from forebay.errors import StoreError
from operations.config import Config
from operations.migrations import migrate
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
        """The new worker starts at once. Leases keep it off work that the old one is finishing."""
        worker = self._worker(config)
        try:
            for runner in worker.runners.values():
                runner.pipeline.check()
        except BaseException:
            worker.close()
            raise
        with self._lock:
            old, self._scheduler = self._scheduler, Scheduler(worker)
            old.worker.stopping.set()
            closing = threading.Thread(target=old.close, name="closing", daemon=True)
            closing.start()
            self._closing = [*filter(threading.Thread.is_alive, self._closing), closing]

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
        return Worker(self._store, config.plan, config.plan.processors, config.plan.destinations)
