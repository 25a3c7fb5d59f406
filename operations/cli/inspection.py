"""The commands that show what is there."""

import sys
from typing import Annotated, Any

import typer

from operations.cli.options import (
    DEFAULT_CONFIG,
    AsJson,
    ConfigFile,
    Format,
    Limit,
    ListFormat,
    ProcessorName,
    Since,
    Until,
    UsageError,
    argument,
    project,
    window,
)

OfSource = Annotated[
    str | None, typer.Option("--source", metavar="SOURCE", help="Only this source's.")
]


def status(as_json: AsJson = False, config_file: ConfigFile = DEFAULT_CONFIG) -> None:
    """Show what is stored, waiting, dead and spooled.

    --json gives the totals `captures`, `waiting`, `dead` and `spooled`, then the detail by name.
    """
    from forebay.errors import ConfigError, StoreError
    from operations.cli import output, reports
    from operations.config import load
    from operations.services import status as service

    try:
        with project(config_file) as (config, store):
            found = service.status(config, store)
    except ConfigError as error:
        if known := service.despite_broken_config(error, config_file):
            (output.as_json if as_json else reports.print_status)(known)
        raise
    except StoreError as error:
        spooled = service.spooled(load(config_file))
        reason = "The spool waits for the store." if spooled else None
        if as_json:
            unknown = dict.fromkeys(("captures", "waiting", "dead"))
            spool = {"spooled": spooled, "spool_reason": reason}
            output.as_json(unknown | spool | {"error": str(error)})
        else:
            output.say(f"{spooled:,} spooled on this host. {reason or ''}".strip())
        raise
    (output.as_json if as_json else reports.print_status)(found)


def captures(
    source: OfSource = None,
    record: Annotated[
        str | None, typer.Option(metavar="ID", help="Only those that gave this record id.")
    ] = None,
    text: Annotated[
        str | None,
        typer.Option(
            "--text",
            metavar="TEXT",
            help="Only those whose body holds this. A table searches the newest 20,000.",
        ),
    ] = None,
    since: Since = None,
    until: Until = None,
    format: ListFormat = Format.table,
    limit: Limit = None,
    config_file: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """List stored requests. A table shows the newest first.

    Rows have `id`, `source`, `received_at`, `method`, `url`, `client`, `bytes`, `secret` and
    `outcome`. `secret` names the secret that verified the request.
    """
    from operations.cli import output
    from operations.services import listings
    from operations.services.search import TextSearch

    with project(config_file) as (config, store):
        scope, search = window(since, until, format, limit), None
        if text:
            bounded = format == Format.table
            search = TextSearch(
                config, store, scope, text, bounded=bounded, source=source, record=record
            )
        rows = search or listings.list_captures(config, store, scope, source=source, record=record)
        output.listing(
            format,
            listings.CAPTURE_COLUMNS,
            listings.with_outcomes(store, rows),
            limit=limit,
            brief=lambda row: _pick(
                row, "id", "source", "received_at", "bytes", "secret", "outcome"
            ),
            empty="No capture matches."
            if source or record or text or since or until
            else "There are no captures. Send one with `forebay send SOURCE FILE`.",
        )
        if search:
            further = " Go on with --until, or search them all with --format jsonl."
            print(search.extent + further * search.gave_up, file=sys.stderr)


def rejected(
    source: OfSource = None,
    since: Since = None,
    until: Until = None,
    format: ListFormat = Format.table,
    limit: Limit = None,
    config_file: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """List rejected requests, and why.

    Rows have the `reason`, and whether the request is `kept`. Those that are can be admitted by
    `forebay recheck`.
    """
    from operations.cli import output
    from operations.services import listings

    with project(config_file) as (config, store):
        output.listing(
            format,
            listings.REJECTED_COLUMNS,
            listings.list_rejected(
                config, store, window(since, until, format, limit), source=source
            ),
            limit=limit,
            brief=lambda row: _pick(row, "id", "received_at", "source", "client", "reason", "kept"),
            empty="None matches." if source or since or until else "No request has been rejected.",
        )


def show(
    id: Annotated[str, argument("ID")],
    raw: Annotated[
        bool,
        typer.Option(
            "--raw",
            help="Print only the exact body, with any secret that the sender put in it masked.",
        ),
    ] = False,
    as_json: AsJson = False,
    config_file: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Show one capture's request, records, outputs and attempts.

    ID is a capture's id, a dead letter's, or a rejected request's.

    It also shows versions, idempotency keys and kept replies.
    """
    from operations.cli import output, reports
    from operations.services.trace import find_body, find_capture, find_rejection, trace

    with project(config_file) as (config, store):
        if rejection := find_rejection(config, store, id):
            if raw:
                raise UsageError("That request was rejected. Show it without --raw.")
            (output.as_json if as_json else reports.print_rejection)(rejection)
            return
        if raw:
            output.write([find_body(config, store, id).body])
        else:
            capture = find_capture(config, store, id)
            (output.as_json if as_json else reports.print_trace)(trace(config, store, capture))


def records(
    name: ProcessorName,
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="Only the record with this id.")
    ] = None,
    fields: Annotated[
        bool,
        typer.Option(
            "--fields",
            help="With csv or jsonl: `id` and then one column a field, written as by a CSV file "
            "destination. If any output's `id` is not its record's, the outputs' are in "
            "`data.id`.",
        ),
    ] = False,
    since: Since = None,
    until: Until = None,
    format: ListFormat = Format.table,
    limit: Limit = None,
    config_file: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """List a processor's records: the newest output for each id.

    Rows have `id`, `data`, `capture` and `received_at`, and go by id.
    """
    from dataclasses import replace

    from operations.cli import output, reports
    from operations.services import listings

    with project(config_file) as (config, store):
        scope = replace(window(since, until, format, limit), newest_first=False)
        rows = listings.list_records(config, store, scope, name, id=id)
        columns = list(listings.RECORD_COLUMNS)
        if fields and format != Format.table:  # which always shows the fields
            columns, rows = listings.by_field(rows)
        output.listing(
            format,
            columns,
            rows,
            limit=limit,
            brief=lambda row: reports.record_row(row["id"], row["data"]),
            empty=f"{name} has no such records. `forebay status` shows what is waiting.",
        )


def _pick(row: dict[str, Any], *columns: str) -> dict[str, Any]:
    return {column: row[column] for column in columns}
