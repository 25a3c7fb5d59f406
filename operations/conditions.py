"""What needs attention: the one list behind the overview, `status` and alerts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import func, select

from capture.tables import rejections
from forebay.bulk import among, each
from forebay.clock import first_id_at, parse_instant
from forebay.database import Transaction
from forebay.errors import cause
from forebay.secrets import scrub
from operations.advice import advice
from operations.config import Config
from operations.maintenance.withheld import awaiting_others
from operations.store_keys import unfinished_rekeying
from operations.waiting import Detail, Reasons
from operations.wording import counted, duration, quoted, verdict
from processors.destinations.sql import as_table
from processors.jobs.schedules import Schedule
from processors.tables import LETTERS

# A retried dead letter looks old and failed until it is sent, and most failures pass within their
# first retries. An alert waits for that.
_ALERT_DELAY = 60
_MOST_COUNTED = 1000  # rejections, unless an alert needs more


@dataclass(frozen=True, slots=True)
class Condition:
    kind: str
    subject: str  # such as "destination crm"
    text: str | None  # None if all is well
    severity: Literal["error", "warning"] = "error"
    alerts: bool = True  # false for what is slight or on purpose, which is only shown
    delay: float = 0  # how long it must hold before its alert fires
    unresolved: bool = False  # no cause for an alert, but too early to clear one
    amount: int = 0  # if this or `newest` rises, there is more to tell
    newest: str = ""


def conditions(
    transaction: Transaction, config: Config, found: Detail, reasons: Reasons
) -> Iterator[Condition]:
    """From what `status` has found. What could have an alert is listed even while it is well."""
    yield from _processes(found)
    if text := unfinished_rekeying(transaction, transaction.keyring):
        yield Condition("encryption", "store", text, "warning", alerts=False)
    yield _erasure(awaiting_others(transaction))
    newest_rejections = _newest_rejections(transaction, list(found["sources"]))
    for name, source in found["sources"].items():
        if source["configured"]:
            last = source["last_received"] and parse_instant(source["last_received"])
            yield _rejections(transaction, config, name, last, newest_rejections[name])
            yield _silence(transaction.now, config, name, last)
        if source["waiting"] and not reasons.has_processor(name):
            yield _held(f"source {name}", source, "capture", reasons.of("sources", name))
    letters = _newest_letters(transaction) if found["dead"] else {}
    failures = reasons.processor_failures(_with_waiting(found["processors"]))
    for name, processor in found["processors"].items():
        subject = f"processor {name}"
        yield _dead(subject, processor["dead"], letters)
        if processor["waiting"] and reasons.is_stranded("processors", name):
            yield _held(subject, processor, "capture", reasons.of("processors", name))
        if processor["configured"]:
            yield _failing(subject, failures.get(name))
            drift = processor["drift"]
            yield Condition(
                "drift", subject, drift_text(name, drift) if drift else None, amount=len(drift)
            )
            since = _overdue_since(config, name, processor, found["sources"][processor["source"]])
            yield _backlog(transaction.now, config, subject, since)
    failures = reasons.destination_failures(_with_waiting(found["destinations"]))
    for name, destination in found["destinations"].items():
        yield _dead(f"destination {name}", destination["dead"], letters)
        if destination["waiting"] and reasons.is_stranded("destinations", name):
            why = reasons.of("destinations", name)
            yield _held(f"destination {name}", destination, "delivery", why)
        if destination["configured"]:
            yield from _destination(transaction.now, config, name, destination, failures.get(name))
    for name, pull in found["pulls"].items():
        yield from _pull(name, pull)


def needing_attention(found: list[Condition]) -> list[dict[str, str]]:
    """Those that hold, the errors first."""
    return [
        {
            "kind": one.kind,
            "subject": one.subject,
            "severity": one.severity,
            "text": scrub(one.text),
        }
        for one in sorted(found, key=lambda one: one.severity)
        if one.text
    ]


def older_text(pull: str) -> str:
    return (
        f"The pull {pull} has listed things that are stored as deleted or with other values, at a "
        "higher version, so the stored ones were kept. If the list is right, as after a restore "
        f"or an undone merge at the source, run `forebay pull {pull} --overwrite`."
    )


def drift_text(processor: str, changes: list[str]) -> str:
    which = quoted(", ".join(changes))
    see = advice(" See `forebay drift`.")
    return f"The processor {processor} depends on fields that have changed: {which}.{see}"


def left_rows_text(destination: str, count: int) -> str:
    return (
        f"The destination {destination} has {counted(count, 'row')} whose record has since written "
        'another key. Set `on_key_change` to "keep", or to "move" and reprocess with `--all`.'
    )


def unaccounted_text(destination: str, count: int) -> str:
    return (
        f"The destination {destination} has {counted(count, 'row')} that the restored store does "
        "not know, and that no pull would delete. Have senders replay, or pull with `--full`. "
        "Of any that `forebay verify` still lists then, delete those that the source no longer "
        "has, at other destinations too. To keep the rest, run "
        f"`forebay verify {destination} --repair --force`."
    )


def behind_text(destination: str, count: int) -> str:
    return (
        f"The destination {destination} has missed the latest of {counted(count, 'record')}, as "
        "when a table is new or was out of the config. Reprocess with `--all`, or pull with "
        "`--full`, and verify again."
    )


def _processes(found: Detail) -> Iterator[Condition]:
    """Only shown: what is down cannot tell of it, and the receiver alerts for its own spool."""
    roles = {process["role"] for process in found["processes"]}
    if "receiver" not in roles:
        text = "No receiver is running, so senders get no answer. Start `forebay up`."
        yield Condition("process", "receiver", text, alerts=False)
    if "processors" not in roles:
        text = "No processors are running, so captures wait. Start `forebay up`."
        yield Condition("process", "processors", text, "warning", alerts=False)
    if found["spooled"]:
        text = f"{counted(found['spooled'], 'capture')} in the spool. {found['spool_reason']}"
        yield Condition("spool", "receiver", text, "warning", alerts=False)
    for process in found["processes"]:
        role = process["role"]
        who = f"{role.capitalize()} {process['pid']} on {process['host']}"
        for problem in process["problems"]:
            yield Condition("process", role, f"{who}: {problem}", alerts=False)
        if problem := process["config_problem"]:
            text = f"{who}: runs the last good config. {problem}"
            yield Condition("config", role, text, alerts=False)
        if keys := process["needs_restart"]:
            text = f"{who}: needs a restart to change {', '.join(keys)}."
            yield Condition("config", role, text, "warning", alerts=False)


def _destination(
    now: float, config: Config, name: str, one: Detail, failure: str | None
) -> Iterator[Condition]:
    subject, state = f"destination {name}", one["state"]
    stopped = state in ("paused", "inactive")
    why = f" {quoted(cause(one['error']))}" if one["error"] else ""
    text = f"The breaker of the {subject} is open, and its deliveries wait.{why}"
    yield Condition(
        "breaker", subject, text if state == "breaker open" else None, unresolved=stopped
    )
    if state == "active":
        yield _failing(subject, failure)
    else:
        yield Condition("failing", subject, None, unresolved=True)

    forced = one["pause_reason"] if state == "paused" else None  # by Forebay, as after a restore
    waiting = counted(one["waiting"], "delivery")
    text = f"The {subject} is {state}, with {waiting} waiting. {forced or ''}".strip()
    held = forced or (stopped and one["waiting"])
    yield Condition("paused", subject, text if held else None, "warning", alerts=bool(forced))

    # What a window of `pause` has held back gets its usual time once that has ended.
    times = (now, now - config.settings.alerts.backlog_after)
    excused = stopped or any(map(config.plan.destinations[name].paused_until, times))
    oldest = None if excused else one["oldest_waiting"]
    yield _backlog(now, config, subject, oldest and parse_instant(oldest))
    if settings := as_table(config.plan.destinations[name]):
        left = one["left_rows"]
        yield Condition(
            "keys", subject, left_rows_text(name, left) if left else None, "warning", alerts=False
        )
        yield _verification(name, one["verification"], not Schedule(name, settings).manual)


def _pull(name: str, one: Detail) -> Iterator[Condition]:
    subject, held = f"pull {name}", one["held_deletes"]
    error = one["error"] and f"Its run met {quoted(cause(one['error']))}"
    text = f"The {subject} holds {counted(held, 'delete')}. {' '.join(one['why_held'])}"
    text += advice(f" See `forebay pull {name} --held`.")
    yield Condition("deletes", subject, text if held else None, amount=held)
    yield Condition("versions", subject, older_text(name) if one["older_in"] else None)
    yield _failing(subject, error)


def _erasure(capture_ids: list[str]) -> Condition:
    if not capture_ids:
        return Condition("erasure", "store", None)
    text = (
        f"A forgotten record has come again in {counted(len(capture_ids), 'request')}, where it "
        "cannot be erased while other records are waiting or dead. Let those finish, or discard "
        f"them. The oldest such capture is {capture_ids[0]}."
    )
    return Condition("erasure", "store", text, delay=_ALERT_DELAY, amount=len(capture_ids))


def _failing(subject: str, failure: str | None) -> Condition:
    text = failure and f"The {subject} is failing. {failure}"
    return Condition("failing", subject, text, delay=_ALERT_DELAY)


def _held(subject: str, one: Detail, noun: str, reason: str) -> Condition:
    text = f"The {subject} has {counted(one['waiting'], noun)} waiting. {reason}"
    return Condition("held", subject, text, "warning", alerts=False)


def _verification(name: str, last: dict[str, Any] | None, scheduled: bool) -> Condition:
    subject = f"destination {name}"
    if last and last["error"]:
        text = f"The {subject} could not be verified. {quoted(last['error'])}"
        return Condition("verify", subject, text, alerts=scheduled)
    if last and last["wrong"]:
        text = f"The {subject} has {verdict(last)}"
        return Condition("verify", subject, text, alerts=scheduled, amount=last["wrong"])
    if count := last and last["unaccounted"]:
        return Condition("verify", subject, unaccounted_text(name, count), alerts=scheduled)
    if count := last and last["behind"]:
        return Condition("verify", subject, behind_text(name, count), alerts=scheduled)
    return Condition("verify", subject, None)


def _with_waiting(section: dict[str, Detail]) -> list[str]:
    return [name for name, one in section.items() if one["waiting"] and one["configured"]]


def _newest_letters(transaction: Transaction) -> dict[str, tuple[str, str]]:
    """Each one's id and error, by subject."""
    newest = select(func.max(LETTERS.c.id)).group_by(LETTERS.c.processor, LETTERS.c.destination)
    letters = select(*LETTERS.c["id", "processor", "destination", "error"]).order_by("id")
    ids = transaction.run(newest).scalars().all()
    return {
        f"destination {destination}" if destination else f"processor {processor}": (id, error)
        for id, processor, destination, error in transaction.run(
            letters.where(among(LETTERS.c.id, "ids")), ids=ids
        )
    }


