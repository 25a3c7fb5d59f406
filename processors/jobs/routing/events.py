"""Routing to an event destination, which gets every output but no old one a second time."""

from collections import defaultdict
from functools import cached_property
from hashlib import blake2b, sha256

from forebay import exact_json
from processors.delivery.policies.events import delete_notice, event_key
from processors.delivery.rows import DeliveryRow, NewDelivery, load_deliveries
from processors.delivery.watermarks import Watermarks
from processors.jobs.context import EqualItem, RankedOutput, same_json
from processors.jobs.queue import Job
from processors.jobs.routing.base import Router
from processors.jobs.routing.planned import EarlierDeliveries, PlannedDelivery
from processors.rank import OLDEST, Rank, above, is_own, newest, overwritten
from processors.tables import DeliveryState

_OVERTAKEN = "A newer record with this id has gone ahead. Retry with --resend, or discard this."


class EventRouter(Router):
    @cached_property
    def watermarks(self) -> Watermarks:
        return Watermarks(self.outbox)

    @cached_property
    def _queued(self) -> dict[str, str | None]:
        """By id, the payloads of this commit's deliveries, which the store does not have yet."""
        return {}

    def plan(self, ranked: RankedOutput) -> PlannedDelivery:
        id = ranked.output.id
        key = event_key(self.processor, id)
        if ranked.output.deleted:
            return PlannedDelivery(ranked, "delete", key, delete_notice(id))
        payload = self.payload_of(ranked)
        if self.commit.pipeline.settings.raw:
            return PlannedDelivery(ranked, "raw", key)
        return PlannedDelivery(ranked, "upsert", key, payload)

    def without_effect(self, items: list[EqualItem]) -> list[EqualItem]:
        keys = (event_key(self.processor, item.output.id) for item in items)
        if not (behind := self.watermarks.behind(self.processor, keys)):
            return items
        return [item for item in items if event_key(self.processor, item.output.id) not in behind]

    def is_overtaken(self, plan: PlannedDelivery) -> bool:
        mark = self.watermarks.get(plan.key)
        return bool(mark and mark.rank.newer_than(plan.ranked.rank))

    def load(self, plans: list[PlannedDelivery]) -> None:
        outputs = (plan.ranked.output for plan in plans)
        self.watermarks.load(event_key(self.processor, o.id) for o in outputs if not o.anonymous)
        if self.commit.confirmed and not self.commit.reruns:
            self._follow_confirmed()
        self._retract_merges()

    def _retract_merges(self) -> None:
        """The delete that was sent for each of these ids no longer outranks its outputs."""
        keys = [event_key(self.processor, id) for id in sorted(self.commit.unmerged)]
        self.watermarks.load(key for key in keys if not self.watermarks.get(key))
        for key in keys:
            if mark := self.watermarks.get(key):
                self.watermarks.put(key, mark._replace(rank=OLDEST, behind=True))

    def _follow_confirmed(self) -> None:
        """What was sent counts as new as the last page that listed it, as its record does."""
        ranks = {event_key(self.processor, id): both for id, both in self.commit.confirmed.items()}
        self.watermarks.load(key for key in ranks if not self.watermarks.get(key))
        for key, (was, now) in ranks.items():
            if (mark := self.watermarks.get(key)) and mark.rank.arrival == was.arrival:
                self.watermarks.confirm(key, now)

    def route(self, job: Job, plans: list[PlannedDelivery], earlier: EarlierDeliveries) -> None:
        if earlier.rows:
            self._rerank_watermarks(job, plans)
        if job.generation:
            self._lift_unversioned(plans)
        produced = set()
        for plan in plans:
            if plan.ranked.overwrites and (mark := self.watermarks.get(plan.key)):
                lowered = overwritten(mark.rank, plan.ranked.rank)
                self.watermarks.put(plan.key, mark._replace(rank=lowered))
            if plan.action == "delete" and not job.generation:
                self._make_way_for_delete(plan)
            before = None if plan.error else earlier.pair(plan)
            if not (before or self.admits(plan, again=bool(job.generation))):
                self.counts["filtered"] += 1
            elif not before and self._is_redundant(job, plan):
                self.counts["unchanged"] += 1
                if plan.ranked.redundant == "equal" and not job.generation:
                    self.watermarks.confirm(plan.key, plan.ranked.rank)
            elif plan.error:
                self.add_dead(job, plan, plan.error)
            else:
                produced.add(plan.key)
                if plan.action == "delete" and not self.watermarks.get(plan.key):
                    self._delete_for_others(plan)
                self.offer(job, plan, before)
        if earlier.rows:
            self.cancel_unpaired(earlier, produced)

    def admits(self, plan: PlannedDelivery, *, again: bool = False) -> bool:
        """If it passes the destination's filters, or its id had been sent there."""
        if self.name not in plan.ranked.output.filtered_by:
            return True
        mark = self.watermarks.get(event_key(self.processor, plan.ranked.output.id))
        return bool(mark and not (again and mark.rank.arrival > plan.ranked.rank.arrival))

    def is_news(self, plan: PlannedDelivery, job: Job | None = None) -> bool:
        """Whether the destination's `send` lets it through."""
        return True

    def remember(
        self,
        plan: PlannedDelivery,
        id: str,
        job: Job | None = None,
        before: DeliveryRow | None = None,
    ) -> None:
        """Notes that it was queued as the delivery `id`, in place of `before`."""
        if not (before and before.id == id and self.watermarks.is_at(plan.key, plan.ranked.rank)):
            self.watermarks.raise_to(plan.key, plan.ranked.rank, self.processor, id)

    def _is_redundant(self, job: Job, plan: PlannedDelivery) -> bool:
        """On a rerun, the item that a record now stands on goes wherever its id has not been."""
        ranked, options = plan.ranked, self.commit.options
        if ranked.repeats and self.settings.send != "latest":
            return True
        if ranked.redundant == "equal" and (mark := self.watermarks.get(plan.key)) and mark.behind:
            return False
        if not (ranked.restates and job.generation):
            return bool(ranked.redundant)
        if plan.error:  # its dead letter has just been cancelled
            return False
        if not ranked.redundant:  # an earlier page with the same item may just have sent the change
            return not options.resend and self._repeats_newest(plan)
        unsent = options.to if ranked.output.anonymous else not self.watermarks.get(plan.key)
        return ranked.redundant == "older" or not (unsent or options.resend)

    def ends_on(self, plan: PlannedDelivery) -> bool:
        """Whether the last that was sent or queued with its key is the same."""
        mark = self.watermarks.get(plan.key)
        return bool(mark and not mark.behind) and self._repeats_newest(plan)

    def _repeats_newest(self, plan: PlannedDelivery) -> bool:
        if not (mark := self.watermarks.get(plan.key)):
            return False
        if mark.delivery_id in self._queued:
            return same_json(self._queued[mark.delivery_id], plan.payload)
        sent = load_deliveries(self.outbox.transaction, [mark.delivery_id])
        return any(plan.repeats(one) and one.state != DeliveryState.SUPERSEDED for one in sent)

    def is_late(self, plan: PlannedDelivery) -> bool:
        """Whether the destination would end on this, though it has been sent a newer one."""
        return self.watermarks.overtaken(plan.key, plan.ranked.rank)

    def _delete_for_others(self, plan: PlannedDelivery) -> None:
        """The delete of an id that this processor never sent is of one that another has.

        It follows that one's outputs, so that reprocessing them does not bring the id back.
        """
        id, rank = plan.ranked.output.id, plan.ranked.rank
        keys = [event_key(name, id) for name in self.commit.siblings]
        self.watermarks.load(key for key in keys if not self.watermarks.get(key))
        for key in keys:
            if (mark := self.watermarks.get(key)) and mark.rank.arrival < rank.arrival:
                after = Rank(above([mark.rank.version]), *rank.arrival)
                self.watermarks.put(key, mark._replace(rank=after))

    def _make_way_for_delete(self, plan: PlannedDelivery) -> None:
        """A delete without a version follows all that came before it.

        Its record sees to that, unless `--retract` has withdrawn what was sent here.
        """
        mark, rank = self.watermarks.get(plan.key), plan.ranked.rank
        if not mark or is_own(rank.version):
            return
        if mark.rank.arrival < rank.arrival and mark.rank.newer_than(rank):
            lowered = mark.rank._replace(version=rank.version)
            self.watermarks.put(plan.key, mark._replace(rank=lowered))

    def _lift_unversioned(self, plans: list[PlannedDelivery]) -> None:
        """What was sent without a version follows an earlier record, though that was dead then."""
        for plan in plans:
            rank, mark = plan.ranked.rank, self.watermarks.get(plan.key)
            if plan.ranked.earlier or not mark or is_own(mark.rank.version):
                continue
            if mark.rank.arrival > rank.arrival:
                lifted = mark.rank._replace(version=above([mark.rank.version, rank.version]))
                self.watermarks.put(plan.key, mark._replace(rank=lifted))

    def _rerank_watermarks(self, job: Job, plans: list[PlannedDelivery]) -> None:
        """Where this capture gave a key's newest output, its new result replaces that version."""
        ranks = defaultdict(list)
        for plan in plans:
            ranks[plan.key].append(plan.ranked.rank)
        for key in ranks:
            mark = self.watermarks.get(key)
            if mark and mark.rank.capture_id == job.capture.id and job.covers(mark.rank.position):
                self.watermarks.put(key, mark._replace(rank=newest(ranks[key])))

    def offer(self, job: Job, plan: PlannedDelivery, before: DeliveryRow | None) -> None:
        if self.settings.send == "newer" and self._came_late(plan, before):
            self.counts["superseded"] += 1
            if before:
                self.outbox.cancel(before, replaced=True)
            self.outbox.add_superseded(self.new(job, plan))
            return
        rank, resend = plan.ranked.rank, self.commit.options.resend
        may_be_outdated = job.pending_at(rank.position).hold_back and not resend
        held_back = may_be_outdated and self.watermarks.overtaken(plan.key, rank)
        stands = before and before.state != DeliveryState.SUPERSEDED and not resend
        if before and plan.repeats(before) and (held_back or stands):
            self.keep(before, plan)
            id = before.id
        else:
            id = self.enqueue(job, plan, before, held_back=held_back)
        if not plan.ranked.output.anonymous:
            self.remember(plan, id, job, before)

    def _came_late(self, plan: PlannedDelivery, before: DeliveryRow | None) -> bool:
        """One that was in time when it first came is not made late by those that followed."""
        if before and before.state != DeliveryState.SUPERSEDED:
            return False
        mark, rank = self.watermarks.get(plan.key), plan.ranked.rank
        return bool(mark and mark.rank.arrival != rank.arrival and mark.rank.newer_than(rank))

    def enqueue(
        self, job: Job, plan: PlannedDelivery, before: DeliveryRow | None, *, held_back: bool
    ) -> str:
        seq = None
        if before:
            self.outbox.cancel(before, replaced=True)
            # An event that has not left hands its place in the queue to the one that replaces it,
            # except in a resend, where it would go ahead of the older ones being sent again.
            if self.outbox.can_cancel(before) and not self.commit.options.resend:
                seq = before.seq
        if seq or not held_back:
            self.count_change(plan, before)
            new = self.new(job, plan)
            if not (before or self.commit.options.resend):
                new.idempotency_key = _idempotency_key(self.name, new)
            elif before and not self.commit.options.resend and _is_its_retry(plan, before):
                new.idempotency_key = before.idempotency_key or before.id
            new.late = not seq and self.is_late(plan)
            id = self.outbox.enqueue(new, seq=seq)
            self._queued[id] = plan.payload
            if new.late:
                self.watermarks.note_behind(plan.key)
            is_record = plan.action != "raw" and not plan.ranked.output.anonymous
            if job.generation and is_record and not self.commit.options.unattended:
                outdated = self.commit.stats.outdated[self.name]
                (outdated.discard if plan.ranked.is_newest else outdated.add)(plan.ranked.output.id)
            return id
        self.counts["held back"] += 1
        if self.commit.options.unattended:
            return self.outbox.add_dead(self.new(job, plan), _OVERTAKEN)
        return self.outbox.add_superseded(self.new(job, plan))


def digest_of(plan: PlannedDelivery, job: Job | None) -> str:
    if job and plan.action == "raw":
        return sha256(job.capture.body).hexdigest()
    return exact_json.digest(exact_json.loads(plan.payload or "null"))


def _is_its_retry(plan: PlannedDelivery, before: DeliveryRow) -> bool:
    """A dead letter may have been carried out in part, as by a handler's first steps."""
    is_same = plan.action == before.action and same_json(before.payload, plan.payload)
    return before.state == DeliveryState.DEAD and is_same


def _idempotency_key(destination: str, new: NewDelivery) -> str:
    """Made from what is sent, so that a restored store gives it the key that the lost one did."""
    place = f"{new.rank.capture_id} {new.rank.position} {new.rank.part}"
    what = f"{destination} {new.processor} {place} {new.action} {new.payload}"
    return blake2b(what.encode(), digest_size=12).hexdigest()
