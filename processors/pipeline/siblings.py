"""For a processor without an `id`: whose records a capture has, by another of its source."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial

from capture.messages import Capture
from capture.sources import Source
from forebay.exact_json import encode
from processors.destinations.base import Destination
from processors.destinations.sql import as_table
from processors.pipeline.delete_keys import key_includes_id
from processors.pipeline.lookups import Lookups
from processors.pipeline.selection import Candidate, Selector
from processors.settings import ProcessorSettings

_UNFILTERED = {"when": None, "schema_file": None, "dedupe": False}


@dataclass
class Sibling:
    """Another processor of the same source."""

    name: str
    settings: ProcessorSettings
    source: Source
    destinations: Mapping[str, Destination]
    limit: int
    lookups: Lookups

    @cached_property
    def _selector(self) -> Selector:
        unfiltered = self.settings.model_copy(update=_UNFILTERED)
        return Selector(self.name, unfiltered, self.source, self.limit, self.lookups)

    @cached_property
    def is_opaque(self) -> bool:
        """Whether it takes more than an id in the body to tell that a record is a forgotten one."""
        tables = filter(None, (as_table(self.destinations[name]) for name in self.settings.to))
        has_other_keys = not all(key_includes_id(table, self.settings) for table in tables)
        return has_other_keys or self._selector.id_is_fetched or bool(self.settings.transform)

    def splits_like(self, other: ProcessorSettings) -> bool:
        """Whether a position in a capture is the same record for both."""
        return (self.settings.records, self.settings.raw) == (other.records, other.raw)

    def ids_in(self, capture: Capture) -> dict[int, str | None]:
        """By position. None for one that cannot be read without a fetch."""
        apparent_id = self._selector.apparent_id
        return {one.position: apparent_id(one.node, one.scope) for one in self._records(capture)}

    def items_in(self, page: Capture) -> dict[int, bytes]:
        """By position, the item that gave each record, as JSON."""
        return {one.position: encode(one.scope.item) for one in self._records(page)}

    def _records(self, capture: Capture) -> list[Candidate]:
        select = self._selector.select_items if capture.page else self._selector.select
        found = select(capture, partial(self.lookups.find, None))
        return [one for one in found if isinstance(one, Candidate)]
