"""Adds or edits a destination that keeps a table, and tries its rows on that table first."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from forebay.database import Store
from forebay.errors import ConfigError, StoreError
from forebay.secrets import Secret
from operations.config import Config
from operations.config.editing import Edit
from operations.services.editing.database_urls import check_database_url
from operations.services.editing.destinations import save_destination, senders_to, set_senders
from operations.services.editing.effect import Effect
from operations.services.editing.names import check_unused
from operations.services.trial.previews import judge_rows, outputs_in, preview_processor, rehearsing
from processors.delivery.outbox.controls import retry_now
from processors.destinations.sql import SqlDestination, as_table
from processors.destinations.sql.rehearsal import Verdict
from processors.destinations.sql.tables import Table
from processors.expressions.reads import Reads
from processors.plan import Plan
from processors.results import Output

_STORE_PREFIX = "forebay_"  # of each of the store's tables, in whichever database or schema
_TRIED = 25  # rows of each processor


@dataclass(frozen=True)
class SqlForm:
    """What an admin can set, as far as they have got. An empty `url` keeps the stored one."""

    name: str
    new: bool
    processors: Collection[str]  # those that send to it
    url: str = field(default="", repr=False)
    replace_url: bool = False  # confirms that `url` is meant to replace the stored one
    table: str = ""
    key: Sequence[str] = ()
    map: Sequence[tuple[str, str]] = ()  # each column, with the expression that fills it


@dataclass(frozen=True)
class TablePreview:
    verdict: Verdict
    outputs: list[Output]  # each has its row, or the reason why it was refused, as its payload


def stored_form(config: Config, name: str) -> SqlForm:
    """Refuses a destination that the form could not show, and so would change unawares."""
    table = as_table(config.plan.destination(name))
    written = config.layers.tables["destinations"][name].get("map", {})
    plain = written and all(isinstance(expression, str) for expression in written.values())
    if not table or table.children or not plain:
        raise ConfigError(
            f"The form is for a table with a key, a `map` of expressions and no `children`, which "
            f"{name} is not. Edit it in {config.file.name}."
        )
    return SqlForm(
        name,
        new=False,
        processors=senders_to(config, name),
        table=table.table,
        key=table.key,
        map=list(written.items()),
    )


def table_names(config: Config, store: Store, form: SqlForm) -> list[str]:
    """Connects, and lists the tables that can be chosen."""
    if form.new:
        _check_name(Edit(config.file), store, form.name)
    return _table_names(config, form)


def look_at_table(config: Config, form: SqlForm) -> Table | None:
    """None if it is yet to be made."""
    if _is_the_stores(form.table):
        raise ConfigError(
            f"table: names that start with {_STORE_PREFIX} are kept for Forebay's own store. "
            "Choose another."
        )
    with rehearsing(config.plan, form.name, _connection(config, form)) as rehearsal:
        table = rehearsal.reflect()
    stored = None if form.new else stored_form(config, form.name).table
    if table and form.table != stored and form.table not in _table_names(config, form):
        raise ConfigError(
            f"table: {form.table} exists, but is not listed by that name. Choose a table from the "
            "list, or another name for a new one."
        )
    return table


def fields_of(config: Config, store: Store, processors: Collection[str]) -> list[str]:
    """Those that the processors' maps name, or that the newest captures give."""
    fields: dict[str, Any] = {}
    for name in processors:
        settings = config.plan.processor(name)
        fields |= {} if settings.transform else settings.map or {}
        for output in outputs_in(preview_processor(config, store, config.plan, name)):
            fields |= output.data if isinstance(output.data, dict) else {}
    return list(fields)


def preview(config: Config, store: Store, form: SqlForm) -> TablePreview:
    """Writes the newest captures' rows to the table, in a transaction that is rolled back."""
    plan, table = _as_it_would_be(config, _write(Edit(config.file), store, form), form)
    _check_shared_columns(config, store, form)
    outputs = {}
    for name in form.processors:
        made = outputs_in(preview_processor(config, store, plan, name))
        outputs[name] = [output for output in made if form.name in output.payloads][-_TRIED:]
    verdict = judge_rows(plan, form.name, table, outputs, write=True)
    return TablePreview(verdict, [output for some in outputs.values() for output in some])


