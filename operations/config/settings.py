"""The top level of forebay.toml, and the tables that no other package owns."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from capture.settings import ReceiverSettings
from forebay.secrets import Secret
from forebay.settings import Address, ConfigPath, Listen, Settings
from processors.apis import ApiSettings
from processors.settings import ProcessorSettings


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise ValueError("a name has up to 64 letters, digits, dots, hyphens and underscores")
    return name


Name = Annotated[str, AfterValidator(_check_name)]


class StoreSettings(Settings):
    url: Secret | None = None
    """A PostgreSQL URL. Without one, the store is SQLite in `folder`."""
    folder: ConfigPath = Field(Path(".forebay"), validate_default=True)
    """Where this host keeps its SQLite store, its spool and the console's token."""


class ConsoleSettings(Settings):
    listen: Listen = Address("127.0.0.1", 8081)
    """The address of the web console."""


class LogSettings(Settings):
    format: Literal["text", "json"] = "text"
    """How lines are written to standard error."""
    level: Literal["debug", "info", "warning", "error"] = "info"
    """The least that is logged. "debug" has a line for every capture and delivery."""


class FileSettings(Settings):
    store: StoreSettings = Field({}, validate_default=True)
    """Where captures and the books are kept."""
    receiver: ReceiverSettings = Field(default_factory=ReceiverSettings)
    """The port that senders call."""
    console: ConsoleSettings = Field(default_factory=ConsoleSettings)
    """The web console."""
    log: LogSettings = Field(default_factory=LogSettings)
    """What each process logs."""
    sources: dict[Name, dict[str, Any]] = Field(default_factory=dict)
    """The endpoints, each at /hooks/NAME."""
    processors: dict[Name, ProcessorSettings] = Field(default_factory=dict)
    """What turns each source's captures into records."""
    destinations: dict[Name, dict[str, Any]] = Field(default_factory=dict)
    """Where records are delivered."""
    apis: dict[Name, ApiSettings] = Field(default_factory=dict)
    """The APIs that processors call back."""
