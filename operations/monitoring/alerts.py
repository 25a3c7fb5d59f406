"""Tells a destination once as a condition begins and once as it ends, whichever host sees it."""

import logging
from typing import Any

from sqlalchemy import delete, select

from forebay.clock import Ids, time_of
from forebay.database import Store, Transaction
from forebay.private import without_values
from forebay.secrets import scrub
from operations.conditions import Condition
from operations.config import Config
from operations.locks import take_turn
from operations.monitoring.alert_sending import Alert, send
from operations.services.status import survey
from operations.tables import alerts, turns, unsent_alerts

log = logging.getLogger(__name__)

_LEASE_MARGIN = 10
_MAX_RETRY_SECONDS = 300
_GIVE_UP = 86400  # so that one undeliverable alert does not block the rest for ever

_CLEARED = {
    "dead": "The {} has no more dead letters.",
    "failing": "The {} is no longer failing.",
    "deletes": "The {} no longer holds any deletes.",
    "versions": "The {} no longer lists lower versions than are stored.",
    "drift": "The {} no longer maps a field that has changed.",
    "erasure": "The {} no longer has to keep a request with a forgotten record.",
    "breaker": "The breaker of the {} has closed.",
    "paused": "The {} is no longer held by Forebay.",
    "backlog": "The {} no longer has an ageing backlog.",
    "rejections": "The run of rejections at the {} has ended.",
    "silence": "The {} is no longer overdue.",
    "verify": "The {} no longer fails a scheduled verification.",
}
_ADVICE = {
    "dead": " See `forebay dead`.",
    "backlog": " See `forebay status`.",
    "rejections": " See `forebay rejected`.",
    "verify": " See `forebay verify {}`.",
}


class Alerter:
    def __init__(self, store: Store) -> None:
        self.problem: str | None = None
        self._store = store
        self._ids = Ids()

    def step(self, config: Config) -> None:
        if not config.settings.alerts.to:
            self.problem = None
            return
        with self._store.read() as transaction:
            seen_at, (_, found) = transaction.now, survey(transaction, config)
            rows = transaction.run(select(alerts)).all()
        if rows or any(condition.text and condition.alerts for condition in found):
            with self._store.write() as transaction:
                # A slower host must not undo what another has seen since.
                if take_turn(transaction, "alerts").taken_at <= seen_at:
                    transaction.update(turns, [{"name": "alerts", "taken_at": seen_at}])
                    self._update(transaction, config, found)
        while self._send_oldest(config):
            pass

    def _update(self, transaction: Transaction, config: Config, found: list[Condition]) -> None:
        rows = {(row.kind, row.subject): row for row in transaction.run(select(alerts)).all()}
        for condition in found:
            row = rows.pop((condition.kind, condition.subject), None)
            if condition.text and condition.alerts:
                self._fire_if_due(transaction, config, condition, row)
            elif row and not (condition.unresolved and row.told_at):
                self._clear(transaction, row, _CLEARED[row.kind])
        for row in rows.values():
            # What only another host has in its config is for that host to judge.
            if row.kind == "dead":
                self._clear(transaction, row, _CLEARED[row.kind])
            elif row.host == config.plan.host:
                self._clear(transaction, row, "The {} has left the config.")

    def _fire_if_due(
        self, transaction: Transaction, config: Config, now: Condition, row: Any
    ) -> None:
        since, told_at = (row.since, row.told_at) if row else (transaction.now, None)
        untold = not row or row.untold or now.amount > row.amount or now.newest > row.newest
        due = told_at + config.settings.alerts.repeat_after if told_at else since + now.delay
        if untold and transaction.now >= due:
            advice = _ADVICE.get(now.kind, "").format(now.subject.partition(" ")[2])
            text = scrub(without_values(f"{now.text}{advice}"))
            self._queue(transaction, f"{now.kind}.firing", now.subject, text)
            told_at, untold = transaction.now, False
        state = {"kind": now.kind, "subject": now.subject, "host": config.plan.host, "since": since}
        state |= {"told_at": told_at, "untold": untold, "amount": now.amount, "newest": now.newest}
        transaction.upsert(alerts, [state])

    def _clear(self, transaction: Transaction, row: Any, text: str) -> None:
        transaction.run(delete(alerts).filter_by(kind=row.kind, subject=row.subject))
        if row.told_at:
            self._queue(transaction, f"{row.kind}.cleared", row.subject, text.format(row.subject))

    def _queue(self, transaction: Transaction, event: str, subject: str, text: str) -> None:
        alert = Alert(self._ids.new(transaction.now), event, subject, text)
        transaction.insert(unsent_alerts, [alert._asdict() | {"due_at": 0}])

    def _send_oldest(self, config: Config) -> bool:
        """One at a time, so that a clearing never overtakes its firing."""
        name = config.settings.alerts.to or ""
        oldest = select(unsent_alerts).order_by(unsent_alerts.c.id).limit(1)
        with self._store.read() as transaction:
            if not transaction.run(oldest).first():
                self.problem = None
                return False
        with self._store.write() as transaction:
            take_turn(transaction, "alerts")
            row = transaction.run(oldest).first()
            if not row or row.due_at > transaction.now:
                return False
            lease = transaction.now + config.plan.destinations[name].timeout + _LEASE_MARGIN
            transaction.update(unsent_alerts, [{"id": row.id, "due_at": lease}])
        why = send(config, Alert(row.id, row.event, row.subject, row.text))
        problem = why and f"An alert to {name} waits: {why}"
        if problem and not self.problem:
            log.warning("%s", problem)
        self.problem = problem
        with self._store.write() as transaction:
            age = transaction.now - time_of(row.id)
            if why and age < _GIVE_UP:
                due_at = transaction.now + min(_MAX_RETRY_SECONDS, age / 2)
                transaction.update(unsent_alerts, [{"id": row.id, "due_at": due_at}])
                return False
            transaction.run(delete(unsent_alerts).filter_by(id=row.id))
        if why:
            log.error("An alert was given up after a day: %s", row.text)
        return True
