"""The two ways to treat deliveries that share a key. Each destination type declares its own.

How outputs are queued under each is in `processors.jobs.routing`.
"""

from abc import ABC, abstractmethod
from collections import Counter
from typing import ClassVar

from forebay.database import Transaction
from processors.delivery.attempts import Claim
from processors.delivery.breaker import Breaker
from processors.delivery.due import NEWEST_FIRST, OLDEST_FIRST, RETRIES, Lookup
from processors.delivery.outbox import Outbox
from processors.delivery.rows import DeliveryRow
from processors.delivery.watermarks import Watermarks
from processors.destinations.base import Destination, PolicyName


class Policy(ABC):
    one_batch_at_a_time: ClassVar[bool]

    @abstractmethod
    def probes(self, breaker: Breaker, room: int) -> Lookup:
        """Where an open breaker looks first for a probe. It must get past a run of bad records."""

    @abstractmethod
    def claim(self, outbox: Outbox, due: list[DeliveryRow]) -> list[Claim]:
        """Those that are still to be sent."""

    @abstractmethod
    def retry(self, outbox: Outbox, dead: list[DeliveryRow], *, resend: bool) -> Counter[str]:
        """Counts those "queued", "held back" and "superseded"."""

    def lookups(self, breaker: Breaker, room: int) -> list[Lookup]:
        if not breaker.opened_at:  # retries go first, or a backlog would starve them
            return [Lookup(RETRIES, room), Lookup(OLDEST_FIRST, room)]
        return [self.probes(breaker, room), Lookup(RETRIES, min(room, 1))]


class EventPolicy(Policy):
    """Every output is sent, and those with one key in order."""

    one_batch_at_a_time = False

    def probes(self, breaker: Breaker, room: int) -> Lookup:
        return Lookup(NEWEST_FIRST if breaker.streak % 2 else OLDEST_FIRST, min(room, 1))

    def claim(self, outbox: Outbox, due: list[DeliveryRow]) -> list[Claim]:
        return list(map(Claim.of, due))

    def retry(self, outbox: Outbox, dead: list[DeliveryRow], *, resend: bool) -> Counter[str]:
        watermarks = Watermarks(outbox).load(letter.key for letter in dead)
        counts: Counter[str] = Counter()
        for letter in dead:
            if not resend and (letter.replaced or watermarks.overtaken(letter.key, letter.rank)):
                counts["held back"] += 1
            else:
                outbox.requeue(letter)
                counts["queued"] += 1
        return counts


class StatePolicy(Policy):
    """Only the newest output for a key counts, so a newer one overtakes one that is retried."""

    one_batch_at_a_time = True  # or rows that are handed back could follow newer ones

    def probes(self, breaker: Breaker, room: int) -> Lookup:
        return Lookup(OLDEST_FIRST, room if breaker.streak else min(room, 1))

    def claim(self, outbox: Outbox, due: list[DeliveryRow]) -> list[Claim]:
        # Rows are written in the order queued, so only a retry can have been overtaken.
        outdated = self._supersede_outdated(outbox, [row for row in due if row.history])
        return [Claim.of(row) for row in due if row.id not in outdated]

    def retry(self, outbox: Outbox, dead: list[DeliveryRow], *, resend: bool) -> Counter[str]:
        outdated = self._supersede_outdated(outbox, dead)
        for letter in dead:
            if letter.id not in outdated:
                outbox.requeue(letter)
        return Counter(queued=len(dead) - len(outdated), superseded=len(outdated))

    def _supersede_outdated(self, outbox: Outbox, rows: list[DeliveryRow]) -> set[str]:
        watermarks = Watermarks(outbox).load(row.key for row in rows)
        outdated = set()
        for row in rows:
            if (watermark := watermarks.get(row.key)) and watermark.delivery_id != row.id:
                outbox.supersede(row)
                outdated.add(row.id)
        return outdated


POLICIES: dict[PolicyName, Policy] = {"events": EventPolicy(), "state": StatePolicy()}


def open_outbox(transaction: Transaction, name: str, settings: Destination) -> Outbox:
    """Locks a destination, under the policy that its type declares."""
    outbox = Outbox.lock(transaction, name)
    outbox.record_policy(settings.policy)
    return outbox
