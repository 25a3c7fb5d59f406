"""Values as people read them, in the terminal and in the console."""

import re
from collections.abc import Mapping

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str, *, lines: bool = False) -> str:
    """A sender's text, unable to steer a terminal or to pass for another line of a log."""
    text = text.replace("\r\n", "\n") if lines else " ".join(text.splitlines())
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def counted(count: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def outcomes(counts: Mapping[str, int]) -> str:
    """For example "2 queued, 1 held back". Counts of zero are left out."""
    return ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items() if count)


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
