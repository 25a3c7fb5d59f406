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
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from sqlalchemy import bindparam, delete, func, literal, literal_column, select, update

from forebay import exact_json
from forebay.bulk import among
from forebay.clock import Ids
from forebay.compression import pack
from forebay.database import Store, Transaction
from forebay.errors import StoreError
from processors.delivery.breaker import Breaker
from processors.delivery.ordering import first_in_line
from processors.delivery.rows import (
    DESTINATION_ROWS,
    UNSENT,
    DeliveryRow,
    DestinationRow,
    NewDelivery,
    Watermark,
)
from processors.destinations.base import PolicyName
from processors.rank import Rank
from processors.tables import DeliveryState, Scope, deliveries, destinations, is_, watermarks

_LOCK_ALL = DESTINATION_ROWS.order_by(destinations.c.name).with_for_update()
_LOCK = DESTINATION_ROWS.where(destinations.c.name == bindparam("name")).with_for_update()
_REBUILT = deliveries.c.rebuilt == literal_column("true")  # as its partial index spells it
_WAITS = is_(deliveries.c.state, DeliveryState.WAITING)
_SET_ASIDE = (
    "Set aside by a restore: the table may hold something newer. Once senders have replayed what "
    "came after the backup, retry it, which writes only what nothing newer has set."
)
_ids = Ids()


class AttemptLog(NamedTuple):
    """What a delivery keeps of its attempts."""

    attempts: int  # those that count against its retries
    error: str | None
    history: str


