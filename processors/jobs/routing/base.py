"""What routing to one destination does under either policy."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Container, Sequence

from msgspec.structs import replace
from sqlalchemy import bindparam, exists, select

from capture.tables import pages
from forebay import exact_json
from forebay.errors import DataError
from forebay.secrets import scrub
from processors.delivery.outbox import Outbox
from processors.delivery.rows import DeliveryRow, NewDelivery, load_deliveries
from processors.destinations.base import Action, Destination
from processors.jobs.context import Commit, EqualItem, RankedOutput
from processors.jobs.queue import Job
from processors.jobs.routing.planned import EarlierDeliveries, PlannedDelivery
from processors.results import WHOLE_CAPTURE, Output
from processors.state.merging import Fields
from processors.tables import DEAD_DELIVERY, DeliveryState, deliveries

_LEFT_OUT = "`reprocess --to` mended this record but left this destination out. Retry to send it."
_ITS_PULL = select(pages.c.pull).where(
    pages.c.capture_id == deliveries.c.capture_id, pages.c.kind == "state"
)
_DEAD_ITEMS = select(*deliveries.c["id", "processor", "record_id"]).where(
    DEAD_DELIVERY,
    deliveries.c.destination == bindparam("name"),
    _ITS_PULL.scalar_subquery().is_not(None),
)
_ANY_DEAD_ITEM = select(exists(_DEAD_ITEMS))


class Router(ABC):
    def __init__(self, commit: Commit, outbox: Outbox, settings: Destination) -> None:
        self.commit = commit
        self.outbox = outbox
        self.settings = settings
        self.name = outbox.name
        self.processor = commit.processor
        self.counts = commit.stats.places[outbox.name]
        self.earlier: dict[str, list[DeliveryRow]] = defaultdict(list)  # by capture
        self.in_bulk = True  # whether the deliveries now being made give way to live events

    @abstractmethod
    def plan(self, ranked: RankedOutput) -> PlannedDelivery:
        """Raises DataError if the output cannot be made into a delivery."""

    @abstractmethod
    def load(self, plans: list[PlannedDelivery]) -> None:
        """Reads, all at once, what the store knows about these keys."""

    @abstractmethod
    def route(self, job: Job, plans: list[PlannedDelivery], earlier: EarlierDeliveries) -> None:
        """Decides on one capture's deliveries, given those of its earlier runs."""

    def without_effect(self, items: list[EqualItem]) -> list[EqualItem]:
        """Of some items that equal their records, those that ask nothing of this destination."""
        return items

    def is_replaced(self, letter: DeliveryRow) -> bool:
        """Whether a dead letter has nothing to add to a newer delivery of its record."""
        return True

    def run(self, earlier: Sequence[DeliveryRow]) -> None:
        """`earlier` are the deliveries that the commit's captures gave when they were last run."""
        for delivery in earlier:
            self.earlier[delivery.capture_id].append(delivery)
        work = [(job, self.plans_for(outputs)) for job, outputs in self.commit.outputs]
        left_out = self.commit.options.to and self.name not in self.commit.options.to
        self.load([plan for _, plans in work for plan in plans])
        for job, plans in work:
            self.in_bulk = self.is_bulk(job)
            if left_out:
                self._leave_out(job, plans)
                continue
            rows = [row for row in self.earlier.get(job.capture.id, ()) if job.covers(row.position)]
            if rows and not self.commit.options.resend:
                plans, rows = self._without_discarded(plans, rows)
            self.route(job, plans, EarlierDeliveries(rows, plans))
        self._supersede_relisted()
        self.flush()

    def flush(self) -> None:
        self.outbox.flush()

    def is_bulk(self, job: Job) -> bool:
        return bool(job.capture.page) or not self.commit.options.unattended

    def offer_kept(self, kept: RankedOutput) -> None:
        """Gives an output from the records table the payload that this destination wants of it."""
        pipeline, capture_id = self.commit.pipeline, kept.rank.capture_id
        pipeline.route_without_capture(self.name, kept.output, capture_id, kept.event_type)

    def merged(self, ranked: RankedOutput) -> RankedOutput:
        """A partial output gives way to its whole record.

        So does a late delete, which takes from the record the fields that are older than it.
        """
        output = ranked.output
        shown = ranked.joined and self.commit.records.shown.get(output.id)
        if not (ranked.joined and shown and self.name in output.payloads):
            return ranked
        if output.deleted and not any(one.rank.newer_than(ranked.rank) for one in ranked.joined[1]):
            return ranked
        whole = Output(output.id, exact_json.loads(shown), anonymous=output.anonymous)
        self.offer_kept(merged := replace(ranked, output=whole, json=shown))
        return merged

    def plans_for(self, outputs: list[RankedOutput]) -> list[PlannedDelivery]:
        plans = []
        for ranked in outputs:
            if self.name in ranked.output.payloads:
                try:
                    plans.append(self.plan(ranked))
                except DataError as error:
                    action: Action = "raw" if self.commit.pipeline.settings.raw else "upsert"
                    plans.append(PlannedDelivery(ranked, action, error=str(error)))
        return plans

    def payload_of(self, ranked: RankedOutput) -> str | None:
        payload = ranked.output.payloads[self.name]
        if isinstance(payload, DataError):
            raise payload
        return ranked.json if payload is ranked.output.data else exact_json.dumps(payload)

    def new(self, job: Job, plan: PlannedDelivery) -> NewDelivery:
        job.deliveries += 1
        ranked, body = plan.ranked, job.capture.body
        if ranked.restates:
            self.commit.routed.add(ranked.rank.arrival)
        return NewDelivery(
            processor=self.processor,
            record_id=ranked.output.id,
            rank=ranked.rank,
            key=plan.key,
            action=plan.action,
            event_type=ranked.event_type,
            payload=plan.payload,
            size=len(body if plan.action == "raw" else plan.payload or ""),
            base=body,
            bulk=self.in_bulk,
        )

    def count_change(
        self,
        plan: PlannedDelivery,
        before: DeliveryRow | None,
        staying: Fields | None = None,
        held: Fields | None = None,
    ) -> None:
        """`held` is what its row had, which may have come through another destination."""
        self.counts["changed"] += 1
        if self.commit.options.on_change:
            ranked = plan.ranked
            old = before.payload if before and before.action != "delete" else None
            old = exact_json.dumps(held) if held and not before else old
            self.commit.changed(
                self.name,
                ranked.rank.capture_id,
                ranked.output.id,
                old,
                plan.payload,
                staying=staying,
            )

    def keep(self, before: DeliveryRow, plan: PlannedDelivery, count: str = "unchanged") -> None:
        self.counts[count] += 1
        self.commit.routed.add(plan.ranked.rank.arrival)
        self.outbox.rerank(before, plan.ranked.rank)

    def add_dead(self, job: Job, plan: PlannedDelivery, error: str) -> None:
        self.outbox.add_dead(self.new(job, plan), scrub(error))
        self.counts["dead"] += 1
        self.commit.stats.note_error(scrub(error))

    def cancel_unpaired(
        self, earlier: EarlierDeliveries, produced: Container[str]
    ) -> dict[str, list[DeliveryRow]]:
        """Returns, by key, the earlier deliveries under keys that the capture no longer gives."""
        gone = defaultdict(list)
        for delivery in earlier.unpaired():
            replaced = not delivery.key or delivery.key in produced
            self.outbox.cancel(delivery, replaced=replaced)
            if not replaced:
                gone[delivery.key].append(delivery)
        return gone

    def _without_discarded(
        self, plans: list[PlannedDelivery], rows: list[DeliveryRow]
    ) -> tuple[list[PlannedDelivery], list[DeliveryRow]]:
        """Nothing more is sent for a dead letter that a person has given up."""
        letters = (row for row in rows if row.state == DeliveryState.DISCARDED and row.error)
        if not (places := {(row.position, row.part) for row in letters}):
            return plans, rows
        self.counts["discarded"] += len(places)
        plans = [plan for plan in plans if plan.ranked.rank[2:] not in places]
        return plans, [row for row in rows if (row.position, row.part) not in places]

    def _supersede_relisted(self) -> None:
        """A pulled item has one dead letter however often it is read, and none once mended."""
        jobs = [job for job, _ in self.commit.outputs if not job.generation]
        read = {job.capture.id for job in jobs if job.capture.is_snapshot}
        transaction = self.outbox.transaction
        if not (read and transaction.run(_ANY_DEAD_ITEM, name=self.name).scalar()):
            return
        added = [one for one in self.outbox.added() if one.capture_id in read]
        newer = {one.record_id: one.capture_id for one in added}
        keys = {"", *(one.key for one in added)}
        found = transaction.lookup(_DEAD_ITEMS, deliveries.c.key, keys, name=self.name)
        ids = [id for id, by, record_id in found if by == self.processor and record_id in newer]
        for letter in load_deliveries(transaction, ids):
            if letter.capture_id < newer[letter.record_id] and self.is_replaced(letter):
                self.outbox.supersede(letter)

    def _leave_out(self, job: Job, plans: list[PlannedDelivery]) -> None:
        """A mended record that this destination never got must not vanish with its dead letter."""
        id, revived = job.capture.id, self.commit.revived
        reached = {delivery.position for delivery in self.earlier[id]}
        for plan in plans:
            at = plan.ranked.rank.position
            if at not in reached and ((id, at) in revived or (id, WHOLE_CAPTURE) in revived):
                self.add_dead(job, PlannedDelivery(plan.ranked, plan.action), _LEFT_OUT)
