"""Runs jobs through the pipeline, with what only the store knows: duplicates and kept replies."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from sqlalchemy import bindparam, select

from forebay.bulk import among
from forebay.database import Store
from forebay.errors import DataError
from forebay.exact_json import Json
from processors.decoding import json_text
from processors.decoding.text import to_utf8
from processors.jobs.queue import Job
from processors.pipeline.pipeline import Candidate, Pipeline
from processors.results import WHOLE_CAPTURE, NotFound, Result
from processors.tables import deliveries, entries, replies

Call = Callable[[str, str], tuple[int, bytes]]  # an API's name and a URL give a status and a body

# A batch is committed early once it has this many records, or has taken this long.
_COMMIT_RECORDS = 5000
_COMMIT_SECONDS = 1

_FAILED = ("dead", "discarded")
# The processor is compared afterwards, or a planner might walk all entries by the primary key.
_SEEN = select(*entries.c["dedupe", "capture_id", "position", "outcome", "processor"]).where(
    among(entries.c.dedupe, "values"), entries.c.dedupe.is_not(None)
)
# Asked once for all: asked for each entry, it would read all its capture's deliveries each time.
_UNDELIVERED = select(deliveries.c.capture_id, deliveries.c.position).where(
    among(deliveries.c.capture_id, "ids"),
    deliveries.c.processor == bindparam("processor"),
    deliveries.c.state.in_(_FAILED),
    ~deliveries.c.replaced,
)
_KEPT_REPLY = select(replies.c.status, replies.c.body).where(
    *(replies.c[name] == bindparam(name) for name in ("capture_id", "processor", "url"))
)


@dataclass
class Evaluator:
    store: Store
    pipeline: Pipeline
    call: Call
    stopping: Callable[[], bool] = bool
    refetch: bool = False

    def run(self, batch: list[Job]) -> Iterator[list[Job]]:
        """Fills in each job's results, and yields the jobs in groups to commit."""
        selected = [self._select(job) for job in batch]
        originals = self._originals(
            {item.dedupe for items in selected for item in items if item.dedupe}
        )
        group: list[Job] = []
        records, started = 0, time.monotonic()
        for job, items in zip(batch, selected, strict=True):
            if not self._finish(job, items, originals):
                break
            group.append(job)
            records += len(job.results)
            if records >= _COMMIT_RECORDS or time.monotonic() - started > _COMMIT_SECONDS:
                yield group
                group, records, started = [], 0, time.monotonic()
        if group:
            yield group

    def _select(self, job: Job) -> list[Candidate | Result]:
        items = self.pipeline.select(job.capture)
        if job.whole:
            return items
        found = {item.position: item for item in items}
        whole = found.get(WHOLE_CAPTURE)
        why = whole.error if isinstance(whole, Result) else "the config has changed"
        gone = f"This record is no longer found in its capture: {why}. Use `forebay reprocess`."
        return [found.get(at) or Result(at, "dead", error=gone) for at in sorted(job.pending)]

    def _finish(
        self, job: Job, items: list[Candidate | Result], originals: dict[str, set[str]]
    ) -> bool:
        id = job.capture.id
        fetch = partial(self._fetch, job)
        for item in items:
            if self.stopping():
                return False
            if isinstance(item, Result):
                job.results.append(item)
            elif item.dedupe and originals[item.dedupe] - {id}:
                originals[item.dedupe].discard(id)
                job.results.append(Result(item.position, "duplicate"))
            else:
                job.results.append(self.pipeline.finish(item, fetch))
        given = [(one.dedupe, one.outcome) for one in job.results if one.dedupe]
        for value, _ in given:
            originals[value].add(id)
        for value, outcome in given:
            if outcome == "dead":
                originals[value].discard(id)
        return True

    def _originals(self, values: set[str]) -> dict[str, set[str]]:
        """For each dedupe value, the captures that had it and did not end dead."""
        originals: dict[str, set[str]] = defaultdict(set)
        if not values:
            return originals
        name = self.pipeline.name
        with self.store.read() as transaction:
            rows = [row[:4] for row in transaction.run(_SEEN, values=values) if row[4] == name]
            if not (ids := {capture_id for _, capture_id, _, _ in rows}):
                return originals
            dead = set(map(tuple, transaction.run(_UNDELIVERED, ids=ids, processor=name)))
        for value, capture_id, _, _ in rows:
            originals[value].add(capture_id)
        for value, capture_id, position, outcome in rows:
            if outcome in _FAILED or (capture_id, position) in dead:
                originals[value].discard(capture_id)
        return originals

    def _fetch(self, job: Job, url: str) -> Json:
        assert self.pipeline.settings.fetch
        api = self.pipeline.settings.fetch.api
        digest = hashlib.sha256(f"{api} {url}".encode(errors="replace")).hexdigest()
        reply = job.replies.get(digest) or self._kept_reply(job, digest)
        status, body = reply or self.call(api, url)
        found = status not in (404, 410)
        value = _read(api, body) if found else None  # first, so that garbage is not kept
        if not reply:
            job.replies[digest] = (status, body)
        if not found:
            raise NotFound(f"apis.{api}: GET {url}: it answered {status}")
        return value

    def _kept_reply(self, job: Job, digest: str) -> tuple[int, bytes] | None:
        if self.refetch or not job.generation:
            return None
        key = {"capture_id": job.capture.id, "processor": self.pipeline.name, "url": digest}
        with self.store.read() as transaction:
            kept = transaction.run(_KEPT_REPLY, **key).first()
        return (kept.status, kept.body) if kept else None


def _read(api: str, body: bytes) -> Json:
    try:
        return json_text.parse(to_utf8(body, None)) if body.strip() else None
    except DataError as error:
        raise DataError(f"The reply of apis.{api} cannot be read. {error}") from None
