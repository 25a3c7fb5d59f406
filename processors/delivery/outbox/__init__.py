"""Every write to deliveries, watermarks and destinations' rows, as a named transition.

enqueue ─► waiting ── mark_delivered ─► delivered
            │  ▲ ├── postpone ─► waiting
  mark_dead,│  │ ├── cancel, supersede ─► superseded
  set_aside ▼  │ └── discard_waiting ─► discarded
add_dead ─► dead ── requeue ─► waiting
                 ├── cancel, supersede ─► superseded
                 └── discard_dead ─► discarded
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import bindparam, exists, select, update

from capture.messages import Capture
from forebay import exact_json
from forebay.clock import Ids
from forebay.compression import pack
from forebay.database import Transaction
from forebay.errors import StoreError
from processors.delivery.breaker import Breaker
from processors.delivery.bundles import Bundler, Member, Shared, nth_id
from processors.delivery.ordering import queue_heads
from processors.delivery.outbox import changes
from processors.delivery.outbox.removal import discard_waiting, waiting_bundles, waiting_rows
from processors.delivery.outbox.restores import SET_ASIDE
from processors.delivery.rows import (
    DESTINATION_ROWS,
    BundleRef,
    DeliveryRow,
    DestinationRow,
    NewDelivery,
    Watermark,
    insert_rows,
)
from processors.destinations.base import PolicyName
from processors.rank import Rank
from processors.tables import (
    BULK,
    LIVE,
    DeliveryState,
    Scope,
    bundles,
    deliveries,
    destinations,
    watermarks,
)

_LOCK_ALL = DESTINATION_ROWS.order_by(destinations.c.name).with_for_update()
_LOCK = DESTINATION_ROWS.where(destinations.c.name == bindparam("name")).with_for_update()
_ids = Ids()


class AttemptLog(NamedTuple):
    """What a delivery keeps of its attempts."""

    attempts: int  # those that count against its retries
    error: str | None
    history: str
    lost: bool = False  # its worker stopped during the last one


class Added(NamedTuple):
    capture_id: str
    record_id: str
    key: str


class Outbox:
    """One destination's deliveries, locked until the transaction ends.

    Transitions are gathered, and `flush` writes them in bulk.
    """

    def __init__(self, transaction: Transaction, destination: DestinationRow) -> None:
        self.transaction = transaction
        self.destination = destination
        self.name = destination.name
        self.last_seq = destination.last_seq
        self.died = 0  # by `mark_dead`
        self._stored = destination
        self._claimed = destination.claimed
        self._id_base = int(_ids.new(transaction.now), 16) - self.last_seq
        self._new: list[DeliveryRow] = []
        self._bundler = Bundler()
        self._bodies: dict[str, bytes] = {}  # of the new ones' captures
        self._changed: changes.Changes = defaultdict(dict)
        self._changed_in_bundles: dict[BundleRef, changes.Changes] = defaultdict(dict)
        self._watermarks: dict[str, Watermark] = {}
        self._disturbed: set[str] = set()  # the keys whose queue may have a new head

    @classmethod
    def lock(cls, transaction: Transaction, name: str) -> "Outbox":
        if not (row := transaction.run(_LOCK, name=name).one_or_none()):
            raise StoreError(
                f"The store has no destination {name}. If it was renamed, edit the config."
            )
        return cls(transaction, DestinationRow(*row))

    @classmethod
    def lock_all(cls, transaction: Transaction) -> dict[str, "Outbox"]:
        rows = transaction.run(_LOCK_ALL).all()
        return {row.name: cls(transaction, DestinationRow(*row)) for row in rows}

    # New deliveries.

    def enqueue(self, new: NewDelivery, *, seq: int | None = None, replaced: bool = False) -> str:
        """At the back of the queue, unless it takes over the `seq` of one that it replaces."""
        restored_to = self.destination.restored_to
        if restored_to and not self._keeps_order and new.rank.capture_id <= restored_to:
            new.scope, new.bundled = new.scope or Scope.NEWER, False
            return self._add(new, DeliveryState.DEAD, replaced=replaced, error=SET_ASIDE)
        return self._add(new, DeliveryState.WAITING, seq=seq, replaced=replaced)

    def enqueue_bundle(
        self,
        capture: Capture,
        processor: str,
        members: list[Member],
        payloads: list[str],
        *,
        bulk: bool,
    ) -> None:
        seq, self.last_seq = self.last_seq + 1, self.last_seq + len(members)
        self._bodies[capture.id] = capture.body
        shared = self._shared(capture.id, processor, DeliveryState.WAITING, BULK if bulk else LIVE)
        self._bundler.add_whole(shared, nth_id(self._id_base, seq), seq, members, payloads)

    def add_dead(self, new: NewDelivery, error: str) -> str:
        new.bundled = False
        return self._add(new, DeliveryState.DEAD, error=error)

    def add_superseded(self, new: NewDelivery) -> str:
        """Records an output that is not sent, because a newer one has gone ahead."""
        return self._add(new, DeliveryState.SUPERSEDED)

    def added(self) -> Iterator[Added]:
        """Those that `flush` has yet to write."""
        yield from (Added(one.capture_id, one.record_id, one.key) for one in self._new)
        yield from (Added(of, one.record_id, one.key) for of, one in self._bundler.members())

    def last_added(self) -> DeliveryRow:
        """Of those with a row of their own. It can be changed like a stored one."""
        return self._new[-1]

    def debounce_last(self, first_change: float, send_at: float) -> None:
        """The one added last stands for changes since `first_change`, and waits for more."""
        last = self._new[-1]
        last.created_at, last.due_at, last.not_before = first_change, send_at, send_at

    # After an attempt.

    def release(self) -> None:
        """What was under the lease is about to be settled, so its bundles may be taken apart."""
        self._claimed = set()

    def mark_delivered(self, some: list[DeliveryRow], log: AttemptLog, layout: str | None) -> None:
        change = {"state": DeliveryState.DELIVERED, "due_at": None, **log._asdict()}
        if layout:
            change["layout"] = layout
            self._set(layout=layout)
        for bundle, alike in groupby(some, attrgetter("bundle")):
            if bundle:  # nothing else changes a delivery that is settled, so they share the dict
                self._changed_in_bundles[bundle] |= {one.id: change for one in alike}
                continue
            for delivery in alike:
                self._changed[delivery.id] |= change | {"batch": None}
                self._disturbed.add(delivery.key)

    def mark_dead(self, delivery: DeliveryRow, log: AttemptLog) -> None:
        self.died += 1
        self._end(delivery, DeliveryState.DEAD)
        self._log(delivery, log)

    def postpone(self, delivery: DeliveryRow, log: AttemptLog, due_at: float | None) -> None:
        # One that went in a batch behind another with its key stays behind it.
        self._change(delivery)["due_at"] = None if delivery.due_at is None else due_at
        self._log(delivery, log)

    def assign_batch(self, delivery: DeliveryRow, batch: str) -> None:
        self._change(delivery)["batch"] = batch
        self._disturbed.add(delivery.key)  # those ahead of it may have been erased meanwhile

    # Overtaken, reprocessed or retried.

    def supersede(self, delivery: DeliveryRow) -> None:
        self._end(delivery, DeliveryState.SUPERSEDED)

    def can_cancel(self, delivery: DeliveryRow) -> bool:
        """One that writes a whole row from the state is right whatever has changed since."""
        waiting = delivery.state == DeliveryState.WAITING and delivery.scope != Scope.ROW
        return waiting and delivery.stored_as not in self._claimed

    def is_unsent(self, delivery: DeliveryRow) -> bool:
        return delivery.state == DeliveryState.DEAD or self.can_cancel(delivery)

    def cancel(self, delivery: DeliveryRow, *, replaced: bool) -> None:
        """Supersedes it if it is dead or has not left. `replaced` says that it has a successor."""
        if self.is_unsent(delivery):
            self.supersede(delivery)
        if replaced:
            self._change(delivery)["replaced"] = True

    def rerank(self, delivery: DeliveryRow, rank: Rank) -> None:
        if rank.stored != (delivery.version, delivery.capture_id, delivery.position, delivery.part):
            self._change(delivery).update(rank.columns)

    def requeue(self, delivery: DeliveryRow, *, late: bool = False) -> None:
        """Gives a dead letter a fresh set of retries, at the back of the queue."""
        self._disturbed.add(delivery.key)
        self._change(delivery).update(
            state=DeliveryState.WAITING,
            attempts=0,
            late=late,
            seq=self._next_seq(),
            due_at=None if self._keeps_order else BULK,
        )

    def refile(
        self, delivery: DeliveryRow, key: str, payload: str | None, scope: Scope | None
    ) -> None:
        """Keeps it under another policy or table than the one for which it was queued."""
        due = delivery.state == DeliveryState.WAITING and not self._keeps_order
        self._disturbed.add(key)
        self._change(delivery).update(
            key=key, payload=pack(payload), scope=scope, due_at=BULK if due else None, batch=None
        )

    def drop_payload(self, delivery: DeliveryRow, error: str) -> None:
        """Makes it a dead letter whose retry runs its record again."""
        self._end(delivery, DeliveryState.DEAD)
        self._change(delivery).update(key="", payload=None, error=error)

    def put_watermark(self, key: str, watermark: Watermark) -> None:
        self._watermarks[key] = watermark

    # The destination's own row.

    def record_policy(self, policy: PolicyName, target: str | None) -> None:
        self._set(policy=policy, target=target)

    def count_ties(self, count: int) -> None:
        self._set(ties=self.destination.ties + count)

    def record_lease(self, token: str, ids: Collection[str], until: float) -> None:
        """With no delivery in flight, the lease is given up."""
        in_flight = exact_json.dumps(list(ids))
        self._set(lease=token if ids else None, lease_until=until, in_flight=in_flight)

    def record_breaker(self, breaker: Breaker) -> None:
        self._set(streak=breaker.streak, opened_at=breaker.opened_at, error=breaker.error)
        self._set(hold_until=breaker.hold_until, unavailable=breaker.unavailable)

    def record_answers(self, form: str) -> None:
        self._set(answers=form)

    def record_progress(self, delivered: int, rate_until: float | None, note: str | None) -> None:
        self._set(delivered=self.destination.delivered + delivered, rate_until=rate_until)
        if delivered or note:
            self._set(note=note)

    def hold_inherited(self) -> None:
        """Pauses it if deliveries wait, since they were queued for another place."""
        waits = exists().where(waiting_rows(self.name)) | exists().where(waiting_bundles(self.name))
        if self.transaction.run(select(waits)).scalar():
            self._set(paused=True, inherited_before=_ids.new(self.transaction.now))

    def discard_inherited(self, limit: int) -> int:
        """As `discard_waiting`. Later deliveries with the same keys move up."""
        if not (before := self.destination.inherited_before):
            return 0
        count, keys = discard_waiting(self.transaction, self.name, limit, before)
        self._disturbed.update(keys)
        if not count:
            self._set(inherited_before=None)
        return count

    def probe_now(self) -> None:
        if self.destination.opened_at:
            self._set(hold_until=None)

    def mend_after_erasure(self, keys: Collection[str]) -> None:
        """Moves these keys' queues up. The error and the note go: they may quote the erased."""
        self._disturbed.update(keys)
        self._set(error=None, note=None)
        if keys and not self._keeps_order:
            # A live write learns from the newest one for its row that it must wait for older ones
            # in bulk. That newest one may be gone now, so all of them go in the order queued.
            for table in (deliveries, bundles):
                in_bulk = update(table).filter_by(destination=self.name, due_at=BULK)
                self.transaction.run(in_bulk.values(due_at=LIVE))

    def flush(self) -> None:
        transaction = self.transaction
        for delivery in self._new if self._changed else ():
            for name, value in self._changed.pop(delivery.id, {}).items():
                setattr(delivery, name, value)
        changes.change_rows(transaction, self._changed)
        if parted := changes.change_bundles(transaction, self._changed_in_bundles, self._claimed):
            self._claimed.update(parted)
            self._set(in_flight=exact_json.dumps(list(self._claimed)))
        if self._keeps_order:
            self._queue_by_key()
        insert_rows(transaction, self._new, self._bodies)
        self._bundler.flush(transaction, self._bodies)
        if self._keeps_order:
            self._advance_queues()
        transaction.upsert(
            watermarks,
            [
                {"destination": self.name, "key": key, **rank.columns}
                | {"processor": processor, "delivery_id": id, "digest": digest, "behind": behind}
                for key, (rank, processor, id, digest, behind) in self._watermarks.items()
            ],
        )
        self._set(last_seq=self.last_seq)
        if changed := self.destination._asdict().items() - self._stored._asdict().items():
            transaction.update(destinations, [{"name": self.name, **dict(sorted(changed))}])
            self._stored = self.destination
        for gathered in (
            *(self._new, self._bodies),
            *(self._changed, self._changed_in_bundles, self._watermarks, self._disturbed),
        ):
            gathered.clear()

    @property
    def _keeps_order(self) -> bool:
        return self.destination.policy != "state"

    def _queue_by_key(self) -> None:
        """Of the waiting events with one key, only the first is ever due."""
        waiting = [one for one in self._new if one.state == DeliveryState.WAITING]
        keys = {one.key for one in waiting}
        taken = self._disturbed | set(queue_heads(self.transaction, self.name, keys))
        for delivery in waiting:
            if delivery.key in taken:
                delivery.due_at = None
            taken.add(delivery.key)

    def _advance_queues(self) -> None:
        heads = queue_heads(self.transaction, self.name, self._disturbed).values()
        due = [
            {"id": head.id, "due_at": head.not_before or (BULK if head.bulk else LIVE)}
            for head in heads
            if head.due_at is None
        ]
        self.transaction.update(deliveries, due)

    def _add(
        self,
        new: NewDelivery,
        state: DeliveryState,
        *,
        seq: int | None = None,
        replaced: bool = False,
        error: str | None = None,
    ) -> str:
        self.last_seq += 1
        id = nth_id(self._id_base, self.last_seq)
        stored_version, capture_id, position, part = new.rank.stored
        due_at = (BULK if new.bulk else LIVE) if state is DeliveryState.WAITING else None
        self._bodies[capture_id] = new.base or self._bodies.get(capture_id, b"")
        if new.bundled:
            shared = self._shared(capture_id, new.processor, state, due_at)
            member = Member(
                new.record_id,
                new.key,
                stored_version,
                position,
                part,
                new.action,
                new.event_type,
                new.scope,
                new.whole,
            )
            self._bundler.add(shared, id, self.last_seq, member, new.payload or "")
            return id
        delivery = DeliveryRow(
            id=id,
            destination=self.name,
            seq=seq or self.last_seq,
            processor=new.processor,
            record_id=new.record_id,
            version=stored_version,
            capture_id=capture_id,
            position=position,
            part=part,
            key=new.key,
            action=new.action,
            event_type=new.event_type,
            state=state,
            replaced=replaced,
            due_at=due_at,
            created_at=self.transaction.now,
            size=new.size,
            error=error,
            payload=new.payload,
            scope=new.scope,
            rebuilt=new.rebuilt,
            idempotency_key=new.idempotency_key,
            bulk=new.bulk,
            attempts=0,
            history=None,
            layout=None,
            batch=None,
            late=new.late,
        )
        self._new.append(delivery)
        return id

    def _shared(
        self, capture_id: str, processor: str, state: DeliveryState, due_at: float | None
    ) -> Shared:
        now = self.transaction.now
        return capture_id, self.name, processor, now, state, False, due_at, 0, None, None

    def _change(self, delivery: DeliveryRow) -> changes.Change:
        if delivery.bundle:
            return self._changed_in_bundles[delivery.bundle].setdefault(delivery.id, {})
        return self._changed[delivery.id]

    def _end(self, delivery: DeliveryRow, state: DeliveryState) -> None:
        change = self._change(delivery)
        change["state"], change["due_at"] = state, None
        if delivery.batch:
            change["batch"] = None
        self._disturbed.add(delivery.key)

    def _log(self, delivery: DeliveryRow, log: AttemptLog) -> None:
        change = self._change(delivery)
        change["attempts"], change["error"], change["history"], change["lost"] = log

    def _next_seq(self) -> int:
        self.last_seq += 1
        return self.last_seq

    def _set(self, **columns: Any) -> None:
        self.destination = self.destination._replace(**columns)


def add_destinations(transaction: Transaction, names: Iterable[str]) -> None:
    """Gives each the row that work on it locks."""
    transaction.upsert(destinations, [{"name": name} for name in sorted(names)])
