"""What one output asks of one destination, and which earlier delivery asked it before."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from forebay import exact_json
from forebay.errors import DataError
from processors.delivery import row_keys
from processors.destinations.base import Action
from processors.destinations.sql import SqlDestination
from processors.jobs.context import Placed, same_json


class Parcel(NamedTuple):
    placed: Placed
    action: Action
    key: str = ""  # empty if there is an error
    payload: str | None = None
    error: str | None = None

    def repeats(self, before: Any) -> bool:
        return (
            before.state != "dead"
            and before.action == self.action
            and same_json(before.payload, self.payload)
        )


def pack(
    placed: Placed, processor: str, destination: str, table: SqlDestination | None, raw: bool
) -> Parcel:
    output = placed.output
    payload = output.payloads[destination]
    if output.deleted and table:
        return Parcel(placed, "delete", row_keys.of_delete(table, output.id, payload))
    action: Action = "delete" if output.deleted else "raw" if raw else "upsert"
    key = f"{processor}:{output.id}"
    if output.deleted:
        return Parcel(placed, action, key, exact_json.dumps({"id": output.id, "deleted": True}))
    try:
        if isinstance(payload, DataError):
            raise payload
        key = row_keys.of(table, payload) if table else key
    except DataError as error:
        return Parcel(placed, action, error=str(error))
    json = placed.json if payload is output.data else exact_json.dumps(payload)
    return Parcel(placed, action, key, None if raw else json)


class Earlier:
    """The deliveries that a capture gave in earlier runs, to be paired with its new parcels."""

    def __init__(self, rows: list[Any], parcels: Iterable[Parcel]) -> None:
        # A key may come twice in a capture, so each goes to the parcel at its own position. Those
        # with none are filed under None, for whichever record has moved.
        self._unpaired: dict[tuple[str, int | None], deque[Any]] = defaultdict(deque)
        self.deleted_keys: dict[str, set[str]] = defaultdict(set)  # by record id
        places = {(one.key, one.placed.rank.position) for one in parcels} if rows else set()
        for row in rows:
            position = row.position if (row.key, row.position) in places else None
            self._unpaired[row.key, position].append(row)
            if row.action == "delete" and row.key:
                self.deleted_keys[row.record_id].add(row.key)

    def pair(self, parcel: Parcel) -> Any:
        for position in (parcel.placed.rank.position, None):
            if rows := self._unpaired.get((parcel.key, position)):
                return rows.popleft()
        return None

    def unpaired(self) -> Iterator[tuple[str, deque[Any]]]:
        return ((key, rows) for (key, _), rows in self._unpaired.items() if rows)
