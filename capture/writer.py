"""Gets each capture onto a disk in time: the store's if it answers, else the spool's."""

import logging
import time
from collections.abc import Callable
from typing import Literal

from capture.group_commit import BATCH_BYTES, BATCH_ROWS, GroupCommit
from capture.messages import Capture
from capture.spool import Spool
from capture.tables import store_captures
from forebay.database import Store
from forebay.errors import ForebayError, StoreError

log = logging.getLogger(__name__)

_PATIENCE = 0.9  # seconds that a request waits for the store before it turns to the spool


class Writer:
    def __init__(
        self, store: Store, spool: Spool, migrate: Callable[[], None], *, spooling: bool
    ) -> None:
        """The spool is drained even when not `spooling`, since it may have been on before."""
        self.store = store
        self.spool = spool
        self.spooling = spooling
        self.store_problem: str | None = "The store has not been reached yet"
        self.spool_problem: str | None = None
        self._migrate = migrate
        self._migrated = False
        self._draining = False
        self._to_store = GroupCommit("store", self._write_store)
        self._to_spool = GroupCommit("spool", self._write_spool)

    @property
    def ready(self) -> bool:
        return not self.store_problem or (self.spooling and not self.spool_problem)

    async def keep(self, capture: Capture, within: float) -> Literal["stored", "spooled"] | None:
        if not self.spooling:
            return "stored" if await self._to_store.commit(capture, within) else None
        deadline = time.monotonic() + within
        # While the spool drains, new captures queue behind it, and so keep their order.
        if not self.store_problem and not self._draining:
            if await self._to_store.commit(capture, min(_PATIENCE, within / 2)):
                return "stored"
            self._store_failed(self.store_problem or "The store did not commit in time")
        if await self._to_spool.commit(capture, deadline - time.monotonic()):
            return "spooled"
        last_chance = min(_PATIENCE, deadline - time.monotonic())
        if not self.store_problem and await self._to_store.commit(capture, last_chance):
            return "stored"
        return None

    def drain(self) -> bool:
        """Moves one batch from the spool, or else tries the store. True if more is waiting."""
        batch = self._oldest_spooled()
        try:
            if not self._migrated:
                self._migrate()
                self._migrated = True
            if batch:
                store_captures(self.store, batch)
            else:
                # Only a write shows that a store which failed is well again.
                with (self.store.write if self.store_problem else self.store.read)(3):
                    pass
        except ForebayError as error:
            self._store_failed(str(error))
            return False
        self._draining = len(batch) == BATCH_ROWS
        if self.store_problem:
            log.info("The store is taking captures")
            self.store_problem = None
        if batch:
            try:
                self.spool.remove(batch)  # a crash before this only writes them twice
            except StoreError as error:
                self._spool_failed(error)
                self._draining = False
                return False
        return bool(batch)

    def close(self) -> None:
        self._to_store.close()
        self._to_spool.close()
        self.spool.close()

    def _oldest_spooled(self) -> list[Capture]:
        if not (self.spooling or self.spool.file.exists()):
            return []
        batch = []
        try:
            batch = self.spool.oldest(BATCH_ROWS, BATCH_BYTES)
            if self.spool_problem:
                self.spool.probe()
                self.spool_problem = None
        except StoreError as error:
            self._spool_failed(error)
        return batch

    def _write_store(self, batch: list[Capture]) -> None:
        if not self._migrated:
            raise StoreError("The store has not been reached yet")
        try:
            store_captures(self.store, batch)
        except StoreError as error:
            self._store_failed(str(error))
            raise

    def _write_spool(self, batch: list[Capture]) -> None:
        try:
            self.spool.add(batch)
        except StoreError as error:
            self._spool_failed(error)
            raise

    def _store_failed(self, problem: str) -> None:
        if problem != self.store_problem:
            then = "go to the spool" if self.spooling else "get 503"
            log.warning("%s. Requests %s until it is back", problem.rstrip("."), then)
        self.store_problem = problem

    def _spool_failed(self, error: StoreError) -> None:
        if not self.spool_problem:
            log.error("%s. Requests that the store cannot take get 503", error)
        self.spool_problem = str(error)
