"""Why work waits: one sentence for each source, processor and destination that has some."""

from typing import Any

from sqlalchemy import ColumnElement, Select, func, select

from forebay.bulk import among, each
from forebay.clock import instant
from forebay.database import Transaction
from forebay.encrypted import readable
from forebay.errors import cause
from forebay.secrets import scrub
from operations.advice import advice
from operations.config import Config
from operations.wording import counted, quoted
from processors.jobs.queue import IS_NEW
from processors.jobs.schedules import Schedule
from processors.results import Reason
from processors.tables import (
    BULK,
    Outcome,
    deliveries,
    destinations,
    entries,
    is_,
    jobs,
    processors,
    registrations,
    renames,
)

Detail = dict[str, Any]

_START = "Start `forebay up` or `forebay process`, or run `forebay process --once`."
_INHERITED = "A removed destination of this name left deliveries, which were for another place."
_RETRIES = (
    select(deliveries.c.destination, func.count(), func.max(readable(deliveries.c.error)))
    .where(among(deliveries.c.destination, "keys"))
    .where(deliveries.c.due_at > BULK, deliveries.c.error != "")
    .group_by(deliveries.c.destination)
)


class Reasons:
    """Reads only the heads of queues, through the indexes of unfinished work."""

    def __init__(self, transaction: Transaction, config: Config, processes: list[Detail]) -> None:
        self._transaction = transaction
        self._plan = config.plan
        self._receivers = [one for one in processes if one["role"] == "receiver"]
        self._workers = [one for one in processes if one["role"] == "processors"]
        self._processors = {row.name: row._asdict() for row in transaction.run(select(processors))}
        self._destinations = {row.name: row for row in transaction.run(select(destinations))}

    def spool(self, name: str) -> str:
        """Why the spool of this name, or another receiver's, holds captures."""
        if holding := [one for one in self._receivers if one["spooled"] or one["spool"] == name]:
            for one in holding:
                if one.get("store_up") is False:
                    return " ".join(["The spool waits for the store.", *one["problems"][:1]])
            return "The receiver is moving its spool into the store."
        return "Only a receiver empties the spool, and none is running on it. Start `forebay up`."

    def of(self, section: str, name: str) -> str:
        kinds = {
            "sources": self.source,
            "processors": self.processor,
            "destinations": self.destination,
        }
        return scrub(kinds[section](name))

    def source(self, name: str) -> str:
        takers = [key for key, one in self._plan.processors.items() if one.source == name]
        if takers:
            return " ".join(f"Processor {key}: {self._new_captures(key)}" for key in takers)
        if key := self._taker_elsewhere(name):
            return f"Its processor {key} is not in this config, but a running process has it."
        if name not in self._plan.sources:
            return "It is not in this config. Its captures are kept: put it back, with a processor."
        return f'No processor takes its captures. Add one with source = "{name}".'

    def processor(self, name: str) -> str:
        if name not in self._plan.processors:
            return self._removed("processors", name)
        mine = select(jobs.c.retry_at).filter_by(processor=name).limit(1)
        new = self._transaction.run(mine.where(IS_NEW)).first()
        retrying = mine.where(jobs.c.retry_at.is_not(None)).order_by(jobs.c.retry_at)
        if not (retry := self._transaction.run(retrying).first()):
            return self._new_captures(name)
        error = self._transaction.run(_record_error(name)).scalar()
        hold = self._processors[name]["hold_until"] or 0
        if hold > self._transaction.now:
            retries = f"It waits for its API or database until {_time(hold)}.{_last(error)}"
        elif not error and (slow := self._transaction.run(_record_error(name, slow=True)).scalar()):
            retries = slow
        else:
            retries = _retry(retry.retry_at, error)
        more = self._new_captures(name) if new else self._stopped(name)
        return f"{more} {retries}" if more else retries

    def destination(self, name: str) -> str:
        if not (settings := self._plan.destinations.get(name)):
            return self._removed("destinations", name)
        row, now = self._destinations[name], self._transaction.now
        if not settings.active:
            return "It is inactive. Remove `active = false` to deliver."
        if row.paused:
            resume = advice(f"`forebay resume {name}` delivers.", console="“Resume” delivers.")
            return f"It is paused. {why_paused(row._asdict()) or resume}"
        if until := settings.paused_until(now):
            return f"Its `pause` lasts until {_time(until)}."
        sending = row.lease and row.lease_until >= now
        absent = None if sending else self._absent("destinations", name)
        held = (row.hold_until or 0) > now
        head = select(*deliveries.c["due_at", "error", "batch"]).filter_by(destination=name)
        head = head.where(deliveries.c.due_at.is_not(None)).order_by("due_at", "seq").limit(1)
        first = self._transaction.run(head).first()
        if row.opened_at:
            probe = f", and the next probe is at {_time(row.hold_until)}" if held else ""
            reason = f"Its breaker is open{probe}.{_last(row.error)}"
        elif held:
            reason = f"It is held by Retry-After until {_time(row.hold_until)}."
        elif first and first.due_at > now and settings.debounce and not first.error:
            reason = f"Its `debounce` waits for more changes until {_time(first.due_at)}."
        elif first and first.due_at > now:
            reason = _retry(first.due_at, (first.batch and row.error) or first.error)
        elif absent:
            return absent
        elif settings.rate and (row.rate_until or 0) > now - 1:
            reason = f"Its `rate` lets {settings.rate:g} a second through."
        elif not sending and (batch := getattr(settings, "batch", None)) and batch.wait:
            reason = f"A batch waits up to {batch.wait:g} s to fill."
        else:
            reason = "Deliveries are being made."
        return f"{absent} {reason}" if absent else reason

    def has_processor(self, source: str) -> bool:
        mine = any(one.source == source for one in self._plan.processors.values())
        return mine or bool(self._taker_elsewhere(source))

    def is_stranded(self, section: str, name: str) -> bool:
        """Whether it has left every config, or workers are running and none can use it."""
        if name not in getattr(self._plan, section):
            return not self._having(section, name)
        return bool(self._workers and self._absent(section, name))

    def processor_failures(self, waiting: list[str]) -> dict[str, str]:
        """Of those whose run failed, and of those `waiting` that have records to retry."""
        name = each("names", self._transaction.connection.dialect.name).c.value
        errors = select(name, _record_error(name).scalar_subquery())
        retries = {
            name: f"Records wait for a retry, after {quoted(cause(error))}"
            for name, error in self._transaction.run(errors, names=waiting)
            if error
        }
        return retries | {
            name: f"Its last run ended with {quoted(cause(row['error']))}"
            for name, row in self._processors.items()
            if row["error"]
        }

    def destination_failures(self, waiting: list[str]) -> dict[str, str]:
        """Looks at every retry, since one delivery may go on failing while others succeed."""
        found = {}
        for name, count, error in self._transaction.run(_RETRIES, keys=waiting):
            why = quoted(cause(self._destinations[name].error or error))
            found[name] = f"{counted(count, 'delivery')} to retry, after {why}"
        for name in waiting:
            if ((row := self._destinations[name]).hold_until or 0) > self._transaction.now:
                why = f" {quoted(cause(row.error))}" if row.error else ""
                found[name] = f"It is held by Retry-After until {_time(row.hold_until)}.{why}"
        return found

    def _taker_elsewhere(self, source: str) -> str | None:
        registered = select(registrations.c.processor).filter_by(source=source)
        names = self._transaction.run(registered).scalars().all()
        return next((name for name in names if self._having("processors", name)), None)

    def _new_captures(self, name: str) -> str:
        schedule = Schedule(name, self._plan.processors[name])
        row = self._processors.get(name, {})
        if not self._is_running(name) and schedule.manual and not row.get("next_run_at"):
            run = advice(f"`forebay process --once {name}`", console="“Run now”")
            return f"It is manual. {run} runs it."
        if stopped := self._stopped(name):
            return stopped
        if self._is_running(name):
            return "It is running."
        if (row.get("next_run_at") or 0) > self._transaction.now:
            return f"Its next run is at {_time(row['next_run_at'])}."
        return "Its run is due."

    def _is_running(self, name: str) -> bool:
        row = self._processors.get(name, {})
        return bool(row.get("lease") and row["lease_until"] >= self._transaction.now)

    def _stopped(self, name: str) -> str | None:
        absent = None if self._is_running(name) else self._absent("processors", name)
        error = self._processors.get(name, {}).get("error")
        return " ".join(filter(None, [absent, error and f"Its last run failed. {error}"])) or None

    def _having(self, section: str, name: str) -> list[str | None]:
        """For each running process that has it, why that process cannot use it."""
        # The heartbeat of an older release does not say, so it may have anything.
        has = [worker.get("has", {section: {name: None}})[section] for worker in self._workers]
        return [names[name] for names in has if name in names]

    def _absent(self, section: str, name: str) -> str | None:
        if faults := self._having(section, name):
            return f"It cannot be opened. {faults[0]}" if all(faults) else None
        for worker in self._workers:
            if worker["config_problem"]:
                return f"No running process has it. An edit was refused: {worker['config_problem']}"
        return f"No running process has it. {_START}"

    def _removed(self, section: str, name: str) -> str:
        if self._having(section, name):
            return "It is not in this config, but a running process has it."
        renamed = select(renames.c.old_name).filter_by(kind=section[:-1], new_name=name)
        for old in self._transaction.run(renamed).scalars().all():
            if old in getattr(self._plan, section):
                return (
                    f"It is the new name of {old}. Its work waits until the config calls it that."
                )
        how = advice(f"give it up with `forebay retire {name}`", console="review and discard it")
        return f"It is not in this config. Its work is kept: put it back, or {how}."


