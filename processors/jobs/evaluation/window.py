"""Overlaps the fetches and transforms of a batch's records, and gives their results in order.

Only the calls leave the processor's thread. Expressions and lookups stay on it: a record is run
until it needs a call that has no answer yet, and then again from its start once that has one.
"""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec.structs import replace

from forebay.exact_json import Json
from forebay.private import private
from processors.expressions import Scope
from processors.jobs.duplicates import Duplicates
from processors.jobs.evaluation.collecting import collect, is_failed_probe
from processors.jobs.evaluation.recheck import Check, Checks
from processors.jobs.evaluation.replies import Replies, Reply, digest_of_fetch, read_body
from processors.jobs.evaluation.slow_calls import SlowCalls
from processors.jobs.queue import BATCH_BYTES, Job, Place
from processors.pipeline.calls import Blocked, Call
from processors.pipeline.pipeline import Candidate, Pipeline
from processors.results import NotFound, Output, Reason, Result, Retry, TransientError

StartFetch = Callable[[str, Check | None], Call[Reply]]

_LOOK_SECONDS = 0.1  # how soon a stop or a slow call is noticed
_GRACE_SECONDS = 1
_GAVE_WAY = "Waits while live events go first."
_steps = itertools.count(1)


@dataclass(eq=False)
class _Capture:
    job: Job
    records: int
    originals: set["_Capture"]  # earlier ones with one of its dedupe values
    fetches: dict[str, Call[Reply]] = field(default_factory=dict)  # its records share them
    given_up: bool = False
    complete: bool = False


@dataclass(eq=False)
class _Task:
    """One record, on its way to a result."""

    capture: _Capture
    candidate: Candidate
    id: str | None  # None until the fetch has told it
    judged: bool = False  # it is no duplicate
    url: str | None = None
    fetch: Call[Reply] | None = None
    fetched: tuple[str, int, Json] | None = None  # the request's digest, a status and a value
    transform: Call[list[Output]] | None = None
    result: Result | None = None
    result_size: int = 0
    reply_size: int = 0  # if it was the first to get the reply

    @property
    def place(self) -> Place:
        return self.capture.job.capture.id, self.candidate.position

    @property
    def call(self) -> Call[Any] | None:
        """The one that it waits for."""
        call = self.transform or self.fetch
        return call if call and not call.future.done() else None


_Item = _Task | Result | None  # None follows a capture's last record


