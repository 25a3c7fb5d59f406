"""Runs processors and makes deliveries now, whatever their schedules."""

from collections.abc import Collection, Iterator
from contextlib import nullcontext
from dataclasses import dataclass

from forebay.database import Store
from forebay.errors import ConfigError
from operations.action_log import recorded
from operations.config import Config
from operations.services import Progress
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
    with recorded("run", name):
        request_run(store, name)
    return any(process["role"] == "processors" for process in status(config, store)["processes"])


def process_once(
    config: Config, store: Store, names: Collection[str], progress: Progress
) -> Iterator[ProcessorRun]:
    """Runs the named processors, or else all of them, in this process as the caller iterates."""
    config.compile()
    for name in names:
        config.plan.processor(name)
    with (
        recorded("run", ", ".join(names)) if names else nullcontext(),  # cron names none
        Worker(store, config.plan, names or config.plan.processors, (), in_part=True) as worker,
    ):
        worker.register()
        for (_, name), fault in worker.faults.items():
            yield ProcessorRun(name, RunStats(), error=fault)
        for name, runner in worker.runners.items():
            skipped = not names and runner.schedule.manual
            try:
                if skipped:
                    worker.process_now(name, new=False)
                else:
                    with progress(name, _waiting_captures(config, store, name)) as advance:
                        worker.process_now(name, advance)
            except ConfigError as error:
                yield ProcessorRun(name, runner.stats, error=str(error))
            else:
                yield ProcessorRun(name, runner.stats, skipped)


def process_retries(config: Config, store: Store, names: Collection[str]) -> Iterator[ProcessorRun]:
    """Runs the records that are due to be retried, and no new captures, as the caller iterates."""
    with Worker(store, config.plan, names, ()) as worker:
        worker.register()
        for name, runner in worker.runners.items():
            worker.process_now(name, new=False)
            yield ProcessorRun(name, runner.stats)


def destinations_of(config: Config, processors: Collection[str]) -> set[str]:
    return {name for processor in processors for name in config.plan.processor(processor).to}


def deliver_due(
    config: Config, store: Store, destinations: Collection[str], progress: Progress
) -> DeliveryRun:
    """Makes the deliveries that are due, in this process."""
    with Worker(store, config.plan, (), destinations) as worker:
        active = [name for name in config.plan.destinations if name in worker.dispatchers]
        before = status(config, store)["destinations"]
        with progress("delivering", sum(before[name]["waiting"] for name in active)) as advance:
            worker.deliver_due(advance)
    after = status(config, store)
    runs = []
    for name in active:
        was, now = before[name], after["destinations"][name]
        delivered, dead = now["delivered"] - was["delivered"], max(0, now["dead"] - was["dead"])
        runs.append(
            DestinationRun(name, now["state"], delivered, dead, now["waiting"], now["error"])
        )
    return DeliveryRun(runs, after["dead"])


def _waiting_captures(config: Config, store: Store, name: str) -> int:
    found, source = status(config, store), config.plan.processor(name).source
    return int(found["sources"][source]["waiting"] + found["processors"][name]["waiting"])
