"""A destination's queue in the store: claim deliveries under a lease, and settle them."""

import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import BigInteger, Executable, bindparam, exists, select

from capture.masking import masked_body
from capture.sources import Source
from capture.tables import load_captures
from forebay import exact_json
from forebay.bulk import among
from forebay.database import Store, Transaction
from processors.delivery.breaker import LONGEST_RETRY_AFTER, Breaker
from processors.delivery.ordering import advance, lock_destination
from processors.delivery.watermarks import Marks
from processors.destinations.base import Attempt, Delivery, Destination
from processors.destinations.sql import SqlDestination
from processors.tables import deliveries, destinations

START_WITHIN = 2  # seconds from a claim, after which a delivery is handed back unsent
_LEASE_MARGIN = 5
_CLAIM_BYTES = 16 * 2**20
_RATE_WINDOW = 0.1  # seconds' worth of the rate that may start at once
_KEPT_ATTEMPTS = 50
_LOST = Attempt("failed", "The worker stopped before it knew the outcome.")

_MINE = deliveries.c.destination == bindparam("name")
_NEXT = select(deliveries.c.id, deliveries.c.size).where(_MINE, deliveries.c.due_at.is_not(None))
_NEXT = _NEXT.order_by(deliveries.c.due_at, deliveries.c.seq).limit(bindparam("limit"))
_IN_TURN = _NEXT.where(deliveries.c.due_at <= 0)
_LAST_IN_TURN = _IN_TURN.order_by(None).order_by(
    deliveries.c.due_at.desc(), deliveries.c.seq.desc()
)
_RETRIES = _NEXT.where(deliveries.c.due_at > 0, deliveries.c.due_at <= bindparam("now"))
_LOAD = (
    select(*deliveries.c["id", "processor", "capture_id", "record_id", "action", "payload"])
    .add_columns(*deliveries.c["event_type", "key", "due_at", "attempts", "history"])
    .where(among(deliveries.c.id, "ids"))
    .order_by(deliveries.c.seq)
)
_ANY_DUE = exists().where(
    _MINE,
    deliveries.c.due_at <= bindparam("now"),
    deliveries.c.seq <= bindparam("up_to", type_=BigInteger),
)
_STANDING = select(destinations, _ANY_DUE.label("due")).where(
    destinations.c.name == bindparam("name")
)


@dataclass(slots=True)
class Claim:
    delivery: Delivery
    key: str
    due_at: float
    attempts: int
    history: list[dict[str, Any]]
    attempt: Attempt = _LOST
    seconds: float | None = None


