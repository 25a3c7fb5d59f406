"""`forebay up`: each service in a process of its own, started again if it dies."""

import logging
import os
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from operations.runtime.signals import SUPERVISED, stop_signal

log = logging.getLogger(__name__)

CONFIG_EXIT = 2
_STEADY_SECONDS = 10  # a service that has lived this long is restarted at once
_LONGEST_PAUSE = 5
_STOP_SECONDS = 45


class _Service:
    def __init__(self, command: str, config_file: Path, *, essential: bool = False) -> None:
        self.command = command
        self._arguments = [sys.executable, "-P", "-m", "operations.cli", command]
        self._arguments += ["--config", str(config_file)]
        self._pause = 0.0
        self._restart_at: float | None = None
        self._must_start = essential
        self._start()

    def _start(self) -> None:
        # Its standard input closes when we die, however we die, and that tells it to stop.
        environment = os.environ | {SUPERVISED: "1"}
        self.process = subprocess.Popen(self._arguments, stdin=subprocess.PIPE, env=environment)
        self._started_at = time.monotonic()

    def check(self) -> bool:
        """False if it is essential, and could not start for a reason that no restart will fix."""
        now = time.monotonic()
        if self._restart_at is not None:
            if now >= self._restart_at:
                self._restart_at = None
                self._start()
        elif (code := self.process.poll()) is not None:
            self.process.communicate()
            if code == CONFIG_EXIT and self._must_start:
                return False
            steady = now - self._started_at > _STEADY_SECONDS
            self._pause = 0 if steady else min(_LONGEST_PAUSE, self._pause * 2 + 0.1)
            if code == CONFIG_EXIT:  # it has said why, and a person must mend that
                self._pause = _LONGEST_PAUSE
            self._restart_at, self._must_start = now + self._pause, False
            log.error("`forebay %s` ended with code %d. Starting it again", self.command, code)
        return True


def supervise(essential: str, others: Iterable[str], config_file: Path) -> bool:
    """Returns once told to stop, or with False if the `essential` service could not start."""
    stopping = stop_signal()
    services = [_Service(essential, config_file, essential=True)]
    services += [_Service(command, config_file) for command in others]
    try:
        while not stopping.wait(0.1):
            if not all(service.check() for service in services):
                return False
        return True
    finally:
        running = [service.process for service in services if service.process.poll() is None]
        for process in running:
            process.terminate()
        deadline = time.monotonic() + _STOP_SECONDS
        for process in running:
            try:
                process.wait(deadline - time.monotonic())
            except subprocess.TimeoutExpired:
                process.kill()
