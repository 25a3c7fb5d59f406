"""The commands that set a project up and try it."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from operations.cli.options import DEFAULT_CONFIG, ConfigFile, Since, SourceName, project

if TYPE_CHECKING:
    from capture.messages import Request
    from operations.config import Config

Payload = Annotated[
    Path,
    typer.Argument(
        metavar="FILE",
        exists=True,
        dir_okay=False,
        allow_dash=True,
        help="The body, or - for standard input.",
    ),
]
Headers = Annotated[
    list[str] | None, typer.Option("--header", "-H", metavar="'NAME: VALUE'", help="Add a header.")
]
Query = Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Add to the query.")]
OtherSecret = Annotated[
    str | None, typer.Option(help="Sign with this in place of the source's secret.")
]
Unsigned = Annotated[
    bool, typer.Option("--unsigned", help="Add no credentials beyond the headers and query given.")
]


def init(folder: Annotated[Path, typer.Argument(help="Where to write it.")] = Path()) -> None:
    """Write a working project with a fresh secret."""
    from operations.starter import write_project

    print(f"Wrote {', '.join(write_project(folder))}.\n")
    if folder != Path():
        print(f"  cd {folder}")
    print("  forebay up                    # leave it running, and in another terminal:")
    print("  forebay send hr people.json\n  forebay records people")


def check(config_file: ConfigFile = DEFAULT_CONFIG) -> None:
    """Validate the config, its secrets, its connections and its pools."""
    from operations import checks
    from operations.cli import output
    from operations.config import load

    config = load(config_file)
    config.compile()
    findings = list(checks.check(config))
    for finding in findings:
        verdict, style = ("ok", "") if finding.ok else ("FAILED", "red")
        output.say(f"{verdict:7}{finding.subject}: {finding.detail}", style)
    raise typer.Exit(0 if all(finding.ok for finding in findings) else 1)


def send(
    name: SourceName,
    file: Payload,
    header: Headers = None,
    query: Query = None,
    secret: OtherSecret = None,
    unsigned: Unsigned = False,
    url: Annotated[
        str | None, typer.Option(help="Post to this URL, not to this host's receiver.")
    ] = None,
    wait: Annotated[
        float, typer.Option(help="Seconds to wait for a receiver that is starting.")
    ] = 5,
    config_file: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Sign a payload as the source's sender would, and post it."""
    from operations import sending
    from operations.config import load
    from operations.wording import printable

    config = load(config_file)
    request = _request(config, name, file, header, query, secret, unsigned, url)
    reply = sending.post(config, name, request, remote=bool(url), wait=wait)
    print(reply.status, printable(reply.body.decode(errors="replace"), lines=True))
    if reply.status >= 300:
        hint = "It is a draft." if config.plan.sources[name].draft else "See `forebay rejected`."
        print(f"The receiver did not take it. {hint}", file=sys.stderr)
        raise typer.Exit(1)


def test(
    name: SourceName,
    file: Payload,
    header: Headers = None,
    query: Query = None,
    secret: OtherSecret = None,
    unsigned: Unsigned = False,
    fetched: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="JSON that stands in for the reply to a fetch."),
    ] = None,
    config_file: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Show what would become of a payload, storing and sending nothing."""
    from operations.cli import reports
    from operations.config import load
    from operations.trial import try_request
    from processors.decoding import decode_file

    config = load(config_file)
    config.compile()
    request = _request(config, name, file, header, query, secret, unsigned, None)
    reply = decode_file(fetched, "json").documents[0] if fetched else None
    trial = try_request(config.plan, name, request, reply)
    reports.print_trial(trial)
    raise typer.Exit(0 if trial.passed else 1)


def schema(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE...]", exists=True, dir_okay=False, help="Sample bodies."),
    ] = None,
    source: Annotated[
        str | None,
        typer.Option(help="Read as this source does; without files, its last 1,000 captures."),
    ] = None,
    records: Annotated[str | None, typer.Option(help="Selects the records in each body.")] = None,
    since: Since = None,
    config_file: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Infer a JSON Schema for records from sample files or stored captures."""
    from capture.sources import SOURCE_TYPES
    from operations import samples
    from operations.cli import output
    from operations.config import load

    if files:
        sender = (
            load(config_file).plan.source(source) if source else SOURCE_TYPES["open"](type="open")
        )
        output.as_json(samples.schema_of(sender, records, map(samples.from_file, files)))
    elif source:
        with project(config_file) as (config, store):
            captures = samples.from_store(store, source, since)
            output.as_json(
                samples.schema_of(config.plan.source(source), records, captures, skip=True)
            )
    else:
        raise typer.BadParameter("Give sample files, or --source to use its stored captures.")


def _request(
    config: "Config",
    name: str,
    file: Path,
    header: list[str] | None,
    query: list[str] | None,
    secret: str | None,
    unsigned: bool,
    url: str | None,
) -> "Request":
    from operations import sending

    source = config.plan.source(name)
    body = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
    try:
        headers, parameters = sending.parse_headers(header or []), sending.parse_query(query or [])
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    request = sending.compose(url or sending.endpoint(config, name), body, headers, parameters)
    return request if unsigned else sending.sign(source, request, secret)
