"""Reads a record's version: by its processor's `version`, or else by its sender's default."""

from decimal import Decimal

from capture.messages import Capture
from capture.sources import Source
from forebay.errors import DataError
from forebay.exact_json import Json
from processors.expressions import Scope, calls, compile_required
from processors.expressions.keyed import Compiler
from processors.pipeline.identity import make_version
from processors.pipeline.optional import by_default, or_none
from processors.rank import Instant, UnixTime, Version, may_be_time, version_of
from processors.settings import ProcessorSettings


class Versions:
    def __init__(self, settings: ProcessorSettings, source: Source, compiler: Compiler) -> None:
        own = settings.version or ()
        self._own = [compiler.bare("version", text, compile_required) for text in own]
        usual = source.defaults.version if settings.version is None and not settings.raw else None
        parts = [usual] if isinstance(usual, str) else usual or ()
        self._usual = [compiler.bare("version", text) for text in parts]
        self._tick = source.defaults.tick if self._usual else None
        self.exist = bool(self._own or self._usual)
        self.are_fetched = any(calls(text, "fetched") for text in own)
        self.times_reads = bool(self._tick)

    def time_read(self, capture: Capture) -> Version | None:
        """It stands in for a sender's default version, where that is a time."""
        if not (self._tick and capture.is_snapshot):
            return None
        return version_of(Instant(Decimal(str(capture.received_at)) // self._tick * self._tick))

    def of(self, node: Json, event: Json, scope: Scope, *, gone: bool) -> Version | None:
        """`gone` says that its fetch found nothing. Raises DataError."""
        if self._tick and (time_read := self.time_read(scope.origin.capture)):
            return time_read
        try:
            if len(self._own) == 1 and not gone:
                return version_of(make_version(self._own[0](node, scope)))
            if self._own and not gone:
                parts = [make_version(part(node, scope)) for part in self._own]
            else:
                # A sender's default suits most bodies, and a reply that never came has no fields.
                found = [by_default(part, event, scope) for part in self._usual]
                found += [or_none(part, node, scope) for part in self._own]
                if found[0] in (None, ""):
                    return None
                parts = [make_version(0 if value in (None, "") else value) for value in found]
                if self._tick and type(parts[0]) is Decimal and may_be_time(parts[0]):
                    parts[0] = UnixTime(parts[0])
        except DataError as error:
            if not self._own:
                return None
            raise DataError(f"version: {error}") from None
        return version_of(tuple(parts))

    def apparent(self, node: Json, event: Json, scope: Scope) -> Version | None:
        """Of a record that goes no further, by which a repeat of an erased one is known."""
        if self.are_fetched or not self.exist:
            return None
        try:
            return self.of(node, event, scope, gone=False)
        except Exception:  # the record may be anything, and already has its outcome
            return None
