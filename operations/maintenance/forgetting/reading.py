"""Finds records in stored captures and in the records table by today's config, without a call."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import NamedTuple, cast

from sqlalchemy import select

from capture.messages import Capture
from capture.tables import load_captures
from forebay import exact_json
from forebay.bulk import among, listed
from forebay.database import Store, Transaction
from forebay.errors import ConfigError, DataError
from forebay.exact_json import Json
from processors.destinations.sql import SqlDestination, row_keys
from processors.destinations.sql.names import match
from processors.expressions import calls
from processors.jobs.evaluation.replies import digest_of_fetch, read_body
from processors.pipeline.delete_keys import key_includes_id
from processors.pipeline.pipeline import Candidate, Fetch, Pipeline
from processors.plan import Plan
from processors.rank import Version
from processors.results import NotFound, Output, Reason
from processors.state.merging import Layer
from processors.state.records import Records
from processors.tables import jobs, replies

_AT_ONCE = 20  # captures
_PAGE = 1000  # records
_LEFT_OUT = ("schema_file", "transform")
_ONLY_IF_MAPPED = ("when", "delete_when", "replaces", "map")

# By a request's digest, the replies that found something, each after its capture's id and in order.
Kept = Mapping[str, list[tuple[str, bytes]]]


class Found(NamedTuple):
    capture_id: str
    position: int
    item: int | None  # its place in the page, if the capture is one
    id: str | None  # None if it cannot be read, or needs a reply that is not at hand
    record: Json
    version: Version | None = None
    url: str | None = None  # as in a `Result`
    outputs: Sequence[Output] = ()
    fetches: str | None = None  # that URL, whole


def records_in(
    plan: Plan,
    store: Store,
    name: str,
    capture_ids: Iterable[str],
    kept: Kept | None = None,
    *,
    mapped: bool = False,
) -> Iterator[Found]:
    """`kept` stands in for the API, where an id needs a fetch or the records are to be `mapped`.

    Raises ConfigError if the processor has left the config.
    """
    ids = sorted(capture_ids)
    with closing(_bare(plan, name, mapped=mapped)) as pipeline:
        for at in range(0, len(ids), _AT_ONCE):
            with store.read() as transaction:
                some = load_captures(transaction, ids[at : at + _AT_ONCE])
            for capture in some:
                fetch = partial(_kept_reply, pipeline, kept or {}, capture.id)
                yield from _records_of(pipeline, capture, fetch)


def records_for_rows(
    transaction: Transaction,
    plan: Plan,
    processor: str,
    destination: str,
    ids: Collection[str] = (),
) -> Iterator[tuple[str, str]]:
    """The key and id of each record that would write a row of this table.

    Once a record's capture is pruned and newer ones have overwritten it, nothing else links them.
    With `ids`, it gives only those, even if the table filters them out.
    Raises ConfigError if it would take the captures to tell.
    """
    table = cast(SqlDestination, plan.destination(destination))
    settings = plan.processor(processor)
    if key_includes_id(table, settings):
        return
    edits: dict[str, object] = {"when": None, "events": ()} if ids else {}
    if table.map:  # its other columns may read the request
        edits["map"] = {name: table.map[name] for name in match(table.map, table.key)}
    edited = table.model_copy(update=edits)
    plan = replace(plan, destinations={**plan.destinations, destination: edited})
    with closing(plan.pipeline(processor)) as pipeline:
        if pipeline.needs_capture(destination):
            raise ConfigError(f"The key or `when` of {destination} reads the request.")
        for output, newest in _outputs_of(transaction, processor, ids):
            capture_id = newest.rank.capture_id
            pipeline.route_without_capture(destination, output, capture_id, newest.event_type)
            payload: Json = None if output.unmatched else output.payloads.get(destination)
            with suppress(DataError):  # it has no payload, or that has no key
                yield row_keys.of(table, payload), output.id


def _outputs_of(
    transaction: Transaction, processor: str, only: Collection[str]
) -> Iterator[tuple[Output, Layer]]:
    """Each live record, with its newest layer."""

    new_page = partial(Records, transaction, processor, partial=False)

    def pages() -> Iterator[Records]:
        after = ""
        while ids := (page := new_page()).load_page(after, _PAGE):
            yield page
            after = ids[-1]

    for page in [new_page().load(only)] if only else pages():
        for id, row in page.rows.items():
            if page.shown[id]:
                yield Output(id, row.values()), row.layers[0]


def readers_of(transaction: Transaction, capture_ids: Collection[str]) -> set[str]:
    """The processors that have a job for any of these."""
    readers = select(jobs.c.processor).where(among(jobs.c.capture_id, "ids")).distinct()
    return set(transaction.run(readers, ids=capture_ids).scalars())


def replies_in(transaction: Transaction, processor: str, capture_ids: Collection[str]) -> Kept:
    """To the requests that these have made, whichever capture made them."""
    found = select(*replies.c["url", "capture_id", "body"]).filter_by(processor=processor)
    found = found.where(replies.c.status.not_in((404, 410))).order_by(replies.c.capture_id)
    own = select(replies.c.url).where(among(replies.c.capture_id, "ids"))
    urls, kept = set(transaction.run(own, ids=capture_ids).scalars()), defaultdict(list)
    rows = transaction.run(found.where(listed(replies.c.url, "of")), of=urls) if urls else ()
    for url, capture_id, body in rows:
        kept[url].append((capture_id, body))
    return kept


def is_last_fetched_by(
    plan: Plan, name: str, kept: Kept, url: str, capture_ids: Collection[str]
) -> bool:
    """False if a later capture has a reply from that URL, which may be of another record."""
    fetch = plan.processor(name).fetch
    found = fetch and kept.get(digest_of_fetch(fetch, url))
    return not found or found[-1][0] in capture_ids


def needs_fetch(plan: Plan, name: str) -> bool:
    return any(calls(text, "fetched") for text in plan.processor(name).id)


def _bare(plan: Plan, name: str, *, mapped: bool) -> Pipeline:
    off: dict[str, object] = {"dedupe": False, "workers": 1, "to": ()}
    if not mapped:
        off |= dict.fromkeys(_ONLY_IF_MAPPED)
        off |= {"version": False} if "fetched" in str(plan.processor(name).version) else {}
        off |= {} if needs_fetch(plan, name) else {"fetch": None}
    settings = plan.processor(name).model_copy(update=dict.fromkeys(_LEFT_OUT) | off)
    return replace(plan, processors={name: settings}).pipeline(name)


def _kept_reply(pipeline: Pipeline, kept: Kept, capture_id: str, url: str) -> Json:
    """The last before it, or else the first, since a URL may pass from one record to another."""
    settings = pipeline.settings.fetch
    assert settings
    if not (found := kept.get(digest_of_fetch(settings, url))):
        raise NotFound
    at = bisect_right(found, capture_id, key=itemgetter(0))
    return read_body(settings.api, found[max(at - 1, 0)][1])


def _records_of(pipeline: Pipeline, capture: Capture, fetch: Fetch) -> Iterator[Found]:
    parts: Iterable[tuple[int | None, Capture]] = [(None, capture)]
    if capture.page and capture.page.kind != "deletes":
        items = enumerate(exact_json.loads(capture.body))
        parts = ((at, replace(capture, body=exact_json.encode([item]))) for at, item in items)
    start = 0
    for place, part in parts:
        selected = pipeline.select(part)
        for one in selected:
            at = capture.id, start + one.position, place
            if isinstance(one, Candidate):
                read = pipeline.finish(one, fetch)
                id, version = read.id or read.apparent_id, read.version
                yield Found(
                    *at,
                    id,
                    one.record,
                    version,
                    read.url,
                    read.outputs,
                    read.url and pipeline.url_of(one),
                )
            elif one.reason is not Reason.ERASED:
                yield Found(*at, None, one.record, url=one.url)
        start += len(selected)
