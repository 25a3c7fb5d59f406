"""The deletes that a pull holds: ids that it no longer lists, or that no fetch finds."""

from collections.abc import Collection, Iterator
from hashlib import blake2b
from typing import Any

from sqlalchemy import and_, bindparam, func, null, select, union_all

from capture.tables import pages
from forebay import exact_json
from forebay.clock import instant, time_of
from forebay.database import Store, Transaction
from forebay.errors import ForebayError
from operations.action_log import recorded
from operations.config import Config
from operations.payloads import look
from processors.results import Reason
from processors.tables import DEAD_RECORD, Doubt, Missing, entries, missing, records

HELD_COLUMNS = ("id", "processor", "since", "why", "data")
WHY = {
    Doubt.MANY: "So many went at once that the read may have been cut short.",
    Doubt.CAPPED: "The list has a round number of items, or one full page, so it may be cut short.",
    Doubt.PUSHED_OUT: (
        "They left at one end of the list, or after an edit, as others came, so the API may limit "
        "its length. Look one up at the source. If the list is always whole, set total = false."
    ),
    Doubt.NEW_FIELD: "The pages have a new field, which may be a cursor that `next` misses.",
    Doubt.EDITED: "They went with an edit of what the pull reads, or of how it pages.",
    Doubt.FAILED: "An item failed without showing its id, and may be one of them.",
    Doubt.UNLISTED: "The list has never had them. Set `covers` to say whether it should.",
    Doubt.FILTERED: "The list has them, but they no longer pass `when`, so their rows are stale.",
    Reason.LISTED_NOT_FOUND: "The list has them, but their fetch finds nothing.",
}
_PAGE = 1000

_ITS_RECORD = select(records.c.capture_id).where(
    records.c.processor == missing.c.processor, records.c.id == missing.c.id
)
# One lapses as soon as its record is written again, though its row stays until the next read.
_STANDS = _ITS_RECORD.scalar_subquery() == missing.c.written_by
_ITS_PULL = select(pages.c.pull).where(pages.c.capture_id == entries.c.capture_id).scalar_subquery()
_UNFETCHED = and_(DEAD_RECORD, entries.c.reason == Reason.LISTED_NOT_FOUND)
_HELD = union_all(
    select(
        *missing.c["pull", "id", "processor"],
        missing.c.missed_from.label("since"),
        missing.c.doubt.label("why"),
        null().label("letter"),
    ).where(missing.c.state.in_((Missing.HELD, Missing.CONFIRMED)), _STANDS),
    select(_ITS_PULL, *entries.c["record_id", "processor", "capture_id", "reason", "letter"]).where(
        _UNFETCHED
    ),
).subquery("held")
_OF_PULL = _HELD.c.pull == bindparam("pull")
_DATA = select(records.c.id, records.c.data).where(records.c.processor == bindparam("by"))


def held_by_pull(transaction: Transaction) -> dict[str, tuple[int, list[str]]]:
    """How many ids each pull holds, and why."""
    counts = select(_HELD.c.pull, func.count(_HELD.c.id.distinct())).group_by(_HELD.c.pull)
    found = {pull: (count, list[str]()) for pull, count in transaction.run(counts)}
    reasons = select(_HELD.c.pull, _HELD.c.why).distinct().order_by("why")
    for pull, why in transaction.run(reasons) if found else ():
        found[pull][1].append(WHY[why])
    return found


def waiting_by_pull(transaction: Transaction) -> dict[str, int]:
    """How many ids each has missed, which wait for further reads of its source's lists."""
    waiting = select(missing.c.pull, func.count(missing.c.id.distinct())).group_by(missing.c.pull)
    waiting = waiting.where(missing.c.state.in_((Missing.WAITING, Missing.DUE)), _STANDS)
    return dict(transaction.run(waiting).all())


def to_read_again(config: Config, store: Store, name: str) -> list[str]:
    """The other pulls of its source whose deletes wait only for their own next read."""
    due = select(missing.c.pull).filter_by(state=Missing.DUE).where(_STANDS).distinct()
    with store.read() as transaction:
        names = set(transaction.run(due).scalars()) - {name}
    pulls = config.plan.pulls
    return sorted(one for one in names & pulls.keys() if pulls[one].source == pulls[name].source)


