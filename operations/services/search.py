"""Finds captures by a text in their body, and the records in them that hold it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from capture.masking import masked_body
from forebay import exact_json
from forebay.database import Store
from forebay.errors import ConfigError
from operations.config import Config
from operations.maintenance.forgetting.reading import records_in
from operations.maintenance.withheld import load_showable, withheld_among
from operations.payloads import require_look
from operations.services.bodies import content_of, readings
from operations.services.listings import Row, Window, list_captures
from operations.wording import counted

SEARCHED_CAPTURES = 20_000
SEARCHED_BYTES = 128 * 2**20
_LOADED_BYTES = 8 * 2**20


class TextSearch:
    """The captures whose body holds a text, in any case, plain or escaped for JSON, XML or a form.

    No index helps, so a `bounded` search gives up after a while. It reads bodies as they are
    shown, masked, so that neither its result nor its timing reveals a secret in them.
    """

    def __init__(
        self,
        config: Config,
        store: Store,
        window: Window,
        text: str,
        *,
        bounded: bool,
        source: str | None = None,
        record: str | None = None,
    ) -> None:
        require_look("search")
        self._store = store
        self._sources = config.plan.sources
        self._limit = window.limit
        self._bounded = bounded
        self._rows = list_captures(
            config, store, replace(window, limit=None), source=source, record=record
        )
        self._text = text.casefold()
        self.looked = 0
        self.last: Row | None = None  # the last capture that it looked at
        self.gave_up = False

    def __iter__(self) -> Iterator[Row]:
        return islice(self._matches(), self._limit)

    @property
    def extent(self) -> str:
        """How far it looked, as a sentence."""
        far = f", as far as {self.last['received_at']}" if self.last else ""
        rest = " Older ones were not searched." if self.gave_up else ""
        return f"Looked through {counted(self.looked, 'capture')}{far}.{rest}"

    def _matches(self) -> Iterator[Row]:
        for batch in self._batches():
            with self._store.read() as transaction:
                loaded = {capture.id: capture for capture in load_showable(transaction, batch)}
            for id, row in batch.items():
                self.looked, self.last = self.looked + 1, row
                if id in loaded:  # else withheld, or pruned meanwhile
                    masked = masked_body(loaded[id], self._sources)
                    if _holds(*content_of(masked, loaded[id].headers), self._text):
                        yield row

    def _batches(self) -> Iterator[dict[str, Row]]:
        batch: dict[str, Row] = {}
        size = total = 0
        for number, row in enumerate(self._rows):
            if self._bounded and (number >= SEARCHED_CAPTURES or total >= SEARCHED_BYTES):
                yield batch
                self.gave_up = True
                return
            if len(batch) >= 500 or size >= _LOADED_BYTES:
                yield batch
                batch, size = {}, 0
            batch[row["id"]] = row
            size, total = size + row["bytes"], total + row["bytes"]
        yield batch


def positions_with(
    config: Config, store: Store, capture_id: str, processor: str, text: str
) -> set[int]:
    """Of the capture's records that hold a text as they came, whatever their map leaves out."""
    require_look("search")
    with store.read() as transaction:
        if withheld_among(transaction, [capture_id]):
            return set()
    try:
        return {
            one.position
            for one in records_in(config.plan, store, processor, [capture_id])
            if _holds(exact_json.encode(one.record), "utf-8", text.casefold())
        }
    except ConfigError:  # the processor has left the config, so its records cannot be told apart
        return set()


def _holds(content: bytes, charset: str, folded: str) -> bool:
    return any(folded in text.casefold() for text in readings(content, charset))
