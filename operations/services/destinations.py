"""Pauses destinations, and adds or edits those that send over HTTP."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from forebay.database import Store
from forebay.errors import ConfigError
from forebay.secrets import Secret
from operations.action_log import recorded
from operations.config import Config
from operations.config.editing import Edit
from processors.delivery import outbox
from processors.destinations.http import HttpDestination, UrlTemplate

_PUBLIC_HEADERS = ("accept", "accept-language", "content-type", "user-agent")


@dataclass(frozen=True)
class HttpForm:
    """What an operator can set. An empty `url` or `secret` keeps the stored one."""

    url: str = field(repr=False)
    replace_url: bool  # confirms that `url` is meant to replace the stored one
    method: str
    secret: str = field(repr=False)
    unsigned: bool
    auth: str  # a type of authentication, "keep" for the stored one, or empty for none
    credential: str = field(repr=False)  # the token, password or key
    username: str
    header: str
    events: list[str]
    active: bool
    processors: Collection[str]  # those that send to it


def set_paused(config: Config, store: Store, name: str, paused: bool) -> None:
    config.plan.destination(name)
    with recorded("pause" if paused else "resume", name):
        outbox.set_paused(store, name, paused)


def set_active(config: Config, name: str, active: bool, revision: str) -> None:
    edit = Edit(config.file, revision)
    http_settings(edit.before, name)
    edit.set("destinations", name, "active", None if active else False)
    edit.save(lambda new: check_opens(new, name))


def save_http(config: Config, name: str, form: HttpForm, revision: str, *, new: bool) -> None:
    """Adds a `new` destination or edits one, if the file is still at `revision`."""
    edit = Edit(config.file, revision)
    if new:
        edit.check_name("destinations", name)
        changes = _changes(edit, name, form, None)
        given = {key: value for key, value in changes.items() if value is not None}
        edit.add("destinations", name, {"type": "http", **given})
    else:
        changes = _changes(edit, name, form, http_settings(edit.before, name))
        for key, value in changes.items():
            edit.set("destinations", name, key, value)
    _route(edit, name, form, new_events="events" in changes)
    edit.save(lambda saved: check_opens(saved, name))


def http_settings(config: Config, name: str) -> HttpDestination:
    destination = config.plan.destination(name)
    if not isinstance(destination, HttpDestination):
        raise ConfigError(f"{name} is not an HTTP destination. Edit it in forebay.toml.")
    return destination


def origin(url: Secret) -> str | None:
    """The part of a URL that is safe to show. Its path and query can hold a password."""
    with suppress(ConfigError):
        sample = UrlTemplate(url).sample
        return f"{sample.scheme}://{sample.netloc}"
    return None


def check_opens(config: Config, name: str) -> None:
    """Reads its secrets as the processors will, and connects to nothing."""

    async def open_and_close() -> None:
        await config.plan.open(name).close()

    if config.plan.destination(name).active:
        asyncio.run(open_and_close())


def _changes(
    edit: Edit, name: str, form: HttpForm, stored: HttpDestination | None
) -> dict[str, Any]:
    """The keys to write. None removes a key."""
    changes: dict[str, Any] = {}
    if form.url or not stored:
        _check_url(form, stored)
        changes["url"] = edit.secret(f"{name}-url", form.url)
    if form.method != (stored.method if stored else "POST"):
        changes["method"] = form.method
    if form.secret:
        changes["secret"] = edit.secret(f"{name}-signing", form.secret)
    elif form.unsigned:
        changes |= {"secret": None, "signing": None}
    if form.auth != "keep":
        changes["auth"] = _auth(edit, name, form)
    if form.events != list(stored.events if stored else ()):
        changes["events"] = form.events or None
    if form.active != (stored.active if stored else True):
        changes["active"] = None if form.active else False
    return changes


def _route(edit: Edit, name: str, form: HttpForm, *, new_events: bool) -> None:
    plan = edit.before.plan
    for key in form.processors:
        plan.processor(key)
    for key, processor in plan.processors.items():
        wanted, had = key in form.processors, name in processor.to
        typed = plan.sources[processor.source].defaults.event_type
        if wanted and form.events and not typed and (new_events or not had):
            raise ConfigError(
                f"Nothing from {key} would be sent: its source {processor.source} gives no event "
                "type. Leave the event types empty, or set the source's `event_type`."
            )
        if wanted != had:
            others = [other for other in processor.to if other != name]
            edit.set("processors", key, "to", others + [name] * wanted)


def _check_url(form: HttpForm, stored: HttpDestination | None) -> None:
    url = Secret(form.url)
    url.where = "URL"
    url.reveal(hidden=False)  # masking a half-typed URL would garble every later message
    UrlTemplate(url)
    if not stored:
        return
    if not form.replace_url:
        raise ConfigError("Tick “Replace the stored URL” to confirm it, or leave the URL empty.")
    if origin(url) == origin(stored.url):
        return
    # Whoever could send stored credentials to a host of their choice could read them.
    if stored.auth and form.auth == "keep":
        raise ConfigError(
            "The stored credentials are not sent to another host. "
            "Enter them again under Authentication, or choose None."
        )
    # Any header might be one, whatever its name, but for these.
    public = {name for name in _PUBLIC_HEADERS if isinstance(stored.headers.get(name), str)}
    if stored.headers.keys() - public:
        raise ConfigError(
            "This destination's `headers` may hold secrets, so they are not sent to another host. "
            "Change its URL in forebay.toml."
        )


def _auth(edit: Edit, name: str, form: HttpForm) -> dict[str, Any] | None:
    if not form.auth:
        return None
    if not form.credential:
        raise ConfigError("Type the token, password or key, or choose no authentication.")
    secret = edit.secret(f"{name}-auth", form.credential)
    keys = {
        "basic": {"username": form.username, "password": secret},
        "api-key": {"header": form.header or "X-API-Key", "key": secret},
    }
    return {"type": form.auth, **keys.get(form.auth, {"token": secret})}
