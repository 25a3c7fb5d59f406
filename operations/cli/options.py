"""The options that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from forebay.database import Store
    from operations.config import Config
    from operations.listings import Window

DEFAULT_CONFIG = Path("forebay.toml")


class Format(StrEnum):
    table = "table"
    jsonl = "jsonl"
    csv = "csv"


def _moment(text: str) -> float:
    from operations.moments import parse_moment

    try:
        return parse_moment(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


ConfigFile = Annotated[
    Path,
    typer.Option(
        "--config", "-c", envvar="FOREBAY_CONFIG", show_envvar=False, help="The config file."
    ),
]
ListFormat = Annotated[Format, typer.Option("--format", help="Only a table is cut short.")]
Limit = Annotated[int | None, typer.Option(min=1, help="The most rows. A table shows 50.")]
Since = Annotated[
    float | None,
    typer.Option(
        parser=_moment, metavar="WHEN", help="Received from: a date, an instant or `2h` ago."
    ),
]
Until = Annotated[
    float | None, typer.Option(parser=_moment, metavar="WHEN", help="Received before this.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
SourceName = Annotated[str, typer.Argument(metavar="SOURCE", help="A source's name.")]
ProcessorName = Annotated[str, typer.Argument(metavar="NAME", help="A processor's name.")]


def window(since: float | None, until: float | None, format: Format, limit: int | None) -> "Window":
    """Scripts get everything, oldest first. A table, or a limit, takes the newest."""
    from operations.cli.output import TABLE_ROWS
    from operations.listings import Window

    if format == Format.table:
        limit = (limit or TABLE_ROWS) + 1  # the extra row shows that there are more
    return Window(since, until, newest_first=limit is not None, limit=limit)


@contextmanager
def project(file: Path) -> Iterator[tuple["Config", "Store"]]:
    from operations import logs
    from operations.config import load
    from operations.stores import open_store

    config = load(file)
    logs.configure(config.settings.log, "command")
    with open_store(config) as store:
        yield config, store
