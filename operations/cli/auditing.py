"""The command that checks that everything is accounted for."""

import typer

from operations.cli.options import DEFAULT_CONFIG, AsJson, ConfigFile, project
from operations.wording import outcomes


def audit(as_json: AsJson = False, config_file: ConfigFile = DEFAULT_CONFIG) -> None:
    """Check that every capture, record and delivery is accounted for. Exits 1 if not."""
    from operations.cli import output
    from operations.services import maintenance

    with project(config_file) as (config, store):
        found = maintenance.audit(config, store)
    if as_json:
        output.as_json(found)
        raise typer.Exit(0 if found["balanced"] else 1)
    rows = []
    for book in ("captures", "jobs", "records", "deliveries"):
        parts = outcomes(found[book])
        rows.append({"book": book, "total": sum(found[book].values()), "of which": parts})
    output.table(rows)
    if found["spooled"]:
        output.say(f"\n{found['spooled']:,} more in this host's spool.", "yellow")
    for fault in found["faults"]:
        output.table(fault["first"], f"{fault['fault'].capitalize()} ({fault['count']:,} in all)")
    if not found["balanced"]:
        output.say("\nThe books do not balance. `forebay show ID` traces a capture.", "red")
        raise typer.Exit(1)
    output.say("\nThe books balance.", "green")
