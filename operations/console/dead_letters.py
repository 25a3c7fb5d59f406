"""Dead letters by cause, and retrying or discarding them."""

from collections.abc import Callable

from starlette.responses import Response

from operations.console.context import Visit
from operations.console.lists import page_of
from operations.console.tasks import Task
from operations.services import dead_letters
from operations.services.causes import dead_by_cause, list_of_cause
from operations.services.dead_letters import DeadLetter
from operations.services.listings import Window
from operations.wording import counted, outcomes

_SHOWN_CAUSES = 100


def causes(visit: Visit) -> Response:
    found = dead_by_cause(visit.store)
    return visit.page("dead", causes=found, shown=found[:_SHOWN_CAUSES])


def of_cause(visit: Visit, key: str) -> Response:
    cause = next((one for one in dead_by_cause(visit.store) if one.key == key), None)
    if cause is None:
        return visit.go("/dead")
    window = Window(newest_first=True, after=visit.get("after") or None)
    rows, after = page_of(list_of_cause(visit.config, visit.store, window, key))
    return visit.page("letters", cause=cause, rows=rows, after=after)


def retry(visit: Visit) -> Response:
    config, store, resend = visit.config, visit.store, bool(visit.get("resend"))

    def act(letters: list[DeadLetter]) -> str:
        counts = dead_letters.retry(config, store, letters, resend=resend)
        said = f"{counted(len(letters), 'dead letter')}: {outcomes(counts) or 'nothing to do'}."
        if counts["held back"]:
            said += (
                " Those held back stay dead, as a newer record with their id has been sent. "
                "Open their cause to send them anyway, or discard them."
            )
        return said

    return _on_chosen(visit, "Retrying dead letters", act)


def discard(visit: Visit) -> Response:
    store = visit.store
    return _on_chosen(
        visit,
        "Discarding dead letters",
        lambda chosen: f"Discarded {counted(dead_letters.discard(store, chosen), 'dead letter')}.",
    )


def _on_chosen(visit: Visit, title: str, act: Callable[[list[DeadLetter]], str]) -> Response:
    """The form gives letters' ids, or else a cause and the newest capture that was shown."""
    key, newest, ids = visit.get("cause"), visit.get("newest"), visit.all("id")
    back = f"/dead/{key}" if key.isalnum() and not newest else "/dead"
    if visit.get("capture").isalnum():
        back = f"/captures/{visit.get('capture')}"
    if not (ids or newest):
        return visit.go(back, "Tick the dead letters first.", "warn")

    def work(task: Task[str]) -> str:
        if ids:
            return act(dead_letters.choose(visit.config, visit.store, ids, Window()))
        return act(dead_letters.choose_by_cause(visit.config, visit.store, key, newest))

    return visit.run(title, work, back)
