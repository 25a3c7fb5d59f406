"""The destinations, and the form for one that sends over HTTP."""

from typing import Any

from starlette.responses import Response

from forebay.errors import ForebayError
from forebay.secrets import scrub
from operations.config.editing import ConcurrentEdit, Edit
from operations.console.context import Context
from operations.services import destinations
from operations.services.destinations import HttpForm

_FORM_KEYS = ("type", "url", "method", "secret", "auth", "events", "active")


def listing(context: Context) -> Response:
    return context.page(
        "destinations",
        status=context.status(),
        revision=None if context.console.watcher.problem else Edit(context.config.file).revision,
    )


def pause(context: Context, name: str) -> Response:
    paused = bool(context.get("paused"))
    destinations.set_paused(context.config, context.store, name, paused)
    notice = f"Deliveries to {name} {'wait until you resume it' if paused else 'go on'}."
    return context.redirect("/destinations" if context.get("back") else "/", notice)


def activate(context: Context, name: str) -> Response:
    active = bool(context.get("active"))
    try:
        destinations.set_active(context.config, name, active, context.get("revision"))
    except ForebayError as error:
        return context.redirect("/destinations", str(error), "bad")
    context.console.watcher.reload()
    state = "active" if active else "inactive. Its deliveries wait"
    return context.redirect("/destinations", f"{name} is {state}.")


def form(context: Context, name: str = "") -> Response:
    """Adds a destination, or with a `name` edits that one."""
    if not context.posted:
        return _page(context, name)
    saved, revision = name or context.get("name"), context.get("revision")
    try:
        destinations.save_http(context.config, saved, _answers(context), revision, new=not name)
    except ForebayError as error:
        if name and isinstance(error, ConcurrentEdit):  # the form must show the other's change
            return context.redirect(f"/destinations/{name}", str(error), "bad")
        return _page(context, name, 400, error=scrub(str(error)))
    context.console.watcher.reload()
    return context.redirect("/destinations", f"Saved {saved}.")


def _page(context: Context, name: str, code: int = 200, **more: str) -> Response:
    edit = Edit(context.config.file)
    stored = destinations.http_settings(edit.before, name) if name else None
    values: dict[str, Any] = {"method": "POST", "auth": "", "events": "", "active": True}
    if stored:
        values = {"method": stored.method, "auth": "keep" if stored.auth else ""}
        values |= {"events": ", ".join(stored.events), "active": stored.active}
    chosen = [key for key, one in edit.before.plan.processors.items() if name in one.to]
    if context.posted:
        values, chosen = {key: context.get(key) for key in values}, context.all("processor")
    table = edit.tables["destinations"][name] if name else {}
    return context.page(
        "destination",
        code,
        name=name,
        stored=stored,
        origin=stored and destinations.origin(stored.url),
        other_keys=[key for key in table if key not in _FORM_KEYS],
        processors=edit.before.plan.processors,
        chosen=chosen,
        form=values,
        revision=edit.revision,
        **more,
    )


def _answers(context: Context) -> HttpForm:
    return HttpForm(
        url=context.get("url"),
        replace_url=bool(context.get("replace_url")),
        method=context.get("method"),
        secret=context.get("secret"),
        unsigned=bool(context.get("unsigned")),
        auth=context.get("auth"),
        credential=context.get("credential"),
        username=context.get("username"),
        header=context.get("header"),
        events=[*filter(None, map(str.strip, context.get("events").split(",")))],
        active=bool(context.get("active")),
        processors=context.all("processor"),
    )
