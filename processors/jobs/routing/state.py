"""Routing to a table: each output joins its row's state, and is written if that shows it."""

from functools import cached_property

from msgspec.structs import replace

from processors.jobs.context import RankedOutput
from processors.jobs.queue import Job
from processors.jobs.routing.admission import admits, catch_up, note_unmatched, rows_to_delete
from processors.jobs.routing.contests import CONTESTED, Contests
from processors.jobs.routing.key_changes import KeyChanges
from processors.jobs.routing.planned import EarlierDeliveries, PlannedDelivery
from processors.jobs.routing.rerun import Rerun
from processors.jobs.routing.table import TableRouter


class StateRouter(TableRouter):
    def plans_for(self, outputs: list[RankedOutput]) -> list[PlannedDelivery]:
        """A row that moves takes all of its record with it, and so is written whole."""
        if self.holders.moves and self.commit.pipeline.settings.partial:
            merged = ((one, self.merged(one)) for one in outputs)
            outputs = [one if new is one else replace(new, is_newest=True) for one, new in merged]
        return super().plans_for(outputs)

    def load(self, plans: list[PlannedDelivery]) -> None:
        super().load(plans)
        self.key_changes.load(plans)
        if self.table.unmatched == "delete" and self._catches_up:
            note_unmatched(self, plans)

    def route(self, job: Job, plans: list[PlannedDelivery], earlier: EarlierDeliveries) -> None:
        self.choose_lane(plans)
        rerun = Rerun(self, job) if job.generation else None
        for plan in plans:
            for one in self._admitted(job, plan, earlier):
                if one.error and self._is_moot(one):
                    self.counts["superseded"] += 1
                    continue
                if one.error:
                    self.add_dead(job, one, one.error)
                    continue
                if self.contests.is_contested(one):
                    self.add_dead(job, PlannedDelivery(one.ranked, one.action), CONTESTED)
                    continue
                self.key_changes.before_writing(one)
                if self.holders.is_displaced(one):
                    self.counts["superseded"] += 1
                elif rerun:
                    rerun.offer(one, earlier.pair(one))
                else:
                    self.write(job, one)
        if rerun:
            rerun.finish(earlier)
        for plan in plans if self._catches_up else ():
            if plan.ranked.joined and plan.action == "upsert" and plan.key and admits(self, plan):
                catch_up(self, plan, *plan.ranked.joined)

    def flush(self) -> None:
        self.key_changes.flush()
        del self.key_changes  # it refers back, and that cycle would keep the whole batch in memory
        super().flush()

    @cached_property
    def key_changes(self) -> KeyChanges:
        return KeyChanges(self, self.contests)

    @cached_property
    def contests(self) -> Contests:
        return Contests(self)

    def _admitted(
        self, job: Job, plan: PlannedDelivery, earlier: EarlierDeliveries
    ) -> list[PlannedDelivery]:
        if plan.action == "delete":
            return rows_to_delete(self, job, plan, earlier)
        if admits(self, plan, earlier if job.generation else None):
            return [plan]
        self.counts["filtered"] += 1
        return []

    def _is_moot(self, plan: PlannedDelivery) -> bool:
        """Whether it is a partial update, which may lack its key, of a record deleted since."""
        is_update = plan.action == "upsert" and self.commit.pipeline.settings.partial
        record = self.commit.records.rows[plan.ranked.output.id]
        return is_update and self.table.removes_rows and record.deleted

    @cached_property
    def _catches_up(self) -> bool:
        return self.settings.when is not None and not self.commit.pipeline.needs_capture(self.name)