def why_paused(destination: Detail) -> str | None:
    """From its row in the store. None unless Forebay has paused it."""
    reasons = [destination.get("pause_reason")]
    if destination.get("inherited_before"):
        name = destination["name"]
        how = advice(
            f"`forebay resume {name}` sends them here. "
            f"`forebay retire {name}` discards them first.",
            console="“Resume” sends them here. “Review”, on Destinations, can discard them first.",
        )
        reasons.append(f"{_INHERITED} {how}")
    return " ".join(filter(None, reasons)) or None


def _record_error(processor: str | ColumnElement[str], *, slow: bool = False) -> Select[Any]:
    """Why a record waits: a failure, or with `slow` a call or another processor."""
    failed = select(readable(entries.c.error)).limit(1)
    return failed.where(
        entries.c.processor == processor,
        is_(entries.c.outcome, Outcome.WAITING),
        entries.c.error.is_not(None),
        entries.c.reason.in_((Reason.SLOW, Reason.SIBLING)) if slow else entries.c.reason.is_(None),
    )


def _retry(due_at: float, error: str | None) -> str:
    return f"The next retry is due at {_time(due_at)}.{_last(error)}"


def _last(error: str | None) -> str:
    return f" Last error: {cause(error)}" if error else ""


def _time(moment: float) -> str:
    return f"{instant(moment)[:19]}Z"
