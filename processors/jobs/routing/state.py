"""Routing to a table, which gets only the newest output for each key."""

from typing import cast

from processors.delivery import row_keys
from processors.delivery.rows import DeliveryRow, Watermark
from processors.destinations.sql import SqlDestination
from processors.jobs.context import RankedOutput
from processors.jobs.queue import Job
from processors.jobs.routing.base import Router
from processors.jobs.routing.planned import PlannedDelivery
from processors.rank import OLDEST
from processors.results import Output
from processors.tables import DeliveryState


class StateRouter(Router):
    @property
    def _table(self) -> SqlDestination:
        return cast(SqlDestination, self.settings)

    def plan(self, ranked: RankedOutput) -> PlannedDelivery:
        output = ranked.output
        fields = output.payloads[self.name]
        if output.deleted:
            key = row_keys.of_delete(self._table, output.id, fields)
            return PlannedDelivery(ranked, "delete", key)
        payload = self.payload_of(ranked)
        return PlannedDelivery(ranked, "upsert", row_keys.of(self._table, fields), payload)

    def load(self, plans: list[PlannedDelivery]) -> None:
        keys = {plan.key for plan in plans}
        keys |= {delivery.key for rows in self.earlier.values() for delivery in rows}
        deleted = {plan.ranked.output.id for plan in plans if plan.action == "delete"}
        self.watermarks.load(keys | deleted, owners=deleted)

    def resolve(self, plan: PlannedDelivery, earlier: list[DeliveryRow]) -> list[PlannedDelivery]:
        """A delete may say nothing but an id, so it goes to the rows which that id has written."""
        if plan.action != "delete":
            return [plan]
        id = plan.ranked.output.id
        keys = self.watermarks.owned_by(self.commit.processor, id) or sorted(
            {r.key for r in earlier if r.action == "delete" and r.record_id == id and r.key}
        )
        mark = self.watermarks.get(plan.key)
        if not keys and plan.key and not (plan.key == id and mark and mark.owner):
            keys = [plan.key]
        if not keys:
            return [plan._replace(key="", error=row_keys.unknown(self._table, id))]
        return [plan._replace(key=key, payload=row_keys.payload(self._table, key)) for key in keys]

    def offer(self, job: Job, plan: PlannedDelivery, before: DeliveryRow | None) -> None:
        ranked, mark = plan.ranked, self.watermarks.get(plan.key)
        behind = ranked.buried or bool(mark and mark.rank.newer_than(ranked.rank))
        stands = before and before.state != DeliveryState.SUPERSEDED
        stands = stands and before and mark and mark.delivery_id == before.id
        if (
            before
            and plan.repeats(before)
            and (behind or (stands and not self.commit.options.resend))
        ):
            id = self.keep(before, plan)
        else:
            if before:
                self.outbox.cancel(before, replaced=True)
            if behind:
                self.counts["superseded"] += 1
                self.outbox.add_superseded(self.new(job, plan))
                return
            id = self.send(job, plan, before)
        if not behind:
            output = ranked.output
            owner = None if output.anonymous or plan.key == output.id else output.id
            mark = Watermark(ranked.rank, self.commit.processor, id, output.deleted, owner)
            self.watermarks.put(plan.key, mark)

    def not_produced(self, job: Job, before: DeliveryRow) -> None:
        mark = self.watermarks.get(before.key)
        if not mark or mark.deleted or not self.is_own(job, before.key):
            return
        if not job.settled(mark.rank.position):
            return
        self.commit.changed(self.name, job, before.record_id, before.payload, None)
        self.counts["retracted" if self.commit.options.retract else "not produced"] += 1
        if self.commit.options.retract:
            delete = RankedOutput(
                Output(before.record_id, None, deleted=True), mark.rank, None, None
            )
            payload = row_keys.payload(self._table, before.key)
            plan = PlannedDelivery(delete, "delete", before.key, payload)
            # No output stands behind it, so it counts as replaced: no later run may cancel it.
            id = self.outbox.enqueue(self.new(job, plan), replaced=True)
            mark = mark._replace(rank=OLDEST, delivery_id=id, deleted=True)
            self.watermarks.put(before.key, mark)
