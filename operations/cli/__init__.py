"""The `forebay` command. Each command imports what it needs as it runs, so that help is instant."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from forebay.errors import ConfigError, ForebayError, StoreError
from operations.cli import looking, mending, serving, trying

app = typer.Typer(
    name="forebay",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit codes: 0 done, 1 it failed, 2 wrong usage or config, 3 the store is out of reach.",
)
for panel, commands in {
    "Set up": (trying.init, trying.check, trying.test, trying.schema, trying.send),
    "Run": (serving.up, serving.receive, serving.process),
    "Look": (looking.status, looking.captures, looking.rejected, looking.show, looking.records),
    "Mend": (mending.reprocess, mending.recheck, mending.pause, mending.resume, mending.retire),
}.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.add_typer(mending.dead, name="dead", rich_help_panel="Mend")


@app.callback(invoke_without_command=True)
def forebay(
    config: Annotated[
        Path | None, typer.Option("--config", "-c", help="The config file, for any command.")
    ] = None,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """A webhook pipeline: store each request, answer in time, then transform and route."""
    if version:
        from importlib import metadata

        print(f"forebay {metadata.version('forebay')}")
        raise typer.Exit
    if config:
        os.environ["FOREBAY_CONFIG"] = str(config)


def main() -> None:
    try:
        app(prog_name="forebay")
    except (ForebayError, OSError) as error:
        from forebay.secrets import scrub
        from operations.wording import printable

        print(printable(scrub(str(error)), lines=True), file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError) else 3 if isinstance(error, StoreError) else 1)
