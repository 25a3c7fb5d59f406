"""Finds the capture that stops its processor, or whose results the store refuses.

The batch that was under way is tried again in ever smaller parts. So a takeover, after which
mostly no capture is at fault, costs a backlog next to nothing.
"""

from itertools import takewhile

from forebay.database import Store
from processors.jobs.queue import Job
from processors.tables import jobs

# How many captures go together once each has been under way in so many crashes. After the last
# number, one more crash makes a dead letter.
_PART_SIZES = (10_000, 32, 1)
_WATCHED_BATCHES = 8  # after a crash. The one at fault may come behind retries, or another lane's
_CRASHED = (
    f"The processor stopped {len(_PART_SIZES)} times while it worked on this capture. "
    "Its log may say why; it may have run out of memory."
)


class Suspects:
    def __init__(self, store: Store, processor: str) -> None:
        self._store = store
        self._processor = processor
        self._watched = 0  # how many more batches are charged before they are tried
        self._charged: set[str] = set()  # by this runner, since its last crash
        self._refused: dict[str, str] = {}  # captures whose results the store refused, and why
        self._narrowed: dict[str, int] = {}  # captures that may be such, and how many go together

    def crashed(self) -> None:
        """This runner has, or the host whose lease it takes over."""
        self._watched, self._charged = _WATCHED_BATCHES, set()

    def refused(self, batch: list[Job], why: str) -> bool:
        """False if the store has refused even the dead letter that says so."""
        if self._refused.pop(batch[0].capture.id, None):
            return False
        if len(batch) == 1:
            self._refused[batch[0].capture.id] = why
        self._narrowed |= {job.capture.id: max(len(batch) // 2, 1) for job in batch}
        return True

    def passed(self, batch: list[Job]) -> None:
        self._watched = max(self._watched - 1, 0)
        for job in batch if self._narrowed else ():
            self._narrowed.pop(job.capture.id, None)
            self._refused.pop(job.capture.id, None)

    def admit(self, batch: list[Job]) -> list[Job]:
        """The first of these that may be tried together. One that is given up has its results."""
        first = batch[0]
        if refusal := self._refused.get(first.capture.id):
            first.give_up(refusal)
            return [first]
        crashes = self._crashes(first)
        if crashes >= len(_PART_SIZES):
            first.give_up(_CRASHED)
            return [first]
        size = self._narrowed.get(first.capture.id, len(batch))
        alike = takewhile(lambda job: self._crashes(job) == crashes, batch)
        batch = list(alike)[: min(size, _PART_SIZES[crashes])]
        if self._watched or crashes:
            self._charge([job for job in batch if job.capture.id not in self._charged])
        return batch

    def _crashes(self, job: Job) -> int:
        """A charge of this runner's own is for a try that the store, or a stop, cut short."""
        return max(job.crashes - (job.capture.id in self._charged), 0)

    def _charge(self, batch: list[Job]) -> None:
        """Beforehand, since a crash leaves no time. A commit takes the charge back."""
        rows = [
            {"capture_id": job.capture.id, "processor": self._processor, "crashes": job.crashes + 1}
            for job in batch
        ]
        with self._store.write() as transaction:
            transaction.update(jobs, rows)
        for job in batch:
            job.crashes += 1
            self._charged.add(job.capture.id)
