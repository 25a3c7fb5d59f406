"""What routing to one destination does under either policy."""

from abc import ABC, abstractmethod
from collections import defaultdict

from forebay import exact_json
from forebay.errors import DataError
from forebay.secrets import scrub
from processors.delivery.outbox import Outbox
from processors.delivery.rows import DeliveryRow, NewDelivery
from processors.delivery.watermarks import Watermarks
from processors.destinations.base import Action, Destination
from processors.jobs.context import Commit, RankedOutput
from processors.jobs.queue import Job
from processors.jobs.routing.planned import EarlierDeliveries, PlannedDelivery
from processors.rank import newest
from processors.results import WHOLE_CAPTURE

_LEFT_OUT = "`reprocess --to` mended this record but left this destination out. Retry to send it."


class Router(ABC):
    def __init__(
        self, commit: Commit, outbox: Outbox, settings: Destination, earlier: list[DeliveryRow]
    ) -> None:
        self.commit = commit
        self.outbox = outbox
        self.settings = settings
        self.name = outbox.name
        self.counts = commit.stats.places[outbox.name]
        self.watermarks = Watermarks(outbox)
        self.earlier: dict[str, list[DeliveryRow]] = defaultdict(list)  # by capture
        for delivery in earlier:
            self.earlier[delivery.capture_id].append(delivery)

    @abstractmethod
    def plan(self, ranked: RankedOutput) -> PlannedDelivery:
        """Raises DataError if the output cannot be made into a delivery."""

    @abstractmethod
    def load(self, plans: list[PlannedDelivery]) -> None:
        """Reads, all at once, what the store knows about these keys."""

    @abstractmethod
    def offer(self, job: Job, plan: PlannedDelivery, before: DeliveryRow | None) -> None:
        """`before` is the delivery that this record gave in an earlier run, if any."""

    def resolve(self, plan: PlannedDelivery, earlier: list[DeliveryRow]) -> list[PlannedDelivery]:
        return [plan]

    def not_produced(self, job: Job, before: DeliveryRow) -> None:  # noqa: B027
        """The capture no longer gives this key."""

    def run(self) -> None:
        work = [(job, self._plans(outputs)) for job, outputs in self.commit.outputs]
        self.load([plan for _, plans in work for plan in plans])
        left_out = self.commit.options.to and self.name not in self.commit.options.to
        for job, plans in work:
            if left_out:
                self._leave_out(job, plans)
            else:
                self._route(job, plans)

    def payload_of(self, ranked: RankedOutput) -> str | None:
        payload = ranked.output.payloads[self.name]
        if isinstance(payload, DataError):
            raise payload
        return ranked.json if payload is ranked.output.data else exact_json.dumps(payload)

    def new(self, job: Job, plan: PlannedDelivery) -> NewDelivery:
        job.deliveries += 1
        ranked = plan.ranked
        size = len(job.capture.body if plan.action == "raw" else plan.payload or "")
        about = (self.commit.processor, ranked.output.id, ranked.rank)
        return NewDelivery(*about, plan.key, plan.action, ranked.event_type, plan.payload, size)

    def send(
        self, job: Job, plan: PlannedDelivery, before: DeliveryRow | None, seq: int | None = None
    ) -> str:
        self.counts["changed"] += 1
        old = before.payload if before else None
        self.commit.changed(self.name, job, plan.ranked.output.id, old, plan.payload)
        return self.outbox.enqueue(self.new(job, plan), seq=seq)

    def keep(self, before: DeliveryRow, plan: PlannedDelivery) -> str:
        self.counts["unchanged"] += 1
        self.outbox.rerank(before, plan.ranked.rank)
        return before.id

    def is_own(self, job: Job, key: str) -> bool:
        """Whether the part of the capture that is being run gave this key's newest output."""
        mark = self.watermarks.get(key)
        return bool(
            mark
            and mark.processor == self.commit.processor
            and mark.rank.capture_id == job.capture.id
            and job.covers(mark.rank.position)
        )

    def _plans(self, outputs: list[RankedOutput]) -> list[PlannedDelivery]:
        plans = []
        for ranked in outputs:
            if self.name in ranked.output.payloads:
                try:
                    plans.append(self.plan(ranked))
                except DataError as error:
                    action: Action = "raw" if self.commit.raw else "upsert"
                    plans.append(PlannedDelivery(ranked, action, error=str(error)))
        return plans

    def _route(self, job: Job, plans: list[PlannedDelivery]) -> None:
        rows = [row for row in self.earlier.get(job.capture.id, ()) if job.covers(row.position)]
        earlier = EarlierDeliveries(rows, plans)
        if rows:
            self._rerank_watermarks(job, [one for p in plans for one in self.resolve(p, rows)])
        offered = set()
        for plan in plans:
            for one in self.resolve(plan, rows):
                if one.error:
                    self._add_dead(job, one, one.error)
                else:
                    offered.add(one.key)
                    self.offer(job, one, earlier.pair(one))
        for key, left in earlier.unpaired():
            for delivery in left:
                self.outbox.cancel(delivery, replaced=not key or key in offered)
            if key not in offered:
                self.not_produced(job, left[-1])

    def _rerank_watermarks(self, job: Job, plans: list[PlannedDelivery]) -> None:
        """Where this capture gave a key's newest output, its new result replaces that version."""
        ranks = defaultdict(list)
        for plan in plans:
            ranks[plan.key].append(plan.ranked.rank)
        for key in ranks:
            if (mark := self.watermarks.get(key)) and self.is_own(job, key):
                self.watermarks.put(key, mark._replace(rank=newest(ranks[key])))

    def _leave_out(self, job: Job, plans: list[PlannedDelivery]) -> None:
        """A mended record that this destination never got must not vanish with its dead letter."""
        id, revived = job.capture.id, self.commit.revived
        reached = {delivery.position for delivery in self.earlier[id]}
        for plan in plans:
            at = plan.ranked.rank.position
            if at not in reached and ((id, at) in revived or (id, WHOLE_CAPTURE) in revived):
                self._add_dead(job, PlannedDelivery(plan.ranked, plan.action), _LEFT_OUT)

    def _add_dead(self, job: Job, plan: PlannedDelivery, error: str) -> None:
        self.outbox.add_dead(self.new(job, plan), scrub(error))
        self.counts["dead"] += 1
        self.commit.stats.note_error(scrub(error))
