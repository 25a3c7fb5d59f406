"""The command that reads from an API what its webhooks never sent."""

from typing import Annotated

import typer

from operations.cli.options import DEFAULT_CONFIG, ConfigFile, argument, project


def pull(
    name: Annotated[str, argument("NAME")],
    full: Annotated[
        bool, typer.Option("--full", help="Read everything, whatever `since` says.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the first page's records, and store nothing.")
    ] = False,
    confirm_deletes: Annotated[
        bool, typer.Option("--confirm-deletes", help="Let the deletes that were held go.")
    ] = False,
    config_file: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Run a pull now, then process and deliver what it found."""
    from operations.cli import run_once

    with project(config_file) as (config, store):
        if dry_run:
            raise typer.Exit(run_once.preview_pull(config, store, name, full=full))
        code = run_once.pull(config, store, name, full=full, confirm_deletes=confirm_deletes)
    raise typer.Exit(code)