class Outbox:
    """One destination's deliveries, locked until the transaction ends.

    Transitions are gathered, and `flush` writes them in bulk.
    """

    def __init__(self, transaction: Transaction, destination: DestinationRow) -> None:
        self.transaction = transaction
        self.destination = destination
        self.name = destination.name
        self.last_seq = destination.queued
        self._stored = destination
        self._claimed = destination.claimed
        self._new: list[dict[str, Any]] = []
        self._changed: dict[str, dict[str, Any]] = defaultdict(dict)
        self._watermarks: dict[str, Watermark] = {}
        self._disturbed: set[str] = set()  # the keys whose line may have a new first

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
        """At the back of its line, unless it takes over the `seq` of one that it replaces."""
        restored_to = self.destination.restored_to
        if restored_to and not self._keeps_order and new.rank.capture_id <= restored_to:
            new = new._replace(scope=new.scope or Scope.NEWER)
            return self._add(new, DeliveryState.DEAD, replaced=replaced, error=_SET_ASIDE)
        return self._add(new, DeliveryState.WAITING, seq=seq, replaced=replaced)

    def add_dead(self, new: NewDelivery, error: str) -> str:
        return self._add(new, DeliveryState.DEAD, error=error)

    def add_superseded(self, new: NewDelivery) -> str:
        """Records an output that is not sent, because a newer one has gone ahead."""
        return self._add(new, DeliveryState.SUPERSEDED)

    # After an attempt.

    def mark_delivered(self, delivery: DeliveryRow, log: AttemptLog, layout: str | None) -> None:
        self._end(delivery, DeliveryState.DELIVERED)
        self._log(delivery, log)
        if layout:
            self._changed[delivery.id]["layout"] = layout
            self._set(layout=layout)

    def mark_dead(self, delivery: DeliveryRow, log: AttemptLog) -> None:
        self._end(delivery, DeliveryState.DEAD)
        self._log(delivery, log)

    def postpone(self, delivery: DeliveryRow, log: AttemptLog, due_at: float | None) -> None:
        # One that went in a batch behind another with its key stays behind it.
        self._changed[delivery.id]["due_at"] = None if delivery.due_at is None else due_at
        self._log(delivery, log)

    def assign_batch(self, delivery: DeliveryRow, batch: str) -> None:
        self._changed[delivery.id]["batch"] = batch
        self._disturbed.add(delivery.key)  # those ahead of it may have been erased meanwhile

    # Overtaken, reprocessed or retried.

    def supersede(self, delivery: DeliveryRow) -> None:
        self._end(delivery, DeliveryState.SUPERSEDED)

    def can_cancel(self, delivery: DeliveryRow) -> bool:
        """One that writes a whole row from the state is right whatever has changed since."""
        waiting = delivery.state == DeliveryState.WAITING and delivery.scope != Scope.ROW
        return waiting and delivery.id not in self._claimed

    def is_unsent(self, delivery: DeliveryRow) -> bool:
        return delivery.state == DeliveryState.DEAD or self.can_cancel(delivery)

    def cancel(self, delivery: DeliveryRow, *, replaced: bool) -> None:
        """Supersedes it if it is dead or has not left. `replaced` says that it has a successor."""
        if self.is_unsent(delivery):
            self.supersede(delivery)
        if replaced:
            self._changed[delivery.id]["replaced"] = True

    def rerank(self, delivery: DeliveryRow, rank: Rank) -> None:
        if rank != delivery.rank:
            self._changed[delivery.id].update(rank._asdict())

    def requeue(self, delivery: DeliveryRow) -> None:
        """Gives a dead letter a fresh set of retries, at the back of its line."""
        self._disturbed.add(delivery.key)
        self._changed[delivery.id].update(
            state=DeliveryState.WAITING,
            attempts=0,
            seq=self._next_seq(),
            due_at=None if self._keeps_order else 0,
        )

    def refile(
        self, delivery: DeliveryRow, key: str, payload: str | None, scope: Scope | None
    ) -> None:
        """Keeps it under another policy or table than the one for which it was queued."""
        due = delivery.state == DeliveryState.WAITING and not self._keeps_order
        self._disturbed.add(key)
        self._changed[delivery.id].update(
            key=key, payload=pack(payload), scope=scope, due_at=0 if due else None, batch=None
        )

    def drop_payload(self, delivery: DeliveryRow, error: str) -> None:
        """Makes it a dead letter whose retry runs its record again."""
        self._end(delivery, DeliveryState.DEAD)
        self._changed[delivery.id].update(key="", payload=None, error=error)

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

    def record_progress(self, delivered: int, rate_until: float | None, note: str | None) -> None:
        self._set(delivered=self.destination.delivered + delivered, rate_until=rate_until)
        if delivered:
            self._set(note=note)

    def probe_now(self) -> None:
        if self.destination.opened_at:
            self._set(hold_until=None)

    def mend_after_erasure(self, keys: Iterable[str]) -> None:
        """Moves these lines up, and drops the last error, which may quote what was erased."""
        self._disturbed.update(keys)
        self._set(error=None)

    def flush(self) -> None:
        alike: dict[tuple[str, ...], list[dict[str, Any]]] = defaultdict(list)
        for id, change in self._changed.items():
            change["id"] = id
            alike[tuple(change)].append(change)
        for rows in alike.values():
            self.transaction.update(deliveries, rows)
        if self._keeps_order:
            self._insert_in_line()
        else:
            self.transaction.insert(deliveries, self._new)
        self.transaction.upsert(
            watermarks,
            [
                {"destination": self.name, "key": key, **rank._asdict()}
                | {"processor": processor, "delivery_id": delivery_id, "digest": digest}
                for key, (rank, processor, delivery_id, digest) in self._watermarks.items()
            ],
        )
        self._set(queued=self.last_seq)
        if changes := self.destination._asdict().items() - self._stored._asdict().items():
            self.transaction.update(destinations, [{"name": self.name, **dict(sorted(changes))}])
            self._stored = self.destination
        for gathered in (self._new, self._changed, self._watermarks, self._disturbed):
            gathered.clear()

    @property
    def _keeps_order(self) -> bool:
        return self.destination.policy != "state"

    def _insert_in_line(self) -> None:
        """Of the waiting deliveries with one key, only the first is ever due."""
        waiting = [row for row in self._new if row["state"] == DeliveryState.WAITING]
        keys = {row["key"] for row in waiting}
        taken = self._disturbed | set(first_in_line(self.transaction, self.name, keys))
        for row in waiting:
            row["due_at"] = None if row["key"] in taken else 0
            taken.add(row["key"])
        self.transaction.insert(deliveries, self._new)
        firsts = first_in_line(self.transaction, self.name, self._disturbed).values()
        due = [{"id": first.id, "due_at": 0} for first in firsts if first.due_at is None]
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
        now = self.transaction.now
        id = _ids.new(now)
        version, capture_id, position, part = new.rank
        self._new.append(
            {
                "id": id,
                "destination": self.name,
                "seq": seq or self._next_seq(),
                "processor": new.processor,
                "record_id": new.record_id,
                "version": version,
                "capture_id": capture_id,
                "position": position,
                "part": part,
                "key": new.key,
                "action": new.action,
                "event_type": new.event_type,
                "state": state,
                "replaced": replaced,
                "due_at": 0 if state is DeliveryState.WAITING else None,
                "attempts": 0,
                "created_at": now,
                "size": new.size,
                "error": error,
                "payload": new.packed,
                "scope": new.scope,
                "rebuilt": new.rebuilt,
                "idempotency_key": new.idempotency_key,
            }
        )
        return id

    def _end(self, delivery: DeliveryRow, state: DeliveryState) -> None:
        change = self._changed[delivery.id]
        change["state"], change["due_at"] = state, None
        if delivery.batch:
            change["batch"] = None
        self._disturbed.add(delivery.key)

    def _log(self, delivery: DeliveryRow, log: AttemptLog) -> None:
        change = self._changed[delivery.id]
        change["attempts"], change["error"], change["history"] = log

    def _next_seq(self) -> int:
        self.last_seq += 1
        return self.last_seq

    def _set(self, **columns: Any) -> None:
        self.destination = self.destination._replace(**columns)


