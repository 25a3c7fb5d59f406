"""Runs a processor in the background, while a command is still storing its captures."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from forebay.errors import ForebayError
from processors.jobs.runner import Runner


class Follower:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._thread = ThreadPoolExecutor(1, f"following {runner.name}")
        self._queued = threading.Event()  # a run has been asked for, and has yet to begin
        self._runs: list[Future[None]] = []

    def wake(self) -> None:
        if not self._queued.is_set():
            self._queued.set()
            self._runs = [run for run in self._runs if not run.done() or run.exception()]
            self._runs.append(self._thread.submit(self._run))

    def finish(self) -> None:
        """Waits for the run that is under way."""
        self._thread.shutdown(cancel_futures=True)
        for run in self._runs:
            if not run.cancelled():
                run.result()

    def _run(self) -> None:
        self._queued.clear()
        with suppress(ForebayError):  # the command's own run meets it again, and reports it
            self._runner.run(new=True)
