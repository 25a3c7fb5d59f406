"""How things stand: the totals, then each source, processor and destination."""

from collections import defaultdict
from contextlib import closing
from typing import Any

from sqlalchemy import func, select

from capture.tables import captures, inbox
from forebay.clock import instant, time_of
from forebay.database import Store, Transaction
from operations.config import Config
from operations.stores import spool_of
from processors.dead_letters import LETTERS
from processors.jobs import IS_NEW
from processors.tables import deliveries, destinations, is_, jobs, processors

Details = dict[str, dict[str, Any]]

_RECENT = 1000  # captures in which to look for the secrets in use


def spooled(config: Config) -> int:
    with closing(spool_of(config)) as spool:
        return spool.count()


def status(config: Config, store: Store) -> dict[str, Any]:
    """`waiting` counts captures that a processor has yet to finish, and deliveries not yet made."""
    in_spool = spooled(config)  # first, so that a capture on its way to the store is not missed
    with store.read() as transaction:
        letters = select(LETTERS.c.processor, LETTERS.c.destination, func.count()).group_by(
            LETTERS.c.processor, LETTERS.c.destination
        )
        dead = transaction.run(letters).all()
        sources = _sources(transaction, config)
        runs = _processors(transaction, config)
        outlets = _destinations(transaction, config)
    for processor, destination, count in dead:
        (outlets[destination] if destination else runs[processor])["dead"] += count
    details = {"sources": sources, "processors": runs, "destinations": outlets}
    for section in (runs, outlets):
        for name, one in list(section.items()):
            if not (one["configured"] or one["waiting"] or one["dead"]):
                del section[name]
    return {
        "captures": sum(source["captures"] for source in sources.values()),
        "waiting": sum(one["waiting"] for section in details.values() for one in section.values()),
        "dead": sum(count for *_, count in dead),
        "spooled": in_spool,
        **{key: dict(sorted(section.items())) for key, section in details.items()},
    }


def _when(seconds: float | None) -> str | None:
    return None if seconds is None else instant(seconds)


def _sources(transaction: Transaction, config: Config) -> Details:
    counts = select(captures.c.source, func.count()).group_by(captures.c.source)
    stored = dict(transaction.run(counts).all())
    untaken = select(inbox.c.source, func.count(), func.min(inbox.c.capture_id))
    waiting = {name: rest for name, *rest in transaction.run(untaken.group_by(inbox.c.source))}
    found = {}
    for name in {*config.plan.sources, *stored}:
        source = config.plan.sources.get(name)
        count, oldest = waiting.get(name, (0, None))
        recent = select(captures.c.secret, captures.c.received_at).filter_by(source=name)
        latest = recent.order_by(captures.c.id.desc()).limit(_RECENT).subquery()
        uses = select(latest.c.secret, func.count(), func.max(latest.c.received_at))
        used = transaction.run(uses.group_by(latest.c.secret)).all()
        found[name] = {
            "configured": source is not None,
            "type": source and source.type,
            "draft": bool(source and source.draft),
            "captures": stored.get(name, 0),
            "waiting": count,
            "oldest_waiting": _when(oldest and time_of(oldest)),
            "last_received": _when(max((last for *_, last in used), default=None)),
            "secrets": {
                label: {"captures": n, "last_used": instant(last)}
                for label, n, last in used
                if label
            },
        }
    return found


def _processors(transaction: Transaction, config: Config) -> Details:
    waiting = defaultdict(list)
    for unfinished in (IS_NEW, jobs.c.retry_at.is_not(None)):
        query = select(jobs.c.processor, func.count(), func.min(jobs.c.capture_id))
        for name, count, oldest in transaction.run(query.where(unfinished).group_by("processor")):
            waiting[name].append((count, time_of(oldest)))
    rows = {row.name: row for row in transaction.run(select(processors))}
    found = {}
    for name in {*config.plan.processors, *rows}:
        settings, row = config.plan.processors.get(name), rows.get(name)
        found[name] = {
            "configured": settings is not None,
            "source": settings and settings.source,
            "schedule": settings and settings.schedule,
            "waiting": sum(count for count, _ in waiting[name]),
            "oldest_waiting": _when(min((oldest for _, oldest in waiting[name]), default=None)),
            "dead": 0,
            "running": bool(row and row.lease and row.lease_until >= transaction.now),
            "last_run": _when(row.last_run_at if row else None),
            "next_run": _when(row.next_run_at if row else None),
        }
    return found


def _destinations(transaction: Transaction, config: Config) -> Details:
    queued = select(deliveries.c.destination, func.count(), func.min(deliveries.c.created_at))
    queued = queued.where(is_(deliveries.c.state, "waiting")).group_by(deliveries.c.destination)
    waiting = {name: rest for name, *rest in transaction.run(queued)}
    rows = {row.name: row._asdict() for row in transaction.run(select(destinations))}
    found = {}
    for name in {*config.plan.destinations, *rows}:
        settings, row = config.plan.destinations.get(name), rows.get(name, {})
        count, oldest = waiting.get(name, (0, None))
        states = {
            "removed": settings is None,
            "inactive": settings and not settings.active,
            "paused": row.get("paused"),
            "breaker open": row.get("opened_at"),
            "active": True,
        }
        found[name] = {
            "configured": settings is not None,
            "type": settings and settings.type,
            "state": next(state for state, holds in states.items() if holds),
            "delivered": row.get("delivered", 0),
            "waiting": count,
            "oldest_waiting": _when(oldest),
            "dead": 0,
            "error": row.get("error"),
            "note": row.get("note"),
        }
    return found
