"""A destination's tables: finding, creating, extending and checking them."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

from forebay.errors import ConfigError
from forebay.exact_json import encode
from processors.destinations.sql.changes import Parsed
from processors.destinations.sql.columns import output_shape, plan_columns
from processors.destinations.sql.database import LINE_ID, TEXTS, Database, Kind
from processors.destinations.sql.names import field_for, listed, match
from processors.destinations.sql.settings import SqlSettings
from processors.destinations.sql.tables import Table
from processors.settings import ProcessorSettings

_MOST_NOTED = 100  # left-out fields remembered for each table


class TableSet:
    def __init__(self, settings: SqlSettings, processors: Mapping[str, ProcessorSettings]) -> None:
        self._settings = settings
        self._processors = processors
        self._shapes = [output_shape(each, settings.map) for each in processors.values()]
        self._sources = [child.source.partition(".")[0] for child in settings.children]
        self._lists = [child.source for child in settings.children if "." not in child.source]
        self._as_text: dict[str, set[str]] = {}
        self._left_out: dict[str, list[str]] = {}
        self.mapped = {name: self._mapped(each) for name, each in processors.items()}

    def _mapped(self, processor: ProcessorSettings) -> frozenset[str]:
        """The fields that a person asked for by name, and that therefore must have a column."""
        fields = tuple(self._settings.map or processor.map or ())
        return frozenset(fields) - {field_for(source, fields) for source in self._sources}

    def reflect(self, database: Database) -> tuple[Table | None, dict[str, Table]]:
        """The parent and the children, as far as they exist."""
        settings = self._settings
        if parent := database.reflect(settings.table):
            parent.use_key(settings.key)
            parent.grows = parent.made or settings.add_columns
            parent.lists = self._lists if parent.grows else self._sources
            if {column.name for column in parent.key} not in parent.unique:
                index = database.quote(f"{settings.table.rpartition('.')[2][:50]}_key")
                raise ConfigError(
                    f"Table {settings.table} has no unique index on exactly its key, "
                    f"{listed(settings.key)}. Run: CREATE UNIQUE INDEX {index} "
                    f"ON {parent.sql} ({database.names(parent.key)})"
                )
        children = {}
        for child in settings.children:
            if table := database.reflect(child.table):
                if table.columns.pop(LINE_ID, None):
                    table.reserved.append(LINE_ID)
                table.use_key(child.parent_key)
                table.grows = table.made or settings.add_columns
                children[child.table] = table
        return parent, children

    def create_missing(
        self, database: Database, existing: Sequence[str], batch: Sequence[Parsed]
    ) -> None:
        settings = self._settings
        samples = [parsed.data for parsed in batch if parsed.data]
        kinds = plan_columns(database, settings.key, self._shapes, samples, self._lists)
        if settings.table not in existing:
            database.create(settings.table, kinds, settings.key, unique=True)
        for child in settings.children:
            lines = [line for parsed in batch for line in parsed.lines.get(child.table, ())]
            if lines and child.table not in existing:
                shapes = [shape.at(child.source.split(".")).items for shape in self._shapes]
                columns = plan_columns(database, child.parent_key, shapes, lines)
                columns.update(
                    zip(child.parent_key, map(kinds.__getitem__, settings.key), strict=True)
                )
                database.create(child.table, columns, child.parent_key, unique=False)

    def wanted(self, database: Database, table: Table, batch: Sequence[Parsed]) -> dict[str, Kind]:
        """The columns that this table must gain, or give a type to, for the batch."""
        shapes = self._shapes
        if child := next((c for c in self._settings.children if c.table == table.name), None):
            shapes = [shape.at(child.source.split(".")).items for shape in shapes]
            samples = [line for parsed in batch for line in parsed.lines.get(table.name, ())]
        else:
            samples = [parsed.data for parsed in batch if parsed.data]
        key = [column.name for column in table.key]
        kinds = plan_columns(database, key, shapes, samples, table.lists, table)
        untyped = {name for name, column in table.columns.items() if column.made_for is None}
        return {
            name: kind
            for name, kind in kinds.items()
            if (name in untyped and kind != "unknown")
            or (name not in table.columns and table.grows)
        }

    def extend(self, database: Database, name: str, batch: Sequence[Parsed]) -> None:
        with database.altering(name):
            parent, children = self.reflect(database)  # another worker may have come first
            if not (table := children.get(name) if name != self._settings.table else parent):
                return
            kinds = self.wanted(database, table, batch)
            for column in [column for column in kinds if column in table.columns]:
                kind = kinds.pop(column)
                # Text that someone else has put there stays text.
                database.set_type(
                    table, column, kind if database.is_empty(table, column) else "text"
                )
            if kinds:
                database.add_columns(table, kinds)

    def check(self, database: Database) -> str:
        settings = self._settings
        parent, children = self.reflect(database)
        for name, processor in self._processors.items():
            if processor.transform and not settings.map:
                continue  # it may add or drop any field
            fields = self.mapped[name]
            if fields and (lost := set(settings.key) - match(settings.key, fields).keys()):
                raise ConfigError(
                    f"The map gives processor {name}'s outputs no field for the key "
                    f"{listed(sorted(lost))} of table {settings.table}. Add it to the map."
                )
            if parent and (lost := set(fields) - match(fields, parent.columns).keys()):
                if parent.grows:
                    sample = Parsed(0, name, [], dict.fromkeys(sorted(fields)), {})
                    lost -= match(lost, self.wanted(database, parent, [sample])).keys()
                if lost:
                    raise ConfigError(parent.lacks(sorted(lost)))
        tables = {settings.table: parent} | {
            c.table: children.get(c.table) for c in settings.children
        }
        return "; ".join(
            f"table {name} has the columns {listed(table.columns)}"
            if table
            else f"table {name} will be created with its first row"
            for name, table in tables.items()
        )

    def note(self, tables: Sequence[Table]) -> str | None:
        """What these tables left out or wrote as text, until a column is added or retyped."""
        notes = []
        for table in tables:
            before = self._left_out.get(table.name, ())
            fields = {name for name in before if not match([name], table.columns)} | table.left_out
            self._left_out[table.name] = left_out = sorted(fields)[:_MOST_NOTED]
            if left_out:
                notes.append(
                    f"Left out of table {table.name}, which has no column for them: "
                    f"{listed(left_out)}."
                )
            texts = {name for name, column in table.columns.items() if column.made_for == TEXTS}
            as_text = texts & self._as_text.get(table.name, set()) | table.as_text
            self._as_text[table.name] = as_text
            if as_text:
                notes.append(
                    f"Other values were written as JSON in these text columns of table "
                    f"{table.name}: {listed(sorted(as_text))}."
                )
        return " ".join(notes) or None


def layout_of(tables: Iterable[Table]) -> str:
    """A digest of the tables' column names."""
    return hashlib.sha256(encode([sorted(table.columns) for table in tables])).hexdigest()[:16]
