"""What a transform is given, and what it may return besides a dict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any


@dataclass(frozen=True, slots=True)
class Context:
    """Where a record came from: the second argument of a transform."""

    processor: str
    source: str
    capture_id: str
    received_at: datetime
    record_id: str
    event_type: str | None
    headers: Mapping[str, str]
    query: Mapping[str, str]
    body: Any
    fetched: Any


@dataclass(frozen=True, slots=True)
class Record:
    """An output under an id of the transform's choosing."""

    id: str | int | Sequence[str | int]
    data: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Delete:
    """The thing with this id no longer exists."""

    id: str | int | Sequence[str | int]