@dataclass
class Window:
    pipeline: Pipeline
    replies: Replies
    duplicates: Duplicates
    start_fetch: StartFetch
    checks: Checks
    width: int  # how many calls can be under way
    stopping: Callable[[], bool]
    slow: SlowCalls | None  # without it, every call is waited for
    must_give_way: Callable[[], bool]

    def __post_init__(self) -> None:
        self._pending: deque[tuple[_Capture, _Item]] = deque()
        self._open: list[_Task] = []
        self._size = 0  # of the results and replies that are pending
        self._wake = threading.Event()
        self._stopped = False
        self._giving_way = False  # records that need a call are put off
        self._held = False  # no further capture is begun, but no reply is wasted either
        # The ids and URLs of the open tasks before the one that is being run.
        self._ids: set[str | None] = set()
        self._urls: set[str] = set()
        self._latest: dict[str, tuple[int, int]] = {}  # when each id's reply was asked and answered

    def run(
        self, batch: list[Job], selected: list[list[Candidate | Result]]
    ) -> Iterator[Job | None]:
        """Each job once it has its results, and None before each wait."""
        upcoming = self._upcoming(batch, selected)
        try:
            while not self._stopped:
                self._wake.clear()
                if self.stopping():
                    self._stopped = True
                    self._end(self._open)
                    self._wake.set()
                if not self._giving_way and self.must_give_way():
                    self._give_way()
                calls = self._advance()
                while self._has_room(calls) and (entry := next(upcoming, None)):
                    self._pending.append(entry)
                    if isinstance(item := entry[1], _Task) and not self._visit(item):
                        self._open.append(item)
                        calls += bool(item.transform or item.fetch)
                if not self._pending:
                    return
                if self._head_waits():
                    yield None
                    self._wake.wait(_LOOK_SECONDS)
                yield from self._take()
        finally:
            self._end(self._open)

    def _give_way(self) -> None:
        """Calls that have begun are waited for. The records of the others are run again later."""
        self._giving_way = self._held = True
        for task in self._open:
            if (call := task.call) and not call.begun:
                call.future.cancel()
                task.transform = None

    def _upcoming(
        self, batch: list[Job], selected: list[list[Candidate | Result]]
    ) -> Iterator[tuple[_Capture, _Item]]:
        last_with: dict[str, _Capture] = {}
        for job, items in zip(batch, selected, strict=True):
            if self._held:
                return
            values = {item.dedupe for item in items if item.dedupe}
            capture = _Capture(job, len(items), {last_with[v] for v in values if v in last_with})
            last_with |= dict.fromkeys(values, capture)
            for item in items:
                if capture.given_up:
                    break
                if isinstance(item, Result):
                    yield capture, item
                else:
                    yield capture, _Task(capture, item, self.pipeline.early_id(item))
            yield capture, None

    def _has_room(self, calls: int) -> bool:
        """Twice the calls that can run are queued, so that they go on during a commit."""
        full = len(self._open) >= 16 * (self.width + 4) or self._size >= BATCH_BYTES
        return not (self.stopping() or full or calls >= 2 * (self.width + 4))

    def _head_waits(self) -> bool:
        return isinstance(head := self._pending[0][1], _Task) and not head.result

    def _take(self) -> Iterator[Job]:
        while self._pending and not self._head_waits():
            capture, item = self._pending.popleft()
            if item is None:
                self.duplicates.remember(capture.job)
                capture.complete, capture.fetches, capture.originals = True, {}, set()
                self._held |= is_failed_probe(capture.job)
                yield capture.job
                continue
            if isinstance(item, Result):
                result, size = item, item.size()
            else:
                assert item.result
                result, size = item.result, item.result_size
                self._size -= size + item.reply_size
            if not (capture.given_up or collect(capture.job, result, size, capture.records)):
                self._give_up(capture)

    def _give_up(self, capture: _Capture) -> None:
        capture.given_up = True
        self._end(tasks := [task for task in self._open if task.capture is capture])
        for task in tasks:
            task.result = Result(task.candidate.position, "dead")
            self._open.remove(task)

    def _advance(self) -> int:
        """Runs each open task that can go on. Returns how many calls they then wait for."""
        self._ids, self._urls = set(), set()
        self._open = [task for task in self._open if not self._visit(task)]
        return sum(bool(task.call) for task in self._open)

    def _visit(self, task: _Task) -> bool:
        """Whether it has its result."""
        if self._can_go_on(task):
            try:
                task.result = self._finish(task)
            except Blocked:
                pass
            else:
                task.result_size = task.result.size()
                self._size += task.result_size
                task.candidate.scope.fetched = task.fetched = None
                if self.slow and task.id and not task.result.retry.unfinished:
                    self.slow.finished(task.id, task.place)
                return True
        self._ids.add(task.id)
        if task.url:
            self._urls.add(task.url)
        return False

    def _can_go_on(self, task: _Task) -> bool:
        if call := task.call:
            return self._is_slow(task, call)
        # Whether it is a duplicate depends on whether the earlier copy ends dead.
        if task.candidate.dedupe and not all(one.complete for one in task.capture.originals):
            return False
        if task.id is None:  # equal URLs are likely to give one id
            return bool(task.fetch) or task.url not in self._urls
        return bool(task.transform) or self._ids.isdisjoint((task.id, None))

    def _is_slow(self, task: _Task, call: Call[Any]) -> bool:
        """A record can be set aside only if it is known which others must wait for it."""
        named = self.pipeline.settings.id or not self.pipeline.settings.transform
        return bool(self.slow and task.id and named and self.slow.accepts(task.id, call))

    def _finish(self, task: _Task) -> Result:
        item, job = task.candidate, task.capture.job
        if not task.judged and (duplicate := self.duplicates.check(job, item)):
            return duplicate
        task.judged = True
        fetch, transform = partial(self._fetch, task), partial(self._transform, task)
        result = self.pipeline.finish(item, fetch, transform)
        if task.fetch:
            self.checks.note(result, task.fetch)
        if result.retry.unfinished:
            result.id = task.id  # so that later ones with it wait
        elif result.id and not task.transform:
            self._take_turn(task, result.id)
        result.reply = task.fetched[0] if task.fetched else None
        return result

    def _take_turn(self, task: _Task, id: str) -> None:
        """Blocks until the id is this task's, with a reply no older than the id's last."""
        task.id = id
        if not self._ids.isdisjoint((id, None)):
            raise Blocked
        if not (task.fetched and (call := task.fetch)):
            return
        asked, answered = self._latest.get(id, (0, 0))
        if call.asked != asked and call.asked < answered:
            if task.capture.fetches.get(task.fetched[0]) is call:
                del task.capture.fetches[task.fetched[0]]
            task.id, task.fetch, task.fetched = self.pipeline.early_id(task.candidate), None, None
            self._wake.set()
            raise Blocked
        self._latest[id] = call.asked, call.answered

    def _fetch(self, task: _Task, url: str) -> Json:
        assert self.pipeline.settings.fetch
        api, job = self.pipeline.settings.fetch.api, task.capture.job
        if not task.fetched:
            digest = digest_of_fetch(self.pipeline.settings.fetch, url)
            kept = None if task.url else self.replies.kept(job, digest)
            status, body = reply = kept or self._call_api(task, url, digest)
            task.fetched = digest, status, None if status in (404, 410) else read_body(api, body)
            # Only now, so that garbage is not kept. A dead letter's retry asks again.
            is_dead = status in (404, 410) and self.pipeline.settings.fetch.not_found == "dead"
            if not (kept or is_dead):
                growth = 0 if digest in job.replies else len(body)
                job.replies[digest] = reply
                job.size += growth
                task.reply_size += growth
                self._size += growth
        _, status, value = task.fetched
        if status in (404, 410):
            raise NotFound(f"apis.{api}: GET {private(url)}: it answered {status}")
        return value

    def _call_api(self, task: _Task, url: str, digest: str) -> Reply:
        task.url, shared = url, task.capture.fetches
        if not task.fetch or task.fetch.future.cancelled():
            if task.id is None and url in self._urls:
                raise Blocked
            if (call := shared.get(digest)) and _has_failed(call):
                call = None
            start = partial(self.start_fetch, url, None)
            task.fetch = shared[digest] = self._resume(task, digest) or call or self._start(start)
        reply: Reply = self._await(task, digest, task.fetch)
        if reply[0] in (404, 410) and (check := self._check_for(task, url)):
            start = partial(self.start_fetch, url, check)
            task.fetch = shared[digest] = self._start(start)
            reply = self._await(task, digest, task.fetch)
        task.fetch.answered = task.fetch.answered or next(_steps)
        return reply

    def _check_for(self, task: _Task, url: str) -> Check | None:
        """None if its 404 needs no check, or has had it."""
        fetch, job = self.pipeline.settings.fetch, task.capture.job
        if not (fetch and fetch.not_found == "delete" and task.id and task.fetch):
            return None
        is_believed = task.fetch.is_recheck or job.pending_at(task.candidate.position).confirmed
        return None if is_believed else self.checks.of(task.id, url, job.capture)

    def _transform(self, task: _Task, given: Output, scope: Scope) -> list[Output]:
        if not task.transform:
            self._take_turn(task, given.id)
            task.transform = self._resume(task, "transform") or self._start(
                partial(self.pipeline.start_transform, given, replace(scope))
            )
        outputs: list[Output] = self._await(task, "transform", task.transform)
        return outputs

    def _resume(self, task: _Task, request: str) -> Call[Any] | None:
        return self.slow.resume(task.id, task.place, request) if self.slow and task.id else None

    def _start(self, start: Callable[[], Call[Any]]) -> Call[Any]:
        if self._stopped:
            raise Blocked
        if self._giving_way:
            raise TransientError(_GAVE_WAY, Retry(free=0, unfinished=Reason.GAVE_WAY))
        call, wake = start(), self._wake
        call.asked = next(_steps)
        call.future.add_done_callback(lambda _: wake.set())
        return call

    def _await(self, task: _Task, request: str, call: Call[Any]) -> Any:
        if call.future.done() and not call.future.cancelled():
            return call.future.result()
        if self.slow and task.id and self._is_slow(task, call):
            raise self.slow.set_aside(task.id, task.place, request, call)
        raise Blocked

    def _end(self, tasks: list[_Task]) -> None:
        """Calls that have begun get a moment to finish."""
        calls = {call for task in tasks if (call := task.call)}
        calls = {call for call in calls if not (self.slow and self.slow.holds(call))}
        begun = {call for call in calls if call.begun}
        for call in calls - begun:
            call.future.cancel()
        for future in wait([call.future for call in begun], _GRACE_SECONDS).not_done:
            future.cancel()


def _has_failed(call: Call[Any]) -> bool:
    return call.future.done() and (call.future.cancelled() or bool(call.future.exception()))
