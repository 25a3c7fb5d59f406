"""For a processor without an `id`: whose records a capture has, by a processor that has one."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

from capture.messages import Capture
from capture.sources import Source
from processors.pipeline.lookups import Lookups
from processors.pipeline.selection import Candidate, Selector
from processors.results import Result
from processors.settings import ProcessorSettings

_UNFILTERED = {"when": None, "schema_file": None, "dedupe": False}


@dataclass
class Sibling:
    """Another processor of the same source."""

    name: str
    settings: ProcessorSettings
    source: Source
    limit: int
    lookups: Lookups

    @cached_property
    def _selector(self) -> Selector:
        unfiltered = self.settings.model_copy(update=_UNFILTERED)
        return Selector(self.name, unfiltered, self.source, self.limit, self.lookups)

    def splits_like(self, other: ProcessorSettings) -> bool:
        """Whether a position in a capture is the same record for both."""
        return (self.settings.records, self.settings.raw) == (other.records, other.raw)

    def records_in(self, capture: Capture) -> Iterator[Result]:
        """Each with only its position, and the id or URL by which it is found."""
        select = self._selector.select_items if capture.page else self._selector.select
        for one in select(capture, partial(self.lookups.find, None)):
            if isinstance(one, Candidate):
                found = Result(one.position, "filtered")
                self._selector.note_whose(found, one.node, one.scope)
                yield found
