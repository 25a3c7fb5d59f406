"""Runs one processor under a lease, so that one host at a time does."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import update

from forebay import meters
from forebay.errors import StoreError, cause
from processors.jobs.commit import commit_results, lock_processor
from processors.jobs.context import Options
from processors.jobs.evaluation import Evaluator
from processors.jobs.queue import Job, next_jobs, take
from processors.jobs.schedules import Schedule
from processors.jobs.stats import RunStats
from processors.results import Result
from processors.tables import jobs, processors

log = logging.getLogger(__name__)

LEASE_SECONDS = 15
_LIVE = Options(unattended=True)
_MOST_CRASHES = 3
_CRASHED = (
    f"The processor stopped {_MOST_CRASHES} times while it worked on this capture. "
    "Its log may say why; it may have run out of memory."
)


class Runner:
    def __init__(self, evaluator: Evaluator, committed: Callable[[int], None]) -> None:
        """`committed` hears how many captures each commit has finished."""
        self.pipeline = evaluator.pipeline
        self.name = self.pipeline.name
        self.schedule = Schedule(self.name, self.pipeline.settings)
        self.stats = RunStats()
        self.token = os.urandom(8).hex()
        self._evaluator = evaluator
        self._store = evaluator.store
        self._committed = committed
        self._suspects = 0  # how many more captures to take one at a time
        self._counted: str | None = None
        self._checked = False

    def run(self, *, new: bool | None = None) -> bool:
        """Runs the retries that are due, and `new` captures, by default if the schedule says so.

        False if another host holds the lease.
        """
        if not self._checked:
            self.pipeline.check()  # a transform that cannot load leaves its captures waiting
            self._checked = True
        with self._store.write() as transaction:
            started = transaction.now
            row = lock_processor(transaction, self.name)
            if row.lease not in (None, self.token):
                if row.lease_until >= started:
                    return False
                self._suspects = self.pipeline.settings.batch
            lease = {"name": self.name, "lease": self.token, "lease_until": started + LEASE_SECONDS}
            transaction.update(processors, [lease])
        scheduled = row.next_run_at is not None and row.next_run_at <= started
        full = (scheduled or self.schedule.continuous) if new is None else new
        finished = False
        try:
            with self._renewing():
                while not self._evaluator.stopping() and not finished:
                    finished = not self.step(new=full)
        except _LeaseLost:
            log.warning("Another host has taken over %s", self.name)
        finally:
            # The next time is set only now, so a run that was cut short is still due.
            done = {"last_run_at": started, "next_run_at": self.schedule.after(started)}
            self._update_lease(lease=None, **(done if full and finished else {}))
        return True

    def step(self, *, new: bool) -> bool:
        """Commits one batch. False if nothing waits."""
        settings = self.pipeline.settings
        limit = 1 if self._suspects else settings.batch
        batch = next_jobs(self._store, self.name, settings.source, limit, new=new)
        if not batch:
            # Another processor of the source may have just emptied the inbox, for this one too.
            return new and (
                take(self._store, self.name, settings.source)
                or bool(next_jobs(self._store, self.name, settings.source, 1, new=True))
            )
        try:
            if self._suspects and self._has_crashed_too_often(batch[0]):
                self._commit(batch)
            else:
                for group in self._evaluator.run(batch):
                    self._commit(group)
        except (StoreError, _LeaseLost):
            raise
        except Exception:
            self._suspects, self._counted = settings.batch, None
            raise
        self._suspects, self._counted = max(0, self._suspects - 1), None
        return True

    def _has_crashed_too_often(self, job: Job) -> bool:
        """After a crash, each capture is charged before it is tried, to find the one at fault."""
        if job.crashes >= _MOST_CRASHES and self._counted != job.capture.id:
            job.results = [Result(position, "dead", error=_CRASHED) for position in job.pending]
            return True
        if self._counted != job.capture.id:  # else the store failed, not the capture
            with self._store.write() as transaction:
                row = {"capture_id": job.capture.id, "processor": self.name}
                transaction.update(jobs, [row | {"crashes": job.crashes + 1}])
            self._counted = job.capture.id
        return False

    def _commit(self, group: list[Job]) -> None:
        with self._store.write() as transaction:
            if lock_processor(transaction, self.name).lease != self.token:
                raise _LeaseLost
            group = commit_results(transaction, self.pipeline, group, _LIVE, self.stats)
        self.stats.contested.clear()
        self.stats.contested_rows.clear()
        for job in group:
            age = transaction.now - job.capture.received_at
            for result in job.results:
                meters.observe("record", self.name, result.outcome, age)
                if result.error:
                    about = (self.name, result.outcome, cause(result.error))
                    log.warning("Record in %s: %s. %s", *about, extra={"capture": job.capture.id})
        self._committed(len(group))

    @contextmanager
    def _renewing(self) -> Iterator[None]:
        def renew() -> None:
            while not ended.wait(LEASE_SECONDS / 3):
                with suppress(StoreError):
                    self._update_lease()

        ended = threading.Event()
        threading.Thread(target=renew, name=f"lease {self.name}", daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def _update_lease(self, **changes: object) -> None:
        mine = update(processors).filter_by(name=self.name, lease=self.token)
        with self._store.write() as transaction:
            transaction.run(mine.values(lease_until=transaction.now + LEASE_SECONDS, **changes))


class _LeaseLost(Exception):
    pass
