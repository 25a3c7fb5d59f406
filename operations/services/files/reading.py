"""Reads a file that is to be imported twice: once to check all of it, and once to store it."""

import io
import json
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO, TextIO, TypeVar

from forebay.errors import ConfigError, DataError
from operations.services import Progress

T = TypeVar("T")

STANDARD_INPUT = Path("-")


@contextmanager
def rereadable(path: Path) -> Iterator[BinaryIO]:
    """A pipe can be read only once, so it is copied."""
    with sys.stdin.buffer if path == STANDARD_INPUT else path.open("rb") as file:
        if file.seekable():
            yield file
            return
        with TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            yield copy


def checked_first(
    path: Path, read: Callable[[BinaryIO], Iterable[T]], progress: Progress
) -> Iterator[T]:
    """What `read` gives, but nothing until it has got through the whole file without a fault."""
    with rereadable(path) as file:
        size = file.seek(0, io.SEEK_END)

        def once(label: str) -> Iterator[T]:
            done = file.seek(0)
            with progress(f"{label} (KiB)", size // 1024) as advance:
                for part in read(file):
                    yield part
                    advance(file.tell() // 1024 - done)
                    done = file.tell() // 1024

        try:
            for _ in once("Checking"):
                pass
        except DataError as error:
            raise DataError(f"{path}: {error} Nothing was imported.") from None
        yield from once("Importing")


@contextmanager
def as_text(file: BinaryIO, encoding: str | None) -> Iterator[TextIO]:
    """UTF-8, or the UTF-16 of a spreadsheet's "Unicode text", unless another is named."""
    encoding = encoding or json.detect_encoding(file.read(4))
    file.seek(0)
    try:
        text = io.TextIOWrapper(file, encoding, newline="")
    except LookupError:
        raise ConfigError(f"--encoding: {encoding!r} is unknown. Write one like cp1252.") from None
    try:
        if text.read(1) != "\ufeff":
            text.seek(0)
        yield text
    except UnicodeError as error:
        place = 0  # as for UTF-16 without its byte-order mark
        if isinstance(error, UnicodeDecodeError):
            place = file.tell() - len(error.object) + error.start
        raise DataError(
            f"Line {_line_at(file, place)} is not {encoding} text. Save the file as CSV or JSON "
            "in UTF-8, or name its character set, as in --encoding cp1252."
        ) from None
    finally:
        text.detach()


def _line_at(file: BinaryIO, place: int) -> int:
    file.seek(0)
    line = 1
    while chunk := file.read(min(2**16, place - file.tell())):
        line += chunk.count(b"\n")
    return line


def batches(
    parts: Iterable[T], size: Callable[[T], int], most: int, largest: int
) -> Iterator[list[T]]:
    """Of `most` parts and `largest` bytes. A part that is larger goes alone."""
    batch: list[T] = []
    total = 0
    for part in parts:
        if batch and (len(batch) == most or total + size(part) > largest):
            yield batch
            batch, total = [], 0
        batch.append(part)
        total += size(part)
    if batch:
        yield batch
