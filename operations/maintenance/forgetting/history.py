"""What is kept of the records in a request that an erasure removes whole.

Say one request holds Ann and Bo, and Ann is forgotten. Bo's entry goes with it, so a replay of
that request would pass `dedupe`, and would not be known as a repeat once Bo is forgotten too.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from sqlalchemy import select

from forebay import exact_json
from forebay.bulk import among
from forebay.database import Store, Transaction
from forebay.errors import ConfigError
from forebay.exact_json import Json
from operations.maintenance.forgetting.reading import (
    is_last_fetched_by,
    readers_of,
    records_in,
    replies_in,
)
from processors.delivery.bundles import deliveries_of
from processors.destinations.sql import as_table
from processors.plan import Plan
from processors.state.erased import Erased, key_name, row_name, url_name
from processors.tables import DeliveryState, Outcome, bundles, deliveries, entries

_PASSED = select(*entries.c["processor", "capture_id", "position", "record_id", "dedupe"]).where(
    among(entries.c.capture_id, "ids"),
    entries.c.outcome.in_((Outcome.ROUTED, Outcome.KEPT)),
    entries.c.dedupe.is_not(None),
    entries.c.part == 0,
)
_OWED = select(*deliveries.c["processor", "capture_id", "position"]).where(
    among(deliveries.c.capture_id, "ids"),
    deliveries.c.state.not_in((DeliveryState.DELIVERED, DeliveryState.SUPERSEDED)),
    ~deliveries.c.replaced,
)
_OWED_BUNDLES = select(*bundles.c["processor", "capture_id"]).where(
    among(bundles.c.capture_id, "ids"), bundles.c.due_at.is_not(None)
)


@dataclass
class History:
    """By processor and id. For a record without an id, the key of its row stands in."""

    traces: dict[tuple[str, str], list[Json]] = field(default_factory=lambda: defaultdict(list))
    absorbed: dict[tuple[str, str], set[str]] = field(default_factory=lambda: defaultdict(set))
    urls: dict[tuple[str, str], str] = field(default_factory=dict)  # the ids, by processor and URL

    def keep(self, transaction: Transaction) -> None:
        by_processor: dict[str, dict[str, list[Json]]] = defaultdict(dict)
        for (processor, id), traces in self.traces.items():
            by_processor[processor][id] = traces
        for processor, by_id in by_processor.items():
            Erased(transaction, processor).note_histories(by_id)
        for (processor, url), id in self.urls.items():
            Erased(transaction, processor).note_url(url, id)


def history_in(plan: Plan, store: Store, capture_ids: Collection[str]) -> History:
    history = History()
    with store.read(within=3600) as transaction:
        # The sender's retry is the only way to get what has not been delivered.
        owed = set(map(tuple, transaction.run(_OWED, ids=capture_ids)))
        owed_whole = set(map(tuple, transaction.run(_OWED_BUNDLES, ids=capture_ids)))
        for processor, capture_id, at, id, dedupe in transaction.run(_PASSED, ids=capture_ids):
            is_owed = (processor, capture_id, at) in owed or (processor, capture_id) in owed_whole
            if not is_owed:
                history.traces[processor, id].append(dedupe)
        names = readers_of(transaction, capture_ids) & plan.processors.keys()
        kept = {name: replies_in(transaction, name, capture_ids) for name in names}
        for name in names:
            for key, row in _rows_written(transaction, plan, name, capture_ids):
                history.traces[name, key].append(row)
    for name, replies in kept.items():
        with suppress(ConfigError):
            for one in records_in(plan, store, name, capture_ids, replies, mapped=True):
                url, whole = one.url, one.fetches or ""
                if one.id and url and is_last_fetched_by(plan, name, replies, whole, capture_ids):
                    history.urls[name, url] = one.id
                    history.traces[name, one.id].append(url_name(url))  # for `unblock` to find it
                if one.id and not one.outputs:
                    history.traces[name, one.id].append(one.record)
                for output in one.outputs:
                    if output.absorbed_by:
                        history.absorbed[name, output.absorbed_by].add(output.id)
                    elif not (output.deleted or output.anonymous):
                        history.traces[name, output.id] += [one.record, output.data]
    return history


def _rows_written(
    transaction: Transaction, plan: Plan, name: str, capture_ids: Collection[str]
) -> Iterator[tuple[str, str]]:
    """By a processor without an id: the names of each row, and of the values that it got."""
    for id in () if plan.processor(name).id else capture_ids:
        for one in deliveries_of(transaction, [id], name):
            destination = plan.destinations.get(one.destination)
            if destination and (table := as_table(destination)) and one.payload:
                yield key_name(table.table, one.key), row_name(exact_json.loads(one.payload))
