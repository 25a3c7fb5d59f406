"""The commands that put things right."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from forebay.errors import ConfigError, ForebayError, cause
from operations.cli.help import Command
from operations.cli.options import (
    DEFAULT_CONFIG,
    ConfigFile,
    Format,
    Limit,
    ListFormat,
    ProcessorName,
    Since,
    SourceName,
    Until,
    UsageError,
    check_names,
    check_order,
    project,
    window,
)
from operations.wording import counted

if TYPE_CHECKING:
    from forebay.database import Store
    from operations.config import Config

dead = typer.Typer()

Letters = Annotated[list[str] | None, typer.Argument(metavar="[ID...]", help="Dead letters' ids.")]
Every = Annotated[bool, typer.Option("--all", help="Every dead letter that the filters leave.")]
OfProcessor = Annotated[str | None, typer.Option("--processor", help="Only this processor's.")]
OfDestination = Annotated[
    str | None, typer.Option("--destination", help="Only this destination's.")
]
Resend = Annotated[
    bool, typer.Option("--resend", help="Send everything selected, unchanged or outdated too.")
]
DestinationName = Annotated[
    str, typer.Argument(metavar="DESTINATION", help="A destination's name.")
]


def reprocess(
    name: ProcessorName,
    since: Since = None,
    until: Until = None,
    ids: Annotated[
        list[str] | None,
        typer.Option("--id", metavar="ID", help="A capture's or a record's id. May be repeated."),
    ] = None,
    failed: Annotated[bool, typer.Option("--failed", help="Captures with a dead letter.")] = False,
    every: Annotated[
        bool, typer.Option("--all", help="Every stored capture of its source.")
    ] = False,
    to: Annotated[
        list[str] | None,
        typer.Option(metavar="DESTINATION", help="Only to this one. May be repeated."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the differences and change nothing.")
    ] = False,
    resend: Resend = False,
    retract: Annotated[
        bool, typer.Option("--retract", help="Delete rows that are no longer produced.")
    ] = False,
    refetch: Annotated[
        bool, typer.Option("--refetch", help="Call the API again, ignoring kept replies.")
    ] = False,
    config_file: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Run stored captures again, and deliver what has changed.

    They go through today's config. Choose them with --since, --until, --id, --failed or --all.
    """
    from operations.cli import run_once
    from processors.jobs.context import Options
    from processors.jobs.reprocess import Selection

    check_order(since, until)
    selection = Selection(since, until, tuple(ids or ()), failed)
    if selection == Selection() and not every:
        raise UsageError("Choose captures with --since, --until, --id, --failed or --all.")
    with project(config_file) as (config, store):
        for destination in to or ():
            config.plan.destination(destination)
            if destination not in config.plan.processor(name).to:
                raise ConfigError(f"{name} does not send to {destination}. Add it to its `to`.")
        options = Options(resend, retract, frozenset(to or ()))
        run_once.reprocess(
            config, store, name, selection, options, dry_run=dry_run, refetch=refetch
        )


