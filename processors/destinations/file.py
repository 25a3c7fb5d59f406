"""Appends outputs to a JSON Lines file."""

import asyncio
import fcntl
import mmap
import os
from base64 import b64encode
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO, Literal

from pydantic import field_validator

from forebay import exact_json
from forebay.errors import ConfigError
from forebay.pools import PoolSettings
from forebay.settings import ConfigPath
from processors.destinations.base import Attempt, Delivery, Destination, Sink
from processors.settings import ProcessorSettings


class FileDestination(Destination):
    type: Literal["file"] = "file"
    """Appends each output to a file, as one line of JSON."""
    path: ConfigPath
    """The file. It is created if missing, with its folders."""

    @field_validator("path", mode="before")
    @classmethod
    def _is_no_template(cls, path: object) -> object:
        if isinstance(path, str) and "${" in path:
            raise ValueError("a path is not a template. Use one destination for each file")
        return path

    def open(
        self, name: str, pool: PoolSettings, processors: Mapping[str, ProcessorSettings]
    ) -> Sink:
        return FileSink(self.path)


class FileSink(Sink):
    batch = 500

    def __init__(self, path: Path) -> None:
        self._path = path
        # One thread of its own: a stuck disk holds up no other destination, and a write that
        # outlives its timeout cannot be overtaken by the next.
        self._thread = ThreadPoolExecutor(1, "file")

    async def send(self, deliveries: Sequence[Delivery]) -> list[Attempt]:
        try:
            await asyncio.wrap_future(self._thread.submit(self._append, deliveries))
        except OSError as error:
            problem = f"cannot write {self._path}: {error.strerror}"
            return [Attempt("unreachable", problem)] * len(deliveries)
        return [Attempt("delivered")] * len(deliveries)

    def _append(self, deliveries: Sequence[Delivery]) -> None:
        created = self._missing()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # Opened for each batch, so that the file can be rotated at any time.
        with self._path.open("a+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            _repair_last_line(file)
            start = file.seek(0, os.SEEK_END)
            rest = memoryview(b"".join(_line(delivery) + b"\n" for delivery in deliveries))
            try:
                while rest:
                    rest = rest[file.write(rest) :]
                os.fsync(file.fileno())
            except OSError:
                file.truncate(start)
                raise
        for path in created:
            _sync_folder(path.parent)

    def _missing(self) -> list[Path]:
        return [path for path in (self._path, *self._path.parents) if not path.exists()]

    async def check(self) -> str:
        nearest = next(filter(os.path.exists, (self._path, *self._path.absolute().parents)))
        kind, fits = ("file", Path.is_file) if nearest == self._path else ("folder", Path.is_dir)
        if not fits(nearest):
            problem = f"{nearest} is not a {kind}. Choose another path"
        elif not os.access(nearest, os.W_OK):
            problem = f"this user may not write to {nearest}. Change its permissions"
        else:
            return f"{self._path} can be {'appended to' if kind == 'file' else 'created'}"
        raise ConfigError(f"cannot write {self._path}: {problem}.")

    async def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)


def _line(delivery: Delivery) -> bytes:
    if delivery.action != "raw":
        return delivery.body
    try:
        body = {"body": delivery.body.decode()}
    except UnicodeDecodeError:
        body = {"body_base64": b64encode(delivery.body).decode()}
    about = {"capture": delivery.capture_id, "event_type": delivery.event_type}
    return exact_json.encode({**about, "headers": dict(delivery.headers), **body})


def _repair_last_line(file: BinaryIO) -> None:
    """Removes half an object left by a crash, which is sent again, and ends any other line."""
    size = file.seek(0, os.SEEK_END)
    if not size or os.pread(file.fileno(), 1, size - 1) == b"\n":
        return
    with mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) as content:
        line = content[content.rfind(b"\n") + 1 :]
    try:
        exact_json.loads(line)
    except ValueError:
        if line.startswith((b"{", b"\0")):  # a power cut can leave zeros in place of the text
            file.truncate(size - len(line))
            return
    file.write(b"\n")


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
