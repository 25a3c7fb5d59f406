"""Runs stored captures through today's config, as a preview or for real."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from forebay.database import Store
from forebay.errors import ConfigError
from operations.action_log import recorded
from operations.config import Config
from operations.diffs import FieldChange, field_changes
from operations.services import Progress
from operations.services.validation import check_period
from operations.wording import counted
from processors.jobs.context import Options
from processors.jobs.reprocess import Selection
from processors.jobs.stats import Change, RunStats
from processors.worker import Worker


@dataclass(frozen=True)
class ReprocessRequest:
    """Selects the captures that meet every condition given. With none, it selects them all."""

    processor: str
    since: float | None = None
    until: float | None = None
    ids: tuple[str, ...] = ()  # of captures or of records
    failed: bool = False
    to: frozenset[str] = frozenset()  # if empty, every destination of the processor
    resend: bool = False
    retract: bool = False
    reset_versions: bool = False
    refetch: bool = False


@dataclass
class Preview:
    stats: RunStats = field(default_factory=RunStats)
    changed: int = 0
    diffs: list[tuple[Change, list[FieldChange]]] = field(default_factory=list)  # the first few
    # For each destination and the records table, how many outputs differ in each field.
    fields: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))


def check(config: Config, request: ReprocessRequest) -> None:
    """Refuses a request without reading the store. `preview` and `reprocess` call it too."""
    check_period(request.since, request.until)
    processor = config.plan.processor(request.processor)
    for name in sorted(request.to):
        config.plan.destination(name)
        if name not in processor.to:
            raise ConfigError(f"{request.processor} does not send to {name}. Add it to its `to`.")


def preview(
    config: Config, store: Store, request: ReprocessRequest, progress: Progress, *, diffs: int
) -> Preview:
    """Changes nothing. It counts every change, and keeps the first `diffs` of them."""
    found = Preview()

    def note(change: Change) -> None:
        differences = field_changes(change.before, change.after)
        if change.before and change.after:
            paths = (re.sub(r"\[\d+]", "[*]", path) for path, _, _ in differences)
            found.fields[change.place].update(dict.fromkeys(paths, 1))
        found.changed += 1
        if found.changed <= diffs:
            found.diffs.append((change, differences))

    found.stats = _run(config, store, request, progress, note)
    return found


def reprocess(
    config: Config, store: Store, request: ReprocessRequest, progress: Progress
) -> RunStats:
    """Queues what has changed. A running worker, or `processing.deliver_due`, delivers it."""
    check(config, request)
    with recorded("reprocess", request.processor) as entry:
        stats = _run(config, store, request, progress, None)
        flags = ("resend", "retract", "reset_versions", "refetch")
        chosen = (flag for flag in flags if getattr(request, flag))
        entry.detail = ", ".join([counted(stats.captures, "capture"), *chosen])
    return stats


def _run(
    config: Config,
    store: Store,
    request: ReprocessRequest,
    progress: Progress,
    on_change: Callable[[Change], None] | None,
) -> RunStats:
    """With `on_change` it is a dry run."""
    check(config, request)
    config.compile()
    name = request.processor
    selection = Selection(request.since, request.until, request.ids, request.failed)
    options = Options(
        request.resend, request.retract, request.reset_versions, request.to, on_change
    )
    with Worker(store, config.plan, [name], ()) as worker:
        work = worker.reprocessing(
            name, selection, options, dry_run=on_change is not None, refetch=request.refetch
        )
        with progress(name, work.total) as advance:
            return work.run(advance)
