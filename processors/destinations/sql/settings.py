"""A `[destinations.NAME]` table with `type = "sql"`."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from forebay.errors import DataError
from forebay.exact_json import Json, as_key
from forebay.secrets import Secret
from forebay.settings import OneOrMore, Settings
from processors.destinations.base import Destination, PolicyName
from processors.destinations.sql.names import LONGEST_NAME, field_for, fold, listed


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
    """The table that holds the lines."""
    source: str = Field(alias="from", min_length=1)
    """The field of the output that lists the lines, such as "lines" or "order.lines"."""
    parent_key: Columns
    """The columns of this table that hold the parent's key, in the order of `key`."""


class SqlSettings(Destination):
    policy: ClassVar[PolicyName] = "state"
    relays_raw: ClassVar[bool] = False

    type: Literal["sql"]
    """Keeps one row for each key in PostgreSQL, MySQL, MariaDB or SQLite."""
    url: Secret
    """A SQLAlchemy URL."""
    table: TableName
    """The table, or "schema.table". It is created if missing."""
    key: Columns
    """The column, or columns, that name a row."""
    children: OneOrMore[Children] = ()
    """Tables whose lines are replaced together with their parent row."""
    add_columns: bool = False
    """Gives each new field a column, also in a table that Forebay did not make."""
    verify: str = "manual"
    """When to compare the table with what it should hold: a cron line, or such as "every 6h"."""
    timezone: str = "UTC"
    """The time zone of that cron line."""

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
                    f"these fields: {listed(payload)}. Map a text or a number to it."
                )
            texts.append(as_key(value))
        return texts
