"""The tables of pool_config.toml. The keys mean what they mean in Apache DBCP, per process."""

from typing import Self

from pydantic import Field, ValidationError, model_validator

from forebay.settings import Settings

_HOUR_MS = 3_600_000
# The first count of each pair cannot be more than the second.
_BOUNDS = [
    ("initial_size", "max_active"),
    ("min_idle", "max_active"),
    ("max_idle", "max_active"),
    ("initial_size", "max_idle"),
    ("min_idle", "max_idle"),
]


class PoolTable(Settings):
    """One table as written, before it inherits anything."""

    initial_size: int = Field(0, ge=0)
    """Connections opened at the start."""
    max_active: int = Field(8, ge=1)
    """The most connections open at once."""
    min_idle: int = Field(1, ge=0)
    """Spare connections kept ready, as far as `max_active` allows."""
    max_idle: int = Field(4, ge=1)
    """The most spare connections kept. A count, not a time."""
    max_wait_ms: int = Field(1000, ge=0, le=_HOUR_MS)
    """How long a borrower waits when every connection is in use."""
    test_on_borrow: bool = True
    """Validate a connection before lending it."""
    test_on_return: bool = True
    """Validate a connection when it comes back."""
    test_while_idle: bool = True
    """Validate spare connections in the background."""
    idle_test_interval_ms: int = Field(30_000, ge=1)
    """The time between tests of spare connections."""
    validation_query: str | None = Field(None, min_length=1)
    """The query that validates a connection. Left out, it is the dialect's own."""
    validation_timeout_ms: int = Field(1000, ge=1, le=_HOUR_MS)
    """How long the validation query may take."""


class PoolSettings(PoolTable):
    """The settings of one pool, whose counts agree with each other."""

    @model_validator(mode="after")
    def _fit_counts(self) -> Self:
        given, counts = self.model_fields_set, self.__dict__
        for low, high in _BOUNDS:
            if counts[low] <= counts[high]:
                continue
            if low not in given or (low == "max_idle" and high not in given):
                counts[low] = counts[high]
            elif high == "max_idle" and high not in given:
                counts[high] = counts[low]
            else:
                raise ValueError(
                    f"{low} ({counts[low]}) is more than {high} ({counts[high]}). "
                    f"Lower {low} or raise {high}"
                )
        return self


class SharedPoolSettings(PoolSettings):
    """Those of a pool that serves every destination with its URL."""


class PoolConfig(Settings):
    """The whole file."""

    defaults: PoolTable = Field(default_factory=PoolTable)
    """What every pool inherits."""
    capture: PoolTable = Field(default_factory=PoolTable)
    """The receiver's pool."""
    processors: PoolTable = Field(default_factory=PoolTable)
    """The processors' pool."""
    destinations: dict[str, PoolTable] = Field(default_factory=dict)
    """The SQL destinations that have a pool of their own, by name."""

    def for_capture(self) -> PoolSettings:
        return self._resolve(self.capture)

    def for_processors(self) -> PoolSettings:
        return self._resolve(self.processors)

    def for_destination(self, name: str) -> PoolSettings:
        return self._resolve(self.destinations.get(name, PoolTable()))

    def for_delivery(self, name: str) -> PoolSettings:
        """Shared unless it is named, and then with a connection to spare for one that hangs."""
        settings = self.for_destination(name)
        if name in self.destinations:
            return settings
        spare = {"max_active": max(settings.max_active, 2)}
        return SharedPoolSettings(**settings.model_dump() | spare)

    def _resolve(self, table: PoolTable) -> PoolSettings:
        own = table.model_dump(exclude_unset=True)
        inherited = self.defaults.model_dump(exclude_unset=True)
        for low, high in _BOUNDS:
            if low in inherited and high in own:
                inherited[low] = min(inherited[low], own[high])
        return PoolSettings(**inherited | own)

    @model_validator(mode="after")
    def _check_every_pool(self) -> Self:
        tables = {"defaults": PoolTable(), "capture": self.capture, "processors": self.processors}
        tables |= {f"destinations.{name}": table for name, table in self.destinations.items()}
        for name, table in tables.items():
            try:
                self._resolve(table)
            except ValidationError as error:
                raise ValueError(f"in [{name}], {error.errors()[0]['ctx']['error']}") from None
        return self