@dead.callback(invoke_without_command=True)
def list_letters(
    context: typer.Context,
    processor: OfProcessor = None,
    destination: OfDestination = None,
    since: Since = None,
    until: Until = None,
    format: ListFormat = Format.table,
    limit: Limit = None,
    config_file: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """List dead letters, or retry or discard them."""
    if context.invoked_subcommand:
        if processor or destination or since or until:
            raise UsageError(f"Put the filters after `{context.invoked_subcommand}`.")
        os.environ["FOREBAY_CONFIG"] = str(config_file)
        return
    from operations.cli import output
    from operations.services import listings

    with project(config_file) as (config, store):
        check_names(config, store, processor=processor, destination=destination)
        scope = window(since, until, format, limit)
        output.listing(
            format,
            listings.DEAD_COLUMNS,
            listings.list_dead(store, scope, processor=processor, destination=destination),
            limit=limit,
            brief=lambda row: {
                "id": row["id"],
                "where": row["destination"] or row["processor"],
                "record": row["record"],
                "error": cause(row["error"]),
            },
            empty="No dead letter matches."
            if processor or destination or since or until
            else "There are no dead letters.",
        )


@dead.command(cls=Command)
def retry(
    ids: Letters = None,
    every: Every = False,
    processor: OfProcessor = None,
    destination: OfDestination = None,
    since: Since = None,
    until: Until = None,
    resend: Resend = False,
    config_file: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Try dead letters again now, with a fresh set of retries."""
    from operations.cli import run_once

    with project(config_file) as (config, store):
        letters = _chosen(config, store, ids, every, processor, destination, since, until)
        run_once.retry(config, store, letters, resend=resend)


@dead.command(cls=Command)
def discard(
    ids: Letters = None,
    every: Every = False,
    processor: OfProcessor = None,
    destination: OfDestination = None,
    since: Since = None,
    until: Until = None,
    config_file: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Give dead letters up.

    Their captures stay, and can still be reprocessed.
    """
    from processors import dead_letters

    with project(config_file) as (config, store):
        letters = _chosen(config, store, ids, every, processor, destination, since, until)
        count = dead_letters.discard(store, [letter["id"] for letter in letters])
    print(f"Discarded {counted(count, 'dead letter')}.")


def _chosen(
    config: "Config",
    store: "Store",
    ids: list[str] | None,
    every: bool,
    processor: str | None,
    destination: str | None,
    since: float | None,
    until: float | None,
) -> list[dict[str, Any]]:
    from operations.services.listings import Window, list_dead

    if bool(ids) == every:
        raise UsageError("Give the ids of dead letters, or --all.")
    check_order(since, until)
    check_names(config, store, processor=processor, destination=destination)
    wanted = set(ids or ())
    letters = [
        {key: row[key] for key in ("id", "processor", "destination")}
        for row in list_dead(
            store, Window(since, until), processor=processor, destination=destination
        )
        if every or row["id"] in wanted
    ]
    if missing := wanted - {letter["id"] for letter in letters}:
        raise ForebayError(f"There is no dead letter {min(missing)!r}. `forebay dead` lists them.")
    return letters


def recheck(name: SourceName, config_file: ConfigFile = DEFAULT_CONFIG) -> None:
    """Admit the rejected requests that a mended secret verifies."""
    from capture import rejections
    from operations.cli import output

    with project(config_file) as (config, store):
        source = config.plan.source(name)
        source.prepare()
        verdicts = []
        with output.progress(name, None) as step:
            for admitted in rejections.recheck(store, name, source):
                verdicts.append(admitted)
                step(1)
    print(f"Admitted {sum(verdicts):,} of {counted(len(verdicts), 'kept request')}.")


def pause(name: DestinationName, config_file: ConfigFile = DEFAULT_CONFIG) -> None:
    """Hold a destination's deliveries, on every host."""
    _set_paused(config_file, name, True)
    print(f"Deliveries to {name} wait until `forebay resume {name}`.")


def resume(name: DestinationName, config_file: ConfigFile = DEFAULT_CONFIG) -> None:
    """Let a paused destination's deliveries go."""
    _set_paused(config_file, name, False)
    print(f"Deliveries to {name} go on.")


def _set_paused(config_file: Path, name: str, paused: bool) -> None:
    from processors.delivery.outbox import set_paused

    with project(config_file) as (config, store):
        config.plan.destination(name)
        set_paused(store, name, paused)


def retire(
    name: Annotated[str, typer.Argument(metavar="NAME", help="What has left the config.")],
    config_file: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Discard the work left by a removed processor or destination."""
    from processors import retirement

    with project(config_file) as (config, store):
        count = retirement.retire(store, config.plan, name)
    print(f"Discarded {counted(count, 'waiting item')} of {name}.")


def forget(
    ids: Annotated[
        list[str], typer.Argument(metavar="ID...", help="Captures' ids, or else records' ids.")
    ],
    processor: Annotated[
        str | None, typer.Option(metavar="NAME", help="The ids are of this processor's records.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would go, and change nothing.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Give up other unfinished work in the same captures.")
    ] = False,
    config_file: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Erase captures or records for good.

    A record goes with every capture that holds it. What was delivered stays where it went.
    """
    from operations.cli import reports
    from operations.maintenance import forgetting

    with project(config_file) as (config, store):
        if processor:
            target = forgetting.find_records(config, store, processor, ids)
        else:
            target = forgetting.find_captures(store, ids)
        erasure = forgetting.forget(store, target, force=force, dry_run=dry_run)
        reports.print_erasure(target, erasure, dry_run=dry_run)
        if not dry_run:
            forgetting.wipe_files(config, store)