class Queue:
    """One host at a time holds a destination, so its limits hold across all of them.

    The claimed ids are kept with the lease. Whoever finds it expired counts an attempt for each.
    """

    def __init__(
        self, store: Store, name: str, settings: Destination, sources: Mapping[str, Source]
    ) -> None:
        self._store = store
        self.name = name
        self.settings = settings
        self.is_state = isinstance(settings, SqlDestination)
        self._sources = sources
        self._token = os.urandom(8).hex()

    def has_due(self, up_to: int | None = None) -> bool:
        """Whether this host could claim something, found without taking a write lock.

        With `up_to`: whether any host could, of the deliveries queued that far.
        """
        with self._store.read() as transaction:
            now = transaction.now
            limit = 2**62 if up_to is None else up_to
            row = transaction.run(_STANDING, name=self.name, now=now, up_to=limit).one()
        mine = self._is_free(row, now) and (row.rate_until or 0) < now + _RATE_WINDOW
        return bool(
            row.due
            and not _is_held(row.paused, row.hold_until, now)
            and (mine or up_to is not None)
        )

    def begin_round(self) -> int:
        """A person has asked, so an open breaker probes at once. Returns the last `seq`."""
        with self._store.write() as transaction:
            row = lock_destination(transaction, self.name)
            if row.opened_at:
                transaction.update(destinations, [{"name": self.name, "hold_until": None}])
        return int(row.queued)

    def exchange(
        self, ended: Sequence[Claim], running: Collection[str], room: int, note: str | None
    ) -> list[Claim]:
        """Settles what has ended and claims up to `room` more, in one transaction."""
        with self._store.write() as transaction:
            now = transaction.now
            row = lock_destination(transaction, self.name)
            held = set(exact_json.loads(row.in_flight))
            breaker = Breaker(
                self.settings.breaker, row.streak, row.opened_at, row.hold_until, row.error
            )
            if row.lease == self._token:
                delivered = self._settle(
                    transaction, [c for c in ended if c.delivery.id in held], breaker
                )
            elif self._is_free(row, now) and not running:
                delivered = self._settle(transaction, self._load(transaction, held), breaker)
            else:
                return []
            # A table takes one batch at a time, or rows handed back could follow newer ones.
            busy = running and (breaker.opened_at or self.is_state)
            if busy or _is_held(row.paused, breaker.hold_until, now):
                room = 0
            rate_until = max(row.rate_until or 0, now)
            if rate := self.settings.rate:
                room = min(room, math.ceil((now + _RATE_WINDOW - rate_until) * rate))
            claims = self._claim(transaction, room, running, breaker)
            in_flight = [*running, *(claim.delivery.id for claim in claims)]
            lease = START_WITHIN + self.settings.timeout + _LEASE_MARGIN
            change = {
                "name": self.name,
                "lease": self._token if in_flight else None,
                "lease_until": now + lease,
                "in_flight": exact_json.dumps(in_flight),
                "delivered": row.delivered + delivered,
                "rate_until": rate_until + len(claims) / rate if rate else None,
                "streak": breaker.streak,
                "opened_at": breaker.opened_at,
                "hold_until": breaker.hold_until,
                "error": breaker.error,
                "note": note if delivered else row.note,
            }
            transaction.update(destinations, [change])
        return claims

    def _is_free(self, row: Any, now: float) -> bool:
        return row.lease in (None, self._token) or row.lease_until < now

    def _claim(
        self, transaction: Transaction, room: int, running: Collection[str], breaker: Breaker
    ) -> list[Claim]:
        while claims := self._next(transaction, self._turns(room, breaker), running):
            if current := self._drop_outdated(transaction, claims) if self.is_state else claims:
                return current
        return []

    def _turns(self, room: int, breaker: Breaker) -> list[tuple[Executable, int]]:
        """Where to look for deliveries, in order, and up to how many in all."""
        if not breaker.opened_at:  # retries go first, or a backlog would starve them
            return [(_RETRIES, room), (_IN_TURN, room)]
        # Retries make the worst probes. And a streak may be a long run of bad records, which a
        # table gets past with a whole batch, and the others by probing from both ends in turn.
        one = min(room, 1)
        if self.is_state:
            return [(_IN_TURN, room if breaker.streak else one), (_RETRIES, one)]
        return [(_LAST_IN_TURN if breaker.streak % 2 else _IN_TURN, one), (_RETRIES, one)]

    def _next(
        self,
        transaction: Transaction,
        turns: list[tuple[Executable, int]],
        running: Collection[str],
    ) -> list[Claim]:
        ids: list[str] = []
        size = 0
        for query, room in turns:
            if len(ids) < room:
                limit = room + len(running)
                for id, more in transaction.run(
                    query, name=self.name, now=transaction.now, limit=limit
                ).all():
                    if id not in running and len(ids) < room and size < _CLAIM_BYTES:
                        ids.append(id)
                        size += more
        return self._load(transaction, ids)

    def _load(self, transaction: Transaction, ids: Collection[str]) -> list[Claim]:
        if not ids:
            return []
        claims = []
        for row in transaction.run(_LOAD, ids=ids).all():
            id, processor, capture_id, record_id, action, payload, event_type = row[:7]
            key, due_at, attempts, history = row[7:]
            body = (payload or "").encode()
            delivery = Delivery(id, processor, capture_id, record_id, action, body, event_type)
            past = exact_json.loads(history) if history else []
            claims.append(Claim(delivery, key, due_at, attempts, past))
        if relays := [claim.delivery for claim in claims if claim.delivery.action == "raw"]:
            captures = {c.id: c for c in load_captures(transaction, {d.capture_id for d in relays})}
            for delivery in relays:
                capture = captures[delivery.capture_id]
                delivery.body = masked_body(capture, self._sources)
                delivery.headers = capture.headers
        return claims

    def _drop_outdated(self, transaction: Transaction, claims: list[Claim]) -> list[Claim]:
        """Rows are written in the order queued, so only a retry can have been overtaken."""
        retries = [claim for claim in claims if claim.history]
        marks = Marks(transaction, self.name).load(claim.key for claim in retries)
        outdated = {
            claim.delivery.id
            for claim in retries
            if (mark := marks.get(claim.key)) and mark.delivery_id != claim.delivery.id
        }
        rows = [{"id": id, "state": "superseded", "due_at": None} for id in outdated]
        transaction.update(deliveries, rows)
        return [claim for claim in claims if claim.delivery.id not in outdated]

    def _settle(self, transaction: Transaction, claims: list[Claim], breaker: Breaker) -> int:
        now = transaction.now
        claims = [claim for claim in claims if claim.attempt.outcome != "unsent"]
        heard = [
            (claim.attempt, any(past["outcome"] == "failed" for past in claim.history))
            for claim in claims
            if claim.attempt is not _LOST
        ]
        breaker.hear(heard, now)
        rows = [self._after_attempt(claim, breaker, now) for claim in claims]
        transaction.update(deliveries, rows)
        if not self.is_state:
            ended = zip(claims, rows, strict=True)
            advance(transaction, self.name, {c.key for c, row in ended if row["due_at"] is None})
        return sum(row["state"] == "delivered" for row in rows)

    def _after_attempt(self, claim: Claim, breaker: Breaker, now: float) -> dict[str, Any]:
        attempt, waits = claim.attempt, self.settings.retry
        state, attempts = "waiting", claim.attempts + 1
        due_at: float | None = claim.due_at
        if attempt.outcome == "delivered":
            state, due_at = "delivered", None
        elif breaker.opened_at and attempt.outcome != "refused":
            attempts = claim.attempts
            if attempt.outcome == "failed":
                due_at = now  # to the back, so that the next probe is another delivery
        elif attempt.outcome == "refused" or claim.attempts >= len(waits):
            state, due_at = "dead", None
        elif attempt is not _LOST:
            asked = min(attempt.retry_after or 0, LONGEST_RETRY_AFTER)
            due_at = now + max(waits[claim.attempts], asked)
        entry: dict[str, Any] = {
            "at": round(now, 3),
            "outcome": attempt.outcome,
            "status": attempt.status,
        }
        entry |= {"seconds": claim.seconds, "detail": attempt.detail}
        return {
            "id": claim.delivery.id,
            "state": state,
            "due_at": due_at,
            "attempts": attempts,
            "error": None if state == "delivered" else attempt.summary,
            "history": exact_json.dumps([*claim.history[1 - _KEPT_ATTEMPTS :], entry]),
        }


def _is_held(paused: bool, hold_until: float | None, now: float) -> bool:
    return paused or (hold_until or 0) > now


def set_paused(store: Store, name: str, paused: bool) -> None:
    """Holds on every host. Attempts in flight finish."""
    with store.write() as transaction:
        transaction.upsert(destinations, [{"name": name, "paused": paused, "hold_until": None}])
