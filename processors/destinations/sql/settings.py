"""A `[destinations.NAME]` table with `type = "sql"`."""

import re
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from forebay.clock import instant, time_of
from forebay.errors import DataError
from forebay.exact_json import Json, as_key
from forebay.private import private
from forebay.secrets import Secret
from forebay.settings import OneOrMore, Settings
from processors.destinations.base import Destination, PolicyName
from processors.destinations.sql.names import LONGEST_NAME, field_for, fold, listed

Mode = Literal["upsert", "update", "append"]

_RECEIVED_AT = "received_at()"
# The keys that only a table with a row for each key has a use for.
_STATE_KEYS = ("children", "unmatched", "version_column", "verify", "on_missing", "on_key_change")


def _check_name(name: str) -> str:
    if not name.strip() or not name.isprintable():
        raise ValueError(f"{name!r} is not a name. Write one like people or order_id")
    if (size := len(name.encode())) > LONGEST_NAME:
        raise ValueError(
            f"{name!r} is {size} bytes long, and the limit for a name is {LONGEST_NAME} bytes. "
            "Shorten it"
        )
    return name


def _check_table(table: str) -> str:
    if table.count(".") > 1 or set(table) & set('"`[]'):
        raise ValueError(f"write {table!r} as table or schema.table, without quotes")
    return ".".join(map(_check_name, table.split(".")))


def _check_columns(columns: tuple[str, ...]) -> tuple[str, ...]:
    if not columns or len({fold(_check_name(name)) for name in columns}) < len(columns):
        raise ValueError("name at least one column, and each only once")
    return columns


TableName = Annotated[str, AfterValidator(_check_table)]
Columns = Annotated[OneOrMore[str], AfterValidator(_check_columns)]


class Children(Settings):
    table: TableName
    """The table that holds the lines. If missing, it is created with the first line and indexed on
    `parent_key`. Its primary key `forebay_line`, or `rowid` on SQLite, then rises in the order of
    the lines. A line's own field of that name goes to `forebay_line_`."""
    source: str = Field(alias="from", min_length=1)
    """The field of the output that lists the lines, such as "lines" or "order.lines". A list of
    objects, or one object, replaces the stored lines. An empty list or null deletes them, and an
    absent field keeps them, unless it is one that a pulled item has lost while its list still has
    it."""
    parent_key: Columns
    """The columns of this table that hold the parent's key, in the order of `key`."""


def _check_mark(value: Any) -> Any:
    if isinstance(value, str):
        if not (value in (_RECEIVED_AT, "`null`") or re.fullmatch(r"[\w -]*|'.*'", value)):
            raise ValueError(
                f'{value!r} is not a constant. Write a text as "\'a.b\'", null as "`null`", or '
                f'the time of the delete as "{_RECEIVED_AT}"'
            )
    elif not isinstance(value, int | float | date | time):
        raise ValueError("write one value, such as false, 0 or a text")
    return value


def _mark(value: Any, capture_id: str) -> Json:
    match value:
        case "`null`":
            return None
        case str() if value == _RECEIVED_AT:  # in whole seconds, which any time column keeps
            return instant(int(time_of(capture_id))).replace(".000", "")
        case str():
            return value.removeprefix("'").removesuffix("'")
        case float():
            return Decimal(repr(value))
        case date() | time():
            return value.isoformat()
    return value


class OnDelete(Settings):
    set: dict[str, Annotated[Any, AfterValidator(_check_mark)]] = Field({}, min_length=1)
    """The columns that a delete sets, in place of removing the row. A value is a constant such as
    `false`, `0` or `"left"`, and a text with punctuation needs inner quotes, as in `"'n/a'"`. The
    word null in backticks, inside the quotes, writes NULL. `"received_at()"` writes when the newest
    delete arrived, in UTC and whole seconds."""
    statement: str = Field("", min_length=1)
    """What a delete runs, for a destination that has a `statement`."""


def _as_on_delete(value: object) -> object:
    """A table is read here, so that its errors are not mixed with those of the union."""
    return OnDelete.model_validate(value) if isinstance(value, dict) else value


