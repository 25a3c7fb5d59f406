"""One record's fields, by their paths and types, and what their names say of each other."""

import re
from collections.abc import Set
from functools import lru_cache

from forebay.exact_json import Json, as_text

_DEEPEST = 8
_MOST_ITEMS = 10  # that are looked at in each list
# Some senders use addresses or ids as names. Those are values, and are left out.
_NAME = re.compile(r"(?!.*\d{4})[@#$]?[^\W\d][\w -]{0,63}")
# Where a change is told with the value that it replaced, as in `previous_attributes.name`.
OF_THE_PAST = re.compile(r"(?i:prev|prior|former|before|change)|(?<![A-Za-z])old|Old")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W_][^\W_A-Z]*")
_TYPES = {str: "text", bool: "boolean", dict: "object", list: "list", type(None): ""}
HOLDERS = ("object", "list")


class Shape:
    """The paths of one record's fields, with their types."""

    def __init__(self, mapped: Set[str], *, is_partial: bool = False) -> None:
        self.mapped = mapped
        self.is_partial = is_partial
        self.is_item = False  # of a pull or an import, where it is observed
        self.types: dict[str, str] = {}
        self.objects: set[str] = set()  # the paths of those that hold fields
        self.filled: set[str] = set()  # those that are neither null nor empty
        self._values: dict[str, Json] = {}

    def differ(self, path: str, other: str) -> bool:
        """Whether the other has a value that is not this one's, in any form under a longer name.

        Without a value it shows nothing, since a sender may rename a field a record at a time.
        """
        if other not in self.filled or self.has(other, self._values[path]):
            return False
        return not (self.types[other] == self.types[path] and is_named_after(path, other))

    def has(self, path: str, value: Json) -> bool:
        """False also if the value is so common as to be there by chance."""
        return bool(value) and value is not True and value == self._values.get(path)

    def has_in_any_form(self, path: str, value: Json) -> bool:
        """Also as the first of a list, or as a number in place of a text."""
        own = self._values.get(path)
        own = own[0] if type(own) is list and own else own
        is_alike = bool(value) and value is not True and as_text(own) == as_text(value)
        return is_alike or self.has(path, value)

    def add(self, value: Json, path: str = "", depth: int = 0) -> None:
        if type(value) is list:
            for item in value[:_MOST_ITEMS]:
                self.add(item, path, depth)
        elif type(value) is dict and depth < _DEEPEST:
            self.objects.add(path)
            prefix, types = f"{path}." if path else "", self.types
            for name, inner in value.items():
                if is_name(name) or prefix + name in self.mapped:
                    at, kind = prefix + name, _TYPES.get(type(inner), "number")
                    types[at] = kind or types.get(at, "")
                    self._values[at] = inner
                    if inner or inner not in (None, "", []):
                        self.filled.add(at)
                    if kind in HOLDERS:
                        self.add(inner, at, depth + 1)


def is_named_after(path: str, other: str) -> bool:
    """Whether it stands beside it, with its name and one more word, as `fullName` has `name`."""
    (parent, _, name), (place, _, longer) = path.rpartition("."), other.rpartition(".")
    words, more = ({word.lower() for word in _WORD.findall(one)} for one in (name, longer))
    is_longer = place == parent and words <= more and len(more - words) <= 1
    return is_longer and not OF_THE_PAST.search(longer)


@lru_cache(maxsize=4096)
def is_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))
