"""The destinations, and the form for one that sends over HTTP."""

import asyncio
from contextlib import suppress
from typing import Any

from starlette.responses import Response

from forebay.errors import ConfigError, ForebayError
from forebay.secrets import Secret, scrub
from operations.config import Config
from operations.config.editing import ConcurrentEdit, Edit
from operations.console.context import Visit
from processors.delivery.outbox import set_paused
from processors.destinations.http import HttpDestination, UrlTemplate

_FORM_KEYS = ("type", "url", "method", "secret", "auth", "events", "active")


def listing(visit: Visit) -> Response:
    return visit.page(
        "destinations",
        status=visit.status(),
        revision=None if visit.console.watcher.problem else Edit(visit.config.file).revision,
    )


def pause(visit: Visit, name: str) -> Response:
    visit.config.plan.destination(name)
    set_paused(visit.store, name, paused := bool(visit.get("paused")))
    notice = f"Deliveries to {name} {'wait until you resume it' if paused else 'go on'}."
    return visit.go("/destinations" if visit.get("back") else "/", notice)


def activate(visit: Visit, name: str) -> Response:
    active = bool(visit.get("active"))
    try:
        edit = Edit(visit.config.file, visit.get("revision"))
        _http(edit, name)
        edit.set("destinations", name, "active", None if active else False)
        edit.save(lambda config: _check_opens(config, name))
    except ForebayError as error:
        return visit.go("/destinations", str(error), "bad")
    visit.console.watcher.reload()
    state = "active" if active else "inactive. Its deliveries wait"
    return visit.go("/destinations", f"{name} is {state}.")


def form(visit: Visit, name: str = "") -> Response:
    """Adds a destination, or with a `name` edits that one."""
    if not visit.posted:
        return _page(visit, name)
    try:
        saved = _save(visit, Edit(visit.config.file, visit.get("revision")), name)
    except ForebayError as error:
        if name and isinstance(error, ConcurrentEdit):  # the form must show the other's change
            return visit.go(f"/destinations/{name}", str(error), "bad")
        return _page(visit, name, 400, error=scrub(str(error)))
    visit.console.watcher.reload()
    return visit.go("/destinations", f"Saved {saved}.")


def _page(visit: Visit, name: str, code: int = 200, **more: str) -> Response:
    edit = Edit(visit.config.file)
    stored = _http(edit, name) if name else None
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
        origin=stored and _origin(stored.url),
        other_keys=[key for key in table if key not in _FORM_KEYS],
        processors=edit.before.plan.processors,
        chosen=chosen,
        form=values,
        revision=edit.revision,
        **more,
    )


def _save(visit: Visit, edit: Edit, name: str) -> str:
    stored = _http(edit, name) if name else None
    if not stored:
        edit.check_name("destinations", name := visit.get("name"))
    events = [*filter(None, map(str.strip, visit.get("events").split(",")))]
    changes: dict[str, Any] = {}
    if visit.get("url") or not stored:
        _check_url(visit, stored)
        changes["url"] = edit.secret(f"{name}-url", visit.get("url"))
    if visit.get("method") != (stored.method if stored else "POST"):
        changes["method"] = visit.get("method")
    if secret := visit.get("secret"):
        changes["secret"] = edit.secret(f"{name}-signing", secret)
    elif visit.get("unsigned"):
        changes |= {"secret": None, "signing": None}
    if visit.get("auth") != "keep":
        changes["auth"] = _auth(visit, edit, name)
    if events != list(stored.events if stored else ()):
        changes["events"] = events or None
    if bool(visit.get("active")) != (stored.active if stored else True):
        changes["active"] = None if visit.get("active") else False

    if stored:
        for key, value in changes.items():
            edit.set("destinations", name, key, value)
    else:
        given = {key: value for key, value in changes.items() if value is not None}
        edit.add("destinations", name, {"type": "http", **given})
    _route(visit, edit, name, events, new_events="events" in changes)
    edit.save(lambda config: _check_opens(config, name))
    return name


def _route(visit: Visit, edit: Edit, name: str, events: list[str], *, new_events: bool) -> None:
    plan = edit.before.plan
    for key, processor in plan.processors.items():
        wanted, had = key in visit.all("processor"), name in processor.to
        typed = plan.sources[processor.source].defaults.event_type
        if wanted and events and not typed and (new_events or not had):
            raise ConfigError(
                f"Nothing from {key} would be sent: its source {processor.source} gives no event "
                "type. Leave the event types empty, or set the source's `event_type`."
            )
        if wanted != had:
            others = [other for other in processor.to if other != name]
            edit.set("processors", key, "to", others + [name] * wanted)


def _check_url(visit: Visit, stored: HttpDestination | None) -> None:
    url = Secret(visit.get("url"))
    url.where = "URL"
    url.reveal(hidden=False)  # a half-typed one, once hidden, would garble every message
    UrlTemplate(url)
    if not stored:
        return
    if not visit.get("replace_url"):
        raise ConfigError("Tick “Replace the stored URL” to confirm it, or leave the URL empty.")
    if _origin(url) == _origin(stored.url):
        return
    # Whoever could send stored credentials to a host of their choice could read them.
    if stored.auth and visit.get("auth") == "keep":
        raise ConfigError(
            "The stored credentials are not sent to another host. "
            "Enter them again under Authentication, or choose None."
        )
    if any(isinstance(value, Secret) for value in stored.headers.values()):
        raise ConfigError(
            "This destination's `headers` may hold secrets, so they are not sent to another host. "
            "Change its URL in forebay.toml."
        )


def _auth(visit: Visit, edit: Edit, name: str) -> dict[str, Any] | None:
    if not (kind := visit.get("auth")):
        return None
    if not visit.get("credential"):
        raise ConfigError("Type the token, password or key, or choose no authentication.")
    secret = edit.secret(f"{name}-auth", visit.get("credential"))
    keys = {
        "basic": {"username": visit.get("username"), "password": secret},
        "api-key": {"header": visit.get("header") or "X-API-Key", "key": secret},
    }
    return {"type": kind, **keys.get(kind, {"token": secret})}


def _http(edit: Edit, name: str) -> HttpDestination:
    destination = edit.before.plan.destination(name)
    if not isinstance(destination, HttpDestination):
        raise ConfigError(f"{name} is no HTTP destination. Edit it in forebay.toml.")
    return destination


def _origin(url: Secret) -> str | None:
    """All of a URL that is shown: its path and query can be a password."""
    with suppress(ConfigError):
        sample = UrlTemplate(url).sample
        return f"{sample.scheme}://{sample.netloc}"
    return None


def _check_opens(config: Config, name: str) -> None:
    """Reads its secrets as the processors will, and connects to nothing."""

    async def open_and_close() -> None:
        await config.plan.open(name).close()

    if config.plan.destinations[name].active:
        asyncio.run(open_and_close())
