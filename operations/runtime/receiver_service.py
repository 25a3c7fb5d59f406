"""The receiver as a long-running process."""

import logging
from contextlib import closing, suppress

from capture.app import Receiver
from capture.server import serve
from capture.writer import Writer
from forebay.database import Store
from forebay.errors import ConfigError, StoreError
from operations.config import Config
from operations.config.watching import Watcher
from operations.monitoring.heartbeat import Report
from operations.runtime import logs, subprocess_tasks
from operations.runtime.background import background_tasks
from operations.runtime.periodic import PeriodicTask
from operations.runtime.signals import stop_signal
from operations.runtime.sockets import listen
from operations.runtime.spool_alert import SpoolAlert
from operations.stores import spool_name, spool_of

log = logging.getLogger(__name__)


def run(config: Config) -> None:
    def apply(new: Config) -> None:
        # A fault that the running config has too, such as a transform that only the processors'
        # hosts have, must not hold up a new secret.
        problem = new.plan.processors and subprocess_tasks.compile_config(new)
        if problem and problem != subprocess_tasks.compile_config(watcher.config):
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
        store,
        spool_of(config),
        subprocess_tasks.migration_step(config, store),
        spooling=settings.spool,
    )
    with closing(store), closing(writer):
        watcher = Watcher(config, apply, role="receiver")
        receiver = Receiver(settings, config.plan.sources, writer)
        receiver.rejections.kept_seconds = config.settings.retention.rejected
        alert = SpoolAlert(watcher, writer)
        alerting = PeriodicTask("spool alert", alert.step, every=1)
        with (
            listen(settings.listen, "receiver.listen") as port,
            background_tasks("receiver", watcher, store, report, [alerting]),
        ):
            log.info("Listening on %s", settings.listen)
            serve(receiver, settings, port, stopping)