def save_sql(config: Config, store: Store, form: SqlForm, revision: str) -> Effect:
    """Refuses settings that the table could take no row by. It neither makes nor writes it."""
    edit = _write(Edit(config.file, revision), store, form)
    plan, table = _as_it_would_be(config, edit, form)
    _check_shared_columns(config, store, form)
    no_rows: dict[str, list[Output]] = {name: [] for name in form.processors}
    if problem := judge_rows(plan, form.name, table, no_rows, write=False).problem:
        raise ConfigError(problem)
    done = f"Saved {form.name}. To send it earlier records too, reprocess them."
    effect = save_destination(edit, store, form.name, done)
    if form.url and not form.new:
        with suppress(StoreError):  # the edit is saved all the same
            retry_now(store, form.name)
    return effect


def _check_shared_columns(config: Config, store: Store, form: SqlForm) -> None:
    """One `map` serves all its processors, and gives null for a field that one of them lacks."""
    if len(form.processors) < 2:
        return
    given = {name: set(fields_of(config, store, [name])) for name in form.processors}
    for column, expression in form.map:
        read = {path[1] for path in Reads(expression, xml=False).needed}
        having = [name for name, fields in given.items() if read & fields]
        for name, fields in given.items():
            if having and fields and not (read & fields or config.plan.processor(name).partial):
                raise ConfigError(
                    f"{name} gives nothing for the column {column}, so it would clear what "
                    f"{having[0]} writes there. Add a destination for each of them, on this table "
                    "and with only its own columns. They then share each row."
                )


def _check_name(edit: Edit, store: Store, name: str) -> None:
    edit.check_name("destinations", name)
    check_unused(edit.before, store, "destination", name)


def _is_the_stores(table: str) -> bool:
    return table.rpartition(".")[2].lower().startswith(_STORE_PREFIX)


def _table_names(config: Config, form: SqlForm) -> list[str]:
    with rehearsing(config.plan, form.name, _connection(config, form)) as rehearsal:
        return [name for name in rehearsal.table_names() if not _is_the_stores(name)]


def _connection(config: Config, form: SqlForm) -> SqlDestination:
    """Enough to connect by. It is not validated, since the key comes at a later step."""
    return SqlDestination.model_construct(type="sql", url=_url(config, form), table=form.table)


def _url(config: Config, form: SqlForm) -> Secret:
    """A typed URL is used whole. No part of the stored one, such as its password, goes with it."""
    if not (form.url or form.new):
        return _table_in(config.plan, form.name).url
    if not (form.new or form.replace_url):
        raise ConfigError("Tick “Replace the stored URL” to confirm it, or leave the URL empty.")
    check_database_url(config, form.name, form.url)
    url = Secret(form.url)
    url.reveal(hidden=False)  # it may never be saved. Parsing it has masked its password
    return url


def _table_in(plan: Plan, name: str) -> SqlDestination:
    if not (table := as_table(plan.destination(name))):
        raise ConfigError(f"{name} does not keep a table. Edit it in {plan.file.name}.")
    return table


def _as_it_would_be(config: Config, edit: Edit, form: SqlForm) -> tuple[Plan, SqlDestination]:
    """The table has the URL itself, since the file that the edit names is not written yet."""
    plan = edit.result().plan
    look_at_table(config, form)
    return plan, _table_in(plan, form.name).model_copy(update={"url": _url(config, form)})


def _write(edit: Edit, store: Store, form: SqlForm) -> Edit:
    _check_columns(form)
    keys: dict[str, Any] = {"url": edit.secret(f"{form.name}-url", form.url)} if form.url else {}
    keys |= {"table": form.table, "key": list(form.key), "map": dict(form.map)}
    if form.new:
        _check_name(edit, store, form.name)
        edit.add("destinations", form.name, {"type": "sql", **keys})
    else:
        stored = stored_form(edit.before, form.name)
        if stored.table == form.table:
            del keys["table"]
        if set(stored.key) == set(form.key):  # in another order, it would count as another table
            del keys["key"]
        for key, value in keys.items():
            edit.set("destinations", form.name, key, value)
    set_senders(edit, form.name, form.processors)
    return edit


def _check_columns(form: SqlForm) -> None:
    columns = [column for column, _ in form.map]
    if not all(columns):
        raise ConfigError("A field has no column. Name one, or clear the field.")
    if twice := [column for column in columns if columns.count(column) > 1]:
        raise ConfigError(f"The column {twice[0]} is there twice. Rename or clear one.")
    if not form.key:
        raise ConfigError("Tick the column, or columns, that name a row as the key.")
    if empty := [column for column in form.key if column not in columns]:
        raise ConfigError(f"The key column {empty[0]} has no field. Choose one for it.")
