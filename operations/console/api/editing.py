"""An admin's changes to the config. Each answers once the running processes have it."""

from typing import Annotated

from msgspec import Meta, Struct

from forebay.secrets import scrub
from operations.config.editing import Edit
from operations.console.api.endpoints import Call, Given, Text
from operations.services.editing import destinations, sources
from operations.services.editing.effect import Effect


class NewSecret(Given):
    secret: Annotated[Text | None, Meta(description="By default one is made.")] = None
    keep_old: bool = True


class Changed(Struct):
    in_effect: Annotated[bool, Meta(description="If not, it is only in the file so far.")]
    message: str


class SecretReplaced(Changed):
    generated: Annotated[str | None, Meta(description="It is not shown again.")]


def publish(call: Call, name: str) -> Changed:
    """Open a draft source's endpoint."""
    return _told(call, sources.set_published(call.config, call.store, name, True, _revision(call)))


def unpublish(call: Call, name: str) -> Changed:
    """Make a source a draft again."""
    return _told(call, sources.set_published(call.config, call.store, name, False, _revision(call)))


def replace_secret(call: Call, name: str, given: NewSecret) -> SecretReplaced:
    """Give a source a new secret."""
    new = sources.replace_secret(
        call.config, call.store, name, given.secret or "", _revision(call), keep_old=given.keep_old
    )
    told = _told(call, new.effect)
    return SecretReplaced(told.in_effect, told.message, new.generated)


def drop_old_secrets(call: Call, name: str) -> Changed:
    """Let only a source's newest secret verify."""
    return _told(call, sources.drop_old_secrets(call.config, call.store, name, _revision(call)))


def remove_source(call: Call, name: str) -> Changed:
    """Take a source and its processors out of the config."""
    return _told(call, sources.remove_source(call.config, call.store, name, _revision(call)))


def activate(call: Call, name: str) -> Changed:
    """Let an inactive HTTP destination send."""
    return _set_active(call, name, True)


def deactivate(call: Call, name: str) -> Changed:
    """Make an HTTP destination inactive. Its deliveries wait."""
    return _set_active(call, name, False)


def remove_destination(call: Call, name: str) -> Changed:
    """Take a destination out of the config, and out of each processor's `to`."""
    effect = destinations.remove_destination(call.config, call.store, name, _revision(call))
    return _told(call, effect)


def _set_active(call: Call, name: str, active: bool) -> Changed:
    effect = destinations.set_active(call.config, call.store, name, active, _revision(call))
    return _told(call, effect)


def _revision(call: Call) -> str:
    """A call has no form that could be stale, so it edits the file as it is now."""
    return Edit(call.config.file).revision


def _told(call: Call, effect: Effect) -> Changed:
    call.watcher.reload()
    return Changed(not effect.obstacles, scrub(effect.summary))
