"""The receiver and the processors as long-running processes."""

import gc
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

from forebay.database import Store
from forebay.errors import ConfigError, StoreError
from forebay.settings import Address
from operations.config import Config
from operations.config.watching import Watcher
from operations.monitoring.heartbeat import Heartbeat, Report
from operations.runtime import logs
from operations.runtime.periodic import PeriodicTask
from operations.stores import spool_name, spool_of

log = logging.getLogger(__name__)

SUPERVISED = "FOREBAY_SUPERVISED"
_TICK_SECONDS = 0.025
_WATCH_SECONDS = 0.5
_ALERT_SECONDS = 5
_PRUNE_SECONDS = 10
_LEAST_PRUNING = 10


def receive(config: Config) -> None:
    from capture.app import Receiver
    from capture.server import serve
    from capture.writer import Writer
    from operations.monitoring.spool_alert import SpoolAlert
    from operations.runtime.subprocess_tasks import compile_elsewhere, migrating_elsewhere

    def apply(new: Config) -> None:
        # A fault that the running config has too, such as a transform that only the processors'
        # hosts have, must not hold up a new secret.
        problem = new.plan.processors and compile_elsewhere(new)
        if problem and problem != compile_elsewhere(watcher.config):
            raise ConfigError(problem)
        receiver.configure(new.settings.receiver, new.plan.sources)
        receiver.rejections.kept_seconds = new.settings.retention.rejected
        logs.configure(new.settings.log, "receiver")

    def report() -> Report:
        spooled = 0
        with suppress(StoreError):  # which the writer reports
            spooled = writer.spool.count()
        return {
            "spool": spool_name(config),
            "spooled": spooled,
            "store_up": not writer.store_problem,
            "problems": [writer.store_problem, writer.spool_problem, alert.problem],
        }

    logs.configure(config.settings.log, "receiver")
    stopping = stop_signal()
    settings = config.settings.receiver
    store = Store(config.store_url(), config.plan.pools.for_capture(), "capture")
    writer = Writer(
        store, spool_of(config), migrating_elsewhere(config, store), spooling=settings.spool
    )
    with closing(store), closing(writer):
        watcher = Watcher(config, apply, role="receiver")
        receiver = Receiver(settings, config.plan.sources, writer)
        receiver.rejections.kept_seconds = config.settings.retention.rejected
        alert = SpoolAlert(watcher, writer)
        with (
            listen(settings.listen, "receiver.listen") as port,
            attended("receiver", watcher, store, report),
            PeriodicTask("spool's alert", alert.step).repeated(1),
        ):
            log.info("Listening on %s", settings.listen)
            serve(receiver, settings, port, stopping)


def process(config: Config) -> None:
    import schedule

    from operations.maintenance.retention import prune
    from operations.monitoring.alerts import Alerter
    from operations.runtime.processing import Processing

    def apply(new: Config) -> None:
        processing.switch(new)
        logs.configure(new.settings.log, "processors")

    def report() -> Report:
        problems = [processing.store_problem, alerter.problem, pruning.problem]
        return {"pools": processing.pools(), "problems": problems}

    logs.configure(config.settings.log, "processors")
    stopping = stop_signal()
    # `schedule` compares local times, and would stand still for an hour when the clocks go back.
    os.environ["TZ"] = "UTC"
    time.tzset()
    store = Store(config.store_url(), config.plan.pools.for_processors(), "processors")
    watcher = Watcher(config, apply, role="processors")
    processing = Processing(config, store)
    alerter = Alerter(store)
    pruning = PeriodicTask("pruning", lambda: prune(store, watcher.config.settings.retention))
    _tune_interpreter()
    ticker = schedule.Scheduler()
    ticker.every(_TICK_SECONDS).seconds.do(PeriodicTask("tick", processing.tick))  # type: ignore[arg-type]
    with (
        closing(store),
        closing(processing),
        attended("processors", watcher, store, report),
        PeriodicTask("alerting", lambda: alerter.step(watcher.config)).repeated(_ALERT_SECONDS),
        pruning.repeated(_PRUNE_SECONDS, after=_PRUNE_SECONDS),
    ):
        log.info("Running %s", ", ".join(config.plan.processors) or "no processor")
        while not stopping.wait(max(0, ticker.idle_seconds or 0)):
            ticker.run_pending()


def _tune_interpreter() -> None:
    # A batch is many thousands of short-lived objects, and almost none is in a cycle.
    gc.freeze()
    gc.set_threshold(50_000)
    # A thread that holds a row's lock needs the interpreter again after each statement.
    sys.setswitchinterval(0.001)


def tidy_up(config: Config, store: Store, worked: float) -> None:
    """One round of the processors' chores. Pruning may take as long as the work did, to keep up."""
    from operations.maintenance.retention import prune
    from operations.monitoring.alerts import Alerter

    Alerter(store).step(config)
    deadline = time.monotonic() + max(_LEAST_PRUNING, worked)
    while prune(store, config.settings.retention) and time.monotonic() < deadline:
        time.sleep(0.01)  # lets a receiver at SQLite's write lock


@contextmanager
def attended(
    role: str, watcher: Watcher, store: Store, report: Callable[[], Report] = dict
) -> Iterator[None]:
    """What every service does beside its work: follow the config, beat, and serve metrics."""
    from operations.monitoring.metrics import MetricsPort

    def whole_report() -> Report:
        own = report()
        problems = [*own.get("problems", ()), metrics.problem, watching.problem]
        return own | {"metrics": metrics.address, "problems": problems}

    metrics = MetricsPort()
    watching = PeriodicTask("config's reload", watcher.step)
    heartbeat = Heartbeat(role, watcher, store, whole_report)
    with (
        watching.repeated(_WATCH_SECONDS),
        PeriodicTask("metrics' port", partial(metrics.step, heartbeat)).repeated(1),
        heartbeat.beating(),
    ):
        yield


def stop_signal() -> threading.Event:
    """Set by SIGTERM or SIGINT, or by the death of the `forebay up` that started this process."""
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # The handler may interrupt a wait that holds the event's lock, so another thread sets it.
        signal.signal(number, lambda *_: threading.Thread(target=stopping.set).start())

    def follow_supervisor() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)

    if os.environ.pop(SUPERVISED, None):
        threading.Thread(target=follow_supervisor, daemon=True).start()
    return stopping


def listen(address: Address, key: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        port = socket.create_server(address, family=family, backlog=4096)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise ConfigError(
            f"{key}: cannot listen on {address}: {reason}. "
            "Stop what is using that address, or choose another."
        ) from None
    port.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return port
