"""The `[processors.NAME]` and `[lookups.NAME]` tables of forebay.toml."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator
from sqlalchemy import text

from forebay.exact_json import loads
from forebay.secrets import Secret, hide_keys_in
from forebay.settings import ConfigPath, Duration, OneOrMore, Settings, Timeout
from processors.list_settings import ListSettings


class FetchSettings(ListSettings):
    api: str
    """The `[apis.NAME]` table to call."""
    url: Annotated[str, AfterValidator(hide_keys_in)]
    """An expression or `${...}` template giving a URL under the API's base, or relative to it. A
    template's values are percent-encoded."""
    when: str | None = None
    """Only records for which this holds are fetched. For the others, `fetched()` is null."""
    not_found: Literal["dead", "delete", "filter", "null"] = "dead"
    """What a 404 or 410 makes of the record: a dead letter, a delete, a filtered record, or with
    "null" one that goes on with `fetched()` as null. For a list it applies to the first page."""
    schema_file: ConfigPath | None = Field(None, alias="schema")
    """A JSON Schema file that each reply, or each whole list, must satisfy."""

    @property
    def reads_list(self) -> bool:
        return self.items is not None or self.next is not None

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if self.next and self.next.body:
            raise ValueError("a fetch is a GET, which has no body. In next, use query")
        if not self.reads_list and (self.success, self.total) != (None, None):
            raise ValueError("success and total are for a list. Set items or next, or remove them")
        return self


class ProcessorSettings(Settings):
    source: str
    """The source whose captures it takes. If you change it, unfinished work on the old source's
    captures is discarded once no host with that source has been seen for 15 minutes, and
    `forebay show` says why. Until then each host runs the captures of its own source, and a project
    whose folder or host name changes counts as another host. If you change it back, the discarded
    and missed captures are run."""
    schedule: str = "every 30s"
    """When it runs: at an interval such as "every 30s", "continuous" as captures arrive, by a cron
    line, or "manual" for only `forebay process --once NAME`. A run never overlaps itself, and a
    missed one is made up once, also across restarts and hosts. An interval counts the time that the
    host is awake, whatever its clock says. A cron line follows the store's clock, so if that is set
    back, the times that come round again run again."""
    timezone: str = "UTC"
    """The time zone of a cron line, such as "America/Chicago". The host's own zone plays no
    part."""
    batch: int = Field(2000, ge=1, le=10_000)
    """How many captures share a transaction. A run goes on until nothing waits."""
    raw: bool = False
    """Relays each capture's bytes and headers, except credentials, without decoding them. The id is
    the capture's unless `id` is set, and the records table keeps `capture_id`, `content_type` and
    `size`. It rules out `records`, `schema`, `fetch`, `version`, `delete_when`, `replaces`, `map`
    and `transform`. Nor may a destination reshape the body, as one does that is SQL, has a `map`,
    or is HTTP with `body`, `content_type`, `batch` or a `format` other than JSON."""
    records: str | None = None
    """Selects the records in a body. By default it is the sender's selector, or else the body
    itself or each item of an array. Finding nothing is a dead letter, but an empty JSON array is
    fine. If you point it deeper than the sender's own, the sender's default `dedupe` and `version`
    still read the whole event."""
    when: str | None = None
    """Records for which this does not hold are filtered."""
    schema_file: ConfigPath | None = Field(None, alias="schema")
    """A JSON Schema file that each record must satisfy. It is read as draft 2020-12 unless its
    `$schema` says otherwise, and formats such as `date-time` are checked. A `$ref` must point into
    the same file."""
    dedupe: OneOrMore[str] | Literal[False] | None = None
    """One expression or a list that names the event, so that a second copy is dropped. It defaults
    to the sender's, and `false` turns it off. A record is a duplicate only if another capture gave
    this processor the same value and that did not end as a dead letter; a value with a null or
    empty part matches nothing. A duplicate stays one when it is reprocessed, even after its
    original is pruned."""
    fetch: FetchSettings | None = None
    """Calls an API back for each record."""
    id: OneOrMore[str] = ()
    """One expression or a list that names the thing that a record describes. By default it is a
    hash of the record, whatever the order of its keys. `7`, `7.0` and `"7"` are one id, and a list
    gives one like `["SO-00417","2"]`. An id that is absent, empty, over 1,000 bytes or holds a NUL
    is a dead letter."""
    version: OneOrMore[str] | Literal[False] | None = None
    """Says which of two records with one id is newer: a number, an ISO 8601 instant, a date as in
    email headers, or a list of those. It defaults to the sender's, and `false` turns it off. An
    instant without an offset is UTC, and a number may have 40 digits on each side of the point. An
    absent version is a dead letter, unless it is the sender's default."""
    partial: bool = False
    """Set it if events carry only what changed. A `map` field that finds nothing is then left out,
    so its column keeps its value, and the records table merges each id's outputs. The maps of its
    destinations work the same way."""
    delete_when: str | None = None
    """Records for which this holds delete their id, so it needs `id`. A delete skips the transform,
    and carries those `map` fields that have a value."""
    replaces: str | None = None
    """Gives the id, or list of ids, that a record has absorbed, as when people are merged. Each is
    deleted at this record's version, so no older event or reprocessing brings it back. A counter
    does not compare across ids, so a webhook's new merge follows all that its id has had. One that
    has changed at a later time stays until a pull misses it. Null and `false` mean none."""
    drift: Literal["hold", "ignore"] = "hold"
    """With "ignore", a mapped field that is gone clears its values, and needs no attention."""
    keep: Timeout | None = None
    """Prunes the records and state of ids that have been unchanged for this long. By default they
    are kept for good."""
    map: dict[str, Any] | None = None
    """The fields of the output, each an expression, a template or a nested table. Without it, the
    output is the record as it is."""
    transform: str | None = None
    """A Python function that reshapes each output, as "file.py:function" or
    "package.module:function"."""
    timeout: Timeout = 30
    """How long one call of the transform may take. After a tenth of this, and at least 1 s, the
    call counts as slow and another process starts for the other records, even with `workers = 1`.
    If your function must never run twice at once, set this to over ten times its longest call."""
    workers: int = Field(1, ge=1, le=64)
    """How many calls of the transform run at a time, which speeds up one that waits for a service.
    Each has a process with its own global variables, started when first needed. Records with one id
    still run one after another, and results are committed in the order of arrival. If the function
    returns ids of its own, choose an `id` that is equal for any two records that may return the
    same one."""
    retry: tuple[Duration, ...] = (1, 5)
    """The waits before the transform is called again after an exception, a timeout or a crash.
    After the last, the record is a dead letter with its traceback."""
    to: OneOrMore[str] = ()
    """The destination of its outputs, or a list of them. With or without one, each id's newest
    output is kept in the processor's records table."""


