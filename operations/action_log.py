"""Records who did what.

The console, the API and the command line each say who is `acting`. A service says what is done,
with `recorded`, so an action reads the same whichever way it came.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import StrEnum

from sqlalchemy import select

from forebay.clock import Ids
from forebay.database import Store
from forebay.errors import StoreError
from forebay.secrets import storable
from operations.tables import actions
from operations.wording import counted

log = logging.getLogger(__name__)


class Outcome(StrEnum):
    STARTED = "started"
    REQUESTED = "requested"  # left to the running processors, and nobody has seen it end
    DONE = "done"
    NO_EFFECT = "no effect"
    REFUSED = "refused"
    FAILED = "failed"


@dataclass(frozen=True)
class _Actor:
    name: str
    via: str
    store: Callable[[], Store]
    requests: dict[str, str] = field(default_factory=dict)  # their entries' ids, by subject


@dataclass
class Entry:
    detail: str = ""  # names and counts. Never an id, a value or an error, which may be personal
    outcome: Outcome = Outcome.DONE  # unless the action raises

    def took(self, count: int, noun: str) -> None:
        self.detail = counted(count, noun)
        self.outcome = Outcome.DONE if count else Outcome.NO_EFFECT


_actor: ContextVar[_Actor | None] = ContextVar("actor", default=None)
_ids = Ids()


@contextmanager
def acting(name: str, via: str, store: Callable[[], Store]) -> Iterator[None]:
    """`store` is called only if there is something to record."""
    before = _actor.set(_Actor(name, via, store))
    try:
        yield
    finally:
        _actor.reset(before)


@contextmanager
def recorded(action: str, subject: str = "", detail: str = "") -> Iterator[Entry]:
    """The entry is committed first, so nothing is done that the log lacks, even after a crash.

    What Forebay does by itself, on a schedule, has no actor and is not recorded.
    """
    entry, outcome = Entry(detail), Outcome.FAILED
    if not (actor := _actor.get()):
        yield entry
        return
    id = _insert(actor.store(), actor, action, subject, detail, Outcome.STARTED)
    try:
        yield entry
        outcome = entry.outcome
    finally:
        _end(actor, id, Entry(entry.detail, outcome))
    if outcome is Outcome.REQUESTED:
        actor.requests[subject] = id


def conclude(subject: str, ending: Entry) -> None:
    """Enters how the work ended that whoever is acting has requested of `subject`, if any."""
    if (actor := _actor.get()) and (id := actor.requests.pop(subject, None)):
        _end(actor, id, ending)


def last_erasure(store: Store) -> object:
    """Changes whenever a person's erasure begins or ends."""
    latest = select(actions.c.id, actions.c.outcome).filter_by(action="forget")
    with store.read() as transaction:
        return transaction.run(latest.order_by(actions.c.id.desc()).limit(1)).first()


def acting_via() -> str | None:
    return actor.via if (actor := _actor.get()) else None


def record_in(store: Store, action: str) -> None:
    """For an action that has just filled `store`, and so could not be entered there first."""
    if actor := _actor.get():
        _insert(store, actor, action, "", "", Outcome.DONE)


def record_look(at: str, subject: str) -> None:
    if actor := _actor.get():
        _insert(actor.store(), actor, f"view {at}", subject, "", Outcome.DONE)


def _insert(
    store: Store, actor: _Actor, action: str, subject: str, detail: str, outcome: Outcome
) -> str:
    row = {"actor": storable(actor.name), "via": actor.via, "action": action}
    row |= {"subject": storable(subject), "detail": detail, "outcome": outcome}
    with store.write() as transaction:
        row["id"] = _ids.new(transaction.now)
        transaction.insert(actions, [row])
    return row["id"]


def _end(actor: _Actor, id: str, entry: Entry) -> None:
    try:
        with actor.store().write() as transaction:
            ending = {"id": id, "detail": entry.detail, "outcome": entry.outcome}
            transaction.update(actions, [ending])
    except StoreError as error:  # which must not pass for the action's own outcome
        log.warning("The action log lacks the outcome of its entry %s: %s", id, error)
