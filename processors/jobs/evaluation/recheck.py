"""Checks a 404 that would delete a record, since a faulty gateway answers so for everyone.

The API is asked for some other live records, the controls, until it finds one. Then it is asked
for this one again, in case the fault ended just before.
"""

import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from urllib.parse import quote

from sqlalchemy import bindparam, select

from capture.tables import captures, load_captures
from forebay.bulk import among, unindexed
from forebay.database import Store
from forebay.errors import DataError
from processors.http.apis import Api
from processors.jobs.evaluation.replies import Reply
from processors.pipeline.pipeline import Candidate, Pipeline
from processors.results import TransientError, UnprovenError
from processors.tables import records

_CONTROLS = 5
_CHOSEN_FROM = 500  # captures, and then records

_HAS_DATA = records.c.data.is_not(None) & ~records.c.deleted
_LATEST = select(captures.c.id).where(
    captures.c.source == bindparam("source"), captures.c.id < bindparam("before")
)
_LATEST = _LATEST.order_by(captures.c.id.desc()).limit(_CHOSEN_FROM)
_WRITTEN = select(*records.c["id", "capture_id", "position"]).where(
    among(records.c.capture_id, "ids"), unindexed(records.c.processor) == bindparam("by"), _HAS_DATA
)
_LIVE = select(records.c.id).where(records.c.processor == bindparam("by"), _HAS_DATA).order_by("id")


class Controls:
    """For one batch, whose first capture is `first`."""

    def __init__(self, store: Store, pipeline: Pipeline, first: str) -> None:
        self.have_failed = False
        self._store = store
        self._pipeline = pipeline
        self._first = first

    def beside(self, id: str, url: str) -> list[str]:
        """The URLs that can vouch for a 404 from this one. Empty if no other record is live."""
        others = [one for one in self._live if one != id]
        urls = [one for one in self._urls if one != url]
        around = re.split(rf"(?<![\w%]){re.escape(quote(id, safe=''))}(?![\w%])", url)
        if not urls and len(around) == 2:
            # Their captures are pruned, but their URLs are likely to differ only by the id.
            urls = [quote(one, safe="").join(around) for one in others]
        if self.have_failed or (others and not urls):
            raise UnprovenError
        return urls

    @cached_property
    def _live(self) -> Sequence[str]:
        with self._store.read() as transaction:
            ids = transaction.run(_LIVE.limit(_CHOSEN_FROM), by=self._pipeline.name).scalars().all()
        return [ids[at] for at in _spread(len(ids))]

    @cached_property
    def _urls(self) -> list[str]:
        """By today's config, so that a mistyped `url` fails for the controls too."""
        name, source = self._pipeline.name, self._pipeline.settings.source
        with self._store.read() as transaction:
            ids = transaction.run(_LATEST, source=source, before=self._first).scalars().all()
            rows = transaction.run(_WRITTEN.limit(_CHOSEN_FROM), ids=ids, by=name).all()
            rows = sorted(rows, key=lambda row: row[1:], reverse=True)
            chosen = {rows[at][1:] for at in _spread(len(rows))}
            loaded = load_captures(transaction, {capture_id for capture_id, _ in chosen})
        found = (
            self._pipeline.url_of(one)
            for capture in loaded[::-1]
            for one in self._pipeline.select(capture)
            if isinstance(one, Candidate) and (capture.id, one.position) in chosen
        )
        return list(dict.fromkeys(filter(None, found)))


def _spread(count: int) -> Iterator[int]:
    """Neighbours often go together, as when a class graduates."""
    return islice(range(0, count, max(count // _CONTROLS, 1)), _CONTROLS)


async def recheck(
    api: Api,
    controls: Sequence[str],
    begin: Callable[[], object],
    fetch: Callable[[], Awaitable[Reply]],
) -> Reply:
    """What `fetch` gives once a control is found. Raises UnprovenError if none is."""
    failure = None
    for url in controls:
        try:
            status, _ = await api.get(url, begin)
        except TransientError as error:
            failure = error
        except DataError:
            continue
        else:
            if status < 300:
                return await fetch()
    if failure:  # whose own message has another record's URL
        problem = "Its fetch found nothing, and the API failed when asked for other records."
        raise TransientError(problem, failure.retry)
    raise UnprovenError
