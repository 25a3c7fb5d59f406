"""What one output asks of one destination, and which earlier delivery asked it before."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator

from msgspec import Struct

from processors.delivery.rows import DeliveryRow
from processors.destinations.base import Action
from processors.jobs.context import RankedOutput, same_json
from processors.tables import DeliveryState


class PlannedDelivery(Struct, gc=False):
    ranked: RankedOutput
    action: Action
    key: str = ""  # empty if there is an error
    payload: str | None = None
    error: str | None = None

    def repeats(self, before: DeliveryRow) -> bool:
        return (
            before.state != DeliveryState.DEAD
            and before.action == self.action
            and same_json(before.payload, self.payload)
        )


class EarlierDeliveries:
    """Those that a capture gave in earlier runs, to be paired with the ones now planned."""

    def __init__(self, rows: list[DeliveryRow], plans: Iterable[PlannedDelivery]) -> None:
        # A key may come twice in a capture, so each delivery is paired with the plan at its own
        # position. Those with none are filed under None, for whichever record has moved.
        self.rows = rows
        self._unpaired: dict[tuple[str, int | None], deque[DeliveryRow]] = defaultdict(deque)
        places = {(plan.key, plan.ranked.rank.position) for plan in plans} if rows else set()
        for row in rows:
            position = row.position if (row.key, row.position) in places else None
            self._unpaired[row.key, position].append(row)

    def pair(self, plan: PlannedDelivery) -> DeliveryRow | None:
        for position in (plan.ranked.rank.position, None):
            if rows := self._unpaired.get((plan.key, position)):
                return rows.popleft()
        return None

    def unpaired(self) -> Iterator[DeliveryRow]:
        return (row for rows in self._unpaired.values() for row in rows)
