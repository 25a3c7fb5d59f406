"""Routing under `send = "latest"`, which keeps a destination in step with each id's record."""

from functools import cached_property

from forebay import exact_json
from processors.delivery.rows import DeliveryRow, Watermark, unfinished_with_keys
from processors.jobs.context import RankedOutput
from processors.jobs.queue import Job
from processors.jobs.routing.events import EventRouter, digest_of
from processors.jobs.routing.planned import PlannedDelivery
from processors.tables import DeliveryState


class LatestRouter(EventRouter):
    @cached_property
    def _unfinished(self) -> dict[str, list[DeliveryRow]]:
        """By key, the deliveries that wait or are dead."""
        return {}

    def plans_for(self, outputs: list[RankedOutput]) -> list[PlannedDelivery]:
        return super().plans_for([self.merged(one) for one in outputs])

    def load(self, plans: list[PlannedDelivery]) -> None:
        super().load(plans)
        keys = {plan.key for plan in plans if plan.key}
        for row in unfinished_with_keys(self.outbox.transaction, self.name, keys):
            self._unfinished.setdefault(row.key, []).append(row)

    def offer(self, job: Job, plan: PlannedDelivery, before: DeliveryRow | None) -> None:
        ranked, mark = plan.ranked, self.watermarks.get(plan.key)
        late = bool(mark and mark.rank.arrival != ranked.rank.arrival) and self.is_overtaken(plan)
        if ranked.tombstone or (late and not ranked.joined):
            self._pass_over(job, plan, before)
        elif (late or job.generation) and self._is_in_step(job, plan, before, mark):
            if before:
                self.keep(before, plan)
            else:
                self._pass_over(job, plan, None)
        else:
            self._send(job, plan, before)

    def is_late(self, plan: PlannedDelivery) -> bool:
        return False

    def remember(
        self,
        plan: PlannedDelivery,
        id: str,
        job: Job | None = None,
        before: DeliveryRow | None = None,
    ) -> None:
        mark = self.watermarks.get(plan.key)
        rank = mark.rank if mark and self.is_overtaken(plan) else plan.ranked.rank
        self.watermarks.put(plan.key, Watermark(rank, self.processor, id, digest_of(plan, job)))

    def _is_in_step(
        self, job: Job, plan: PlannedDelivery, before: DeliveryRow | None, mark: Watermark | None
    ) -> bool:
        """Whether the destination has been sent this already, or is about to be."""
        if not mark or mark.behind or (self.commit.options.resend and not self.is_overtaken(plan)):
            return False
        if before and before.id == mark.delivery_id:
            return plan.repeats(before) and before.state != DeliveryState.SUPERSEDED
        return mark.digest == digest_of(plan, job)

    def _pass_over(self, job: Job, plan: PlannedDelivery, before: DeliveryRow | None) -> None:
        if before and plan.repeats(before):
            self.keep(before, plan)
            return
        self.counts["superseded"] += 1
        mark = self.watermarks.get(plan.key)
        if before and not (mark and mark.delivery_id == before.id):
            self.outbox.cancel(before, replaced=True)
        self.outbox.add_superseded(self.new(job, plan))

    def _send(self, job: Job, plan: PlannedDelivery, before: DeliveryRow | None) -> None:
        first_change = now = self.outbox.transaction.now
        for older in self._unfinished.pop(plan.key, ()):
            if self.outbox.is_unsent(older) and _replaces(plan, older):
                self.outbox.supersede(older)
                if older.state == DeliveryState.WAITING:
                    first_change = min(first_change, older.created_at)
        id = self.enqueue(job, plan, before, held_back=False)
        if debounce := self.settings.debounce:
            self.outbox.debounce_last(first_change, debounce.send_at(first_change, now))
        self._unfinished[plan.key] = [self.outbox.last_added()]
        if not plan.ranked.output.anonymous:
            self.remember(plan, id, job)


def _replaces(plan: PlannedDelivery, older: DeliveryRow) -> bool:
    """Not if the older one has a field that the newer leaves as it is, as a PATCH would."""
    if plan.action == "delete" or older.action != "upsert":
        return plan.action == "delete" or plan.action == older.action
    new, old = (exact_json.loads(payload or "null") for payload in (plan.payload, older.payload))
    return not (isinstance(new, dict) and isinstance(old, dict)) or new.keys() >= old.keys()
