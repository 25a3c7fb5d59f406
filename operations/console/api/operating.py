"""An operator's actions, which are on data."""

from typing import Annotated

from msgspec import Meta, Struct, field

from forebay.errors import ForebayError
from operations.console.api.endpoints import Call, Document, Given, Text, When, time_in, unwatched
from operations.services import (
    dead_letters,
    destinations,
    processing,
    reprocessing,
    sources,
    verification,
)
from operations.services.listings import Window
from operations.services.reprocessing import ReprocessRequest
from operations.services.sources import Recheck

_SHOWN_CHANGES = 200

Ids = Annotated[list[Text], Meta(min_length=1)]


class Letters(Given):
    ids: Ids


class Retry(Letters):
    resend: bool = False


class Reprocess(Given):
    since: When | None = None
    until: When | None = None
    ids: Ids | None = None
    failed: bool = False
    every: bool = field(default=False, name="all")
    to: Ids | None = None
    dry_run: bool = False
    resend: bool = False
    retract: bool = False
    reset_versions: bool = False
    refetch: bool = False


class Verify(Given):
    repair: bool = False
    force: bool = False


class Retried(Struct):
    outcomes: dict[str, int]


class Discarded(Struct):
    discarded: int


class Requested(Struct):
    worker_running: Annotated[bool, Meta(description="If not, the run waits for one.")]


class Pause(Struct):
    paused: bool


class FieldChange(Struct):
    field: str
    before: str | None
    after: str | None


class Change(Struct):
    place: str
    record: str | None
    capture: str
    fields: list[FieldChange]


class Reprocessed(Struct):
    captures: int
    records: Annotated[dict[str, int], Meta(description="By outcome.")]
    places: Annotated[dict[str, dict[str, int]], Meta(description="By destination and outcome.")]
    errors: dict[str, int]
    changes: Annotated[list[Change], Meta(description=f"Up to {_SHOWN_CHANGES}, in a dry run.")]
    warnings: Annotated[list[str], Meta(description="A dry run's, such as of a missing column.")]


def retry(call: Call, given: Retry) -> Retried:
    """Queue these dead letters again."""
    letters = dead_letters.choose(call.config, call.store, given.ids, Window())
    return Retried(dict(dead_letters.retry(call.config, call.store, letters, resend=given.resend)))


def discard(call: Call, given: Letters) -> Discarded:
    """Give these dead letters up."""
    letters = dead_letters.choose(call.config, call.store, given.ids, Window())
    return Discarded(dead_letters.discard(call.store, letters))


def run(call: Call, name: str) -> Requested:
    """Have a processor run now, whatever its schedule."""
    return Requested(processing.run_now(call.config, call.store, name))


def reprocess(call: Call, name: str, given: Reprocess) -> Reprocessed:
    """Run stored captures through today's config, and queue what has changed."""
    if not (given.since or given.until or given.ids or given.failed or given.every):
        raise ForebayError("Choose captures with `since`, `until`, `ids`, `failed` or `all`.")
    call.watcher.reload()  # the caller may have written the file a moment ago
    if problem := call.watcher.problem:
        raise ForebayError(f"Mend the config first, or its older form would be used. {problem}")
    request = ReprocessRequest(
        name,
        since=time_in(given.since),
        until=time_in(given.until),
        ids=tuple(given.ids or ()),
        failed=given.failed,
        to=frozenset(given.to or ()),
        resend=given.resend,
        retract=given.retract,
        reset_versions=given.reset_versions,
        refetch=given.refetch,
    )
    work = call.config, call.store, request, unwatched
    if given.dry_run:
        preview = reprocessing.preview(*work, diffs=_SHOWN_CHANGES)
        stats, diffs, warnings = preview.stats, preview.diffs, preview.warnings
    else:
        stats, diffs, warnings = reprocessing.reprocess(*work), [], []
    changes = [
        Change(one.place, one.record_id, one.capture_id, [FieldChange(*each) for each in fields])
        for one, fields in diffs
    ]
    places = {place: dict(counts) for place, counts in stats.places.items()}
    return Reprocessed(
        stats.captures, dict(stats.records), places, dict(stats.errors), changes, warnings
    )


def recheck(call: Call, name: str) -> Recheck:
    """Admit the rejected requests that a corrected secret verifies."""
    call.watcher.reload()
    return sources.recheck(call.config, call.store, name, unwatched)


def pause(call: Call, name: str) -> Pause:
    """Hold a destination's deliveries, on every host."""
    destinations.set_paused(call.config, call.store, name, True)
    return Pause(True)


def resume(call: Call, name: str) -> Pause:
    """Let a paused destination's deliveries go."""
    destinations.set_paused(call.config, call.store, name, False)
    return Pause(False)


def verify(call: Call, name: str, given: Verify) -> Document:
    """Compare a table with what it should hold, as `forebay verify --json` does."""
    done = verification.verify(
        call.config, call.store, name, unwatched, repair=given.repair, force=given.force
    )
    return done.as_json()
