"""Adds or edits a destination that sends over HTTP, and removes any."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from forebay.database import Store
from forebay.errors import ConfigError, StoreError
from forebay.secrets import Secret
from operations.config import Config
from operations.config.editing import Edit
from operations.services.destinations import check_opens
from operations.services.editing.effect import Effect, await_effect
from operations.services.editing.event_types import check_event_types
from operations.services.editing.names import check_unused
from processors.delivery.outbox.controls import retry_now
from processors.destinations.http import HttpDestination, UrlTemplate

_PUBLIC_HEADERS = ("accept", "accept-language", "content-type", "user-agent")


@dataclass(frozen=True)
class HttpForm:
    """What an operator can set. An empty `url`, `secret`, `username` or `header` is kept."""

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


def set_active(config: Config, store: Store, name: str, active: bool, revision: str) -> Effect:
    edit = Edit(config.file, revision)
    http_settings(edit.before, name)
    edit.set("destinations", name, "active", None if active else False)
    state = "active" if active else "inactive. Its deliveries wait"
    action = "activate" if active else "deactivate"
    return save_destination(edit, store, name, f"{name} is {state}.", action)


def save_http(
    config: Config, store: Store, name: str, form: HttpForm, revision: str, *, new: bool
) -> Effect:
    """Adds a `new` destination or edits one, if the file is still at `revision`."""
    edit = Edit(config.file, revision)
    if new:
        edit.check_name("destinations", name)
        check_unused(config, store, "destination", name)
        changes = _changes(edit, name, form, None)
        given = {key: value for key, value in changes.items() if value is not None}
        edit.add("destinations", name, {"type": "http", **given})
    else:
        changes = _changes(edit, name, form, http_settings(edit.before, name))
        for key, value in changes.items():
            edit.set("destinations", name, key, value, verbatim=key == "auth")
    set_senders(edit, name, form.processors)
    effect = save_destination(edit, store, name, f"Saved {name}.")
    if changes.keys() & {"url", "auth"}:
        with suppress(StoreError):  # the edit is saved all the same
            retry_now(store, name)
    return effect


def senders_to(config: Config, name: str) -> list[str]:
    return [key for key, one in config.plan.processors.items() if name in one.to]


def set_senders(edit: Edit, name: str, processors: Collection[str]) -> None:
    """Makes these processors send to the destination, and no others."""
    plan = edit.before.plan
    for key in processors:
        plan.processor(key)
    for key, processor in plan.processors.items():
        if (wanted := key in processors) != (name in processor.to):
            others = [other for other in processor.to if other != name]
            edit.set("processors", key, "to", others + [name] * wanted)


def remove_destination(config: Config, store: Store, name: str, revision: str) -> Effect:
    """Deliveries that wait for it are kept until they are discarded."""
    edit = Edit(config.file, revision)
    edit.before.plan.destination(name)
    if edit.before.settings.alerts.to == name:
        raise ConfigError(f"Alerts go to {name}. Change `to` under [alerts] first.")
    set_senders(edit, name, ())
    edit.remove("destinations", name)
    return await_effect(edit.save(), store, f"Removed {name}.", "destinations", name)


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


def save_destination(
    edit: Edit, store: Store, name: str, done: str, action: str = "edit config"
) -> Effect:
    check_event_types(edit)
    saved = edit.save(lambda new: check_opens(new, name), action=action)
    return await_effect(saved, store, done, "destinations", name)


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
        changes["auth"] = _auth(edit, name, form, stored)
    if form.events != list(stored.events if stored else ()):
        changes["events"] = form.events or None
    if form.active != (stored.active if stored else True):
        changes["active"] = None if form.active else False
    return changes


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


def _auth(
    edit: Edit, name: str, form: HttpForm, stored: HttpDestination | None
) -> dict[str, Any] | None:
    if not form.auth:
        return None
    if not form.credential:
        raise ConfigError("Type the token, password or key, or choose no authentication.")
    secret = edit.secret(f"{name}-auth", form.credential)
    alike = stored and stored.auth and stored.auth.type == form.auth
    old = edit.own("destinations", name).get("auth", {}) if alike else {}
    if form.auth == "basic":
        # Without a password, the stored user name is itself the credential.
        username = form.username or (old.get("username", "") if "password" in old else "")
        return {"type": "basic", "username": username, "password": secret}
    if form.auth == "api-key":
        place = {key: old[key] for key in ("header", "query") if key in old and not form.header}
        if alike and not (place or form.header):
            raise ConfigError("Type the header, since the stored one is set in a base file.")
        return {
            "type": "api-key",
            **(place or {"header": form.header or "X-API-Key"}),
            "key": secret,
        }
    return {"type": form.auth, "token": secret}
