"""A destination's tables: finding them, creating them, and judging whether they will do."""

from collections.abc import Mapping, Sequence

from forebay.errors import ConfigError
from processors.destinations.sql.changes import Parsed
from processors.destinations.sql.columns import output_shape, plan_columns
from processors.destinations.sql.database import Database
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
                table.use_key(child.parent_key)
                children[child.table] = table
        return parent, children

    def create_missing(
        self, database: Database, existing: Sequence[str], batch: Sequence[Parsed]
    ) -> None:
        settings = self._settings
        samples = [parsed.data for parsed in batch if parsed.data]
        whole = [child.source for child in settings.children if "." not in child.source]
        kinds = plan_columns(database, settings.key, self._shapes, samples, without=whole)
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

    def note_left_out(self, tables: Sequence[Table]) -> str | None:
        """Adds the fields that these tables just left out, and forgets those that got a column."""
        for table in tables:
            before = self._left_out.get(table.name, ())
            fields = {name for name in before if not match([name], table.columns)} | table.left_out
            if table.name == self._settings.table:
                fields -= {field_for(source, tuple(fields)) for source in self._sources}
            self._left_out[table.name] = sorted(fields)[:_MOST_NOTED]
        notes = [
            f"Left out of table {name}, which has no column for them: {listed(fields)}."
            for name, fields in self._left_out.items()
            if fields
        ]
        return " ".join(notes) or None
