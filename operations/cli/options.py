"""The options that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from forebay.errors import ConfigError

if TYPE_CHECKING:
    from forebay.database import Store
    from operations.config import Config
    from operations.services.listings import Window

DEFAULT_CONFIG = Path("forebay.toml")


class UsageError(ConfigError):
    """The options do not go together."""


class Format(StrEnum):
    table = "table"
    jsonl = "jsonl"
    csv = "csv"


def _moment(text: str) -> float:
    from operations.time_parsing import parse_moment

    try:
        return parse_moment(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


ConfigFile = Annotated[
    Path,
    typer.Option(
        "--config",
        "-c",
        envvar="FOREBAY_CONFIG",
        metavar="FILE",
        help="The config file, if not ./forebay.toml.",
    ),
]
ListFormat = Annotated[
    Format, typer.Option("--format", help="table, jsonl or csv. Only a table is cut short.")
]
Limit = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="The most rows. A table shows 50.")
]
Since = Annotated[
    float | None,
    typer.Option(
        parser=_moment,
        metavar="WHEN",
        help="Received from this date or instant (UTC), or this long ago, such as 2h.",
    ),
]
Until = Annotated[
    float | None, typer.Option(parser=_moment, metavar="WHEN", help="Received before this.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
SourceName = Annotated[str, typer.Argument(metavar="SOURCE", help="A source's name.")]
ProcessorName = Annotated[str, typer.Argument(metavar="NAME", help="A processor's name.")]


def check_order(since: float | None, until: float | None) -> None:
    if since is not None and until is not None and since >= until:
        raise UsageError("--since must be earlier than --until, which is itself left out.")


def window(since: float | None, until: float | None, format: Format, limit: int | None) -> "Window":
    """Scripts get everything, oldest first. A table, or a limit, takes the newest."""
    from operations.cli.output import TABLE_ROWS
    from operations.services.listings import Window

    check_order(since, until)
    if format == Format.table:
        limit = (limit or TABLE_ROWS) + 1  # the extra row shows that there are more
    return Window(since, until, newest_first=limit is not None, limit=limit)


def check_names(config: "Config", store: "Store", **names: str | None) -> None:
    """A filter may name what has left the config, but a misspelt one must not pass for no rows."""
    from operations.services.status import status

    for kind, name in names.items():
        configured = getattr(config.plan, f"{kind}s")
        if name and name not in configured and name not in status(config, store)[f"{kind}s"]:
            getattr(config.plan, kind)(name)


@contextmanager
def project(file: Path) -> Iterator[tuple["Config", "Store"]]:
    from operations.config import load
    from operations.runtime import logs
    from operations.stores import open_store

    config = load(file)
    logs.configure(config.settings.log, "command")
    with open_store(config) as store:
        yield config, store
