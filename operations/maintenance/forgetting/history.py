"""What is kept of the records in a request that an erasure removes whole.

Say one request holds Ann and Bo, and Ann is forgotten. Bo's entry goes with it, so a replay of
that request would pass `dedupe`, and would not be known as a repeat once Bo is forgotten too.
"""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

from sqlalchemy import select

from forebay.bulk import among
from forebay.database import Store, Transaction
from forebay.errors import ConfigError
from forebay.exact_json import Json
from operations.maintenance.forgetting.reading import readers_of, records_in, replies_in
from processors.plan import Plan
from processors.state.erased import Erased
from processors.tables import Outcome, entries

_PASSED = select(*entries.c["processor", "record_id", "dedupe"]).where(
    among(entries.c.capture_id, "ids"),
    entries.c.outcome.in_((Outcome.ROUTED, Outcome.KEPT)),
    entries.c.dedupe.is_not(None),
    entries.c.part == 0,
)


@dataclass
class History:
    """Both are by processor and id."""

    traces: dict[tuple[str, str], list[Json]] = field(default_factory=lambda: defaultdict(list))
    absorbed: dict[tuple[str, str], set[str]] = field(default_factory=lambda: defaultdict(set))

    def keep(self, transaction: Transaction) -> None:
        by_processor: dict[str, dict[str, list[Json]]] = defaultdict(dict)
        for (processor, id), traces in self.traces.items():
            by_processor[processor][id] = traces
        for processor, by_id in by_processor.items():
            Erased(transaction, processor).note_histories(by_id)


def history_in(plan: Plan, store: Store, capture_ids: Collection[str]) -> History:
    history = History()
    with store.read(within=3600) as transaction:
        for processor, id, dedupe in transaction.run(_PASSED, ids=capture_ids):
            history.traces[processor, id].append(dedupe)
        names = readers_of(transaction, capture_ids) & plan.processors.keys()
        kept = {name: replies_in(transaction, name, capture_ids) for name in names}
    for name, replies in kept.items():
        with suppress(ConfigError):
            for one in records_in(plan, store, name, capture_ids, replies, mapped=True):
                for output in one.outputs:
                    if output.absorbed_by:
                        history.absorbed[name, output.absorbed_by].add(output.id)
                    elif not (output.deleted or output.anonymous):
                        history.traces[name, output.id] += [one.record, output.data]
    return history
