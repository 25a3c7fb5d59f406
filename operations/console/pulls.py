"""The pulls, and how the last run of each went."""

from starlette.responses import Response

from forebay.errors import ForebayError
from operations.console.context import Context
from operations.services.pulls import requesting


def listing(context: Context) -> Response:
    return context.page("pulls", status=context.status())


def run_now(context: Context, name: str) -> Response:
    return _requested(context, name, requesting.run_now(context.config, context.store, name))


def confirm_deletes(context: Context, name: str) -> Response:
    if not (count := context.get("count")).isdecimal() or len(count) > 15:
        raise ForebayError("The form does not say how many deletes it confirms. Load it again.")
    taken = requesting.confirm_deletes(context.config, context.store, name, int(count))
    return _requested(context, name, taken)


def _requested(context: Context, name: str, worker_running: bool) -> Response:
    if worker_running:
        return context.redirect("/pulls", f"{name} will run in a moment.")
    return context.redirect(
        "/pulls", f"Nothing is there to run {name}. Start `forebay process`.", "warn"
    )
