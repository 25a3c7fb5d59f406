"""Times as people type them."""

import time
from contextlib import suppress
from datetime import UTC, datetime

from forebay.settings import parse_duration

_LATEST = datetime(4000, 1, 1, tzinfo=UTC).timestamp()  # ids sort by time no further than this


def parse_time(text: str) -> float:
    """A date, an instant, or a duration ago. Without an offset it is UTC, as in the output."""
    with suppress(ValueError):
        return time.time() - parse_duration(text.strip().removesuffix("ago"))
    try:
        parsed = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        forms = "2026-03-02, 2026-03-02T09:15-06:00 or 2h"
        raise ValueError(f"{text!r} is not a time. Write one like {forms}.") from None
    return min(parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp(), _LATEST)