def held_for(transaction: Transaction, processors: list[str]) -> dict[str, int]:
    """By pull, how many of these processors' ids it holds."""
    counts = select(_HELD.c.pull, func.count(_HELD.c.id.distinct())).group_by(_HELD.c.pull)
    return dict(transaction.run(counts.where(_HELD.c.processor.in_(processors))).all())


def held_of(transaction: Transaction, processor: str, ids: Collection[str]) -> list[dict[str, Any]]:
    """The held deletes of these records."""
    held = select(_HELD).where(_HELD.c.processor == processor, _HELD.c.id.in_(list(ids)))
    return [
        {"pull": one.pull, "processor": processor, "record": one.id}
        | {"since": instant(time_of(one.since)), "why": WHY[one.why]}
        for one in transaction.run(held.order_by("id"))
    ]


def list_held(config: Config, store: Store, name: str, after: str = "") -> Iterator[dict[str, Any]]:
    """In the order of their ids, each with its record as it stands."""
    config.plan.pull(name)
    hidden = {} if look("held deletes", name) else {"data": None}

    def rows(after: str) -> Iterator[dict[str, Any]]:
        ids = select(_HELD.c.id).where(_OF_PULL, _HELD.c.id > bindparam("after")).distinct()
        while True:
            with store.read() as transaction:
                page = ids.order_by("id").limit(_PAGE)
                if not (some := transaction.run(page, pull=name, after=after).scalars().all()):
                    return
                found = _described(transaction, name, after, some[-1])
            yield from (one | hidden for one in found)
            after = some[-1]

    return rows(after)


def _described(transaction: Transaction, pull: str, after: str, last: str) -> list[dict[str, Any]]:
    page = select(_HELD).where(_OF_PULL, _HELD.c.id > after, _HELD.c.id <= last)
    held = transaction.run(page.order_by("id", "processor"), pull=pull).all()
    data = {}
    for processor in {one.processor for one in held}:
        ids = {one.id for one in held if one.processor == processor}
        for id, stored in transaction.lookup(_DATA, records.c.id, ids, by=processor):
            data[processor, id] = exact_json.loads(stored or "null")
    return [
        {
            "id": one.id,
            "processor": one.processor,
            "since": instant(time_of(one.since)),
            "why": WHY[one.why],
            "data": data.get((one.processor, one.id)),
        }
        for one in held
    ]


def fingerprint(transaction: Transaction, name: str) -> str:
    """Stands for the ids that are held, so that an action can take exactly those shown."""
    digest = blake2b(digest_size=12)
    held = select(_HELD.c.id, _HELD.c.processor).where(_OF_PULL).order_by("id", "processor")
    for id, processor in transaction.run(held, pull=name):
        digest.update(exact_json.encode([id, processor]))
    return digest.hexdigest()


def shown_as(store: Store, name: str) -> str:
    with store.read() as transaction:
        return fingerprint(transaction, name)


def refuse_if_changed(transaction: Transaction, name: str, shown: str | None) -> None:
    if shown is not None and shown != fingerprint(transaction, name):
        raise ForebayError(f"The pull {name} now holds other deletes than were shown. Look again.")


def letters_of(transaction: Transaction, name: str, ids: Collection[str] = ()) -> list[str]:
    letters = select(_HELD.c.letter).where(_OF_PULL, _HELD.c.letter.is_not(None))
    letters = letters.where(_HELD.c.id.in_(ids)) if ids else letters
    return list(transaction.run(letters, pull=name).scalars())


def dismiss(
    config: Config, store: Store, name: str, shown: str | None = None, ids: Collection[str] = ()
) -> int:
    """All, or only `ids`. Their records stay, and are not held again until a read lists them."""
    # Not at the top: they load the whole pipeline, and `status` imports this module.
    from processors import dead_letters
    from processors.pulls.deletes import change_state

    config.plan.pull(name)
    with recorded("dismiss deletes", name) as entry:
        with store.write() as transaction:
            refuse_if_changed(transaction, name, shown)
            held = set(transaction.run(select(_HELD.c.id).where(_OF_PULL), pull=name).scalars())
            if others := set(ids) - held:
                raise ForebayError(f"The pull {name} holds no delete for {min(others)!r}.")
            count, letters = len(set(ids) or held), letters_of(transaction, name, ids)
            for state in (Missing.HELD, Missing.CONFIRMED):
                change_state(transaction, name, state, Missing.DISMISSED, ids)
        dead_letters.discard(store, letters)
        entry.took(count, "delete")
    return count
