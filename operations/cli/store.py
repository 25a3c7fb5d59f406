"""The commands that back up, restore, copy and rekey the store, and rename what it keeps."""

import signal
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from operations.cli.options import DEFAULT_CONFIG, ConfigFile, argument, project
from operations.wording import counted

if TYPE_CHECKING:
    from operations.services.store.copies import Copied

commands = typer.Typer(help="Back up, restore, copy or rekey the store.", no_args_is_help=True)

File = Annotated[Path, argument("FILE")]


class Kind(StrEnum):
    source = "source"
    processor = "processor"
    destination = "destination"


@commands.command()
def backup(file: File, config_file: ConfigFile = DEFAULT_CONFIG) -> None:
    """Write one snapshot of the store to a new file, beside live traffic."""
    from operations.cli import output
    from operations.config import load
    from operations.services.status import spooled
    from operations.services.store import copies

    config = load(config_file)
    in_spool = spooled(config)
    done = copies.backup(config, file, output.progress)
    output.say(f"Backed up {_amount(done)} to {file}.", "bold")
    output.say(
        "It does not hold the config, its secrets, or any host's spool. "
        f"This host's spool has {counted(in_spool, 'capture')}."
    )


@commands.command()
def restore(file: File, config_file: ConfigFile = DEFAULT_CONFIG) -> None:
    """Fill an empty store from a backup. Destinations are left paused.

    Unfinished work for tables is set aside.
    """
    from operations.cli import output
    from operations.config import load
    from operations.services.store import copies

    done = copies.restore(load(config_file), file, output.progress)
    _record(config_file, "store restore")
    output.say(f"Restored {_amount(done)}.", "bold")
    if done.paused:
        output.say(
            f"Paused, since they may have been sent newer records than the backup holds: "
            f"{', '.join(done.paused)}.",
            "yellow",
        )
    output.say(
        "The backup's unfinished work for tables could overwrite newer rows, so it is set aside as "
        f"dead letters: {done.set_aside:,} now, and any that its unprocessed captures give.\n"
        "Next:\n"
        "  1. `forebay forget` again whatever was forgotten after the backup.\n"
        "  2. Start Forebay, and have senders replay what they sent after the backup, or run "
        "each pull with --full.\n"
        "  3. `forebay resume DESTINATION`, for each.\n"
        "  4. For each table, `forebay dead retry --all --destination DESTINATION`, "
        "then `forebay verify DESTINATION`."
    )
    if done.tokens:
        output.say(
            f"Named tokens are not restored, since some may have been removed after the backup. "
            f"Make those still wanted with `forebay tokens add`: {', '.join(done.tokens)}.",
            "yellow",
        )


@commands.command()
def rekey(config_file: ConfigFile = DEFAULT_CONFIG) -> None:
    """Bring every value under the first of store.keys, beside live traffic."""
    from forebay.keyring import NO_KEY
    from operations.cli import output
    from operations.services.status import status
    from operations.services.store import copies

    with project(config_file) as (config, store):
        count = copies.rekey(config, store, output.progress)
        in_spools, key = status(config, store)["spooled"], store.keyring.first
    state = "Nothing is encrypted" if key == NO_KEY else f"Every value is under the key {key}"
    output.say(f"Rewrote {counted(count, 'row')}. {state}.", "bold")
    if len(store.keyring.ids) > 1:
        once = f"Once the {counted(in_spools, 'capture')} in spools have drained, the"
        others = f"{once if in_spools else 'The'} other keys can leave store.keys."
        output.say(f"{others} Keep them for as long as the backups that need them.")


@commands.command()
def copy(url: Annotated[str, argument("URL")], config_file: ConfigFile = DEFAULT_CONFIG) -> None:
    """Move everything to an empty SQLite or PostgreSQL store, and seal this one."""
    from operations.cli import output
    from operations.services.store import copies

    for number in (signal.SIGTERM, signal.SIGHUP):  # so that these lift the seal, as Ctrl-C does
        signal.signal(number, signal.default_int_handler)
    with project(config_file) as (config, store):
        done = copies.copy(config, store, url, output.progress)
    output.say(f"Copied {_amount(done)}.", "bold")
    output.say(
        "The old store is sealed: receivers that still use it spool, and processors wait.\n"
        "Next, on every host, set store.url to the copy, keep store.folder, and restart Forebay. "
        "Spools then drain into the copy. To go on with the old store instead, run "
        "`forebay store unseal`."
    )


@commands.command()
def unseal(config_file: ConfigFile = DEFAULT_CONFIG) -> None:
    """Go on with a store that `store copy` has sealed."""
    from operations.config import load
    from operations.services.store import copies

    if was_sealed := copies.unseal(load(config_file)):
        _record(config_file, "store unseal")
    print(
        "The store takes work again. Do not run its copy too."
        if was_sealed
        else "It is not sealed."
    )


def rename(
    kind: Annotated[Kind, argument("source|processor|destination")],
    old: Annotated[str, argument("OLD")],
    new: Annotated[str, argument("NEW")],
    config_file: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Move a source's, processor's or destination's state to its new name."""
    from operations.services.store import renames

    with project(config_file) as (config, store):
        edited, forgotten = renames.rename(config, store, kind.value, old, new)
    print(f"The {kind} {new} now has the state of {old}.")
    if not edited:
        print(f"Now call it {new} in {config.file.name}. Its work waits until then.")
    if forgotten:
        print(
            "One name had forgotten these ids, and the other had records of them: "
            f"{' '.join(forgotten)}. Forget those again, with --delete."
        )
    if kind is Kind.source:
        print(f"Its sender must post to /hooks/{new}.")


def _record(config_file: Path, action: str) -> None:
    from operations.action_log import record_in

    with project(config_file) as (_, store):
        record_in(store, action)


def _amount(done: "Copied") -> str:
    return f"{counted(done.captures, 'capture')} ({counted(done.rows, 'row')} in all)"
