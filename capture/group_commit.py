"""Lets concurrent requests share one commit, and stop waiting for it on time."""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from capture.messages import Capture
from forebay.errors import StoreError

log = logging.getLogger(__name__)

BATCH_ROWS = 500
BATCH_BYTES = 8 * 2**20

_Batch = dict[asyncio.Future[bool], Capture]


class GroupCommit:
    """One thread writes a batch while the next gathers, so nothing waits for a timer.

    A request waits on a future of its own, never on the thread: a frozen database can hold the
    thread for as long as it likes.
    """

    def __init__(self, name: str, write: Callable[[list[Capture]], None]) -> None:
        self._write = write
        self._gathering: _Batch = {}
        self._busy = False
        self._batches: SimpleQueue[_Batch] = SimpleQueue()
        threading.Thread(target=self._write_batches, name=name, daemon=True).start()

    async def commit(self, capture: Capture, within: float) -> bool:
        """True once it is on disk. After False it may be there or not."""
        loop = asyncio.get_running_loop()
        committed: asyncio.Future[bool] = loop.create_future()
        self._gathering[committed] = capture
        if not self._busy:
            self._busy = True
            loop.call_soon(self._hand_over)  # after the requests that arrived with this one
        timer = loop.call_later(within, self._give_up, committed)
        try:
            return await committed
        finally:
            timer.cancel()

    def close(self) -> None:
        self._batches.put({})

    def _give_up(self, committed: asyncio.Future[bool]) -> None:
        self._gathering.pop(committed, None)
        if not committed.done():
            committed.set_result(False)

    def _hand_over(self) -> None:
        batch: _Batch = {}
        size = 0
        for committed, capture in self._gathering.items():
            size += len(capture.body)
            if batch and (size > BATCH_BYTES or len(batch) == BATCH_ROWS):
                break  # a large body goes alone, which spares a copy of it
            batch[committed] = capture
        for committed in batch:
            del self._gathering[committed]
        self._busy = bool(batch)
        if batch:
            self._batches.put(batch)

    def _write_batches(self) -> None:
        while batch := self._batches.get():
            written = False
            try:
                self._write(list(batch.values()))
                written = True
            except StoreError:
                pass  # `write` has reported it
            except Exception:
                log.exception("A batch of captures could not be written")
            futures = list(batch)
            batch.clear()
            with suppress(RuntimeError):  # the loop has closed: nobody waits any more
                futures[0].get_loop().call_soon_threadsafe(self._settle, futures, written)

    def _settle(self, futures: list[asyncio.Future[bool]], written: bool) -> None:
        self._hand_over()
        for committed in futures:
            if not committed.done():
                committed.set_result(written)
