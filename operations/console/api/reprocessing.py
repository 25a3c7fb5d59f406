"""Reprocessing: at once, or as a dry run that can then be applied."""

import secrets
from typing import Annotated

from msgspec import Meta, Struct, field
from starlette.exceptions import HTTPException

from forebay.errors import ForebayError
from operations.console.api.endpoints import Call, Given, When, time_in, unwatched
from operations.console.api.operating import Ids
from operations.services import reprocessing
from operations.services.reprocessing import ReprocessRequest
from processors.jobs.stats import RunStats

_SHOWN_CHANGES = 200
_MOST_PREVIEWS = 100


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
    changes: Annotated[
        list[Change], Meta(description=f"Up to {_SHOWN_CHANGES}, in a dry run.")
    ] = []
    warnings: Annotated[
        list[str], Meta(description="A dry run's, such as of a missing column.")
    ] = []
    preview: Annotated[str | None, Meta(description="A dry run's id, to apply it by.")] = None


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
    if not given.dry_run:
        return _counts(reprocessing.reprocess(call.config, call.store, request, unwatched))
    files = call.watcher.contents
    found = reprocessing.preview(call.config, call.store, request, unwatched, diffs=_SHOWN_CHANGES)
    answer = _counts(found.stats)
    answer.changes = [
        Change(one.place, one.record_id, one.capture_id, [FieldChange(*each) for each in fields])
        for one, fields in found.diffs
    ]
    answer.warnings, answer.preview = found.warnings, secrets.token_hex(16)
    call.previews[answer.preview] = found.request, files
    for old in list(call.previews)[:-_MOST_PREVIEWS]:
        call.previews.pop(old, None)
    return answer


def apply_preview(call: Call, id: str) -> Reprocessed:
    """Reprocess, once, exactly the captures that a dry run showed."""
    if not (kept := call.previews.pop(id, None)):
        raise HTTPException(404, "That preview has been applied, or has expired. Make another.")
    request, files = kept
    call.watcher.reload()
    if call.watcher.problem or call.watcher.contents != files:
        raise ForebayError("The config has changed since that preview. Make another.")
    return _counts(reprocessing.reprocess(call.config, call.store, request, unwatched))


def _counts(stats: RunStats) -> Reprocessed:
    places = {place: dict(counts) for place, counts in stats.places.items()}
    return Reprocessed(stats.captures, dict(stats.records), places, dict(stats.errors))
