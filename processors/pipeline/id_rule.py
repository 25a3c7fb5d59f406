"""The parts of a config that decide which ids a processor gives, as digests."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

from forebay.errors import ConfigError
from forebay.exact_json import digest
from processors.decoding.shapes import Shape
from processors.expressions import calls
from processors.pipeline.fetch_url import variable_parts
from processors.pipeline.schemas import Schema
from processors.pipeline.transform import find_function
from processors.pull_settings import PullSettings
from processors.settings import ProcessorSettings

_NAME = re.compile(r"[@\w-]+")
_PATH = re.compile(r"[@\w./-]+")
_AS_LISTED = digest([])  # of a pull whose `event` does not give the id's field

Event = Mapping[str, Any]  # a pull's `event`


class IdRule(NamedTuple):
    source: str
    has_id: bool
    id: str  # of what gives each record its own id, but for the pulls
    records: str
    transform: str  # of the transform and of what shapes its input. Empty without one
    to: Collection[str]
    pulls: Mapping[str, str]  # by each of its source's, of what gives the id's field in its `event`

    @property
    def own(self) -> str:
        return self.id + self.records

    @property
    def whole(self) -> str:
        """`own`, and then the pulls' part, so that the store keeps a row for each edit of one."""
        return self.own + digest(sorted(set(self.pulls.values())))

    def departs_from(self, pulls: Mapping[str, str]) -> bool:
        """Whether one of its pulls gives ids in a way that none of these earlier ones did.

        If there were none, only a pull that takes its items' ids as they are gives no new ones.
        """
        is_edited = any(pulls.get(name, given) != given for name, given in self.pulls.items())
        return is_edited or not set(self.pulls.values()) <= (set(pulls.values()) or {_AS_LISTED})


def id_rule(settings: ProcessorSettings, pulls: Mapping[str, PullSettings], folder: Path) -> IdRule:
    """`pulls` are those of its source."""
    events = [pull.event for pull in pulls.values() if pull.event]
    names = set(_NAME.findall(" ".join([*settings.id, settings.records or ""])))
    given = {name: digest(sorted(_giving(one.event or {}, names))) for name, one in pulls.items()}
    try:
        numbers, transform = _read_as_numbers(settings), _of_transform(settings, events, folder)
    except (ConfigError, OSError):  # it cannot run so, but the others can, and so can `forget`
        numbers, transform = [], "unreadable"
    # Events that get no id are then told by the values in their URL.
    is_fetched = any(calls(text, "fetched") for text in settings.id)
    fetched_by = variable_parts(settings.fetch) if settings.fetch and is_fetched else []
    id, records = digest([list(settings.id), numbers, fetched_by]), digest(settings.records)
    return IdRule(settings.source, bool(settings.id), id, records, transform, settings.to, given)


def _giving(event: Event, names: Collection[str]) -> Iterator[str]:
    """The rules of an event that give these fields, but for those that only pass one on."""
    for name, rule in event.items():
        if name in names and isinstance(rule, dict):
            yield from _giving(rule, names)
        elif name in names and rule != name:
            yield f"{name} = {rule}"


def _read_as_numbers(settings: ProcessorSettings) -> list[str]:
    """The fields of the id in which the schema makes 7 of a file's or form's 007."""
    if not settings.schema_file:
        return []
    record = Schema(settings.schema_file).shape
    paths = _PATH.findall(" ".join(settings.id))
    return [one for one in paths if reduce(Shape.child, _NAME.findall(one), record).read("07") == 7]


def _of_transform(settings: ProcessorSettings, events: Iterable[Event], folder: Path) -> str:
    if settings.transform is None:
        return ""
    function = find_function(settings.transform, folder)
    files = [one for one in (function.file, settings.schema_file) if one and one.is_file()]
    texts = [file.read_text("latin-1") for file in files]  # as text, so that line ends do not count
    maps = [repr(settings.map), *sorted(set(map(repr, events)))]
    return digest([function.module, function.name, *texts, *maps])
