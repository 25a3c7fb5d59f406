"""The receiver and the processors as long-running processes."""

import logging
import os
import signal
import socket
import sys
import threading
import time
from contextlib import closing
from functools import partial

from forebay.database import Store
from forebay.errors import ConfigError, StoreError
from forebay.settings import Address
from operations import logs
from operations.config import Config
from operations.migrations import migrate
from operations.stores import spool_of

log = logging.getLogger(__name__)

SUPERVISED = "FOREBAY_SUPERVISED"
_TICK_SECONDS = 0.025


def receive(config: Config) -> None:
    from capture.app import Receiver
    from capture.server import serve
    from capture.writer import Writer

    logs.configure(config.settings.log, "receiver")
    stopping = stop_signal()
    settings = config.settings.receiver
    store = Store(config.store_url(), config.plan.pools.for_capture(), "capture")
    writer = Writer(store, spool_of(config), partial(migrate, store), spooling=settings.spool)
    with closing(store), closing(writer):
        receiver = Receiver(settings, config.plan.sources, writer)
        with listen(settings.listen, "receiver.listen") as port:
            log.info("Listening on %s", settings.listen)
            serve(receiver, settings, port, stopping)


def process(config: Config) -> None:
    import schedule

    from processors.host import Host
    from processors.scheduler import Scheduler

    logs.configure(config.settings.log, "processors")
    stopping = stop_signal()
    # `schedule` compares local times, and would stand still for an hour when the clocks go back.
    os.environ["TZ"] = "UTC"
    time.tzset()
    config.compile()
    plan = config.plan
    store = Store(config.store_url(), plan.pools.for_processors(), "processors")
    scheduler = Scheduler(Host(store, plan, plan.processors, plan.destinations))
    migrated = False
    problem = None

    def tick() -> None:
        nonlocal migrated, problem
        try:
            if not migrated:
                migrate(store)
                migrated = True
            scheduler.tick()
            problem = None
        except StoreError as error:
            if str(error) != problem:
                log.warning("%s", problem := str(error))
            stopping.wait(0.5)

    ticker = schedule.Scheduler()
    ticker.every(_TICK_SECONDS).seconds.do(tick)  # type: ignore[arg-type]
    with closing(store), closing(scheduler):
        log.info("Running %s", ", ".join(plan.processors) or "no processor")
        while not stopping.wait(max(0, ticker.idle_seconds or 0)):
            ticker.run_pending()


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
