"""The command that reads from an API what its webhooks never sent."""

from itertools import islice
from typing import Annotated

import typer

from operations.cli.options import (
    DEFAULT_CONFIG,
    ConfigFile,
    Format,
    ListFormat,
    UsageError,
    argument,
    project,
)
from operations.wording import counted


def pull(
    name: Annotated[str, argument("NAME")],
    full: Annotated[
        bool, typer.Option("--full", help="Read everything, whatever `since` says.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the first page's records, and store nothing.")
    ] = False,
    held: Annotated[
        bool, typer.Option("--held", help="List the held deletes, and read nothing.")
    ] = False,
    confirm_deletes: Annotated[
        bool, typer.Option("--confirm-deletes", help="Delete the held ids that are still missing.")
    ] = False,
    dismiss_deletes: Annotated[
        bool,
        typer.Option("--dismiss-deletes", help="Keep the held ids' records, and read nothing."),
    ] = False,
    ids: Annotated[
        list[str] | None,
        typer.Option("--id", metavar="ID", help="Dismiss only this id's delete. May be repeated."),
    ] = None,
    overwrite: Annotated[
        bool,
        typer.Option(
            "--overwrite",
            help="Read everything, and let each item replace what came before it, even at a lower "
            "version.",
        ),
    ] = False,
    format: ListFormat = Format.table,
    config_file: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Run a pull now, then process and deliver what it found.

    It goes on with an unfinished run, if there is one. The source's manual processors do not run.
    Exits 1 if the read fails or its deletes are held.
    """
    from operations.cli import output, run_once
    from operations.services.pulls.held import HELD_COLUMNS, dismiss, list_held
    from operations.services.pulls.requesting import conclude_confirmation

    if dry_run + held + confirm_deletes + dismiss_deletes + overwrite > 1:
        raise UsageError(
            "Give only one of --dry-run, --held, --confirm-deletes, --dismiss-deletes and "
            "--overwrite."
        )
    if ids and not dismiss_deletes:
        raise UsageError("--id goes with --dismiss-deletes. Dismiss some, then confirm the rest.")
    with project(config_file) as (config, store):
        if held:
            rows = list_held(config, store, name)
            output.listing(
                format,
                HELD_COLUMNS,
                islice(rows, output.TABLE_ROWS + 1) if format == Format.table else rows,
                limit=None,
                brief=lambda row: {
                    column: row[column] for column in ("id", "processor", "data", "why")
                },
                empty=f"The pull {name} holds no deletes.",
                more="There are more. See them all with --format jsonl.",
            )
            return
        if dismiss_deletes:
            print(f"Dismissed {counted(dismiss(config, store, name, ids=ids or ()), 'delete')}.")
            return
        if dry_run:
            raise typer.Exit(run_once.preview_pull(config, store, name, full=full))
        code = run_once.pull(
            config, store, name, full=full, confirm_deletes=confirm_deletes, overwrite=overwrite
        )
        if confirm_deletes:
            conclude_confirmation(config, store, name)
    raise typer.Exit(code)
