"""The `[processors.NAME]` tables of forebay.toml."""

from typing import Any, Literal

from pydantic import Field

from forebay.settings import ConfigPath, Duration, OneOrMore, Settings, Timeout


class FetchSettings(Settings):
    api: str
    """The `[apis.NAME]` table to call."""
    url: str
    """An expression or `${...}` template giving a URL under the API's base, or relative to it."""
    when: str | None = None
    """Only records for which this holds are fetched."""
    not_found: Literal["dead", "delete", "filter", "null"] = "dead"
    """What a 404 or 410 makes of the record."""


class ProcessorSettings(Settings):
    source: str
    """The source whose captures it takes."""
    schedule: str = "every 30s"
    """"every 30s", "continuous", "manual" or a cron line."""
    timezone: str = "UTC"
    """The time zone of a cron line."""
    batch: int = Field(500, ge=1, le=10_000)
    """Captures per transaction."""
    raw: bool = False
    """Relay each capture's bytes and headers without decoding them."""
    records: str | None = None
    """Selects the records in a body."""
    when: str | None = None
    """Records for which this does not hold are filtered."""
    schema_file: ConfigPath | None = Field(None, alias="schema")
    """A JSON Schema file that each record must satisfy."""
    dedupe: OneOrMore[str] | Literal[False] | None = None
    """Names the event, so that a second copy is dropped. `false` turns off the sender's default."""
    fetch: FetchSettings | None = None
    """Calls an API back for each record."""
    id: OneOrMore[str] = ()
    """Names the thing that a record describes."""
    version: OneOrMore[str] | Literal[False] | None = None
    """Says which of two records with one id is newer: a number, an instant or a list of those."""
    partial: bool = False
    """Events carry only what changed, so a field that is absent stays as it was."""
    delete_when: str | None = None
    """Records for which this holds delete their id."""
    map: dict[str, Any] | None = None
    """The fields of the output, each an expression, a template or a nested table."""
    transform: str | None = None
    """A Python function, as "file.py:function"."""
    timeout: Timeout = 30
    """How long one call of the transform may take."""
    retry: tuple[Duration, ...] = (1, 5)
    """The waits before a failed transform is called again."""
    to: OneOrMore[str] = ()
    """The destinations of its outputs."""
