"""Checks on the filters that several services take."""

from forebay.database import Store
from forebay.errors import ConfigError
from operations.config import Config
from operations.services.status import status


class ReversedDates(ConfigError):
    """A period does not end after it starts."""


def check_period(since: float | None, until: float | None) -> None:
    if since is not None and until is not None and since >= until:
        raise ReversedDates("“Since” must be earlier than “Until”, which is itself left out.")


def check_names(config: Config, store: Store, **names: str | None) -> None:
    """Refuses an unknown `source`, `processor` or `destination`, which would match nothing.

    A name that has left the config is allowed while the store still has its work.
    """
    for kind, name in names.items():
        configured = getattr(config.plan, f"{kind}s")
        if name and name not in configured and name not in status(config, store)[f"{kind}s"]:
            getattr(config.plan, kind)(name)
