"""The part of the config that processing follows."""

import socket
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from capture.sources import Source
from forebay.errors import ConfigError, suggest
from forebay.pools import PoolConfig
from processors.destinations.base import Destination, Sink
from processors.destinations.sql import as_table
from processors.http.apis import ApiSettings
from processors.pull_presets import PRESETS
from processors.pull_settings import PullSettings
from processors.settings import LookupSettings, ProcessorSettings

if TYPE_CHECKING:
    from processors.pipeline.fetched_lists import FetchedList
    from processors.pipeline.id_rule import IdRule
    from processors.pipeline.mapped import MappedFields
    from processors.pipeline.pipeline import Pipeline
    from processors.pipeline.siblings import Sibling


@dataclass(frozen=True)
class Plan:
    file: Path
    sources: Mapping[str, Source]
    processors: Mapping[str, ProcessorSettings]
    destinations: Mapping[str, Destination]
    apis: Mapping[str, ApiSettings]
    pools: PoolConfig
    max_body: int
    pulls: Mapping[str, PullSettings] = field(default_factory=dict)
    lookups: Mapping[str, LookupSettings] = field(default_factory=dict)

    @property
    def host(self) -> str:
        """Names this installation among those that share a store."""
        return f"{socket.gethostname()}:{self.file}"

    def source(self, name: str) -> Source:
        self._require("source", name, self.sources)
        return self.sources[name]

    def processor(self, name: str) -> ProcessorSettings:
        self._require("processor", name, self.processors)
        return self.processors[name]

    def destination(self, name: str) -> Destination:
        self._require("destination", name, self.destinations)
        return self.destinations[name]

    def pull(self, name: str) -> PullSettings:
        self._require("pull", name, self.pulls)
        return self.pulls[name]

    def processors_of(self, source: str) -> dict[str, ProcessorSettings]:
        return {name: one for name, one in self.processors.items() if one.source == source}

    def pipeline(self, name: str) -> "Pipeline":
        from processors.pipeline.pipeline import Pipeline  # which the receiver never loads

        settings = self.processor(name)
        to = {destination: self.as_written_by(name, destination) for destination in settings.to}
        source = self.sources[settings.source]
        pulls = [one for one in self.pulls.values() if one.source == settings.source]
        return Pipeline(
            name,
            settings,
            source,
            to,
            self.file.parent,
            self.max_body,
            self.lookups,
            is_listed_in_part=any(isinstance(one.covers, str) for one in pulls),
            has_deleting_pull=any(one.deletes for one in pulls),
            id_rules=lambda: self.id_rules,
            siblings=() if settings.id else self._siblings(name, settings.source),
        )

    @cached_property
    def id_rules(self) -> "dict[str, IdRule]":
        from processors.pipeline.id_rule import id_rule

        rules = {}
        for name, settings in self.processors.items():
            pulls = {key: one for key, one in self.pulls.items() if one.source == settings.source}
            rules[name] = id_rule(settings, pulls, self.file.parent)
        return rules

    def as_written_by(self, processor: str, name: str) -> Destination:
        """Tells a table whose rows are another processor's records, and this one only adds to.

        Say it writes each badge to its holder's row. A lost badge must not take that row with it.
        """
        from processors.pipeline.delete_keys import key_includes_id

        table, writer = as_table(self.destinations[name]), self.processors[processor]
        if table and (writer.id or writer.transform) and not key_includes_id(table, writer):
            for owner, settings in self.processors.items():
                for theirs in filter(None, (as_table(self.destinations[to]) for to in settings.to)):
                    is_same = theirs.address().is_same_table(table.address())
                    if is_same and key_includes_id(theirs, settings):
                        return table.owned_by(owner)
        return self.destinations[name]

    def _siblings(self, own: str, source: str) -> "list[Sibling]":
        """The others whose records can be forgotten: by an id, or by a table's key."""
        from processors.pipeline.lookups import Lookups
        from processors.pipeline.siblings import Sibling

        lookups = Lookups(self.lookups, self.file.parent)
        return [
            Sibling(name, one, self.sources[source], self.destinations, self.max_body, lookups)
            for name, one in self.processors_of(source).items()
            if name != own
            if one.id or any(self.destinations[to].policy == "state" for to in one.to)
        ]

    def fetched_list(self, name: str) -> "FetchedList | None":
        """None unless the processor's fetch reads a list."""
        from processors.pipeline.fetched_lists import FetchedList

        fetch = self.processor(name).fetch
        return (
            FetchedList(name, fetch, self.apis[fetch.api]) if fetch and fetch.reads_list else None
        )

    def mapped_fields(self, name: str) -> "MappedFields":
        from processors.pipeline.mapped import MappedFields

        settings = self.processor(name)
        to = [self.destinations[destination] for destination in settings.to]
        return MappedFields(settings, to, xml=self.sources[settings.source].format == "xml")

    def compile(self) -> None:
        """Raises ConfigError for a bad expression, also in a table that no processor uses yet."""
        from processors.expressions.keyed import Compiler
        from processors.pipeline.lookups import Lookups
        from processors.pipeline.paging import Pager, compile_covers
        from processors.pipeline.routes import Route

        lookups = Lookups(self.lookups, self.file.parent)
        for name in self.lookups:
            lookups.load(name)
        for name, source in self.sources.items():
            if source.event_type is not None:
                compiler = Compiler(f"sources.{name}", source.format == "xml", lookups.admit)
                compiler("event_type", source.event_type)
        for name, pull in self.pulls.items():
            Pager(name, pull, self.apis[pull.api])
            compile_covers(name, pull)
            if pull.type and PRESETS[pull.type].partial:
                self._require_partial(name, pull.source)
        for name, destination in self.destinations.items():
            Route(name, destination, Compiler("", admit_lookup=lookups.admit))
            destination.compile(name)
        for name, processor in self.processors.items():
            self.pipeline(name).close()
            self.fetched_list(name)
            stray = (processor.map or {}).get("to")
            strays = [str(one) for one in (stray if isinstance(stray, list) else [stray])]
            if stray and not processor.to and self.destinations.keys() >= set(strays):
                raise ConfigError(
                    f"processors.{name}.map.to: it names a destination, but here it is a field "
                    f"of the output. Move the line above [processors.{name}.map]."
                )

    def check_lookup(self, name: str) -> str:
        from processors.pipeline.lookups import Lookups

        with closing(Lookups(self.lookups, self.file.parent)) as lookups:
            return lookups.check(name)

    def open(self, name: str) -> Sink:
        senders = {key: one for key, one in self.processors.items() if name in one.to}
        return self.destinations[name].open(name, self.pools.for_delivery(name), senders)

    def _require_partial(self, pull: str, source: str) -> None:
        for name, processor in self.processors_of(source).items():
            if not processor.partial:
                raise ConfigError(
                    f"processors.{name}: the pull {pull} gives only what has changed, so the "
                    "other fields would be cleared. Set partial = true."
                )

    def _require(self, kind: str, name: str, known: Mapping[str, object]) -> None:
        if name not in known:
            raise ConfigError(f"{self.file.name} has no {kind} {name!r}. {suggest(name, known)}")
