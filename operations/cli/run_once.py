"""Work that a command does itself before it exits, with its progress and its outcome."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext

from forebay import exact_json
from forebay.database import Store
from forebay.errors import ConfigError
from forebay.secrets import scrub
from operations.cli import output
from operations.conditions import older_text
from operations.config import Config
from operations.reprocess_wording import Wording
from operations.runtime.tuning import tune_for_batches
from operations.services import dead_letters, destinations, processing, reprocessing
from operations.services.dead_letters import DeadLetter
from operations.services.processing import Delivering, Processing
from operations.services.pulls import running
from operations.services.pulls.held import to_read_again
from operations.services.pulls.outcome import OLDER, outcome_of
from operations.services.reprocessing import ReprocessRequest
from operations.services.store.renames import follow_renames
from operations.wording import counted, outcomes
from processors.jobs.stats import RunStats

_SHOWN_CHANGES = 200
_SHOWN_FIELDS = 20
_TO_LOOK_AT = {
    "held back",
    "discarded",
    "not produced",
    "with columns kept",
    "pruned",
    "not rebuilt",
}


def process_once(config: Config, store: Store, names: Collection[str]) -> int:
    """Returns the exit code. What cannot run or be opened waits, and the rest goes on."""
    to = list(processing.destinations_of(config, names) if names else config.plan.destinations)
    code = 0
    for name in sorted(to):
        try:
            destinations.check_opens(config, name)
        except ConfigError as error:
            output.say(f"{name} waits. {scrub(str(error))}", "red")
            to.remove(name)
            code = 2
    follow_renames(config, store)
    with _delivering(config, store, to):
        pulls = [] if names else list(config.plan.pulls)
        with closing(Processing(config, store, names)) as processors:
            reading = processors.following(output.progress)
            succeeded, ran = [], []
            for run in running.pull_due(config, store, reading) if pulls else ():
                succeeded.append(_report_read(run))
                ran += [] if run.error else [run.pull]
            succeeded.append(_finish(processors))
        sources = {config.plan.processor(name).source for name in names}
        pulls += [name for name, one in config.plan.pulls.items() if one.source in sources]
        ran += running.with_deletes_due(config, store, pulls)
        succeeded.append(_settle_deletes(config, store, pulls, names))
        succeeded += [_report_outcome(config, store, name) for name in dict.fromkeys(ran)]
    return code or int(not all(succeeded))


def pull(config: Config, store: Store, name: str, **options: bool) -> int:
    """Returns the exit code. The pages of a run that fails are processed all the same."""
    to = processing.destinations_of(config, running.takers_of(config, name))
    with _delivering(config, store, to):
        succeeded = _pull(config, store, name, (), **options)
        succeeded &= _report_outcome(config, store, name)
        for other in to_read_again(config, store, name) if succeeded else ():
            output.say(f"pull {other}: no other list has the ids that it lost, so it reads again")
            succeeded &= _pull(config, store, other, full=True)
            succeeded &= _report_outcome(config, store, other)
    return int(not succeeded)


def _pull(
    config: Config,
    store: Store,
    name: str,
    named: Collection[str] = (),
    *,
    again: bool = False,
    **options: bool,
) -> bool:
    """A list that is read `again` mostly has nothing new, and then nothing is said of it."""
    takers = running.takers_of(config, name, named)
    with closing(Processing(config, store, takers)) if takers else nullcontext() as processors:
        # A feed that starts with its newest events is processed from its other end.
        follows = processors and not running.comes_newest_first(config, name)
        reading = (
            processors.following(output.progress) if processors and follows else output.progress
        )
        run = running.pull(config, store, name, reading, **options)
        read = (again and not run.error) or _report_read(run)
        processed = not processors or _finish(processors, has_work=bool(run.items), quiet=again)
    return _settle_deletes(config, store, [name], named) and read and processed


def send_deletes(config: Config, store: Store, names: list[str], table: str | None) -> None:
    """Those that `forget` has queued for these processors, and for this table."""
    to = {*processing.destinations_of(config, names), *filter(None, [table])}
    with _delivering(config, store, to):
        if names:
            with closing(Processing(config, store, names)) as processors:
                _finish(processors)


def preview_pull(config: Config, store: Store, name: str, *, full: bool) -> int:
    found = running.preview(config, store, name, full=full)
    for processor, results in found.items():
        output.say(f"{processor}: {counted(len(results), 'record')} in the first page", "bold")
        for result in results:
            for one in result.outputs:
                data = "delete" if one.deleted else scrub(exact_json.dumps(one.data))
                output.say(f"  {one.id}: {data}")
            if not result.outputs:
                said = f"  #{result.position + 1}: {result.error or result.outcome}"
                output.say(said, "red" if result.error else "dim")
    output.say("This was a dry run: nothing has changed.")
    return int(any(result.error for results in found.values() for result in results))


def _finish(processors: Processing, *, has_work: bool = False, quiet: bool = False) -> bool:
    succeeded = True
    for run in processors.finish(output.progress):
        if run.error:
            output.say_error(run.error)
            succeeded = False
        elif quiet and not run.stats.captures:
            continue
        elif run.skipped:
            output.say(f"{run.processor}: manual, so it runs only if named", "dim")
        elif has_work and not run.stats.captures:
            output.say(f"{run.processor}: no pages are left, as when a running service takes them")
        else:
            output.say(f"{run.processor}: {_summary(run.stats)}")
    return succeeded


def _report_read(run: running.PullRun) -> bool:
    output.say(f"pull {run.pull}: {counted(run.items, 'item')} in {counted(run.pages, 'page')}")
    if run.error:
        output.say_error(f"  {run.error}")
    return not run.error


def _settle_deletes(config: Config, store: Store, pulls: list[str], named: Collection[str]) -> bool:
    """False if that fails, or a list that is read again does."""
    succeeded = True
    for run in running.settle_deletes(config, store, pulls):
        if run.unfinished:
            output.say(f"pull {run.pull}: some ids seem to be missing, so it reads again")
            succeeded &= _pull(config, store, run.pull, named, again=True)
            continue
        if run.error:
            output.say_error(run.error)
            succeeded = False
        takers = running.takers_of(config, run.pull, named)
        if takers and running.has_queued_deletes(store, run.pull):
            with closing(Processing(config, store, takers)) as processors:
                _finish(processors)
        if run.deletes_due:
            until = "until its pages are processed, or if one was erased, until its next run"
            output.say(f"pull {run.pull}: deletes wait {until}", "yellow")
    return succeeded


def _report_outcome(config: Config, store: Store, name: str) -> bool:
    """False if it holds deletes."""
    done = outcome_of(config, store, name)
    lines = [outcomes(counts) for counts in done.records.values()]
    if len(lines) > 1:
        lines = [f"{line} in {of}" for of, line in zip(done.records, lines, strict=True)]
    deletes = outcomes({"deleted": done.deleted, "held": done.held.get(name, (0, []))[0]})
    if said := ("; " if lines[1:] else ", ").join(filter(None, [*lines, deletes])):
        output.say(f"pull {name}: {said}")
    if any(counts[OLDER] for counts in done.records.values()):
        output.say(older_text(name), "yellow")
    if done.waiting:
        missing = f"{counted(done.waiting, 'id')} no longer listed"
        output.say(
            f"pull {name}: {missing}, to go once the other lists miss them too, and this one again"
        )
    for pull, (count, why) in done.held.items():
        output.say(
            f"pull {pull}: {counted(count, 'delete')} held. {' '.join(why)} See them with "
            f"`forebay pull {pull} --held`, and then use --confirm-deletes or --dismiss-deletes.",
            "red",
        )
    return not done.held


def preview(config: Config, store: Store, request: ReprocessRequest) -> None:
    found = reprocessing.preview(config, store, request, output.progress, diffs=_SHOWN_CHANGES)
    for change, differences in found.diffs:
        title = f"{change.place}: record {change.record_id} (capture {change.capture_id})"
        output.say(title, "bold")
        for field, before, after in differences:
            then = "stays" if before == after else f"→ {after or '(absent)'}"
            output.say(f"  {field}: {before or '(absent)'} {then}")
        if not differences:
            output.say("  No field differs, but it is sent.")
    if more := found.changed - len(found.diffs):
        output.say(f"… and {counted(more, 'more change')}.", "dim")
    output.say(request.scope, "dim")
    _report(request.processor, found.stats, found.fields, dry_run=True)
    for warning in found.warnings:
        output.say(warning, "yellow")
    output.say("This was a dry run: nothing has changed.")


def reprocess(config: Config, store: Store, request: ReprocessRequest) -> bool:
    """Returns False if a destination could not be given every record."""
    reprocessing.check(config, request)
    with _delivering(config, store, request.to or config.plan.processor(request.processor).to):
        stats = reprocessing.reprocess(config, store, request, output.progress)
        _report(request.processor, stats, {})
    return not any(counts["not rebuilt"] for counts in stats.places.values())


def retry(config: Config, store: Store, letters: list[DeadLetter], **options: bool) -> None:
    processors, to = dead_letters.needed_for(config, letters)
    with _delivering(config, store, to):
        counts = dead_letters.retry(config, store, letters, **options)
        output.say(f"{counted(len(letters), 'dead letter')}: {outcomes(counts) or 'nothing to do'}")
        if counts["held back"]:
            output.say(
                "Those held back stay dead: a newer record with their id has been sent. "
                "Send them with --resend, or discard them.",
                "yellow",
            )
        for run in processing.process_retries(config, store, processors):
            if run.stats.captures:
                _report(run.processor, run.stats, {})


@contextmanager
def _delivering(config: Config, store: Store, to: Collection[str]) -> Iterator[None]:
    """Delivers during the block and after it. A bad expression or missing secret stops it."""
    config.compile()
    for name in to:
        destinations.check_opens(config, name)
    tune_for_batches()
    with closing(Delivering(config, store, to)) as delivering:
        delivering.start()
        yield
        done = delivering.finish(output.progress)
    for run in done.destinations:
        if said := outcomes({"delivered": run.delivered, "waiting": run.waiting, "dead": run.dead}):
            state = "" if run.state == "active" else f" ({run.state})"
            output.say(f"{run.destination}: {said}{state}")
            if run.waiting and run.error:
                output.say_error(f"  {run.error}", "yellow")
    if done.dead_in_all:
        output.say(f"{counted(done.dead_in_all, 'dead letter')} in all. See `forebay dead`.", "red")


def _report(
    name: str, stats: RunStats, fields: Mapping[str, Counter[str]], *, dry_run: bool = False
) -> None:
    wording = Wording(resend="--resend", retract="--retract", dry_run=dry_run)
    output.say(f"{name}: {_totals(stats)}")
    for said in wording.of_records(stats.records):
        output.say(f"  {said}")
    for place, counts in stats.places.items():
        for said in wording.of_place(counts):
            output.say(f"  {place}: {said}", "yellow" if said.outcome in _TO_LOOK_AT else "")
        if differing := fields.get(place):
            most = [f"{path} ({count:,})" for path, count in differing.most_common(_SHOWN_FIELDS)]
            more = ", …" if len(differing) > _SHOWN_FIELDS else ""
            output.say(f"    fields that differ: {', '.join(most)}{more}")
    for error, count in stats.errors.items():
        output.say(f"  {count:,} × {error}", "red")


def _totals(stats: RunStats) -> str:
    return f"{counted(stats.captures, 'capture')}, {counted(stats.records.total(), 'record')}"


def _summary(stats: RunStats) -> str:
    return f"{_totals(stats)} ({outcomes(stats.outcomes())})" if stats.records else _totals(stats)
