"""Forebay's errors. Each message says what is wrong, where, and what to do."""

from collections.abc import Iterable
from difflib import get_close_matches


class ForebayError(Exception):
    """A failure that a person can act on, shown without a traceback."""


class ConfigError(ForebayError):
    """The config, or a secret or file that it names, cannot be used."""


class StoreError(ForebayError):
    """The store or the spool did not do what was asked. Trying again may work."""


class DataError(ForebayError):
    """A body or record is wrong. Trying again cannot help, so it becomes a dead letter."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The sentence that ends an error about an unknown name."""
    names = sorted(known)
    if nearest := get_close_matches(name.lower(), names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "None is defined."


def cause(error: str | None) -> str:
    """The line of an error that says most: of a traceback, its last."""
    return (error or "").strip().rpartition("\n")[2]
