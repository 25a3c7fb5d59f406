"""Tables for people, lines for scripts, and progress bars. No text is read as markup."""

import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.text import Text

from forebay import exact_json
from operations.wording import printable

TABLE_ROWS = 50
_LONGEST_CELL = 200
_COLOURS = {"ok": "green", "delivered": "green", "active": "green", "failed": "red", "dead": "red"}
_COLOURS |= {"breaker open": "red", "waiting": "yellow", "paused": "yellow", "removed": "yellow"}
_GAP = "  "
_MILLISECONDS = re.compile(r"(?<=T\d\d:\d\d:\d\d)\.\d{3}(?=Z$)")
_PROSE = ("error", "reason")  # what a row is listed for, so never left out


@cache
def _console() -> Console:
    return Console(highlight=False, soft_wrap=True)


def say(text: str = "", style: str = "") -> None:
    _console().print(Text(printable(text, lines=True), style))


def write(chunks: Iterable[bytes]) -> None:
    """Exact bytes for a file or a pipe. A terminal gets nothing that could steer it."""
    if sys.stdout.isatty():
        sys.stdout.writelines(printable(c.decode(errors="replace"), lines=True) for c in chunks)
    else:
        sys.stdout.buffer.writelines(chunks)


def as_json(value: Any) -> None:
    write([exact_json.pretty(value).encode() + b"\n"])


def table(
    rows: Sequence[Mapping[str, Any]], title: str | None = None, *, whole: bool = False
) -> None:
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [_cell(name, row.get(name), whole) for row in rows] for name in names}
    numeric = {name for name in names if all(type(row.get(name)) is int for row in rows)}
    # A pipe has no width to fit, and what reads it wants whole lines.
    widths = _fit(columns, _console().width if sys.stdout.isatty() else sys.maxsize)

    def draw(cells: Iterable[Text]) -> None:
        wrapped = [
            cell.wrap(_console(), width, justify="right" if name in numeric else "left")
            for cell, (name, width) in zip(cells, widths.items(), strict=True)
        ]
        for at in range(max(map(len, wrapped), default=0)):
            line = Text(_GAP).join(
                lines[at] if at < len(lines) else Text(" " * width)
                for lines, width in zip(wrapped, widths.values(), strict=True)
            )
            line.rstrip()
            _console().print(line)

    if title:
        say(f"\n{title}", "bold")
    draw(Text(printable(name), "bold") for name in widths)
    say(_GAP.join("-" * width for width in widths.values()), "dim")
    for cells in zip(*(columns[name] for name in widths), strict=True):
        draw(Text(cell, _COLOURS.get(cell, "")) for cell in cells)
    if left_out := [name for name in names if name not in widths]:
        say(f"A wider window would also show: {', '.join(left_out)}", "dim")


def _cell(name: str, value: Any, whole: bool) -> str:
    text = "" if value is None else printable(exact_json.as_text(value)).replace("\t", " ")
    if name == "received_at":
        return _MILLISECONDS.sub("", text)
    return text if whole or len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - 1] + "…"


def _fit(columns: Mapping[str, list[str]], room: int) -> dict[str, int]:
    """Text wraps between words. Rather than break an id or a number, the last columns go."""
    wanted, widths = {}, {}
    for name, cells in columns.items():
        texts = [printable(name), *cells]
        wanted[name] = max(1, *map(cell_len, texts))
        longest = max((cell_len(word) for text in texts for word in text.split()), default=1)
        widths[name] = min(wanted[name], 28 if name in _PROSE else min(max(longest, 12), 36))

    def spare() -> int:
        return room - sum(widths.values()) - len(_GAP) * (len(widths) - 1)

    for name in reversed(list(columns)[1:]):
        if spare() < 0 and name not in _PROSE:
            del widths[name]
    while spare() > 0 and (cramped := [name for name in widths if widths[name] < wanted[name]]):
        widths[min(cramped, key=widths.__getitem__)] += 1
    return widths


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
        write(exact_json.encode(row) + b"\n" for row in rows)
    elif format == "csv":
        write(line.encode() for line in csv_lines(columns, rows))
    elif not (shown := [brief(row) for row in rows]):
        say(empty)
    else:
        table(shown[: limit or TABLE_ROWS])
        if len(shown) > (limit or TABLE_ROWS):
            say("There are more. See them with --limit, or all with --format jsonl.", "dim")


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    # On the console that `say` uses, the bar stays below what is printed meanwhile.
    console = _console() if sys.stdout.isatty() else Console(stderr=True)
    bar = Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (sys.stderr.isatty() and console.is_terminal),
    )
    stderr = sys.stderr
    logs = [one for one in logging.root.handlers if getattr(one, "stream", None) is stderr]
    try:
        with bar:
            _log_to(logs, sys.stderr)  # by now the bar's stand-in for it
            task = bar.add_task(label, total=total)
            yield lambda count: bar.advance(task, count)
    finally:
        _log_to(logs, stderr)


def _log_to(handlers: Iterable[Any], stream: object) -> None:
    for handler in handlers:
        handler.setStream(stream)
