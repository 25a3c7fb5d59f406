"""Tables for people, lines for scripts, and progress bars. No text is read as markup."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from forebay import exact_json
from operations.wording import printable

TABLE_ROWS = 50
_LONGEST_CELL = 200
_COLOURS = {"ok": "green", "delivered": "green", "active": "green", "failed": "red", "dead": "red"}
_COLOURS |= {"breaker open": "red", "waiting": "yellow", "paused": "yellow", "removed": "yellow"}

# A pipe has no width to fit, and what reads it wants whole lines.
_console = Console(highlight=False, width=None if sys.stdout.isatty() else 10_000)


def say(text: str = "", style: str = "") -> None:
    _console.print(Text(printable(text, lines=True), style), soft_wrap=True)


def table(
    rows: Sequence[Mapping[str, Any]], title: str | None = None, *, whole: bool = False
) -> None:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in columns:
        numbers = all(type(row.get(name)) is int for row in rows)
        # An id is of use only whole, so the other columns give way.
        keep = name in ("id", "capture") and all(len(str(row.get(name))) <= 32 for row in rows)
        grid.add_column(
            Text(printable(name)),
            justify="right" if numbers else "left",
            no_wrap=keep,
            overflow="fold",
        )
    for row in rows:
        grid.add_row(*(_cell(row.get(name), whole) for name in columns))
    if title:
        say(f"\n{title}", "bold")
    _console.print(grid)


def _cell(value: Any, whole: bool) -> Text:
    text = "" if value is None else printable(exact_json.as_text(value))
    if len(text) > _LONGEST_CELL and not whole:
        text = text[: _LONGEST_CELL - 1] + "…"
    return Text(text, _COLOURS.get(text, ""))


def as_json(value: Any) -> None:
    sys.stdout.buffer.write(exact_json.pretty(value).encode() + b"\n")


def listing(
    format: str,
    columns: Sequence[str],
    rows: Iterable[dict[str, Any]],
    *,
    limit: int | None,
    brief: Callable[[dict[str, Any]], dict[str, Any]],
    empty: str,
) -> None:
    """`brief` gives a row as a table shows it."""
    from operations.exports import csv_lines

    if format == "jsonl":
        sys.stdout.buffer.writelines(exact_json.encode(row) + b"\n" for row in rows)
    elif format == "csv":
        sys.stdout.buffer.writelines(line.encode() for line in csv_lines(columns, rows))
    elif not (shown := [brief(row) for row in rows]):
        say(empty)
    else:
        table(shown[: limit or TABLE_ROWS])
        if len(shown) > (limit or TABLE_ROWS):
            say("There are more. See them with --limit, or all with --format jsonl.", "dim")


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console = Console(stderr=True)
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(label, total=total)
        yield lambda count: bar.advance(task, count)
