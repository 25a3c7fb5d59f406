"""The destinations, and the form for one that sends over HTTP."""

from typing import Any

from starlette.responses import Response

from forebay.errors import ForebayError
from forebay.secrets import scrub
from operations.config.editing import ConcurrentEdit, Edit
from operations.console.context import Visit
from operations.services import destinations
from operations.services.destinations import HttpForm

_FORM_KEYS = ("type", "url", "method", "secret", "auth", "events", "active")


def listing(visit: Visit) -> Response:
    return visit.page(
        "destinations",
        status=visit.status(),
        revision=None if visit.console.watcher.problem else Edit(visit.config.file).revision,
    )


def pause(visit: Visit, name: str) -> Response:
    paused = bool(visit.get("paused"))
    destinations.set_paused(visit.config, visit.store, name, paused)
    notice = f"Deliveries to {name} {'wait until you resume it' if paused else 'go on'}."
    return visit.go("/destinations" if visit.get("back") else "/", notice)


def activate(visit: Visit, name: str) -> Response:
    active = bool(visit.get("active"))
    try:
        destinations.set_active(visit.config, name, active, visit.get("revision"))
    except ForebayError as error:
        return visit.go("/destinations", str(error), "bad")
    visit.console.watcher.reload()
    state = "active" if active else "inactive. Its deliveries wait"
    return visit.go("/destinations", f"{name} is {state}.")


def form(visit: Visit, name: str = "") -> Response:
    """Adds a destination, or with a `name` edits that one."""
    if not visit.posted:
        return _page(visit, name)
    saved, revision = name or visit.get("name"), visit.get("revision")
    try:
        destinations.save_http(visit.config, saved, _answers(visit), revision, new=not name)
    except ForebayError as error:
        if name and isinstance(error, ConcurrentEdit):  # the form must show the other's change
            return visit.go(f"/destinations/{name}", str(error), "bad")
        return _page(visit, name, 400, error=scrub(str(error)))
    visit.console.watcher.reload()
    return visit.go("/destinations", f"Saved {saved}.")


def _page(visit: Visit, name: str, code: int = 200, **more: str) -> Response:
    edit = Edit(visit.config.file)
    stored = destinations.http_settings(edit.before, name) if name else None
    values: dict[str, Any] = {"method": "POST", "auth": "", "events": "", "active": True}
    if stored:
        values = {"method": stored.method, "auth": "keep" if stored.auth else ""}
        values |= {"events": ", ".join(stored.events), "active": stored.active}
    chosen = [key for key, one in edit.before.plan.processors.items() if name in one.to]
    if visit.posted:
        values, chosen = {key: visit.get(key) for key in values}, visit.all("processor")
    table = edit.tables["destinations"][name] if name else {}
    return visit.page(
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


def _answers(visit: Visit) -> HttpForm:
    return HttpForm(
        url=visit.get("url"),
        replace_url=bool(visit.get("replace_url")),
        method=visit.get("method"),
        secret=visit.get("secret"),
        unsigned=bool(visit.get("unsigned")),
        auth=visit.get("auth"),
        credential=visit.get("credential"),
        username=visit.get("username"),
        header=visit.get("header"),
        events=[*filter(None, map(str.strip, visit.get("events").split(",")))],
        active=bool(visit.get("active")),
        processors=visit.all("processor"),
    )
