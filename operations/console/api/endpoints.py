"""What an endpoint is made of.

Its function takes a `Call`, the parts of its path, and perhaps `given`: a Struct that is read from
the query of a GET or the body of a POST. That type, the return type and the docstring are what the
OpenAPI document says of it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, get_type_hints

from msgspec import Meta, Struct

from forebay.database import Store
from forebay.errors import ForebayError
from operations.config import Config
from operations.config.watching import Watcher
from operations.roles import Role
from operations.time_parsing import parse_time

PREFIX = "/api/v1"

Document = dict[str, Any]
# An empty filter would match everything, as when a script's variable is not set.
Text = Annotated[str, Meta(min_length=1)]
When = Annotated[Text, Meta(description="A date or instant (UTC), or this long ago, such as 2h.")]


@dataclass(frozen=True)
class Call:
    watcher: Watcher
    store: Store
    previews: dict[str, Any]  # the dry runs that may yet be applied

    @property
    def config(self) -> Config:
        return self.watcher.config


@dataclass(frozen=True)
class Endpoint:
    role: Role
    answer: Callable[..., Any]

    @cached_property
    def takes(self) -> type["Given"]:
        takes: type[Given] = get_type_hints(self.answer).get("given", Given)
        return takes

    @property
    def gives(self) -> Any:
        return get_type_hints(self.answer)["return"]


class Given(Struct, forbid_unknown_fields=True, kw_only=True):
    """No arguments."""


class Failure(Struct):
    """What is wrong, and what to do."""

    error: str


def time_in(text: str | None) -> float | None:
    try:
        return parse_time(text) if text else None
    except ValueError as error:
        raise ForebayError(str(error)) from None


@contextmanager
def unwatched(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """The progress of work whose caller only waits for its end."""
    yield lambda count: None
