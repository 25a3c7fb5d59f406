"""A user's Python function, called in a process of its own so that it can be ended."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from forebay.errors import ConfigError, DataError
from forebay.exact_json import Json, encode, loads
from processors.decoding.json_text import escape_surrogates
from processors.decoding.shapes import xml_as_json
from processors.expressions import Scope
from processors.pipeline.identity import make_id
from processors.results import Output, Retry, TransientError
from processors.settings import ProcessorSettings

_MIN_LOAD_SECONDS = 30


class _Worker:
    def __init__(self, path: Path, function: str) -> None:
        self.socket, theirs = socket.socketpair()
        self.sent: tuple[object, object] = (None, None)  # the origin and document that it holds
        arguments = [str(theirs.fileno()), str(path), function]
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "forebay.transform_worker", *arguments],
                stdin=subprocess.PIPE,
                env=os.environ | {"TZ": "UTC"},  # so that every host gives the same output
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # out of reach of Ctrl-C, and ended with its children
            )

    def ask(self, request: bytes, timeout: float) -> Json:
        deadline = time.monotonic() + timeout
        self.socket.settimeout(timeout)
        if request:
            self.socket.sendall(request)
        reply = bytearray()
        while not reply.endswith(b"\n"):
            if not (chunk := self.socket.recv(65536)):
                raise ConnectionError
            reply += chunk
            self.socket.settimeout(max(deadline - time.monotonic(), 0.001))
        return loads(reply)

    def kill(self) -> int:
        if self.process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.socket.close()
        with self.process:
            return self.process.wait()


class Transform:
    def __init__(self, processor: str, settings: ProcessorSettings, folder: Path) -> None:
        file, _, self._function = (settings.transform or "").strip().rpartition(":")
        if not (file.endswith(".py") and self._function.isidentifier()):
            raise ConfigError('write it as "file.py:function".')
        self._path = (folder / Path(file).expanduser()).absolute()
        if not self._path.is_file():
            raise ConfigError(f"there is no file {self._path}.")
        self._processor = processor
        self._settings = settings
        self._retry = Retry(settings.retry)
        self._worker: _Worker | None = None
        self._lock = threading.Lock()

    def check(self) -> None:
        with self._lock:
            self._start()

    def close(self) -> None:
        if worker := self._worker:
            self._worker = None
            worker.kill()

    def apply(self, given: Output, scope: Scope) -> list[Output]:
        """Raises TransientError if the call failed, and DataError if its result is unusable."""
        with self._lock:
            kind, value = self._call(given, scope)
        if kind == "raised":
            raise TransientError(value, self._retry)
        if kind == "unusable":
            raise DataError(f"it returned {value}.")
        outputs: dict[str, Output] = {}
        for index, item in enumerate(value):
            if item is not None:
                output = _output(given, item[0], item[1], index if kind == "list" else None)
                if outputs.setdefault(output.id, output) is not output:
                    raise DataError(f"it returned the id {output.id!r} twice.")
        return list(outputs.values())

    def _start(self) -> _Worker:
        if self._worker and self._worker.process.poll() is None:
            return self._worker
        self.close()
        try:
            worker = self._worker = _Worker(self._path, self._function)
        except OSError as error:
            raise TransientError(f"Cannot start Python: {error}.", self._retry) from None
        kind, problem = self._ask(worker, b"", max(self._settings.timeout, _MIN_LOAD_SECONDS))
        if kind != "ready":
            self.close()
            raise TransientError(problem, self._retry)
        return worker

    def _call(self, given: Output, scope: Scope) -> Json:
        worker = self._start()
        shared = None
        if worker.sent[0] is not scope.origin or worker.sent[1] is not scope.document:
            capture = scope.origin.capture
            shared = {
                "processor": self._processor,
                "source": capture.source,
                "capture_id": capture.id,
                "received_at": capture.received_at,
                "headers": capture.headers,
                "query": scope.origin.query,
                "body": scope.document if scope.typed is None else xml_as_json(scope.document),
            }
        own = {"record_id": given.id, "event_type": scope.event_type, "fetched": scope.fetched}
        timeout = self._settings.timeout
        try:
            request = encode([given.data, own, shared, timeout])
        except UnicodeEncodeError:  # another record's fault, which must not kill this one
            request = encode([given.data, own, escape_surrogates(shared), timeout])
        worker.sent = scope.origin, scope.document
        return self._ask(worker, request + b"\n", timeout)

    def _ask(self, worker: _Worker, request: bytes, timeout: float) -> Json:
        try:
            return worker.ask(request, timeout)
        except TimeoutError:
            problem = f"The transform took longer than {timeout:g} s and was stopped."
        except OSError:
            code = worker.kill()
            how = f"exited with status {code}" if code >= 0 else f"was ended by signal {-code}"
            problem = f"The transform's process {how}."
        except BaseException:
            self.close()  # or its reply would be taken for the next record's
            raise
        self.close()
        raise TransientError(problem, self._retry)


def _output(given: Output, parts: list[Json] | None, data: Json, index: int | None) -> Output:
    if parts is None:
        id = given.id if index is None else make_id([given.id, index])
        return Output(id, data, anonymous=given.anonymous)
    id = make_id(parts)
    own = id == given.id
    if data is not None:
        return Output(id, data, anonymous=own and given.anonymous)
    if own and given.anonymous:
        raise DataError("it deletes a record that has no id. Set the processor's id.")
    # The record's fields say nothing about another id: they would name the wrong row.
    return Output(id, given.data if own else {}, deleted=True)
