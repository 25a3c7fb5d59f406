"""Values as people read them, in the terminal and in the console."""

import re
from collections.abc import Mapping
from typing import Any

from forebay.private import shortened

_LONGEST_QUOTE = 500
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str, *, lines: bool = False) -> str:
    """A sender's text, unable to steer a terminal or to pass for another line of a log."""
    text = text.replace("\r\n", "\n") if lines else " ".join(text.splitlines())
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def quoted(text: str) -> str:
    """As code, in which a chat shows a sender's text without its links, mentions or markup."""
    from forebay.secrets import scrub  # which loads pydantic, and `forebay --help` need not

    return f"`{shortened(printable(scrub(text)), _LONGEST_QUOTE).replace('`', chr(39))}`"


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


def verdict(result: Mapping[str, Any]) -> str:
    """How a verification ended, as a sentence."""
    if result.get("error"):
        return str(result["error"])
    kinds = ("missing", "differing", "should_be_deleted", "repairs_waiting")
    wrong = outcomes({kind.replace("_", " "): result[kind] for kind in kinds})
    found = f"{counted(result['wrong'], 'wrong row')} ({wrong})" if wrong else "No wrong rows"
    rest = outcomes({kind: result[kind] for kind in ("right", "skipped", "unknown")})
    return f"{found}, {rest}." if rest else f"{found}."


def after_delete(state: str) -> str:
    """What follows the naming of a row's newest delete, by the `state` that `explain` gives."""
    return {
        "present": "Newer outputs have written it since.",
        "not written": "Newer outputs are to write it again.",
        "not deleted": "That delete has not reached the table.",
        "absent": "There was no row to mark.",
    }.get(state, "")


def left_unjudged(report: Mapping[str, Any]) -> list[str]:
    """What a verification counted, but found neither right nor wrong."""
    remarks = {
        "skipped": "Skipped, since a delivery was on its way",
        "unknown": "Unknown, since they were erased, deleted under another on_delete or never kept",
        "newer": "Rows that another writer has changed since, left alone",
        "absent": "Rows that are not in the table, and so are not updated",
        "other_rows": "Rows that Forebay has no record of, left alone",
        "unaccounted_keys": "The keys of those, which may be from after the backup",
        "other_columns": "Columns that no current output sets",
        "fields_without_column": "Fields that have no column",
        "kept_fields": "Fields that newer outputs leave out, whose values stay unless you map them",
    }
    return [
        f"{text}: {f'{found:,}' if isinstance(found, int) else ', '.join(found)}."
        for key, text in remarks.items()
        if (found := report.get(key))
    ]
