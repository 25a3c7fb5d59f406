"""Runs one processor under a lease, so that one host at a time does."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from sqlalchemy import update

from forebay import meters
from forebay.errors import DataError, StoreError, cause, explained
from forebay.private import shortened
from forebay.secrets import scrub
from processors.jobs.commit import commit_results, lock_processor
from processors.jobs.context import Options
from processors.jobs.evaluation import Evaluator
from processors.jobs.id_rules import IdRules
from processors.jobs.leases import LEASE_SECONDS, LeaseLostError, renewing, unless_requested
from processors.jobs.queue import Job, Lane, has_live_work, next_jobs, take
from processors.jobs.schedules import Schedule
from processors.jobs.senders import give_up_inherited, inherited_before
from processors.jobs.stats import RunStats
from processors.jobs.suspects import Suspects
from processors.results import Reason
from processors.tables import processors

log = logging.getLogger(__name__)

_LIVE_FIRST: Sequence[Lane] = ("live", "bulk")
_LIVE = Options(unattended=True)
UNSLICED_RECORDS = 5000
SLICE_RECORDS = 500
_LONGEST_ERROR = 1000
_BULK_SECONDS = 1  # that pages with calls are worked on at the least, before they give way
_LOOK_SECONDS = 0.1  # between two looks for a request that they should give way to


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
        self._suspects = Suspects(self._store, self.name)
        self._lanes: Sequence[Lane] = _LIVE_FIRST if self.pipeline.lets_requests_pass else ["any"]
        self._checked = False
        self._inherited_before = ""  # read at the start of each run

    def run(self, *, new: bool | None = None) -> bool:
        """Runs the retries that are due, and `new` captures, by default if the schedule says so.

        False if another host holds the lease. Only a run by the schedule leaves slow calls behind,
        since only then is there sure to be another.
        """
        try:
            return self._run(new)
        except Exception as error:
            why = scrub(explained(error))
            note = {"name": self.name, "error": shortened(why, _LONGEST_ERROR)}
            with suppress(StoreError), self._store.write(within=2) as transaction:
                transaction.update(processors, [note])
            raise

    def close(self) -> None:
        self._evaluator.close()

    def _run(self, new: bool | None) -> bool:
        if not self._checked:
            self.pipeline.check()  # a transform that cannot load leaves its captures waiting
            with self._store.write() as transaction:
                lock_processor(transaction, self.name)
                IdRules(transaction, self.pipeline.id_rules()).admit(self.name)
            self._checked = True
        with self._store.write() as transaction:
            started = transaction.now
            row = lock_processor(transaction, self.name)
            if row.lease not in (None, self.token):
                if row.lease_until >= started:
                    return False
                self._suspects.crashed()
            lease = {"name": self.name, "lease": self.token, "lease_until": started + LEASE_SECONDS}
            transaction.update(processors, [lease])
            self._inherited_before = inherited_before(transaction, self.pipeline.settings.source)
        scheduled = row.next_run_at is not None and row.next_run_at <= started
        full = (scheduled or self.schedule.continuous) if new is None else new
        finished = False
        try:
            with renewing(self.name, self._update_lease):
                while not self._evaluator.stopping() and not finished:
                    finished = not self.step(new=full, patient=new is not None)
        except LeaseLostError:
            log.warning("Another host has taken over %s", self.name)
        finally:
            # The next time is set only now, so a run that was cut short is still due.
            next_run_at = unless_requested(processors, row, self.schedule.after(started))
            done = {"last_run_at": started, "next_run_at": next_run_at}
            ended: dict[str, object] = {"error": None} if finished else {}
            self._update_lease(lease=None, **ended, **(done if full and finished else {}))
        return True

    def step(self, *, new: bool, patient: bool = True) -> bool:
        """Commits one batch. False if nothing waits."""
        source = self.pipeline.settings.source
        if not (batch := self._next_jobs(self.pipeline.settings.batch, new=new)):
            # Another processor of the source may have just emptied the inbox, for this one too.
            return new and (
                take(self._store, self.name, source) or bool(self._next_jobs(1, new=True))
            )
        if inherited := give_up_inherited(batch, self._inherited_before):
            self._commit(inherited)
            return True
        batch, must_give_way = self._suspects.admit(batch), self._take_turn(batch[0], new=new)
        try:
            if batch[0].results:
                self._commit(batch)
            else:
                for group in self._evaluator.run(
                    batch, patient=patient, must_give_way=must_give_way
                ):
                    self._commit_fairly(group)
        except DataError as error:
            if not self._suspects.refused(batch, str(error)):
                raise
            return True
        except (StoreError, LeaseLostError):
            raise
        except Exception:
            self._suspects.crashed()
            raise
        self._suspects.passed(batch)
        return True

    def _next_jobs(self, limit: int, *, new: bool) -> list[Job]:
        source = self.pipeline.settings.source
        return next_jobs(self._store, self.name, source, limit, self._lanes, new=new)

    def _take_turn(self, first: Job, *, new: bool) -> Callable[[], bool]:
        """Requests and pages take turns, so neither starves. Returns what says that a turn is over.

        A turn of pages lasts until a request waits, and for at least one commit.
        """
        if not self.pipeline.lets_requests_pass:
            return bool
        if not first.capture.is_snapshot:
            self._lanes = _LIVE_FIRST[::-1]
            return bool
        self._lanes, clock = _LIVE_FIRST, self._evaluator.clock
        look_at, waits = clock() + _BULK_SECONDS * self.pipeline.may_wait, False

        def request_waits() -> bool:
            nonlocal look_at, waits
            if not waits and clock() >= look_at:
                waits = has_live_work(
                    self._store, self.name, self.pipeline.settings.source, new=new
                )
                look_at = clock() + _LOOK_SECONDS
            return waits

        return request_waits

    def _commit_fairly(self, group: list[Job]) -> None:
        """A huge capture goes in slices, so that other processors get the store in between.

        A later run must see all of a capture's results at once, to tell what is no longer produced.
        """
        *earlier, job = group
        if job.generation or len(results := job.results) <= UNSLICED_RECORDS:
            self._commit(group)
            return
        if earlier:
            self._commit(earlier)
        for start in range(0, len(results), SLICE_RECORDS):
            job.results = results[start : start + SLICE_RECORDS]
            job.more_slices = start + SLICE_RECORDS < len(results)
            if not self._commit([job]):
                return
            job.slices_done += 1
            self._store.make_way()

    def _commit(self, group: list[Job]) -> bool:
        """False if another worker has moved them all on."""
        with self._store.write() as transaction:
            row = lock_processor(transaction, self.name)
            if row.lease != self.token:
                raise LeaseLostError
            hold = max(job.hold for job in group)
            if hold or row.error or (row.hold_until and any(job.replies for job in group)):
                until = transaction.now + hold if hold else None
                changes = {"name": self.name, "hold_until": until, "error": None}
                transaction.update(processors, [changes])
            group = commit_results(transaction, self.pipeline, group, _LIVE, self.stats)
        self.stats.unsettled_ids.clear()
        self.stats.unsettled_rows.clear()
        for job in group:
            age = transaction.now - job.capture.received_at
            for outcome, count in Counter(
                [one.outcome for one in job.results if one.retry.unfinished is not Reason.GAVE_WAY]
            ).items():
                meters.observe("record", self.name, outcome, age, count)
            for result in job.results:
                if result.error and result.retry.free is None:
                    log.warning(
                        "%s in %s: %s. %s",
                        f"Record with the dead letter {result.letter}"
                        if result.letter
                        else "Record",
                        self.name,
                        "dead" if result.letter else result.outcome,
                        cause(result.error),
                        extra={"capture": job.capture.id},
                    )
        put_off = [one for job in group for one in job.results if one.retry.free is not None]
        if slow := [one for one in put_off if one.retry.unfinished is Reason.SLOW]:
            log.info("Records in %s wait for a slow call. %s", self.name, slow[0].error)
        if put_off := [one for one in put_off if not one.retry.unfinished]:
            log.warning("Records in %s wait. %s", self.name, put_off[0].error)
        self._committed(sum(not (job.more_slices or job.gave_way) for job in group))
        return bool(group)

    def _update_lease(self, **changes: object) -> None:
        mine = update(processors).filter_by(name=self.name, lease=self.token)
        with self._store.write() as transaction:
            transaction.run(mine.values(lease_until=transaction.now + LEASE_SECONDS, **changes))
