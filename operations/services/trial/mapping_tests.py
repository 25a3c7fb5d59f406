"""What becomes of a payload, in a form that is the same on every run and machine."""

import re
from dataclasses import replace
from datetime import UTC, datetime
from difflib import unified_diff
from pathlib import Path
from uuid import UUID

from capture.messages import Capture, Reply, Request, with_headers
from forebay import exact_json
from forebay.errors import DataError, ForebayError
from forebay.exact_json import Json
from forebay.private import without_marks
from forebay.secrets import storable
from operations.config import Config
from operations.services.trial.running import Trial, run_processors
from processors.decoding import decode_file
from processors.rank import readable
from processors.results import Output, Result

_RECEIVED_AT = datetime(2026, 1, 1, tzinfo=UTC).timestamp()
_CAPTURE_ID = f"{int(_RECEIVED_AT * 1e6):014x}".ljust(24, "0")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# A traceback's frames differ with the folder, the version of Python and any edit above them.
_FRAMES = re.compile(r'(Traceback \(most recent call last\):\n)?  File ".*\n( .*\n)*')
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+(?=>)")


def try_mapping(config: Config, name: str, request: Request, fetched: Json) -> Trial:
    """Takes the request as verified, so that no secret is read."""
    source = config.plan.source(name)
    usual = {
        header: _UUID.sub(str(UUID(int=0)), value)
        for header, value in source.default_headers(request).items()
    }
    request = with_headers(replace(request, received_at=_RECEIVED_AT), usual)
    url, headers = source.redactor_of([]).redact(request)
    capture = Capture(
        request.method, url, headers, request.body, request.client, _RECEIVED_AT, _CAPTURE_ID, name
    )
    trial = Trial(True, "taken as verified", Reply(200))
    run_processors(config.plan, capture, fetched, trial)
    return trial


def report(config: Config, trial: Trial) -> str:
    """Each processor's records, as JSON."""
    files = config.layers.texts
    folders = {str(form) for file in files for form in (file.parent, file.resolve().parent)}

    def stable(error: object) -> str:
        text = _ADDRESS.sub("", _FRAMES.sub("", without_marks(str(error))))
        for folder in sorted(folders - {"/"}, key=len, reverse=True):
            text = text.replace(f"{folder}/", "")
        return storable(text)

    def of_output(output: Output) -> Json:
        sent = output.payloads.items()
        failed = {to: stable(one) for to, one in sent if isinstance(one, DataError)}
        return {
            "id": output.id,
            "action": "delete" if output.deleted else "upsert",
            "data": output.data,
            "to": {to: one for to, one in sent if to not in failed},
        } | ({"errors": failed} if failed else {})

    def of_result(result: Result) -> Json:
        fields = {
            "outcome": "failed" if result.outcome == "retry" else result.outcome,
            "id": result.id,
            "version": readable(result.version),
            "event_type": result.event_type,
            "error": result.error and stable(result.error),
            "outputs": [of_output(output) for output in result.outputs] or None,
        }
        return {key: value for key, value in fields.items() if value is not None}

    processors = {name: list(map(of_result, results)) for name, results in trial.results.items()}
    return _laid_out({"processors": processors})


def differences(file: Path, actual: str) -> list[str]:
    """The lines of a diff from the expected report. Its layout and key order do not count."""
    expected = _laid_out(decode_file(file, "json").documents[0])
    before, after = (text.removesuffix("\n").split("\n") for text in (expected, actual))
    return list(unified_diff(before, after, f"{file} (expected)", "now", n=5, lineterm=""))


def update(file: Path, actual: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(actual.encode())
    except OSError as error:
        raise ForebayError(f"Cannot write {file}: {error.strerror}.") from None


def _laid_out(value: Json) -> str:
    return exact_json.pretty(exact_json.loads(exact_json.canonical(value))) + "\n"
