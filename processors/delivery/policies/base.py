"""What a policy decides."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import ClassVar

from sqlalchemy import select, union_all

from forebay.database import Transaction
from processors.delivery.attempts import Claim, settle
from processors.delivery.breaker import Breaker
from processors.delivery.bundles import unbundle_waiting
from processors.delivery.due import OLDEST_FIRST, RETRIES, Lookup
from processors.delivery.outbox import Outbox
from processors.delivery.rows import DeliveryRow, load_deliveries
from processors.destinations.base import Destination
from processors.destinations.sql.address import Address
from processors.tables import DeliveryState, deliveries, is_

_PAGE = 1000


class Policy(ABC):
    one_batch_at_a_time: ClassVar[bool]

    def __init__(self, settings: Destination) -> None:
        self.settings = settings

    @abstractmethod
    def adopt(self, outbox: Outbox, address: Address | None) -> None:
        """Takes over a backlog queued for another policy, or for the table at `address`."""

    @abstractmethod
    def probes(self, breaker: Breaker, room: int) -> Lookup:
        """Where an open breaker looks first for a probe. It must get past a run of bad records."""

    @abstractmethod
    def claim(self, outbox: Outbox, due: list[DeliveryRow]) -> list[Claim] | None:
        """Those to send now. None if it has superseded some, and the caller must look again."""

    @abstractmethod
    def retry(self, outbox: Outbox, dead: list[DeliveryRow], *, resend: bool) -> Counter[str]:
        """Counts those "queued", "held back" and "superseded"."""

    def lookups(self, breaker: Breaker, room: int) -> list[Lookup]:
        if not breaker.opened_at:  # retries go first, or a backlog would starve them
            return [Lookup(RETRIES, room), Lookup(OLDEST_FIRST, room)]
        return [self.probes(breaker, room), Lookup(RETRIES, min(room, 1))]

    def lingers(self, transaction: Transaction, name: str, hurry_to: int) -> bool:
        """Whether what is due waits for more to join it. None queued up to `hurry_to` does."""
        return False

    def settle(self, outbox: Outbox, ended: Sequence[Claim], breaker: Breaker) -> int:
        """Returns how many were delivered."""
        return settle(outbox, ended, breaker, self.settings.retry)

    def rate_cost(self, claims: Sequence[Claim]) -> int:
        return len(claims)


def backlog(outbox: Outbox) -> Iterator[list[DeliveryRow]]:
    """The waiting and dead deliveries that have a payload, in pages, in the order queued."""
    unbundle_waiting(outbox.transaction, outbox.name)
    mine = select(deliveries.c.seq, deliveries.c.id).filter_by(destination=outbox.name)
    mine = mine.where(deliveries.c.key != "")
    states = (DeliveryState.WAITING, DeliveryState.DEAD)
    unfinished = union_all(*(mine.where(is_(deliveries.c.state, state)) for state in states))
    ids = [id for _, id in outbox.transaction.run(unfinished.order_by("seq"))]
    for at in range(0, len(ids), _PAGE):
        yield load_deliveries(outbox.transaction, ids[at : at + _PAGE])
