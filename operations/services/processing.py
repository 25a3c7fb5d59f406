"""Runs processors and makes deliveries now, whatever their schedules."""

from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass

from forebay.database import Store
from forebay.errors import ConfigError
from operations.action_log import Entry, Outcome, recorded
from operations.config import Config
from operations.services import Progress
from operations.services.processes import has_workers
from operations.services.status import status
from processors.jobs.stats import RunStats
from processors.scheduler import request_run
from processors.worker import Worker


@dataclass(frozen=True)
class ProcessorRun:
    processor: str
    stats: RunStats
    skipped: bool = False  # it is manual and was not named, so only its retries ran
    error: str | None = None  # why it could not run


@dataclass(frozen=True)
class DestinationRun:
    destination: str
    state: str
    delivered: int  # this and the next count only what this run did
    dead: int
    waiting: int
    error: str | None


@dataclass(frozen=True)
class DeliveryRun:
    destinations: list[DestinationRun]
    dead_in_all: int


def run_now(config: Config, store: Store, name: str) -> bool:
    """Asks the running workers to run a processor. Returns False if none is running."""
    config.plan.processor(name)
    with recorded("run", name) as entry:
        request_run(store, name)
        entry.outcome = Outcome.REQUESTED
    with store.read() as transaction:
        return has_workers(transaction)


class Processing:
    """Runs the named processors, or else all of them, in this process."""

    def __init__(self, config: Config, store: Store, names: Collection[str]) -> None:
        config.compile()
        for name in names:
            config.plan.processor(name)
        self._config, self._store, self._names = config, store, names
        self._worker = Worker(store, config.plan, names or config.plan.processors, (), in_part=True)

    def close(self) -> None:
        self._worker.close()

    def following(self, progress: Progress) -> Progress:
        """For reading pages: the processors start on each as soon as it is stored."""
        runners = self._worker.runners
        tell = self._worker.follow([name for name in runners if not self._skips(name)])

        @contextmanager
        def reading(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
            def stored(count: int) -> None:
                advance(count)
                tell()

            self._worker.register()
            with progress(label, total) as advance:
                yield stored

        return reading

    def finish(self, progress: Progress) -> Iterator[ProcessorRun]:
        """Runs each until nothing waits, as the caller iterates."""
        worker, names, runners = self._worker, self._names, self._worker.runners
        # Cron names none, and what runs on a schedule is not recorded.
        with recorded("run", ", ".join(names)) if names else nullcontext(Entry()) as entry:
            worker.register()
            for (_, name), fault in worker.faults.items():
                entry.outcome = Outcome.FAILED
                yield ProcessorRun(name, RunStats(), error=fault)
            # Those without an id may have to wait for what the others make of a forgotten record.
            for name in sorted(runners, key=lambda one: len(runners[one].pipeline.siblings)):
                runner = runners[name]
                try:
                    if skipped := self._skips(name):
                        worker.process_now(name, new=False)
                    else:
                        waiting = _waiting_captures(self._config, self._store, name)
                        with progress(name, waiting) as advance:
                            worker.process_now(name, advance)
                except ConfigError as error:
                    entry.outcome = Outcome.FAILED
                    yield ProcessorRun(name, runner.stats, error=str(error))
                else:
                    yield ProcessorRun(name, runner.stats, skipped)

    def _skips(self, name: str) -> bool:
        return not self._names and self._worker.runners[name].schedule.manual


def process_retries(config: Config, store: Store, names: Collection[str]) -> Iterator[ProcessorRun]:
    """Runs the records that are due to be retried, and no new captures, as the caller iterates."""
    with Worker(store, config.plan, names, ()) as worker:
        worker.register()
        for name, runner in worker.runners.items():
            worker.process_now(name, new=False)
            yield ProcessorRun(name, runner.stats)


def destinations_of(config: Config, processors: Collection[str]) -> set[str]:
    return {name for processor in processors for name in config.plan.processor(processor).to}


class Delivering:
    """Makes deliveries in this process, and counts those made since it was opened."""

    def __init__(self, config: Config, store: Store, destinations: Collection[str]) -> None:
        self._config, self._store = config, store
        self._before = status(config, store)["destinations"]
        self._worker = Worker(store, config.plan, (), destinations)

    def close(self) -> None:
        self._worker.close()

    def start(self) -> None:
        """Sends from now on what is queued.

        A destination with a backlog is left until `finish`: a reprocessing may yet replace that.
        """
        self._worker.register()
        self._worker.start_dispatchers(but=[n for n, one in self._before.items() if one["waiting"]])

    def finish(self, progress: Progress) -> DeliveryRun:
        """Makes the deliveries that are due."""
        config, store = self._config, self._store
        active = [name for name in config.plan.destinations if name in self._worker.dispatchers]
        left = status(config, store)["destinations"]
        with progress("delivering", sum(left[name]["waiting"] for name in active)) as advance:
            self._worker.deliver_due(advance)
        after = status(config, store)
        runs = []
        for name in active:
            was, now = self._before[name], after["destinations"][name]
            dead = self._worker.dispatchers[name].queue.died
            delivered = now["delivered"] - was["delivered"]
            runs.append(
                DestinationRun(name, now["state"], delivered, dead, now["waiting"], now["error"])
            )
        return DeliveryRun(runs, after["dead"])


def deliver_due(
    config: Config, store: Store, destinations: Collection[str], progress: Progress
) -> DeliveryRun:
    with closing(Delivering(config, store, destinations)) as delivering:
        return delivering.finish(progress)


def _waiting_captures(config: Config, store: Store, name: str) -> int:
    found, source = status(config, store), config.plan.processor(name).source
    return int(found["sources"][source]["waiting"] + found["processors"][name]["waiting"])
