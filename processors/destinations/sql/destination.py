"""The SQL destination type. It is apart from its settings, which the sink imports."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import PrivateAttr

from forebay.pools import PoolSettings
from processors.destinations.base import Sink
from processors.destinations.sql.address import Address, address_of
from processors.destinations.sql.settings import SqlSettings
from processors.settings import ProcessorSettings


class SqlDestination(SqlSettings):
    _folder: Path = PrivateAttr(default_factory=Path)

    def model_post_init(self, context: Any) -> None:
        self._folder = context or Path()

    def address(self) -> Address:
        return address_of(self, self._folder)

    def open(
        self, name: str, pool: PoolSettings, processors: Mapping[str, ProcessorSettings]
    ) -> Sink:
        from processors.destinations.sql.sink import SqlSink  # which the receiver never loads

        return SqlSink(self, name, pool, processors, self._folder)
