"""Keeps an import just ahead of the running processors.

Most webhooks pass its pages anyway. Those that cannot, as `Pipeline.lets_requests_pass` explains,
would otherwise wait behind the whole file.
"""

import time
from collections import deque

from sqlalchemy import bindparam, exists, select

from capture.tables import inbox
from forebay.database import Store
from operations.config import Config
from operations.services.processes import live_processes
from processors.jobs.queue import IS_NEW
from processors.jobs.schedules import not_manual
from processors.scheduler import request_run
from processors.tables import DeliveryState, bundles, deliveries, jobs

_PAGES_AHEAD = 10
_PATIENCE_SECONDS = 30
_POLL_SECONDS = 0.05

_PAGE = bindparam("page", type_=jobs.c.capture_id.type)
_UNFINISHED = select(
    exists().where(inbox.c.source == bindparam("source"), inbox.c.capture_id == _PAGE)
    | exists().where(
        jobs.c.capture_id == _PAGE,
        jobs.c.processor.in_(bindparam("takers", expanding=True)),
        IS_NEW,
    )
    | exists().where(deliveries.c.capture_id == _PAGE, deliveries.c.state == DeliveryState.WAITING)
    | exists().where(bundles.c.capture_id == _PAGE, bundles.c.state == DeliveryState.WAITING)
)


class Pace:
    def __init__(self, config: Config, store: Store, source: str) -> None:
        self._store = store
        self._source = source
        self._ahead: deque[str] = deque()
        with store.read() as transaction:
            running = any(one["role"] == "processors" for one in live_processes(transaction))
        takers = config.plan.processors_of(source) if running else {}
        self._takers = not_manual(takers)

    def stored(self, page: str) -> None:
        """Waits for an earlier page. It gives up pacing once one is stuck, as at a paused table."""
        if not self._takers:
            return
        self._ahead.append(page)
        if len(self._ahead) <= _PAGES_AHEAD:
            return
        earlier, deadline = self._ahead.popleft(), time.monotonic() + _PATIENCE_SECONDS
        while self._takers and self._is_unfinished(earlier):
            for name in self._takers:
                request_run(self._store, name)
            time.sleep(_POLL_SECONDS)
            if time.monotonic() > deadline:
                self._takers = []

    def _is_unfinished(self, page: str) -> bool:
        with self._store.read() as transaction:
            which = {"page": page, "source": self._source, "takers": self._takers}
            return bool(transaction.run(_UNFINISHED, **which).scalar())