def _dead(subject: str, count: int, letters: dict[str, tuple[str, str]]) -> Condition:
    if not count:
        return Condition("dead", subject, None)
    newest, error = letters[subject]
    text = f"The {subject} has {counted(count, 'dead letter')}. "
    text += f"The newest is {newest}: {quoted(cause(error))}"
    return Condition("dead", subject, text, amount=count, newest=newest)


def _overdue_since(config: Config, name: str, processor: Detail, source: Detail) -> float | None:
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
    text = f"Work for the {subject} has waited for {duration(now - since)}."
    return Condition("backlog", subject, text, "warning", delay=min(_ALERT_DELAY, limit))


def _newest_rejections(transaction: Transaction, sources: list[str]) -> dict[str, str | None]:
    name = each("sources", transaction.connection.dialect.name).c.value
    own = select(rejections.c.id).where(rejections.c.source == name)
    newest = own.order_by(rejections.c.id.desc()).limit(1).scalar_subquery()
    return dict(transaction.run(select(name, newest), sources=sources).all())


def _rejections(
    transaction: Transaction, config: Config, name: str, last: float | None, newest: str | None
) -> Condition:
    """Those since the last capture count too, or a slow sender with a wrong secret never would."""
    settings, subject = config.settings.alerts, f"source {name}"
    since = min(transaction.now - settings.rejections_within, last or 0)
    if not newest or newest < first_id_at(since):
        return Condition("rejections", subject, None)
    run = select(rejections.c.id).where(
        rejections.c.source == name, rejections.c.id >= first_id_at(since)
    )
    most = max(settings.rejections, _MOST_COUNTED)
    some = run.order_by(rejections.c.id.desc()).limit(most).subquery()
    count = transaction.run(select(func.count()).select_from(some)).scalar_one()
    reason = transaction.run(select(rejections.c.reason).filter_by(id=newest)).scalar_one()
    amount = counted(count, "request") + " or more" * (count == most)
    text = f"The {subject} has rejected {amount}. The last: {quoted(reason)}"
    if 0 < settings.rejections <= count:
        return Condition("rejections", subject, text)
    unresolved = 0 < settings.rejections < count * 2
    return Condition("rejections", subject, text, "warning", alerts=False, unresolved=unresolved)


def _silence(now: float, config: Config, name: str, last: float | None) -> Condition:
    source, subject = config.plan.sources[name], f"source {name}"
    if not source.expect_every or source.draft or (last and now - last <= source.expect_every):
        return Condition("silence", subject, None)
    text = f"The {subject} has sent nothing for over {duration(source.expect_every)}."
    return Condition("silence", subject, text, "warning", delay=0 if last else source.expect_every)
