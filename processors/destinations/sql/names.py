"""Matching fields to columns, ignoring case and underscores."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from hashlib import blake2b
from itertools import islice

from forebay.errors import DataError
from forebay.private import private

LONGEST_NAME = 63  # bytes. PostgreSQL cuts a longer name short without an error.
_DIGEST = "\0"  # starts a name's digest. No column's name can hold it


def fold(name: str) -> str:
    return name.replace("_", "").lower()


@lru_cache(maxsize=2**14)
def name_digest(name: str) -> str:
    """The same for all spellings of a column. An erased layer may have it in place of the name."""
    if is_digest(name):
        return name
    return _DIGEST + blake2b(fold(name).encode(errors="surrogatepass"), digest_size=12).hexdigest()


def is_digest(name: str) -> bool:
    return name.startswith(_DIGEST)


def match(names: Iterable[str], targets: Iterable[str]) -> dict[str, str]:
    """The target of each name that has one. A closer spelling wins, and a tie is an error."""
    pairs: dict[str, str] = {}
    left, free = list(names), list(targets)
    for spell in (str, str.lower, name_digest):
        spelled: dict[str, list[str]] = {}
        for target in free:
            spelled.setdefault(spell(target), []).append(target)
        claimed: dict[str, str] = {}
        for name in left:
            match spelled.get(spell(name)):
                case [target] if target in claimed:
                    problem = "{} and {} both match {}".format(
                        *map(private, (claimed[target], name, target))
                    )
                    raise DataError(f"{problem}. Spell one of them exactly like it.")
                case [target]:
                    claimed[target], pairs[name] = name, target
                case [first, second, *_]:
                    problem = "{} matches both {} and {}".format(
                        *map(private, (name, first, second))
                    )
                    raise DataError(f"{problem}. Spell it exactly like one of them.")
        left = [name for name in left if name not in pairs]
        free = [target for target in free if target not in claimed]
    return pairs


@lru_cache(maxsize=256)
def field_for(column: str, fields: tuple[str, ...]) -> str | None:
    return match([column], fields).get(column)


def listed(names: Collection[str], most: int = 30) -> str:
    shown = ", ".join(name[:LONGEST_NAME] for name in islice(names, most)) or "none"
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown
