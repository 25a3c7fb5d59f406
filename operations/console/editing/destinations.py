"""The form for a destination that sends over HTTP, and the removal of any."""

import secrets
from typing import Any

from starlette.responses import Response

from forebay.database import Store
from forebay.errors import ForebayError
from operations.config.editing import ConcurrentEdit, Edit
from operations.console.context import Context
from operations.console.editing.saving import Saved, in_form_words, press, save
from operations.services.editing import destinations
from operations.services.editing.destinations import HttpForm

_FORM_KEYS = ("type", "url", "method", "secret", "auth", "events", "active")
_LIST = "/destinations"


def activate(context: Context, name: str) -> Response:
    active = bool(context.get("active"))

    def action(store: Store, revision: str) -> Saved:
        return Saved(_LIST, destinations.set_active(context.config, store, name, active, revision))

    return press(context, _LIST, action)


def remove(context: Context, name: str) -> Response:
    def action(store: Store, revision: str) -> Saved:
        return Saved(_LIST, destinations.remove_destination(context.config, store, name, revision))

    if context.posted:
        return press(context, _LIST, action)
    edit = Edit(context.config.file)
    edit.before.plan.destination(name)
    return context.page(
        "editing/remove",
        section="destinations",
        name=name,
        processors=destinations.senders_to(edit.before, name),
        waiting=context.status()["destinations"].get(name, {}).get("waiting", 0),
        revision=edit.revision,
    )


def form(context: Context, name: str = "") -> Response:
    """Adds a destination, or with a `name` edits that one."""
    if not context.posted:
        return _page(context, name)
    typed = _typed_secrets(context)

    def action(store: Store, revision: str) -> Saved:
        saved, answers = name or context.get("name"), _answers(context, typed)
        effect = destinations.save_http(
            context.config, store, saved, answers, revision, new=not name
        )
        return Saved(_LIST, effect)

    try:
        return save(context, action)
    except ForebayError as error:
        if name and isinstance(error, ConcurrentEdit):  # the form must show the other's change
            return context.redirect(f"/destinations/{name}", str(error), "bad")
        context.keep(f"typed {(id := secrets.token_hex(8))}", typed)
        return _page(context, name, 400, error=in_form_words(error), typed=list(typed), typed_id=id)


def _typed_secrets(context: Context) -> dict[str, str]:
    """With those typed before an error, which wait here rather than go back to the browser."""
    id = context.get("typed")
    earlier = context.recall(f"typed {id}") if id and not context.get("forget") else {}
    typed = {"secret": context.get("secret"), context.get("auth"): context.get("credential")}
    return earlier | {key: value for key, value in typed.items() if key and value}


def _page(context: Context, name: str, code: int = 200, **more: object) -> Response:
    edit = Edit(context.config.file)
    stored = destinations.http_settings(edit.before, name) if name else None
    values: dict[str, Any] = {"method": "POST", "auth": "", "events": "", "active": True}
    if stored:
        values = {"method": stored.method, "auth": "keep" if stored.auth else ""}
        values |= {"events": ", ".join(stored.events), "active": stored.active}
    chosen = destinations.senders_to(edit.before, name)
    if context.posted:
        values, chosen = {key: context.get(key) for key in values}, context.all("processor")
    table = edit.before.settings.destinations[name] if name else {}
    return context.page(
        "editing/destination",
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


def _answers(context: Context, typed: dict[str, str]) -> HttpForm:
    return HttpForm(
        url=context.get("url"),
        replace_url=bool(context.get("replace_url")),
        method=context.get("method"),
        secret=typed.get("secret", ""),
        unsigned=bool(context.get("unsigned")),
        auth=context.get("auth"),
        credential=typed.get(context.get("auth"), ""),
        username=context.get("username"),
        header=context.get("header"),
        events=[*filter(None, map(str.strip, context.get("events").split(",")))],
        active=bool(context.get("active")),
        processors=context.all("processor"),
    )
