"""A destination's tables: finding, creating, extending and checking them."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence

from forebay.errors import ConfigError
from forebay.exact_json import as_text, encode
from forebay.private import private
from processors.destinations.sql import values
from processors.destinations.sql.changes import Parsed
from processors.destinations.sql.columns import output_shape, plan_columns
from processors.destinations.sql.database import DELIVERY_ID, LINE_ID, Database, Kind
from processors.destinations.sql.names import field_for, listed, match
from processors.destinations.sql.settings import SqlSettings
from processors.destinations.sql.tables import Table, recast_notes
from processors.settings import ProcessorSettings

_MOST_NOTED = 100  # left-out fields remembered for each table
_ANY_CAPTURE = "06d00000000000"  # stands in, for the kinds of value that a soft delete sets


class TableSet:
    def __init__(self, settings: SqlSettings, processors: Mapping[str, ProcessorSettings]) -> None:
        self._settings = settings
        self._processors = processors
        self._shapes = [output_shape(each, settings.map) for each in processors.values()]
        self._lists = [child.source for child in settings.children]
        self._sources = [*self._lists, *(source.partition(".")[0] for source in self._lists)]
        self._recast: dict[str, dict[tuple[str, str], str]] = {}  # by table, column and type
        self._left_out: dict[str, list[str]] = {}
        self.mapped = {name: self._mapped(each) for name, each in processors.items()}

    def _mapped(self, processor: ProcessorSettings) -> frozenset[str]:
        """The fields that a person asked for by name, and that therefore must have a column."""
        fields = tuple(self._settings.map or processor.map or ())
        lists = {field_for(source, fields) for source in self._sources}
        return frozenset(fields).difference(lists).union(self._settings.marked_columns)

    def reflect(self, database: Database) -> tuple[Table | None, dict[str, Table]]:
        """The parent and the children, as far as they exist."""
        settings = self._settings
        if parent := database.reflect(settings.table):
            self._prepare_parent(database, parent)
        elif settings.mode == "update":
            raise ConfigError(
                f'There is no table {settings.table}, and mode = "update" never makes one. '
                "Check its name, and the user's privileges."
            )
        children = {}
        for child in settings.children:
            if table := database.reflect(child.table):
                _reserve_line_id(table)
                table.grows = table.made or settings.add_columns
                table.use_key(child.parent_key)
                table.source = child.source
                children[child.table] = table
        return parent, children

    def _prepare_parent(self, database: Database, table: Table) -> None:
        settings, key = self._settings, self._settings.key
        if appends := settings.mode == "append":
            _reserve_line_id(table)
            key = key or tuple(match([DELIVERY_ID], table.columns))
        table.grows = table.made or settings.add_columns
        table.use_key(key)
        table.lists = self._lists if table.grows else self._sources
        indexed = {column.name for column in table.key} in table.unique or (appends and table.made)
        if key and not indexed:
            index = database.quote(f"{settings.table.rpartition('.')[2][:50]}_key")
            raise ConfigError(
                f"Table {settings.table} has no unique index on exactly its key, "
                f"{listed(key)}. Run: CREATE UNIQUE INDEX {index} "
                f"ON {table.sql} ({database.names(table.key)})"
            )
        if settings.version_column:
            table.use_version(settings.version_column)
        if table.version and not database.orders(table.version):
            raise ConfigError(
                f"The version_column {table.version.name} of table {settings.table} is "
                f"{table.version.declared}. Give it the type of a number or a timestamp."
            )

    def create_missing(
        self, database: Database, existing: Sequence[str], batch: Sequence[Parsed]
    ) -> None:
        settings = self._settings
        # A soft delete has its key only as text.
        samples = [parsed.data for parsed in batch if parsed.data and parsed.action != "mark"]
        samples.append(settings.marks(_ANY_CAPTURE))
        key = settings.key or (DELIVERY_ID,)
        kinds = plan_columns(database, key, self._shapes, samples, self._lists)
        if name := field_for(settings.version_column, tuple(kinds)):
            counts = any(values.NUMBER.fullmatch(as_text(parsed.version)) for parsed in batch)
            kinds[name] = "number" if counts else "instant"
        if settings.table not in existing:
            database.create(settings.table, kinds, key, unique=settings.mode != "append")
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
            check_deletes(settings, processor)
            if processor.transform and not settings.map:
                continue  # it may add or drop any field
            fields = frozenset(settings.map or processor.map or ()) & self.mapped[name]
            if parent and settings.is_soft:
                self._check_return(parent, fields)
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
        if parent:
            self._check_marks(parent)
        tables = {settings.table: parent} | {
            c.table: children.get(c.table) for c in settings.children
        }
        found = "; ".join(
            f"table {name} has the columns {table.listed_columns}"
            if table
            else f"table {name} will be created with its first row"
            for name, table in tables.items()
        )
        if parent and not parent.key:
            found += f"; with no key or {DELIVERY_ID} column, a repeated attempt can double a row"
        return found

    def _check_marks(self, table: Table) -> None:
        marks = self._settings.marks(_ANY_CAPTURE)
        columns = match(marks, table.columns)
        if not table.grows and (lost := marks.keys() - columns.keys()):
            raise ConfigError(
                f"Table {table.name} has no column {listed(sorted(lost))} for on_delete.set. "
                f"Add it, or choose from: {table.listed_columns}."
            )
        for field, name in columns.items():
            if table.columns[name].made_for is not None:
                table.convert(table.columns[name], marks[field])

    def _check_return(self, table: Table, mapped: Collection[str]) -> None:
        for name in match(self._settings.marked_columns, table.columns).values():
            if mapped and table.columns[name].required and not match([name], mapped):
                raise ConfigError(
                    f"Column {name} of table {table.name} is NOT NULL with no default, so a "
                    "deleted row could not come back. Map a value to it."
                )

    def forget_notes(self) -> None:
        self._left_out.clear()
        self._recast.clear()

    def notes(self, tables: Sequence[Table]) -> list[str]:
        """What these tables left out or recast, until a column is added or retyped."""
        notes = []
        for table in tables:
            before = self._left_out.get(table.name, ())
            fields = {name for name in before if not match([name], table.columns)} | table.left_out
            self._left_out[table.name] = left_out = sorted(fields)[:_MOST_NOTED]
            if left_out:
                notes.append(
                    f"Left out of table {table.name}, which has no column for them: "
                    f"{private(listed(left_out))}."
                )
            types = {name: column.declared for name, column in table.columns.items()}
            known = self._recast.setdefault(table.name, {})
            known |= {(name, types[name]): how for name, how in table.recast.items()}
            recast = {
                table.named(name): how
                for (name, kind), how in known.items()
                if types.get(name) == kind
            }
            notes += recast_notes(recast, f"columns of table {table.name}")
        return notes


def check_deletes(settings: SqlSettings, processor: ProcessorSettings) -> None:
    """Fails as the processor's first delete would, if its config shows that it makes any."""
    infers = processor.fetch and processor.fetch.not_found == "delete"
    if processor.delete_when or processor.replaces or infers:
        settings.check_deletes()


def _reserve_line_id(table: Table) -> None:
    if table.columns.pop(LINE_ID, None):
        table.reserved.append(LINE_ID)


def layout_of(tables: Iterable[Table]) -> str:
    """A digest of the tables' column names."""
    return hashlib.sha256(encode([sorted(table.columns) for table in tables])).hexdigest()[:16]
