"""Moves deliveries and watermarks to a new name, and deliveries to a new spelling of their key.

For a new name, the caller has locked every destination, and none of those is being sent to.
"""

from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import delete, func, literal, select, update

from forebay.database import Transaction
from processors.delivery.bundles import unbundle_waiting
from processors.delivery.rows import UNFINISHED_KEYS
from processors.rank import Rank
from processors.tables import DeliveryState, Scope, deliveries, destinations, is_, watermarks

_WAITS = is_(deliveries.c.state, DeliveryState.WAITING)


def rename_processor(transaction: Transaction, old: str, new: str) -> None:
    """An event's key starts with its processor's name, so the two names' queues are joined."""
    names = transaction.run(select(destinations.c.name, destinations.c.policy)).all()
    events = [name for name, policy in names if policy != "state"]
    rest = len(old) + 1
    keyed = update(deliveries).filter_by(processor=old).where(deliveries.c.key != "")
    keyed = keyed.where(deliveries.c.destination.in_(events))
    transaction.run(keyed.values(key=literal(new) + func.substr(deliveries.c.key, rest)))
    transaction.run(update(deliveries).filter_by(processor=old).values(processor=new))
    key = literal(new) + func.substr(watermarks.c.key, rest)
    _move_watermarks(transaction, "processor", old, {"processor": new, "key": key})
    _join_queues(transaction, events)


def rename_destination(transaction: Transaction, old: str, new: str) -> None:
    """What the new name has queued meanwhile goes behind the old one's."""
    rows = {row.name: row._asdict() for row in transaction.run(select(destinations))}
    merged = rows[old] | {"name": new, "removed": False}
    theirs = update(deliveries).filter_by(destination=old)
    if (young := rows.get(new)) and young["last_seq"]:
        for name in (old, new):
            unbundle_waiting(transaction, name)
        behind = update(deliveries).filter_by(destination=new)
        transaction.run(behind.values(seq=deliveries.c.seq + merged["last_seq"]))
        merged |= {name: merged[name] + young[name] for name in ("last_seq", "delivered", "ties")}
        if merged["policy"] == "state":  # newer rows have gone ahead, so these are out of turn
            unscoped = theirs.where(_WAITS, deliveries.c.scope.is_(None))
            transaction.run(unscoped.values(scope=Scope.NEWER))
    if young and young["paused"] and not merged["paused"]:
        merged |= {"paused": True, "pause_reason": young["pause_reason"]}
    transaction.run(theirs.values(destination=new))
    transaction.run(delete(destinations).filter_by(name=old))
    transaction.upsert(destinations, [merged])
    _move_watermarks(transaction, "destination", old, {"destination": new})
    if merged["policy"] != "state":
        _join_queues(transaction, [new])


def _move_watermarks(
    transaction: Transaction, column: str, old: str, change: dict[str, Any]
) -> None:
    """Of two that come to have the same key, the newer stays."""
    moving, there = watermarks.c[column] == old, watermarks.alias("there")
    same = (
        there.c[name] == change.get(name, watermarks.c[name]) for name in ("destination", "key")
    )
    fields = ("destination", "key", *Rank._fields)
    pairs = select(*watermarks.c[fields], *there.c[fields]).where(moving, *same).limit(1000)
    while rows := transaction.run(pairs).all():
        for row in rows:
            mine, other = row[: len(fields)], row[len(fields) :]
            older = other if Rank.load(*mine[2:]).newer_than(Rank.load(*other[2:])) else mine
            transaction.run(delete(watermarks).filter_by(destination=older[0], key=older[1]))
    transaction.run(update(watermarks).where(moving).values(change))


def _join_queues(transaction: Transaction, names: Collection[str]) -> None:
    """Where two keys have become one, only its first delivery stays due."""
    ahead = deliveries.alias("ahead")
    is_behind = select(ahead.c.id).where(
        ahead.c.destination == deliveries.c.destination,
        ahead.c.key == deliveries.c.key,
        is_(ahead.c.state, DeliveryState.WAITING),
        ahead.c.seq < deliveries.c.seq,
    )
    due = update(deliveries).where(
        deliveries.c.destination.in_(names), deliveries.c.due_at.is_not(None)
    )
    transaction.run(due.where(is_behind.exists()).values(due_at=None))


def rekey_deliveries(transaction: Transaction, target: str, moves: Mapping[str, str]) -> None:
    """Those that wait or are dead, at each destination that writes this locked target."""
    writers = select(destinations.c.name).filter_by(target=target)
    for name in transaction.run(writers).scalars().all() if moves else ():
        unbundle_waiting(transaction, name)
        for query in UNFINISHED_KEYS:
            found = transaction.lookup(query, deliveries.c.key, moves, name=name)
            transaction.update(deliveries, [{"id": id, "key": moves[key]} for id, key in found])
