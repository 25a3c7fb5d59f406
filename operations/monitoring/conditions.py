"""What is worth an alert, as the store shows it now."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import func, select

from capture.tables import rejections
from forebay.clock import first_id_at, parse_instant
from forebay.database import Transaction
from forebay.errors import cause
from operations.config import Config
from operations.monitoring.notices import quoted
from operations.services.status import standing
from operations.wording import counted, duration, verdict
from processors.dead_letters import LETTERS
from processors.destinations.sql import SqlDestination
from processors.jobs.schedules import Schedule

CLEARED = {
    "dead": "The {} has no more dead letters.",
    "breaker": "The breaker of the {} has closed.",
    "backlog": "The {} no longer has an ageing backlog.",
    "rejections": "The run of rejections at the {} has ended.",
    "silence": "The {} is no longer overdue.",
    "verify": "The {} no longer fails a scheduled verification.",
}
# A retried dead letter keeps its first queue time, so it looks old until it is sent. Wait for that.
_BACKLOG_DELAY = 60


@dataclass(frozen=True, slots=True)
class Condition:
    kind: str
    subject: str  # such as "destination crm"
    text: str | None  # None if all is well
    delay: float = 0  # how long it must hold before it fires
    unresolved: bool = False  # too slight to fire, but not yet over
    amount: int = 0  # if this or `newest` rises, there is more to tell
    newest: str = ""


def conditions(transaction: Transaction, config: Config) -> Iterator[Condition]:
    details = standing(transaction, config)
    for name, source in details["sources"].items():
        if source["configured"]:
            last = source["last_received"] and parse_instant(source["last_received"])
            yield _rejections(transaction, config, name, last)
            yield _silence(transaction.now, config, name, last)
    for name, processor in details["processors"].items():
        yield _dead(transaction, "processor", name, processor["dead"])
        if processor["configured"]:
            since = _overdue_since(config, name, processor, details["sources"][processor["source"]])
            yield _backlog(transaction.now, config, f"processor {name}", since)
    for name, destination in details["destinations"].items():
        subject, state = f"destination {name}", destination["state"]
        yield _dead(transaction, "destination", name, destination["dead"])
        if destination["configured"]:
            why = f" {quoted(destination['error'])}" if destination["error"] else ""
            text = f"The breaker of the {subject} is open, and its deliveries wait.{why}"
            held = state in ("paused", "inactive")  # on purpose, so it needs no alert
            yield Condition("breaker", subject, text if state == "breaker open" else None, 0, held)
            oldest = None if held else destination["oldest_waiting"]
            yield _backlog(transaction.now, config, subject, oldest and parse_instant(oldest))
            settings = config.plan.destinations[name]
            if isinstance(settings, SqlDestination):
                manual = Schedule(name, settings).manual
                yield _verification(name, None if manual else destination["verification"])


def _verification(name: str, last: dict[str, Any] | None) -> Condition:
    subject = f"destination {name}"
    if last and last["error"]:
        text = f"The {subject} could not be verified. {quoted(last['error'])}"
        return Condition("verify", subject, text)
    if last and last["wrong"]:
        text = f"The {subject} has {verdict(last)} See `forebay verify {name}`."
        return Condition("verify", subject, text, amount=last["wrong"])
    return Condition("verify", subject, None)


def _dead(transaction: Transaction, kind: str, name: str, count: int) -> Condition:
    subject = f"{kind} {name}"
    if not count:
        return Condition("dead", subject, None)
    own = (
        {"destination": name} if kind == "destination" else {"processor": name, "destination": None}
    )
    letters = select(LETTERS.c.id, LETTERS.c.error).filter_by(**own)
    newest, error = transaction.run(letters.order_by(LETTERS.c.id.desc()).limit(1)).one()
    text = (
        f"The {subject} has {counted(count, 'dead letter')}. "
        f"The newest: {quoted(cause(error))} See `forebay dead`."
    )
    return Condition("dead", subject, text, amount=count, newest=newest)


def _overdue_since(
    config: Config, name: str, processor: dict[str, Any], source: dict[str, Any]
) -> float | None:
    """Captures that wait for a run which is not yet due are not late."""
    waiting = [
        parse_instant(one["oldest_waiting"]) for one in (processor, source) if one["waiting"]
    ]
    if not waiting or Schedule(name, config.plan.processors[name]).manual:
        return None
    return max(min(waiting), parse_instant(processor["next_run"]) if processor["next_run"] else 0)


def _backlog(now: float, config: Config, subject: str, since: float | None) -> Condition:
    limit = config.settings.alerts.backlog_after
    if since is None or now - since <= limit:
        return Condition("backlog", subject, None)
    text = f"Work for the {subject} has waited for {duration(now - since)}. See `forebay status`."
    return Condition("backlog", subject, text, min(_BACKLOG_DELAY, limit))


def _rejections(
    transaction: Transaction, config: Config, name: str, last: float | None
) -> Condition:
    """Those since the last capture count too, or a slow sender with a wrong secret never would."""
    settings, subject = config.settings.alerts, f"source {name}"
    since = min(transaction.now - settings.rejections_within, last or 0)
    run = select(rejections.c.id).where(
        rejections.c.source == name, rejections.c.id >= first_id_at(since)
    )
    some = run.order_by(rejections.c.id.desc()).limit(settings.rejections).subquery()
    count, newest = transaction.run(select(func.count(), func.max(some.c.id))).one()
    if not count or count < settings.rejections:
        return Condition("rejections", subject, None, unresolved=count * 2 > settings.rejections)
    reason = transaction.run(select(rejections.c.reason).filter_by(id=newest)).scalar_one()
    text = (
        f"The {subject} has rejected {counted(count, 'request')} or more. "
        f"The last: {quoted(reason)} See `forebay rejected`."
    )
    return Condition("rejections", subject, text)


def _silence(now: float, config: Config, name: str, last: float | None) -> Condition:
    source, subject = config.plan.sources[name], f"source {name}"
    if not source.expect_every or source.draft or (last and now - last <= source.expect_every):
        return Condition("silence", subject, None)
    text = f"The {subject} has sent nothing for over {duration(source.expect_every)}."
    return Condition("silence", subject, text, 0 if last else source.expect_every)
