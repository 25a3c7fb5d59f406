"""Dead letters by cause, and retrying or discarding them."""

from collections import Counter
from collections.abc import Callable, Iterator

from starlette.responses import Response

from operations.console.context import Visit
from operations.console.lists import page_of
from operations.console.tasks import Task
from operations.services import listings
from operations.services.causes import cause_key, dead_by_cause
from operations.services.listings import Row, Window
from operations.wording import counted
from processors import dead_letters

_SHOWN_CAUSES = 100


def causes(visit: Visit) -> Response:
    found = dead_by_cause(visit.store)
    return visit.page("dead", causes=found, shown=found[:_SHOWN_CAUSES])


def of_cause(visit: Visit, key: str) -> Response:
    cause = next((one for one in dead_by_cause(visit.store) if one.key == key), None)
    if cause is None:
        return visit.go("/dead")
    window = Window(newest_first=True, after=visit.get("after") or None)
    rows, after = page_of(_letters(visit, window, key))
    return visit.page("letters", cause=cause, rows=rows, after=after)


def retry(visit: Visit) -> Response:
    store, plan, resend = visit.store, visit.config.plan, bool(visit.get("resend"))

    def act(ids: list[str]) -> str:
        counts: Counter[str] = dead_letters.retry(store, plan, ids, resend=resend)
        outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items() if count)
        said = f"{counted(len(ids), 'dead letter')}: {outcomes or 'nothing to do'}."
        if counts["held back"]:
            said += (
                " Those held back stay dead, as a newer record with their id has gone since. "
                "Open their cause to send them anyway, or discard them."
            )
        return said

    return _on_chosen(visit, "Retrying dead letters", act)


def discard(visit: Visit) -> Response:
    store = visit.store
    return _on_chosen(
        visit,
        "Discarding dead letters",
        lambda ids: f"Discarded {counted(dead_letters.discard(store, ids), 'dead letter')}.",
    )


def _on_chosen(visit: Visit, title: str, act: Callable[[list[str]], str]) -> Response:
    """The form names letters, or else the newest capture that its page had counted."""
    key, newest, ids = visit.get("cause"), visit.get("newest"), visit.all("id")
    back = f"/dead/{key}" if key.isalnum() and not newest else "/dead"
    if visit.get("capture").isalnum():
        back = f"/captures/{visit.get('capture')}"
    if not (ids or newest):
        return visit.go(back, "Tick the dead letters first.", "warn")

    def work(task: Task[str]) -> str:
        seen = (row["id"] for row in _letters(visit, Window(), key) if row["capture"] <= newest)
        return act(ids or list(seen))

    return visit.run(title, work, back)


def _letters(visit: Visit, window: Window, key: str) -> Iterator[Row]:
    rows = listings.list_dead(visit.store, window)
    return (row for row in rows if not key or cause_key(row) == key)