def add_destinations(transaction: Transaction, names: Iterable[str]) -> None:
    """Gives each the row that work on it locks."""
    transaction.upsert(destinations, [{"name": name} for name in sorted(names)])


def set_paused(store: Store, name: str, paused: bool, reason: str | None = None) -> None:
    """Holds on every host. Attempts in flight finish."""
    with store.write() as transaction:
        transaction.upsert(destinations, [{"name": name, "paused": paused, "pause_reason": reason}])


def retry_now(store: Store, name: str, *, resume: bool = False) -> None:
    """Ends the waits that failures have brought, for when their cause has been mended."""
    with store.write() as transaction:
        resumed = {"paused": False, "pause_reason": None} if resume else {}
        transaction.upsert(destinations, [{"name": name, "hold_until": None, **resumed}])
        later = update(deliveries).filter_by(destination=name)
        later = later.where(deliveries.c.due_at > transaction.now)
        transaction.run(later.values(due_at=transaction.now))


def rekey_deliveries(transaction: Transaction, target: str, moves: Mapping[str, str]) -> None:
    """Those that wait or are dead, at each destination that writes this locked target."""
    writers = select(destinations.c.name).filter_by(target=target)
    moved = select(deliveries.c.id, deliveries.c.key).where(
        deliveries.c.destination.in_(writers), among(deliveries.c.key, "keys")
    )
    for state in (DeliveryState.WAITING, DeliveryState.DEAD) if moves else ():
        found = transaction.run(moved.where(is_(deliveries.c.state, state)), keys=list(moves))
        transaction.update(deliveries, [{"id": id, "key": moves[key]} for id, key in found.all()])


def discard_dead(transaction: Transaction, ids: Iterable[str]) -> int:
    dead = update(deliveries).where(
        is_(deliveries.c.state, DeliveryState.DEAD), among(deliveries.c.id, "ids")
    )
    return transaction.run(dead.values(state=DeliveryState.DISCARDED), ids=ids).rowcount


def discard_waiting(transaction: Transaction, name: str, limit: int) -> int:
    waiting = select(deliveries.c.id).filter_by(destination=name)
    waiting = waiting.where(is_(deliveries.c.state, DeliveryState.WAITING)).limit(limit)
    some = update(deliveries).where(deliveries.c.id.in_(waiting))
    return transaction.run(some.values(state=DeliveryState.DISCARDED, due_at=None)).rowcount


def remove_deliveries(transaction: Transaction, capture_ids: Iterable[str]) -> None:
    """Along with their captures."""
    transaction.run(
        delete(deliveries).where(among(deliveries.c.capture_id, "ids")), ids=capture_ids
    )


def remove_rebuilt(transaction: Transaction, before_id: str, limit: int) -> int:
    """Those that have finished. Their captures may be long gone, so they go by their own age."""
    unfinished = deliveries.c.state.in_((DeliveryState.WAITING, DeliveryState.DEAD))
    old = select(deliveries.c.id).where(_REBUILT, deliveries.c.id < before_id, ~unfinished)
    return transaction.run(delete(deliveries).where(deliveries.c.id.in_(old.limit(limit)))).rowcount


def erase_digests(
    transaction: Transaction,
    keys: Collection[str] = (),
    capture_ids: Collection[str] = (),
) -> None:
    """Notices with these keys, or made from these stored captures, count as never sent."""
    made = select(deliveries.c.id).where(among(deliveries.c.capture_id, "ids"))
    meant = among(watermarks.c.key, "keys") | among(watermarks.c.capture_id, "ids")
    erase = update(watermarks).where(meant | watermarks.c.delivery_id.in_(made))
    transaction.run(erase.values(digest=UNSENT), keys=keys, ids=capture_ids)


# After a restore.


def pause_restored(transaction: Transaction, reason: str, last_capture: str | None) -> None:
    """Every destination. Whoever held a lease did so in the store that is lost."""
    free = {"lease": None, "lease_until": None, "in_flight": "[]"}
    held = {"paused": True, "pause_reason": reason, "restored_to": last_capture}
    transaction.run(update(destinations).values(free | held))


