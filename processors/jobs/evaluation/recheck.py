"""Checks a 404 that would delete a record, since a faulty gateway answers so for everyone.

The API is asked for some other live records, the controls, until it finds one. Then it is asked
for this one again, in case the fault ended just before.
"""

import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from threading import Event
from urllib.parse import quote

from sqlalchemy import bindparam, select

from capture.messages import Capture
from capture.tables import captures, load_captures
from forebay.bulk import among, unindexed
from forebay.database import Store, Transaction
from forebay.errors import DataError
from processors.http.apis import Api
from processors.http.replies import is_page
from processors.jobs.evaluation.replies import Reply
from processors.jobs.queue import Place
from processors.pipeline.calls import Call
from processors.pipeline.pipeline import Candidate, Pipeline
from processors.results import Result, TransientError, UnprovenError
from processors.tables import records

_CONTROLS = 5
_CHOSEN_FROM = 500  # captures, and then records
_API_LAG = 5  # seconds for which an API may not yet have a thing whose webhook has come
_NO_OTHER = "the API found none of the other records that it was asked for as a check"
_NO_URL = "no other record's URL is known by which to check the API"
_MOVED = "the API still finds it at the URL that its last event gave"

_PROXY = re.compile(rb"nginx|apache|openresty|cloudflare|cloudfront|gateway|varnish", re.IGNORECASE)

_MINE = records.c.processor == bindparam("by")
_HAS_DATA = records.c.data.is_not(None) & ~records.c.deleted
_PLACES = select(*records.c["capture_id", "position"]).where(_HAS_DATA)
_LATEST = select(captures.c.id).where(
    captures.c.source == bindparam("source"), captures.c.id < bindparam("before")
)
_LATEST = _LATEST.order_by(captures.c.id.desc()).limit(_CHOSEN_FROM)
_WRITTEN_BY = _PLACES.where(
    among(records.c.capture_id, "ids"), unindexed(records.c.processor) == bindparam("by")
).limit(_CHOSEN_FROM)
_OWN = _PLACES.where(_MINE, records.c.id == bindparam("id"))
_LIVE = select(records.c.id).where(_MINE, _HAS_DATA).order_by("id").limit(_CHOSEN_FROM)


@dataclass
class Check:
    controls: Sequence[str]
    former: Sequence[str]  # the URL by which its record was last fetched, if that was another
    wait: float  # seconds
    failed: Event  # which it sets if no control is found

    async def run(
        self, api: Api, begin: Callable[[], object], fetch: Callable[[], Awaitable[Reply]]
    ) -> Reply:
        """What `fetch` gives once a control is found. Raises UnprovenError or TransientError."""
        if await _finds_any(api, self.former, begin):
            raise UnprovenError(_MOVED)
        if self.wait:
            begin()
            await api.sleep(self.wait)
        if self.controls and not await _finds_any(api, self.controls, begin):
            self.failed.set()
            raise UnprovenError(_NO_OTHER)
        return await fetch()


class Checks:
    """For one batch, whose first capture is `first`."""

    def __init__(self, store: Store, pipeline: Pipeline, first: str) -> None:
        self._store = store
        self._pipeline = pipeline
        self._first = first
        self._failed = Event()
        self._urls: dict[str, dict[int, str | None]] = {}  # by capture and position

    def of(self, id: str, url: str, capture: Capture) -> Check | None:
        """None if there is nothing to check it against."""
        if self._failed.is_set():  # which spares the rest of the batch those calls
            raise UnprovenError(_NO_OTHER)
        others = [one for one in self._live if one != id]
        with self._store.read() as transaction:
            own = transaction.run(_OWN, by=self._pipeline.name, id=id).all()
            former = [one for one in self._urls_at(transaction, map(tuple, own)) if one != url]
            age = transaction.now - capture.received_at
        controls = [one for one in self._controls if one != url and one not in former]
        # Most records' captures may be pruned, but URLs are likely to differ only by the id.
        if around := re.fullmatch(
            rf"(.*)(?<![\w%]){re.escape(quote(id, safe=''))}(?![\w%])(.*)", url
        ):
            guessed = (quote(one, safe="").join(around.groups()) for one in others)
            controls = [*dict.fromkeys([*controls, *guessed])][:_CONTROLS]
        if others and not controls:
            raise UnprovenError(_NO_URL)
        wait = 0 if own else min(max(_API_LAG - age, 0), _API_LAG)
        return Check(controls, former, wait, self._failed) if controls or former else None

    def note(self, result: Result, call: Call[Reply]) -> None:
        """Tells a result what its call has shown."""
        result.recovered = call.is_recheck and result.fetched is not None
        if result.not_found and not result.doubt:
            _, body = call.future.result()
            is_proxys = is_page(body) and _PROXY.search(body)
            result.refusal = "proxy" if is_proxys else "page" if is_page(body) else "data"

    @cached_property
    def _live(self) -> Sequence[str]:
        with self._store.read() as transaction:
            ids = transaction.run(_LIVE, by=self._pipeline.name).scalars().all()
        return [ids[at] for at in _spread(len(ids))]

    @cached_property
    def _controls(self) -> list[str]:
        name, source = self._pipeline.name, self._pipeline.settings.source
        with self._store.read() as transaction:
            ids = transaction.run(_LATEST, source=source, before=self._first).scalars().all()
            places = sorted(map(tuple, transaction.run(_WRITTEN_BY, ids=ids, by=name)))[::-1]
            return self._urls_at(transaction, (places[at] for at in _spread(len(places))))

    def _urls_at(self, transaction: Transaction, places: Iterable[Place]) -> list[str]:
        """By today's config, so that a mistyped `url` fails for the controls too."""
        chosen = list(places)
        for capture in load_captures(transaction, {id for id, _ in chosen} - self._urls.keys()):
            candidates = (one for one in self._pipeline.select(capture) if type(one) is Candidate)
            self._urls[capture.id] = {
                one.position: self._pipeline.url_of(one) for one in candidates
            }
        found = (self._urls.get(id, {}).get(position) for id, position in chosen)
        return list(dict.fromkeys(filter(None, found)))


def _spread(count: int) -> Iterator[int]:
    """Neighbours often go together, as when a class graduates."""
    return islice(range(0, count, max(count // _CONTROLS, 1)), _CONTROLS)


async def _finds_any(api: Api, urls: Sequence[str], begin: Callable[[], object]) -> bool:
    failure = None
    for url in urls:
        try:
            status, _ = await api.get(url, begin)
        except TransientError as error:
            failure = error
        except DataError:
            continue
        else:
            if status < 300:
                return True
    if failure:  # whose own message may have another record's URL
        problem = "Its fetch found nothing, and the API failed while that was being checked."
        raise TransientError(problem, failure.retry)
    return False
