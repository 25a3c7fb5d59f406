"""Work that a command does itself before it exits, with its progress and its outcome."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from forebay.database import Store
from forebay.errors import ConfigError
from operations.cli import output
from operations.config import Config
from operations.diffs import field_changes
from operations.services.status import status
from operations.wording import counted
from processors import dead_letters
from processors.jobs.context import Options
from processors.jobs.reprocess import Selection
from processors.jobs.stats import Change, RunStats
from processors.worker import Worker

_SHOWN_CHANGES = 200
_SHOWN_FIELDS = 20


def process_once(config: Config, store: Store, names: Collection[str]) -> bool:
    """False if a processor could not run. The others have."""
    config.compile()
    plan = config.plan
    to = {name for processor in names for name in plan.processor(processor).to}
    ran = True
    with Worker(
        store, plan, names or plan.processors, to if names else plan.destinations
    ) as worker:
        worker.register()
        for name, runner in worker.runners.items():
            try:
                if names or not runner.schedule.manual:
                    before = status(config, store)
                    total = before["sources"][runner.pipeline.settings.source]["waiting"]
                    with output.progress(
                        name, total + before["processors"][name]["waiting"]
                    ) as step:
                        worker.process_now(name, step)
                    output.say(f"{name}: {_summary(runner.stats)}")
                else:
                    worker.process_now(name, new=False)  # its retries, which keep to no schedule
                    output.say(f"{name}: manual, so it runs only if named", "dim")
            except ConfigError as error:
                output.say(str(error), "red")
                ran = False
        deliver(config, worker)
    return ran


def deliver(config: Config, worker: Worker) -> None:
    before = status(config, worker.store)["destinations"]
    with output.progress(
        "delivering", sum(before[name]["waiting"] for name in worker.dispatchers)
    ) as step:
        worker.deliver_due(step)
    after = status(config, worker.store)
    for name in worker.dispatchers:
        now = after["destinations"][name]
        counts = {
            "delivered": now["delivered"] - before[name]["delivered"],
            "waiting": now["waiting"],
        }
        counts["dead"] = max(0, now["dead"] - before[name]["dead"])
        if any(counts.values()):
            state = "" if now["state"] == "active" else f" ({now['state']})"
            output.say(f"{name}: {_counts(counts)}{state}")
            if now["waiting"] and now["error"]:
                output.say(f"  {now['error']}", "yellow")
    if after["dead"]:
        output.say(f"{counted(after['dead'], 'dead letter')} in all. See `forebay dead`.", "red")


def reprocess(
    config: Config,
    store: Store,
    name: str,
    selection: Selection,
    options: Options,
    *,
    dry_run: bool,
    refetch: bool,
) -> None:
    changes = 0
    fields: dict[str, Counter[str]] = defaultdict(Counter)

    def show(change: Change) -> None:
        nonlocal changes
        differences = field_changes(change.before, change.after)
        if change.before and change.after:
            paths = (re.sub(r"\[\d+]", "[*]", field) for field, _, _ in differences)
            fields[change.place].update(dict.fromkeys(paths, 1))
        if (changes := changes + 1) <= _SHOWN_CHANGES:
            output.say(
                f"{change.place}: record {change.record_id} (capture {change.capture_id})", "bold"
            )
            for field, before, after in differences:
                output.say(f"  {field}: {before or '(absent)'} → {after or '(absent)'}")

    config.compile()
    to = options.to or config.plan.processor(name).to
    with Worker(store, config.plan, [name], () if dry_run else to) as worker:
        options = replace(options, on_change=show if dry_run else None)
        work = worker.reprocessing(name, selection, options, dry_run=dry_run, refetch=refetch)
        with output.progress(name, work.total) as step:
            stats = work.run(step)
        if changes > _SHOWN_CHANGES:
            output.say(f"… and {counted(changes - _SHOWN_CHANGES, 'more change')}.", "dim")
        _report(name, stats, fields)
        if dry_run:
            output.say("This was a dry run: nothing has changed.")
        else:
            deliver(config, worker)


def retry(config: Config, store: Store, letters: list[dict[str, Any]], *, resend: bool) -> None:
    config.compile()
    plan = config.plan
    names = {letter["processor"] for letter in letters} & plan.processors.keys()
    to = {letter["destination"] for letter in letters} & plan.destinations.keys()
    for letter in letters:
        if not letter["destination"] and letter["processor"] in names:
            to.update(plan.processors[letter["processor"]].to)
    with Worker(store, plan, names, to) as worker:
        worker.register()
        counts = dead_letters.retry(
            store, plan, [letter["id"] for letter in letters], resend=resend
        )
        output.say(f"{counted(len(letters), 'dead letter')}: {_counts(counts) or 'nothing to do'}")
        if counts["held back"]:
            output.say(
                "Those held back stay dead: a newer record with their id has been sent. "
                "Send them with --resend, or discard them.",
                "yellow",
            )
        for name, runner in worker.runners.items():
            worker.process_now(name, new=False)
            if runner.stats.captures:
                _report(name, runner.stats, {})
        deliver(config, worker)


def _report(name: str, stats: RunStats, fields: Mapping[str, Counter[str]]) -> None:
    output.say(f"{name}: {_summary(stats)}")
    for place, counts in stats.places.items():
        if counts.total():
            output.say(f"  {place}: {_counts(counts)}")
        if differing := fields.get(place):
            most = [f"{path} ({count:,})" for path, count in differing.most_common(_SHOWN_FIELDS)]
            more = ", …" if len(differing) > _SHOWN_FIELDS else ""
            output.say(f"    fields that differ: {', '.join(most)}{more}")
    for error, count in stats.errors.items():
        output.say(f"  {count:,} × {error}", "red")
    hints = {
        "held back": "Held back: a newer record with the id was sent. --resend sends them.",
        "not produced": "Rows that are no longer produced stay. --retract deletes them.",
    }
    for outcome, hint in hints.items():
        if any(counts[outcome] for counts in stats.places.values()):
            output.say(hint, "yellow")


def _summary(stats: RunStats) -> str:
    summary = f"{counted(stats.captures, 'capture')}, {counted(stats.records.total(), 'record')}"
    return f"{summary} ({_counts(stats.records)})" if stats.records else summary


def _counts(counts: Mapping[str, Any]) -> str:
    return ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items() if count)
