"""One process's share of the processing: its processors' runners and destinations' dispatchers."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Collection, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

import uvloop
from sqlalchemy import select

from capture.messages import Capture
from forebay.clock_steps import follow_clock
from forebay.database import Store
from forebay.errors import ConfigError, ForebayError, suggest
from processors import tables
from processors.delivery.dispatcher import POLL_SECONDS, Dispatcher
from processors.delivery.due import with_due_deliveries
from processors.delivery.outbox.places import note_places
from processors.delivery.queue import Queue
from processors.delivery.stored_steps import StoredSteps
from processors.http.apis import Api
from processors.http.client import HttpResponse
from processors.jobs.context import Options
from processors.jobs.evaluation import Evaluator
from processors.jobs.evaluation.paged_fetch import get_list
from processors.jobs.evaluation.recheck import Check
from processors.jobs.follower import Follower
from processors.jobs.queue import Job
from processors.jobs.registry import register
from processors.jobs.reprocessing import Reprocessing, Selection
from processors.jobs.runner import Runner
from processors.pipeline.calls import Call
from processors.pipeline.fetched_lists import FetchedList
from processors.pipeline.pipeline import Pipeline
from processors.plan import Plan
from processors.pulls.puller import Puller
from processors.results import Result
from processors.state.grants import with_grants

log = logging.getLogger(__name__)

T = TypeVar("T")
Progress = Callable[[int], None]


def _quiet(count: int) -> None:
    pass


class Worker:
    """Processors work in threads. Sinks and APIs share one event loop, in a thread too."""

    def __init__(
        self,
        store: Store,
        plan: Plan,
        processors: Collection[str],
        destinations: Collection[str],
        *,
        pulls: Collection[str] = (),
        in_part: bool = False,
    ) -> None:
        """Resolves the secrets that these processors, destinations and pulls use, and no others.

        One that cannot be opened raises ConfigError, or `in_part` is left out and put in `faults`.
        """
        self.faults: dict[tuple[str, str], str] = {}  # by section and name
        self._in_part = in_part
        self.store = store
        self.plan = plan
        self.stopping = threading.Event()
        self.runners: dict[str, Runner] = {}
        self.pullers: dict[str, Puller] = {}
        self.dispatchers: dict[str, Dispatcher] = {}
        self._apis: dict[str, Api] = {}
        self._progress: Progress = _quiet
        self._followers: dict[str, Follower] = {}
        self._serving: list[asyncio.Task[None]] = []
        self._watching: asyncio.Task[None] | None = None
        self._loop = uvloop.new_event_loop()
        # Each destination may hold one thread in its sink and one in the store.
        self._loop.set_default_executor(ThreadPoolExecutor(8 + 4 * len(destinations)))
        self._network = threading.Thread(target=self._loop.run_forever, name="network", daemon=True)
        self._network.start()
        try:
            for name in processors:
                with self._opening("processors", name):
                    self._add_runner(name)
            for name in pulls:
                with self._opening("pulls", name):
                    self._add_puller(name)
            self._on_network(self._open_sinks(destinations))
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def register(self) -> None:
        follow_clock(self.store)
        plan = self.plan
        register(self.store, plan.host, plan.processors, plan.destinations, plan.sources)

    def reprocessing(
        self,
        name: str,
        selection: Selection,
        options: Options,
        *,
        dry_run: bool,
        refetch: bool = False,
    ) -> Reprocessing:
        pipeline = self.runners[name].pipeline
        pipeline.check()
        if not dry_run:
            self.register()
        evaluator = self._evaluator(pipeline, refetch=refetch)
        options = replace(options, layouts=self._layouts(pipeline.settings.to))
        tables = {one for one, to in pipeline.destinations.items() if to.policy == "state"}
        neighbours = [
            self.plan.pipeline(other)
            for other, settings in self.plan.processors.items()
            if other != name and tables.intersection(settings.to)
        ]
        return Reprocessing(evaluator, selection, options, neighbours, dry_run=dry_run)

    def process_now(self, name: str, progress: Progress = _quiet, *, new: bool = True) -> None:
        """Runs its retries and its `new` captures, after another host's run if need be."""
        self._progress = progress
        if follower := self._followers.pop(name, None):
            follower.finish()
        while not self.runners[name].run(new=new):
            time.sleep(0.2)

    def follow(self, names: Collection[str]) -> Callable[[], None]:
        """Returns what tells these processors that captures have come, which they then run in the
        background. `process_now` waits for that, and does the rest."""
        self._followers = {name: Follower(self.runners[name]) for name in names}

        def tell() -> None:
            for follower in self._followers.values():
                follower.wake()

        return tell

    def try_capture(self, name: str, capture: Capture) -> list[Result]:
        """What a processor would make of it. Nothing is stored."""
        evaluator = self._evaluator(self.runners[name].pipeline)
        return [one for [job] in evaluator.run([Job(capture)]) for one in job.results]

    def deliver_due(self, progress: Progress = _quiet) -> None:
        async def deliver() -> None:
            if self._watching:
                self._watching.cancel()
                for dispatcher in self.dispatchers.values():
                    dispatcher.hand_over()
                await asyncio.gather(*self._serving, return_exceptions=True)
            self._serving = [
                asyncio.create_task(c.deliver_due(progress)) for c in self.dispatchers.values()
            ]
            await asyncio.gather(*self._serving)

        # A command that only delivers has not registered.
        sending = {name: one.queue.settings for name, one in self.dispatchers.items()}
        with self.store.write() as transaction:
            note_places(transaction, self.plan.host, sending)
        self._on_network(deliver())

    def start_dispatchers(self, but: Collection[str] = ()) -> None:
        async def start() -> None:
            started = (one for name, one in self.dispatchers.items() if name not in but)
            self._serving = [asyncio.create_task(one.serve()) for one in started]
            self._watching = asyncio.create_task(self._watch_queues())
            self._serving.append(self._watching)

        self._on_network(start())

    def stop(self) -> None:
        """Once this returns, no further record or attempt is begun."""

        async def stop_dispatchers() -> None:
            for dispatcher in self.dispatchers.values():
                dispatcher.stop()
            if self._watching:
                self._watching.cancel()

        self.stopping.set()
        self._on_network(stop_dispatchers())

    def close(self) -> None:
        """Waits for the attempts in flight, and settles them."""
        self.stop()
        for follower in self._followers.values():
            follower.finish()
        for runner in self.runners.values():
            runner.close()
        self._on_network(self._close_connections())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._network.join()
        self._loop.close()

    @contextmanager
    def _opening(self, section: str, name: str) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            if not self._in_part:
                raise
            self.faults[section, name] = str(error)

    def _add_runner(self, name: str) -> None:
        pipeline = self.plan.pipeline(name)
        evaluator = self._evaluator(pipeline, self.stopping.is_set)
        self.runners[name] = Runner(evaluator, partial(self._committed, pipeline.settings.to))

    def _evaluator(
        self, pipeline: Pipeline, stopping: Callable[[], bool] = bool, *, refetch: bool = False
    ) -> Evaluator:
        name = pipeline.settings.fetch.api if pipeline.settings.fetch else ""
        if name:
            self._open_api(name)
        concurrency = self.plan.apis[name].concurrency if name else 0
        start = partial(self._start_fetch, name, self.plan.fetched_list(pipeline.name))
        return Evaluator(self.store, pipeline, start, concurrency, stopping, refetch)

    def _add_puller(self, name: str) -> None:
        def request(method: str, url: str, body: bytes | None) -> HttpResponse:
            return self._on_network(api.read_page(method, url, body))

        api = self._open_api(self.plan.pull(name).api)
        self.pullers[name] = Puller(self.store, self.plan, name, request, self.stopping)

    def _open_api(self, name: str) -> Api:
        """One for all its users, who so share its rate and concurrency."""
        if name not in self.plan.apis:
            raise ConfigError(f"There is no [apis.{name}]. {suggest(name, self.plan.apis)}")
        if name not in self._apis:
            self._apis[name] = with_grants(Api(name, self.plan.apis[name]), self.store)
        return self._apis[name]

    def _layouts(self, names: Collection[str]) -> dict[str, str]:
        """Of those tables that have lacked a column, and can be reached."""

        async def look(name: str) -> str | None:
            sink = self.plan.open(name)
            try:
                return await sink.layout()
            finally:
                await sink.close()

        lacking = select(tables.destinations.c.name).where(
            tables.destinations.c.layout.is_not(None)
        )
        with self.store.read() as transaction:
            known = set(transaction.run(lacking).scalars())
        layouts = {}
        for name in known.intersection(names):
            with suppress(ForebayError):
                if layout := self._on_network(look(name)):
                    layouts[name] = layout
        return layouts

    async def _open_sinks(self, names: Collection[str]) -> None:
        for name in names:
            if (settings := self.plan.destination(name)).active:
                with self._opening("destinations", name):
                    sink = with_grants(self.plan.open(name), self.store)
                    sink.join(StoredSteps(self.store), self._open_api)
                    sources, at_once = self.plan.sources, sink.concurrency * sink.batch
                    queue = Queue(self.store, name, settings, sources, sink.batching, at_once)
                    self.dispatchers[name] = Dispatcher(queue, sink)

    async def _watch_queues(self) -> None:
        """One query for all the dispatchers, so that those with nothing to send cost nothing."""

        def look() -> set[str]:
            with self.store.read(within=5) as transaction:
                return with_due_deliveries(transaction)

        while self.dispatchers:
            try:
                due = await asyncio.to_thread(look)
            except Exception:  # each then looks for itself, and says why its deliveries wait
                due = set(self.dispatchers)
            for name, dispatcher in self.dispatchers.items():
                dispatcher.hear(due=name in due)
            await asyncio.sleep(POLL_SECONDS)

    async def _close_connections(self) -> None:
        await asyncio.gather(*self._serving, return_exceptions=True)
        for dispatcher in self.dispatchers.values():
            await dispatcher.sink.close()
        for api in self._apis.values():
            await api.close()

    def _committed(self, to: Collection[str], captures: int) -> None:
        self._progress(captures)
        for name in to:
            if dispatcher := self.dispatchers.get(name):
                self._loop.call_soon_threadsafe(dispatcher.wake.set)

    def _start_fetch(
        self, api: str, listed: FetchedList | None, url: str, check: Check | None
    ) -> Call[tuple[int, bytes]]:
        call: Call[tuple[int, bytes]] = Call(self.plan.apis[api].timeout, is_recheck=bool(check))
        get = partial(get_list, self._apis[api], listed) if listed else self._apis[api].get
        fetch = partial(get, url, call.begin)
        fetching = check.run(self._apis[api], call.begin, fetch) if check else fetch()
        call.future = asyncio.run_coroutine_threadsafe(fetching, self._loop)
        return call

    def _on_network(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()
