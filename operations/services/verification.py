"""Verifies a SQL destination's table, on request or on its schedule, and repairs it."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from sqlalchemy import select

from forebay.database import Store
from forebay.errors import ConfigError, StoreError, cause
from forebay.private import HIDDEN
from forebay.secrets import scrub
from operations.action_log import Outcome, recorded
from operations.advice import advice
from operations.config import Config
from operations.field_names import FieldNames
from operations.maintenance import restoring, verifications
from operations.payloads import look, reasons_only, require_look
from operations.services import Progress
from operations.services.against_source import AgainstSource, against_source
from operations.services.processing import deliver_due
from operations.wording import counted, verdict
from processors.destinations.sql import SqlDestination, as_table
from processors.jobs.schedules import Schedule
from processors.tables import DEAD_DELIVERY, DeliveryState, deliveries
from processors.verification.comparison import REFUSED
from processors.verification.reader import UnreadableError
from processors.verification.report import Mismatch, Report
from processors.verification.verifier import Verifier, sql_destination

log = logging.getLogger(__name__)

MISMATCH_COLUMNS = ("key", "problem", "column", "expected", "found")

_EXPORTED_AT_ONCE = 2000
_RENEW_SECONDS = 60
_MAY_BE_AHEAD = (
    "The store was restored, so the table may be the newer of the two, and a repair would undo "
    "that. Have senders replay what came after the backup. To make the table match the store as "
    "it is, run `forebay verify {} --repair --force`."
)

_NEVER_INSERTS = (
    'With mode = "update", the missing rows must be added by their owner. '
    "{} then mends them, and any others."
)

_REFUSES = (
    "For a value that the table refuses, change the column, or mend the map and reprocess. "
    "{} then mends the rows that are left."
)

_REFUSED_BEFORE = (
    "The table has refused a write to some of these rows, and may do so again: {} "
    "Change the table, or mend the map and reprocess. {} then mends the rows that are left."
)


@dataclass(frozen=True)
class Verification:
    report: Report  # of the table as it is now
    before_repair: Report | None = None
    obstacle: str | None = None  # what keeps rows from being mended
    source: AgainstSource = field(default_factory=AgainstSource)

    def as_json(self) -> dict[str, Any]:
        before = self.before_repair and self.before_repair.as_json()
        more = {"held": self.source.held, "compared_at": self.source.compared_at}
        return self.report.as_json() | {"before_repair": before, "obstacle": self.obstacle, **more}


def settings_of(config: Config, name: str) -> SqlDestination:
    return sql_destination(config.plan, name)


def verify(
    config: Config,
    store: Store,
    name: str,
    progress: Progress,
    *,
    repair: bool = False,
    force: bool = False,
) -> Verification:
    """A repair delivers what it queues, and then verifies again to see what is left."""
    settings_of(config, name)
    forced = "forced" if repair and force else ""
    with recorded("repair" if repair else "verify", name, forced) as entry:
        done = _verify(config, store, name, progress, repair=repair, force=force)
        entry.detail = ", ".join(filter(None, [forced, _tally(done)]))
        entry.outcome = _outcome_of_repair(done) if repair else Outcome.DONE
    for report in filter(None, (done.report, done.before_repair)):
        report.examples = _as_shown(name, report.examples)
        if (report.fields_without_column or report.kept_fields) and not look("wrong rows", name):
            names = FieldNames(config.plan)
            report.fields_without_column = list(map(names.shown, report.fields_without_column))
            report.kept_fields = list(map(names.shown, report.kept_fields))
    source = against_source(config, store, name)
    return replace(done, obstacle=reasons_only(done.obstacle), source=source)


def wrong_rows(
    config: Config, store: Store, name: str, progress: Progress, *, after: str, limit: int
) -> list[list[Mismatch]]:
    """Those after this key. Each call reads the table, since Forebay keeps no list of them."""
    with progress(name, None) as advance:
        rows = Verifier(store, config.plan, name).wrong_rows(after, limit, advance)
    return [_as_shown(name, row) for row in rows]


def export_wrong_rows(config: Config, store: Store, name: str) -> Iterator[dict[str, Any]]:
    """A line for each thing that is wrong with each row, read as the caller iterates."""
    verifier = Verifier(store, config.plan, name)
    require_look("wrong rows", name)

    def lines(after: str) -> Iterator[dict[str, Any]]:
        while rows := verifier.wrong_rows(after, _EXPORTED_AT_ONCE, lambda count: None):
            yield from (asdict(mismatch) for row in rows for mismatch in row)
            after = rows[-1][0].key

    return lines("")


def _as_shown(name: str, mismatches: list[Mismatch]) -> list[Mismatch]:
    if not mismatches or look("wrong rows", name):
        return mismatches
    return [
        replace(one, expected=one.expected and HIDDEN, found=one.found and HIDDEN)
        for one in mismatches
    ]


def _tally(done: Verification) -> str:
    found = counted((done.before_repair or done.report).wrong, "wrong row")
    return f"{found}, {done.report.wrong:,} left" if done.before_repair else found


def _outcome_of_repair(done: Verification) -> Outcome:
    left = done.report
    if not done.before_repair:  # none was made
        return Outcome.REFUSED if left.wrong else Outcome.NO_EFFECT
    if left.wrong > left.repairs_waiting:
        return Outcome.FAILED
    return Outcome.REQUESTED if left.repairs_waiting else Outcome.DONE


def _verify(
    config: Config, store: Store, name: str, progress: Progress, *, repair: bool, force: bool
) -> Verification:
    verifier = Verifier(store, config.plan, name)
    if repair and force:
        restoring.trust_store(store, verifier.target)
    ahead = restoring.may_be_ahead(store, verifier.target)
    repair = repair and not ahead

    def check(label: str, *, repair: bool) -> Report:
        try:
            with progress(label, verifier.count_keys()) as advance:
                return verifier.run(advance, repair=repair, restored=ahead)
        except (UnreadableError, ConfigError) as error:
            verifications.record_result(store, name, verifier.target, scrub(str(error)))
            raise

    earlier = verifier.count_waiting_repairs()
    found = check("verifying", repair=repair)
    _count_waiting(found, earlier)
    verifications.record_result(store, name, verifier.target, found)
    if ahead and found.wrong:
        return Verification(found, obstacle=_MAY_BE_AHEAD.format(name))
    if ahead and not (found.skipped or found.unaccounted):
        restoring.note_in_step(store, verifier.target)
    if not (repair and found.wrong):
        return Verification(found, obstacle=_foresee(config, store, name, found))
    runs = deliver_due(config, store, [name], progress).destinations
    waiting = verifier.count_waiting_repairs()  # first, since the check skips their rows
    left = check("verifying again", repair=False)
    _count_waiting(left, waiting)
    verifications.record_result(store, name, verifier.target, left)
    obstacle = None
    if left.repairs_waiting:
        state, error = (runs[0].state, runs[0].error) if runs else ("inactive", None)
        held = f"the destination is {state}" if state in ("paused", "inactive") else error
        obstacle = f"Repairs wait: {held.rstrip('.')}." if held else "Repairs wait for a retry."
    elif left.wrong:
        letters = advice("`forebay dead`", console="Dead letters")
        obstacle = f"{letters} shows what the table refused. Or something else writes it too."
    return Verification(left, found, obstacle)


def _foresee(config: Config, store: Store, name: str, found: Report) -> str | None:
    """What a repair alone would not mend."""
    repair = advice(f"`forebay verify {name} --repair`", console="“Repair”")
    if settings_of(config, name).mode == "update" and found.missing:
        return _NEVER_INSERTS.format(repair)
    if any(example.expected == REFUSED for example in found.examples):
        return _REFUSES.format(repair)
    if error := _last_refusal(store, name, found):
        return _REFUSED_BEFORE.format(f"{cause(error).rstrip('.')}.", repair)
    return None


def _last_refusal(store: Store, name: str, found: Report) -> str | None:
    """Only a write shows what a constraint or a trigger refuses, so this looks for a dead one.

    The keys of wrong rows are known only for the examples. Beyond those, any dead letter counts.
    """
    if not (keys := {example.key for example in found.examples}):
        return None
    states = (DeliveryState.DEAD, DeliveryState.DISCARDED)
    meant = deliveries.c.key.in_(keys) & deliveries.c.state.in_(states)
    if found.wrong > len(keys):
        meant |= DEAD_DELIVERY
    failed = select(deliveries.c.error).filter_by(destination=name).where(meant)
    failed = failed.where(deliveries.c.error.is_not(None)).order_by(deliveries.c.seq.desc())
    with store.read(within=300) as transaction:
        return transaction.run(failed.limit(1)).scalar()


def _count_waiting(report: Report, repairs: int) -> None:
    report.repairs_waiting = min(repairs, report.skipped)
    report.skipped -= report.repairs_waiting


def verify_due(config: Config, store: Store) -> None:
    """Makes the scheduled runs that are due, and that no other host is making."""
    for name, destination in config.plan.destinations.items():
        if (settings := as_table(destination)) and settings.active:
            schedule = Schedule(name, settings)
            if not schedule.manual and (start := verifications.claim_run(store, name, schedule)):
                _run_scheduled(config, store, name)
                verifications.end_run(store, name, schedule.after(start))


def _run_scheduled(config: Config, store: Store, name: str) -> None:
    try:
        report = verify(config, store, name, partial(_renewing, store, name)).report
    except (UnreadableError, ConfigError) as error:
        log.warning("Verifying %s failed. %s", name, error)
    except StoreError:
        raise  # the run stays due
    except Exception:
        log.exception("Verifying %s failed", name)
        why = "It failed unexpectedly. The processors' log says why."
        verifications.record_result(store, name, Verifier(store, config.plan, name).target, why)
    else:
        level = logging.WARNING if report.wrong else logging.INFO
        log.log(level, "Verified %s: %s", name, verdict(report.as_json()))


@contextmanager
def _renewing(store: Store, name: str, *_: object) -> Iterator[Callable[[int], None]]:
    renewed = time.monotonic()

    def advance(count: int) -> None:
        nonlocal renewed
        if time.monotonic() - renewed > _RENEW_SECONDS:
            verifications.renew_lease(store, name)
            renewed = time.monotonic()

    yield advance
