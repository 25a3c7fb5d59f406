"""Dead letters by cause, and retrying or discarding them."""

from collections.abc import Callable

from starlette.responses import Response

from operations.console.context import Context
from operations.console.lists import page_of
from operations.console.tasks import Task
from operations.services import dead_letters
from operations.services.causes import dead_by_cause, list_of_cause
from operations.services.dead_letters import DeadLetter
from operations.services.listings import Window
from operations.wording import counted, outcomes

_SHOWN_CAUSES = 100


def causes(context: Context) -> Response:
    found = dead_by_cause(context.store)
    return context.page("dead", causes=found, shown=found[:_SHOWN_CAUSES])


def of_cause(context: Context, key: str) -> Response:
    cause = next((one for one in dead_by_cause(context.store) if one.key == key), None)
    if cause is None:
        return context.redirect("/dead")
    window = Window(newest_first=True, after=context.get("after") or None)
    rows, after = page_of(list_of_cause(context.config, context.store, window, key))
    return context.page("letters", cause=cause, rows=rows, after=after)


def retry(context: Context) -> Response:
    config, store, resend = context.config, context.store, bool(context.get("resend"))

    def act(letters: list[DeadLetter]) -> str:
        counts = dead_letters.retry(config, store, letters, resend=resend)
        said = f"{counted(len(letters), 'dead letter')}: {outcomes(counts) or 'nothing to do'}."
        if counts["held back"]:
            said += (
                " Those held back stay dead, as a newer record with their id has been sent. "
                "Open their cause to send them anyway, or discard them."
            )
        return said

    return _on_chosen(context, "Retrying dead letters", act)


def discard(context: Context) -> Response:
    store = context.store
    return _on_chosen(
        context,
        "Discarding dead letters",
        lambda chosen: f"Discarded {counted(dead_letters.discard(store, chosen), 'dead letter')}.",
    )


def _on_chosen(context: Context, title: str, act: Callable[[list[DeadLetter]], str]) -> Response:
    """The form gives letters' ids, or else a cause and the newest capture that was shown."""
    key, newest, ids = context.get("cause"), context.get("newest"), context.all("id")
    back = f"/dead/{key}" if key.isalnum() and not newest else "/dead"
    if context.get("capture").isalnum():
        back = f"/captures/{context.get('capture')}"
    if not (ids or newest):
        return context.redirect(back, "Tick the dead letters first.", "warn")

    def work(task: Task[str]) -> str:
        if ids:
            return act(dead_letters.choose(context.config, context.store, ids, Window()))
        return act(dead_letters.choose_by_cause(context.config, context.store, key, newest))

    return context.run(title, work, back)
