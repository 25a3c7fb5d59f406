"""The alert that the spool is in use. The store is down just then, so each receiver sends its own.

A file beside the spool says that it has fired, for restarts and for receivers that share the spool.
"""

import fcntl
import logging
import os
import socket
import time
from contextlib import suppress

from capture.writer import Writer
from forebay.clock import Clock, Ids
from operations.config.watching import Watcher
from operations.monitoring.alert_sending import Alert
from operations.runtime.subprocess_tasks import send_alert
from operations.wording import counted, quoted

log = logging.getLogger(__name__)

_RETRY_SECONDS = 15


class SpoolAlert:
    def __init__(self, watcher: Watcher, writer: Writer, clock: Clock = time.time) -> None:
        self.problem: str | None = None
        self._watcher = watcher
        self._writer = writer
        self._clock = clock
        self._marker = watcher.config.folder / "spool.alerted"
        self._marker_unwritten = False  # it has fired, but the disk had no room for the marker
        self._since: float | None = None
        self._pending: Alert | None = None
        self._next_try = 0.0

    def step(self) -> None:
        if not self._watcher.config.settings.alerts.to:
            self.problem = None
            return
        self._marker.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = os.open(self._marker.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            fired = self._marker_unwritten or self._marker.exists()
            if self._pending and self._pending.event.endswith("firing") == fired:
                self._pending = self.problem = None  # another receiver has sent it
            self._pending = self._pending or self._next_alert(fired)
            if self._pending and not 0 < self._next_try - self._clock() <= _RETRY_SECONDS:
                self._send(self._pending, fired)
        finally:
            os.close(folder)

    def _next_alert(self, fired: bool) -> Alert | None:
        now, writer, host = self._clock(), self._writer, socket.gethostname()
        spooled = writer.spool.count()
        refusing = bool(writer.store_problem) and not writer.ready
        self._since = (self._since or now) if spooled or refusing else None
        if fired:
            if spooled or writer.store_problem:
                return None
            text = f"The store is taking captures from {host}, and its spool is empty."
            return Alert(Ids().new(now), "spool.cleared", host, text)
        if not self._since or now - self._since < self._watcher.config.settings.alerts.spool_after:
            return None
        text = f"The spool on {host} holds {counted(spooled, 'capture')}."
        if refusing:
            text += " Requests get 503, since it is full or off."
        if writer.store_problem:
            text += f" {quoted(writer.store_problem)}"
        return Alert(Ids().new(now), "spool.firing", host, text)

    def _send(self, alert: Alert, fired: bool) -> None:
        config = self._watcher.config
        if why := send_alert(config, alert):
            if not self.problem:
                log.warning("An alert to %s waits: %s", config.settings.alerts.to, why)
            self.problem = f"An alert to {config.settings.alerts.to} waits: {why}"
            self._next_try = self._clock() + _RETRY_SECONDS
            return
        self._pending = self.problem = None
        with suppress(OSError):
            if fired:
                self._marker.unlink(missing_ok=True)
            else:
                self._marker.touch()
        self._marker_unwritten = not fired and not self._marker.exists()
