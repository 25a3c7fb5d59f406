"""Runs jobs through the pipeline, with what only the store knows: duplicates and kept replies."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from forebay.clock import Clock
from forebay.database import Store
from processors.jobs.answers import Answers
from processors.jobs.duplicates import Duplicates
from processors.jobs.evaluation.collecting import collect, is_failed_probe
from processors.jobs.evaluation.recheck import Checks
from processors.jobs.evaluation.replies import Replies
from processors.jobs.evaluation.slow_calls import SlowCalls
from processors.jobs.evaluation.window import StartFetch, Window
from processors.jobs.queue import BATCH_BYTES, Job
from processors.pipeline.pipeline import Candidate, Pipeline
from processors.results import WHOLE_CAPTURE, Reason, Result

# A batch is committed early once it has BATCH_BYTES or this many records, or has taken this long.
# The records are as many as a SQL sink takes at once, so that it writes while the next are made.
COMMIT_RECORDS = 2000
_COMMIT_SECONDS = 1

Items = list[Candidate | Result]


@dataclass
class Evaluator:
    store: Store
    pipeline: Pipeline
    start_fetch: StartFetch
    concurrency: int  # of the API that it fetches from, or 0
    stopping: Callable[[], bool] = bool
    refetch: bool = False
    answers: Answers = field(default_factory=Answers)
    clock: Clock = time.monotonic

    def __post_init__(self) -> None:
        self._replies = Replies(self.store, self.pipeline.name, self.answers, self.refetch)
        self._slow = SlowCalls(self.store, self.pipeline, self.clock)

    def run(
        self, batch: list[Job], *, patient: bool = True, must_give_way: Callable[[], bool] = bool
    ) -> Iterator[list[Job]]:
        """Fills in each job's results, and yields the jobs in groups to commit.

        A group's results are let go when the next is asked for. Unless `patient`, a record whose
        call is slow gets a result that has it wait, and its call goes on. Once it `must_give_way`,
        it ends as soon as it can, and leaves the other jobs as they are.
        """
        slow = None if patient else self._slow
        self._slow.review()
        for part, selected in self._in_parts(batch):
            yield from self._in_groups(self._finish(part, selected, slow, must_give_way))
            if any(map(is_failed_probe, part)) or (part[-1] is not batch[-1] and must_give_way()):
                break
        self._slow.review()

    def close(self) -> None:
        self._slow.close()
        self.pipeline.close()

    def _in_parts(self, batch: list[Job]) -> Iterator[tuple[list[Job], list[Items]]]:
        """The jobs with their records, about as many at a time as one commit takes."""
        part: list[Job] = []
        selected: list[Items] = []
        size = count = 0
        for job in batch:
            if self.stopping():  # the batch may hold captures that came after a change of config
                return
            part.append(job)
            selected.append(self._select(job))
            # The batch was cut by stored size, which says little of a compressed body.
            size, count = size + self.pipeline.size_of(job.capture), count + len(selected[-1])
            if size >= BATCH_BYTES or count >= COMMIT_RECORDS or job is batch[-1]:
                yield part, selected
                part, selected, size, count = [], [], 0, 0

    def _in_groups(self, finished: Iterator[Job | None]) -> Iterator[list[Job]]:
        group: list[Job] = []
        records, size, started = 0, 0, self.clock()
        for job in finished:
            if job:
                group.append(job)
                records += len(job.results)
                size += job.size
            full = records >= COMMIT_RECORDS or size >= BATCH_BYTES
            if group and (full or self.clock() - started > _COMMIT_SECONDS):
                yield group
                _let_go(group)
                group, records, size, started = [], 0, 0, self.clock()
        if group:
            yield group
            _let_go(group)

    def _select(self, job: Job) -> Items:
        items = self.pipeline.select(job.capture, partial(self._replies.ask, job))
        if job.whole:
            if job.capture.page:
                items = [one for one in items if not _is_erased(one)]
            return (
                [one for one in items if one.position not in job.discarded]
                if job.discarded
                else items
            )
        found = {item.position: item for item in items}
        whole = found.get(WHOLE_CAPTURE)
        why = whole.error if isinstance(whole, Result) else "the config has changed"
        gone = f"This record is no longer found in its capture: {why}. Use `forebay reprocess`."
        return [found.get(at) or Result(at, "dead", error=gone) for at in sorted(job.pending)]

    def _finish(
        self,
        batch: list[Job],
        selected: list[Items],
        slow: SlowCalls | None,
        must_give_way: Callable[[], bool],
    ) -> Iterator[Job | None]:
        """Each job once it has its results, and None now and then while a call is waited for."""
        values = {item.dedupe for items in selected for item in items if item.dedupe}
        duplicates = Duplicates(self.store, self.pipeline, batch, values)
        settings = self.pipeline.settings
        width = self.concurrency + (settings.workers if settings.transform else 0)
        if width:
            window = Window(
                pipeline=self.pipeline,
                replies=self._replies,
                duplicates=duplicates,
                start_fetch=self.start_fetch,
                checks=Checks(self.store, self.pipeline, batch[0].capture.id),
                width=width,
                stopping=self.stopping,
                slow=slow,
                must_give_way=must_give_way,
            )
            yield from window.run(batch, selected)
            return
        stopping, finish = self.stopping, self.pipeline.finish
        for job, items in zip(batch, selected, strict=True):
            for item in items:
                if stopping():
                    return
                if isinstance(item, Candidate):
                    duplicate = duplicates.check(job, item) if values else None
                    item = duplicate or finish(item, str)
                if not collect(job, item, item.size(), len(items)):
                    break
            if values:
                duplicates.remember(job)
            yield job
            if is_failed_probe(job):
                return


def _is_erased(item: Candidate | Result) -> bool:
    return type(item) is Result and item.reason is Reason.ERASED


def _let_go(group: list[Job]) -> None:
    for job in group:
        job.results, job.replies = [], {}
