"""Reprocessing: a dry run and its diff first, and then the same selection for real."""

import secrets
import time
from dataclasses import dataclass, field, replace
from functools import partial

from starlette.responses import Response

from forebay.database import Store
from forebay.errors import ForebayError
from operations.config import Config
from operations.config.editing import Edit
from operations.console.context import Visit
from operations.console.tasks import Task
from operations.diffs import field_changes
from processors.jobs.context import Options
from processors.jobs.reprocess import Selection
from processors.jobs.stats import Change, RunStats
from processors.worker import Worker

_SHOWN_CHANGES = 100


@dataclass
class _Round:
    config: Config
    revision: str
    store: Store
    name: str
    selection: Selection
    options: Options
    applied: bool = False
    changed: int = 0
    changes: list[Change] = field(default_factory=list)
    task: Task[RunStats] = field(init=False)

    def run(self, task: Task[RunStats], *, dry_run: bool) -> RunStats:
        """It only queues: the running processors deliver."""
        options = replace(self.options, on_change=self._note if dry_run else None)
        with Worker(self.store, self.config.plan, [self.name], ()) as worker:
            work = worker.reprocessing(self.name, self.selection, options, dry_run=dry_run)
            task.total = work.total
            return work.run(task.advance)

    def _note(self, change: Change) -> None:
        self.changed += 1
        if self.changed <= _SHOWN_CHANGES:
            self.changes.append(change)


def choose(visit: Visit, name: str) -> Response:
    if visit.posted:
        visit.console.watcher.reload()  # the person may have saved the file a moment ago
    config, store = visit.config, visit.store
    settings = config.plan.processor(name)
    if not visit.posted:
        return visit.page("reprocess", name=name)
    try:
        since, until = visit.moment("since"), visit.moment("until")
        if problem := visit.console.watcher.problem:
            raise ForebayError(f"Mend the config first, or its older form would be used. {problem}")
    except ForebayError as error:
        return visit.page("reprocess", 400, name=name, error=str(error))
    ids = tuple(filter(None, map(str.strip, visit.get("ids").splitlines())))
    # What arrives after the diff is no part of what the person agrees to.
    selection = Selection(since, until or time.time(), ids, bool(visit.get("failed")))
    to = frozenset(settings.to).intersection(visit.all("to"))
    options = Options(bool(visit.get("resend")), bool(visit.get("retract")), to)
    round = _Round(config, Edit(config.file).revision, store, name, selection, options)
    page = f"/reprocessing/{(id := secrets.token_hex(8))}"
    round.task = visit.start(f"Comparing {name}", partial(round.run, dry_run=True), page)
    visit.keep(f"round {id}", round)
    return visit.go(page)


def outcome(visit: Visit, id: str) -> Response:
    round: _Round = visit.recall(f"round {id}")
    return visit.progress(round.task) or visit.page(
        "diff",
        id=id,
        round=round,
        stats=round.task.result,
        diffs=[(one, field_changes(one.before, one.after)) for one in round.changes],
    )


def apply(visit: Visit, id: str) -> Response:
    round: _Round = visit.recall(f"round {id}")
    page = f"/reprocessing/{id}"
    with visit.console.lock:  # a second click must not start a second run
        if round.task.result and not round.applied:
            visit.console.watcher.step()
            if (
                visit.config is not round.config
                or Edit(round.config.file).revision != round.revision
            ):
                again = "The config has been reloaded since that diff, so nothing was reprocessed."
                return visit.go(f"/processors/{round.name}/reprocess", again, "warn")
            round.applied = True
            title = f"Reprocessing {round.name}"
            round.task = visit.start(title, partial(round.run, dry_run=False), page)
    return visit.go(page)
