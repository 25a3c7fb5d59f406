"""The command that erases captures, records and rows."""

from typing import Annotated

import typer

from operations.cli.options import DEFAULT_CONFIG, ConfigFile, UsageError, argument, project
from operations.wording import counted


def forget(
    ids: Annotated[list[str] | None, argument("ID")] = None,
    processor: Annotated[
        str | None, typer.Option(metavar="NAME", help="The ids are of this processor's records.")
    ] = None,
    destination: Annotated[
        str | None, typer.Option(metavar="NAME", help="The ids are keys of this table's rows.")
    ] = None,
    delete: Annotated[
        bool, typer.Option("--delete", help="Also send a delete wherever each has been.")
    ] = False,
    block: Annotated[
        bool, typer.Option("--block", help="Also erase any later record with these ids.")
    ] = False,
    unblock: Annotated[
        bool, typer.Option("--unblock", help="Take these ids' records again, and erase nothing.")
    ] = False,
    carry_over: Annotated[
        bool,
        typer.Option(
            "--carry-over",
            help="Block these as all the ids forgotten before an edit, so that work goes on.",
        ),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would go, and change nothing.")
    ] = False,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Give up other unfinished work in the same captures, or a whole page.",
        ),
    ] = False,
    config_file: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Erase captures, records or a table's rows for good.

    Give captures' ids, records' ids with --processor, or keys with --destination. A record goes
    with every request that holds it. Without --delete, what was delivered stays where it went.
    """
    from operations.cli import run_once
    from operations.cli.erasure_report import print_erasure
    from operations.services import maintenance

    choices = maintenance.Choices(force, dry_run, delete, block)
    if unblock and (destination or carry_over or choices != maintenance.Choices()):
        raise UsageError("--unblock takes --processor, and no other option.")
    if carry_over and (destination or not processor or choices != maintenance.Choices()):
        raise UsageError("--carry-over takes --processor, and no other option.")
    if not (ids := ids or []) and not carry_over:
        raise UsageError("Give the ids of what is to be forgotten.")
    with project(config_file) as (config, store):
        if carry_over and processor:
            maintenance.carry_over(config, store, ids, processor)
            print(f"{processor} goes on, with {counted(len(ids), 'more id')} blocked.")
            print("Any that it forgot before stay so. Use --unblock where one is now another's.")
            return
        if unblock:
            maintenance.unblock(config, store, ids, processor)
            print(f"{processor} takes records with {counted(len(ids), 'id')} again, as they come.")
            return
        by = {"processor": processor, "destination": destination}
        done = maintenance.forget(config, store, ids, choices, **by)
        print_erasure(config, done, choices)
        if delete and not dry_run:
            run_once.send_deletes(config, store, done.processors, destination)
    if done.wipe_error:
        raise done.wipe_error