def _as_json(table: dict[str, Any]) -> Any:
    """With TOML's floats made exact, and its dates made text."""
    return loads(json.dumps(table, allow_nan=False, default=lambda moment: moment.isoformat()))


Values = Annotated[dict[str, Any], AfterValidator(_as_json)]

# The keys of each kind of lookup, by the first of which it is known.
_LOOKUP_KEYS = (
    ("values",),
    ("file", "key", "value", "delimiter", "encoding"),
    ("query", "url", "cache", "timeout", "samples"),
)


class LookupSettings(Settings):
    values: Values | None = Field(None, min_length=1)
    """Each key, with its value."""
    file: ConfigPath | None = None
    """A CSV file of up to 16 MiB, with a header. It is read as `forebay import` reads CSV, but
    without the spaces around values. A key with two different values is an error."""
    key: str | None = None
    """The file's column of keys. By default, its first."""
    value: str | tuple[str, ...] | None = None
    """The file's column to give, which is not needed with two columns. A list of columns gives an
    object, as in `lookup('sites', code).city`."""
    delimiter: str | None = Field(None, min_length=1, max_length=1)
    """What separates the file's columns, where that is unclear."""
    encoding: str | None = None
    """The file's character set, such as "cp1252", unless it is UTF-8 or UTF-16."""
    url: Secret | None = None
    """The URL of a PostgreSQL, MySQL, MariaDB or SQLite database. Each processor has one connection
    to it and never commits, so a read-only user is enough."""
    query: str | None = None
    """SQL that gives one row or none for `:key`, which is bound as text. One column gives its
    value, and several give an object."""
    cache: Duration = 300
    """How long an answer of the database is used again. "0s" asks for every capture. Each processor
    caches up to 10,000 answers, and never a miss."""
    timeout: Timeout = 10
    """How long the query may take."""
    samples: Values | None = None
    """Keys and values that stand in for the database in `forebay test` and the console's previews,
    which never connect."""
    not_found: Literal["null", "dead"] = "null"
    """What a key without a value gives. "dead" makes a dead letter that names the key: add it, then
    run `forebay dead retry`. A key that is null or empty always gives null."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        given = self.model_fields_set - {"not_found"}
        keys = next((keys for keys in _LOOKUP_KEYS if keys[0] in given), None)
        if not keys or ("query" in keys and not self.url):
            raise ValueError("it needs values, a file, or a url and a query")
        if stray := given - set(keys):
            raise ValueError(f"{min(stray)} does not go with {keys[0]}. Remove one of the two")
        if self.url and (
            text(self.query or "").compile().params.keys() != {"key"} or "':key'" in str(self.query)
        ):
            raise ValueError(
                "the query needs :key, without quotes, and no other parameter. To give it a type, "
                "write CAST(:key AS integer)"
            )
        return self