def set_aside(transaction: Transaction) -> int:
    """What waits for a table becomes a dead letter, which if retried writes from the state."""
    tables = select(destinations.c.name).filter_by(policy="state")
    waiting = update(deliveries).where(_WAITS, deliveries.c.destination.in_(tables))
    dead = {"state": DeliveryState.DEAD, "due_at": None, "error": _SET_ASIDE}
    scope = func.coalesce(deliveries.c.scope, Scope.NEWER)
    return transaction.run(waiting.values(**dead, scope=scope)).rowcount


def end_restore(transaction: Transaction, target: str) -> None:
    """This table no longer counts as further on than the store."""
    transaction.run(update(destinations).filter_by(target=target).values(restored_to=None))


# Renames. The caller has locked every destination, and none that is concerned is being sent to.


def rename_processor(transaction: Transaction, old: str, new: str) -> None:
    """An event's key starts with its processor's name, so lines under the two names are joined."""
    names = transaction.run(select(destinations.c.name, destinations.c.policy)).all()
    events = [name for name, policy in names if policy != "state"]
    rest = len(old) + 1
    keyed = update(deliveries).filter_by(processor=old).where(deliveries.c.key != "")
    keyed = keyed.where(deliveries.c.destination.in_(events))
    transaction.run(keyed.values(key=literal(new) + func.substr(deliveries.c.key, rest)))
    transaction.run(update(deliveries).filter_by(processor=old).values(processor=new))
    key = literal(new) + func.substr(watermarks.c.key, rest)
    _move_watermarks(transaction, "processor", old, {"processor": new, "key": key})
    _mend_lines(transaction, events)


def rename_destination(transaction: Transaction, old: str, new: str) -> None:
    """What the new name has queued meanwhile goes behind the old one's."""
    rows = {row.name: row._asdict() for row in transaction.run(select(destinations))}
    merged = rows[old] | {"name": new}
    theirs = update(deliveries).filter_by(destination=old)
    if (young := rows.get(new)) and young["queued"]:
        behind = update(deliveries).filter_by(destination=new)
        transaction.run(behind.values(seq=deliveries.c.seq + merged["queued"]))
        merged |= {name: merged[name] + young[name] for name in ("queued", "delivered", "ties")}
        if merged["policy"] == "state":  # newer rows have gone ahead, so these are out of turn
            unscoped = theirs.where(_WAITS, deliveries.c.scope.is_(None))
            transaction.run(unscoped.values(scope=Scope.NEWER))
    if young and young["paused"] and not merged["paused"]:
        merged |= {"paused": True, "pause_reason": young["pause_reason"]}
    transaction.run(theirs.values(destination=new))
    transaction.run(delete(destinations).filter_by(name=old))
    transaction.upsert(destinations, [merged])
    _move_watermarks(transaction, "destination", old, {"destination": new})
    if merged["policy"] != "state":
        _mend_lines(transaction, [new])


def _move_watermarks(
    transaction: Transaction, column: str, old: str, change: dict[str, Any]
) -> None:
    """Of two that come to have the same key, the newer stays."""
    moving, there = watermarks.c[column] == old, watermarks.alias("there")
    same = (
        there.c[name] == change.get(name, watermarks.c[name]) for name in ("destination", "key")
    )
    fields = ("destination", "key", *Rank._fields)
    pairs = select(*watermarks.c[fields], *there.c[fields]).where(moving, *same).limit(1000)
    while rows := transaction.run(pairs).all():
        for row in rows:
            mine, other = row[: len(fields)], row[len(fields) :]
            older = other if Rank(*mine[2:]).newer_than(Rank(*other[2:])) else mine
            transaction.run(delete(watermarks).filter_by(destination=older[0], key=older[1]))
    transaction.run(update(watermarks).where(moving).values(change))


def _mend_lines(transaction: Transaction, names: Collection[str]) -> None:
    """Where two lines have become one, only its first stays due."""
    ahead = deliveries.alias("ahead")
    is_behind = select(ahead.c.id).where(
        ahead.c.destination == deliveries.c.destination,
        ahead.c.key == deliveries.c.key,
        is_(ahead.c.state, DeliveryState.WAITING),
        ahead.c.seq < deliveries.c.seq,
    )
    due = update(deliveries).where(
        deliveries.c.destination.in_(names), deliveries.c.due_at.is_not(None)
    )
    transaction.run(due.where(is_behind.exists()).values(due_at=None))
