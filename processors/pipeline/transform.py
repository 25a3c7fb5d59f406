"""A user's Python function, called in a process of its own so that it can be ended."""

from pathlib import Path

from forebay.errors import ConfigError, DataError
from forebay.exact_json import Json, encode
from forebay.private import private
from forebay.user_code.process import Function, Process, ProcessLost
from processors.decoding.json_text import escape_surrogates
from processors.decoding.shapes import xml_as_json
from processors.expressions import Scope
from processors.pipeline.identity import make_id
from processors.results import Output, Retry, TransientError
from processors.settings import ProcessorSettings


def find_function(text: str, folder: Path) -> Function:
    try:
        function = Function.parse(text, folder)
    except ValueError as error:
        raise ConfigError(f"{error}.") from None
    if function.is_missing:
        raise ConfigError(f"there is no file {function.file}.")
    return function


class Transform:
    """One process, which takes one call at a time. `close` may come from any thread."""

    def __init__(self, processor: str, settings: ProcessorSettings, function: Function) -> None:
        self._function = function
        self._processor = processor
        self._settings = settings
        self._retry = Retry(settings.retry)
        self._worker: Process | None = None
        self._sent: tuple[object, object] = (None, None)  # the origin and document that it holds

    def check(self) -> None:
        self._start()

    def close(self) -> None:
        if worker := self._worker:
            self._worker = None
            worker.kill()

    @property
    def is_loaded(self) -> bool:
        return self._worker is not None

    def send(self, given: Output, scope: Scope) -> None:
        """Begins a call, once the function has loaded. Raises TransientError."""
        worker = self._start()
        shared = None
        if self._sent[0] is not scope.origin or self._sent[1] is not scope.document:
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
        self._sent = scope.origin, scope.document
        try:
            worker.send(request, timeout)
        except ProcessLost as error:
            raise TransientError(str(error), self._retry) from None

    def answers_within(self, seconds: float) -> bool:
        return not self._worker or self._worker.answers_within(seconds)

    def receive(self, given: Output) -> list[Output]:
        """Raises TransientError if the call failed, and DataError if its result is unusable."""
        try:
            if not (worker := self._worker):
                raise ProcessLost("The transform was stopped.")
            kind, value = worker.receive()
        except ProcessLost as error:
            self.close()
            raise TransientError(str(error), self._retry) from None
        if kind == "raised":
            raise TransientError(value, self._retry)
        if kind == "invalid":
            raise DataError(value)
        if kind == "unusable":
            raise DataError(f"it returned {value}.")
        outputs: dict[str, Output] = {}
        for index, item in enumerate(value):
            if item is not None:
                output = _output(given, item[0], item[1], index if kind == "list" else None)
                if outputs.setdefault(output.id, output) is not output:
                    raise DataError(f"it returned the id {private(output.id)} twice.")
        return list(outputs.values())

    def _start(self) -> Process:
        if self._worker and self._worker.alive:
            return self._worker
        self.close()
        self._sent = None, None
        try:
            worker = self._worker = Process("transform_worker", self._function, "transform")
            worker.load(self._settings.timeout)
        except ProcessLost as error:
            raise TransientError(str(error), self._retry) from None
        return worker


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