class SqlSettings(Destination):
    relays_raw: ClassVar[bool] = False

    type: Literal["sql"]
    """Writes a table, or runs a statement, in PostgreSQL, MySQL, MariaDB or SQLite."""
    url: Secret
    """The database: `postgresql://`, `mysql://`, `mariadb://` or `sqlite:///file.db`, which is
    relative to the config file."""
    table: TableName = ""
    """The table, or "schema.table". A name may have at most 63 bytes. The table is created if
    missing, except with `mode = "update"`."""
    key: Columns = ()
    """The column, or columns, that name a row. They need a unique index on exactly those
    columns."""
    statement: str = Field("", min_length=1)
    """In place of `table` and `key`: SQL to run for each output. Each `:name` is bound to the field
    of that name, ignoring case and underscores, and an output without it is a dead letter. `:id`
    falls back to the record's id, and is the only field of a delete. `:forebay_delivery` is the
    idempotency key, by which a procedure can tell a repeated attempt."""
    mode: Mode = "upsert"
    """With "update", Forebay never inserts a row or makes the table, and needs only SELECT and
    UPDATE. With "append", each output is a new row, in order for each id, and deletes are ignored.
    A table that Forebay makes for appending has the `key`, or else `forebay_delivery`, and numbers
    its rows in `forebay_line`."""
    on_missing: Literal["retry", "skip"] = "retry"
    """With `mode = "update"`, what becomes of an output whose row is not there. "retry" tries it
    again by `retry`, in case the row's owner is about to add it, and then makes it a dead letter.
    "skip" delivers it with the remark "Skipped", which `forebay status` counts, and `verify` counts
    the row as absent. Either way, `forebay verify --repair` writes the values once the row is
    there."""
    on_delete: Annotated[Literal["delete", "ignore"] | OnDelete, BeforeValidator(_as_on_delete)] = (
        "delete"  # type: ignore[assignment]
    )
    """With "ignore" the row stays as its last output left it, and `{ set = { ... } }` marks the row
    and keeps it. With `mode = "update"` there is no default, since a removed row could not be
    inserted again: until you set it, a delete is a dead letter, and `forebay check` fails if the
    processor has `delete_when`. With a `statement`, a delete is a dead letter until this is
    "ignore" or `{ statement = "..." }`. Nor is there a default for a processor whose id is not the
    key, in a table whose key is another processor's id."""
    unmatched: Literal["keep", "delete"] = "keep"
    """With "delete", an output that fails `when` deletes the row with its key and any other row
    that its id has written, softly if `on_delete` says so. The row returns with the next output
    that passes. An output that fails `events` is still only filtered. It cannot be used with
    `partial = true`, whose events do not hold enough to bring a row back."""
    on_key_change: Literal["move", "keep"] | None = None
    """What becomes of a row when its record writes another key. "move" deletes it unless another
    record has written it since, and any record may then take the key, whatever its version;
    `forebay reprocess NAME --all` applies this to the past. "keep" leaves it, and is the default
    where the key includes the id. Unset, the row stays, but `forebay status` reports it and
    `forebay verify` exits 1."""
    version_column: Annotated[str, AfterValidator(_check_name)] = ""
    """A row with a higher value in this column is not updated or deleted, whoever wrote it, and the
    delivery says so; an equal or null value is overwritten. The column is a number, date or
    timestamp (which reads a number as a Unix time), or on SQLite also text, where times are
    compared as times. The value is the output's field for the column or, if no `map` names it, the
    record's `version`. An output with neither is a dead letter, and a delete with neither, such as
    a pull's, is unconditional."""
    children: OneOrMore[Children] = ()
    """Tables whose lines are replaced together with their parent row."""
    add_columns: bool = False
    """Gives each new field a column, also in a table that Forebay did not make."""
    verify: str = "manual"
    """When to compare the table with what it should hold: a cron line, or an interval such as
    "every 6h". The processors make the run, on one host at a time, as does `forebay process --once`
    when one is due. Missed runs are made up once, and a run whose host stops starts again within 15
    minutes. An inactive destination is not verified."""

    _owner: str = ""  # see `owned_by`

    @model_validator(mode="before")
    @classmethod
    def _take_defaults_of_kind(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        if table.get("statement"):  # or a late event would overwrite what a newer one wrote
            return {"send": "newer", **table}
        return {"on_delete": "ignore", **table} if table.get("mode") == "append" else table

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if bool(self.table) == bool(self.statement):
            raise ValueError("set either table or statement")
        kind, unused = 'mode = "upsert"', ["on_missing"] * (self.mode == "upsert")
        if self.statement:
            kind, unused = "a statement", ["key", "mode", "add_columns", *_STATE_KEYS]
        elif self.mode == "append":
            kind, unused = 'mode = "append"', [*_STATE_KEYS]
        elif not self.key:
            raise ValueError("key is required. Name the column, or columns, that identify a row")
        for key in unused:
            if getattr(self, key) != SqlSettings.model_fields[key].default:
                raise ValueError(f"{key} cannot apply to {kind}. Remove it")
        return self

    @model_validator(mode="after")
    def _check_on_delete(self) -> Self:
        if self.mode == "append" and self.on_delete != "ignore":
            raise ValueError('mode = "append" takes no deletes. Remove on_delete')
        own = "statement" if self.statement else "set"
        if isinstance(self.on_delete, OnDelete) and self.on_delete.model_fields_set != {own}:
            raise ValueError(f'write on_delete as "ignore", or as {{ {own} = ... }}')
        names = [*self.key, self.version_column, *self.marked_columns]
        if len(set(map(fold, names))) < len(names):
            raise ValueError("key, version_column and on_delete.set must name different columns")
        if self.on_key_change == "move" and not (self.removes_rows or self.is_soft):
            raise ValueError(
                'on_key_change = "move" deletes the old row. Set on_delete to allow it'
            )
        if self.unmatched == "delete" and (self.when is None or self.on_delete == "ignore"):
            raise ValueError(
                'unmatched = "delete" needs a `when`, and deletes that are not ignored'
            )
        return self

    @model_validator(mode="after")
    def _check_children(self) -> Self:
        for child in self.children:
            if len(child.parent_key) != len(self.key):
                raise ValueError(
                    f"the parent_key of {child.table} must name one column for each column of "
                    f"key ({listed(self.key)})"
                )
        tables = [self.table, *(child.table for child in self.children)]
        if len({table.lower() for table in tables}) < len(tables):
            raise ValueError("give the parent and each of its children a table of its own")
        return self

    @property
    def policy(self) -> PolicyName:
        return "events" if self.statement or self.mode == "append" else "state"

    @property
    def marked_columns(self) -> list[str]:
        return [*self.on_delete.set] if isinstance(self.on_delete, OnDelete) else []

    @property
    def fixed_marks(self) -> set[str]:
        """The columns that every soft delete sets to the same value, other than null."""
        marks = self.on_delete.set if isinstance(self.on_delete, OnDelete) else {}
        return {name for name, value in marks.items() if value not in (_RECEIVED_AT, "`null`")}

    @property
    def is_soft(self) -> bool:
        return bool(self.marked_columns)

    @property
    def deletes_undecided(self) -> bool:
        """A row that Forebay could never put back is removed only if the config says so."""
        if self.statement:
            return self.on_delete == "delete"
        said = "on_delete" in self.model_fields_set or self.unmatched == "delete"
        return bool(self.mode == "update" or self._owner) and not said

    @property
    def nests_lines(self) -> bool:
        """Whether a child table's lines lie inside an object."""
        return any("." in child.source for child in self.children)

    @property
    def owner(self) -> str:
        return self._owner

    def owned_by(self, processor: str) -> Self:
        """As it is for a writer that only adds to the rows of this processor's records."""
        table = self.model_copy()
        table._owner = processor
        return table

    @property
    def removes_rows(self) -> bool:
        return self.on_delete == "delete" and not self.deletes_undecided

    @property
    def takes_deletes(self) -> bool:
        return self.removes_rows or self.is_soft

    def check_deletes(self) -> None:
        if self.deletes_undecided and self._owner:
            raise DataError(
                f"A delete would remove a whole row of table {self.table}, whose rows are the "
                f'records of {self._owner}. If that is meant, set on_delete = "delete". '
                "Otherwise give this processor a table of its own."
            )
        if self.deletes_undecided:
            choice = '{ statement = "..." }' if self.statement else '{ set = { ... } }, "delete"'
            where = "the statement" if self.statement else f"table {self.table}"
            raise DataError(
                f"The config does not say what a delete means for {where}. "
                f'Set on_delete to {choice} or "ignore".'
            )

    def marks(self, capture_id: str) -> dict[str, Json]:
        """What a soft delete from this capture sets."""
        marks = self.on_delete.set if isinstance(self.on_delete, OnDelete) else {}
        return {name: _mark(value, capture_id) for name, value in marks.items()}

    def version_in(self, fields: Json) -> Json:
        if not (self.version_column and isinstance(fields, dict)):
            return None
        name = field_for(self.version_column, tuple(fields))
        return fields[name] if name else None

    def key_of(self, payload: Mapping[str, Json]) -> list[str]:
        """The texts that name this output's row."""
        if not isinstance(payload, (dict, Mapping)):
            raise DataError(f"A row of {self.table} must be an object with fields. Add a map.")
        texts = []
        for column in self.key:
            field = column if column in payload else field_for(column, tuple(payload))
            value = None if field is None else payload[field]
            if value is None or isinstance(value, (dict, list, tuple)):
                state = "absent" if field is None else "null" if value is None else "not one value"
                raise DataError(
                    f"The key {column!r} of table {self.table} is {state} in an output with "
                    f"these fields: {private(listed(payload))}. Map a text or a number to it."
                )
            texts.append(as_key(value))
        return texts
