"""How much of a row's state has reached its table, as far as its stored deliveries tell."""

from collections.abc import Sequence

from forebay import exact_json
from forebay.exact_json import Json
from operations.services.deliveries import was_out_of_turn
from processors.delivery.rows import DeliveryRow
from processors.state.merging import Kind, Layer, MergedRow
from processors.tables import DeliveryState, Scope

_UNMADE = (DeliveryState.WAITING, DeliveryState.DEAD, DeliveryState.DISCARDED)


class Writes:
    """A delivery is pruned only once it has ended, so a layer that has none counts as written."""

    def __init__(self, row: MergedRow, deliveries: Sequence[DeliveryRow]) -> None:
        """`deliveries` are in the order queued."""
        self._row = row
        self._deliveries = deliveries
        self._made = [one for one in deliveries if one.state == DeliveryState.DELIVERED]
        self._last = max(reversed(self._made), key=_made_at, default=None)

    def state(self) -> str:
        row = self._row
        if not row.layers:
            return "absent"
        newest = row.layers[0]
        if row.is_gone:
            if self.of_layer(newest) in _UNMADE:
                return "not deleted"
            if row.deleted:
                return "deleted"
            no_row = _met_no_row(self._last) if self._last else row.is_only_marked()
            return "absent" if no_row else "marked as deleted"
        if all(layer.kind is Kind.ERASED for layer in row.setters().values()):
            return "erased"
        return "present" if self._is_written() else "not written"

    def of_layer(self, layer: Layer) -> str | None:
        """The state of its write. One that has not been made may have been carried by another."""
        if not (own := self._own(layer)):
            return None
        carried = own.state in _UNMADE and any(_carries(one, layer) for one in self._after(own))
        return DeliveryState.DELIVERED if carried else own.state

    def of_field(self, layer: Layer, name: str, value: Json) -> str | None:
        """As `of_layer`, but a later write of the same value will do too."""
        state, own = self.of_layer(layer), self._own(layer)
        for later in self._after(own) if own and state in _UNMADE else ():
            payload = exact_json.loads(later.payload or "{}")
            if name in payload and exact_json.equal(payload[name], value):
                return DeliveryState.DELIVERED
        return state

    def _own(self, layer: Layer) -> DeliveryRow | None:
        """The last one, since a repair takes the place of the delivery that it made up for."""
        place = (*layer.rank.arrival[:2], layer.processor)
        current = (one for one in reversed(self._deliveries) if not one.replaced)
        return next((d for d in current if (d.capture_id, d.position, d.processor) == place), None)

    def _after(self, own: DeliveryRow) -> list[DeliveryRow]:
        """Those that have written the row since this one was queued."""
        behind = {one.id for one in self._deliveries[self._deliveries.index(own) + 1 :]}
        return [
            one
            for one in self._made
            if not _met_no_row(one)
            and (one.id in behind or _made_at(one) > round(own.created_at, 3))
        ]

    def _is_written(self) -> bool:
        """Whether a write has put the row there, and no delete has followed."""
        if self._last and _met_no_row(self._last):
            return False
        is_soft = any(layer.kind is Kind.MARK for layer in self._row.layers)
        if self._last and (self._last.action == "upsert" or is_soft):
            return True
        outputs = (one for one in self._row.setters().values() if one.kind is not Kind.DELETE)
        return any(self.of_layer(layer) not in _UNMADE for layer in outputs)


def _carries(delivery: DeliveryRow, layer: Layer) -> bool:
    """A write that goes out of turn takes along all that newer outputs have set."""
    if delivery.scope == Scope.ROW:
        return True
    return was_out_of_turn(delivery) and layer.rank.newer_than(delivery.rank)


def _made_at(delivery: DeliveryRow) -> float:
    attempts = delivery.past_attempts
    return float(attempts[-1]["at"]) if attempts else delivery.created_at


def _met_no_row(delivery: DeliveryRow) -> bool:
    return any(attempt.get("no_row") for attempt in delivery.past_attempts[-1:])
