"""Routing to an event destination, which gets every output but no old one a second time."""

from forebay import exact_json
from processors.delivery.rows import DeliveryRow, Watermark
from processors.jobs.context import RankedOutput
from processors.jobs.queue import Job
from processors.jobs.routing.base import Router
from processors.jobs.routing.planned import PlannedDelivery
from processors.tables import DeliveryState

_OVERTAKEN = "A newer record with this id has gone ahead. Retry with --resend, or discard this."


class EventRouter(Router):
    def plan(self, ranked: RankedOutput) -> PlannedDelivery:
        id = ranked.output.id
        key = f"{self.commit.processor}:{id}"
        if ranked.output.deleted:
            notice = exact_json.dumps({"id": id, "deleted": True})
            return PlannedDelivery(ranked, "delete", key, notice)
        payload = self.payload_of(ranked)
        if self.commit.raw:
            return PlannedDelivery(ranked, "raw", key)
        return PlannedDelivery(ranked, "upsert", key, payload)

    def load(self, plans: list[PlannedDelivery]) -> None:
        self.watermarks.load(plan.key for plan in plans if not plan.ranked.output.anonymous)

    def offer(self, job: Job, plan: PlannedDelivery, before: DeliveryRow | None) -> None:
        rank, output, resend = plan.ranked.rank, plan.ranked.output, self.commit.options.resend
        may_be_outdated = job.pending_at(rank.position).hold_back and not resend
        held_back = may_be_outdated and self.watermarks.overtaken(plan.key, rank)
        stands = before and before.state != DeliveryState.SUPERSEDED and not resend
        if before and plan.repeats(before) and (held_back or stands):
            id = self.keep(before, plan)
        else:
            id = self._replace(job, plan, before, held_back=held_back)
        mark = self.watermarks.get(plan.key)
        if not (output.anonymous or (mark and mark.rank.newer_than(rank))):
            mark = Watermark(rank, self.commit.processor, id, output.deleted, None)
            self.watermarks.put(plan.key, mark)

    def _replace(
        self, job: Job, plan: PlannedDelivery, before: DeliveryRow | None, *, held_back: bool
    ) -> str:
        if before:
            self.outbox.cancel(before, replaced=True)
            # An event that has not left yet hands its place in line to the one that replaces it,
            # except in a resend, where it would go ahead of the older ones being sent again.
            if self.outbox.can_cancel(before) and not self.commit.options.resend:
                return self.send(job, plan, before, before.seq)
        if not held_back:
            return self.send(job, plan, before)
        self.counts["held back"] += 1
        if self.commit.options.unattended:
            return self.outbox.add_dead(self.new(job, plan), _OVERTAKEN)
        return self.outbox.add_superseded(self.new(job, plan))
