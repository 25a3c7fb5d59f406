"""For each processor and event type, the fields that its records and fetched replies have.

A profile holds names and types, and no values. Its first 50 records say what is normal. From then
on a field can be new, gone or retyped, until a person accepts that.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from zlib import crc32

from msgspec import Struct

from forebay.exact_json import Json
from processors.destinations.sql.names import name_digest
from processors.state.shapes import HOLDERS, OF_THE_PAST, Shape, is_name, is_named_after

USUAL = 50  # records in a row, after which a field counts as always there
FEW = 10  # records, which are too few to show what is usual
_MOST_FIELDS = 1000  # besides the mapped ones
_MOST_SUCCESSORS = 20
_MOST_OUTLINES = 50


class Field(Struct, array_like=True, omit_defaults=True, gc=False):
    """Stored as a list that ends at its last value that is no default, so the rare ones go last."""

    types: list[str]
    had: int = 0  # how many records in a row have had it, up to USUAL
    nullable: bool = False  # a record has had it null or empty
    intermittent: bool = False  # no map reads it, and it has been seen to come and go
    listed: bool = False  # a pulled or imported item has had it
    sent: bool = True  # an event has had it
    optional: bool = False  # a person has accepted that it comes and goes
    # The captures in which each of these was first seen.
    new: str = ""
    gone: str = ""
    retyped: str = ""
    new_type: str = ""
    # New fields that may be this one by another name: each came in its place, or with its value.
    successors: Sequence[str] = ()
    outlasted: bool = False  # a record has had a value for it, and none for its successors
    guessed: bool = False  # it is gone on slight evidence, and only until it has a value again
    of_deletes: bool = False  # `delete_when` reads it, and a delete was the first to have it
    dropped: bool = False  # it fills a column with no map, and is gone until a list has it again

    def comes_in(self, *, is_item: bool) -> bool:
        """A sender's events and its list seldom have the same fields."""
        return self.listed if is_item else self.sent

    def note_absent(self, capture_id: str, unobserved: int) -> None:
        """`unobserved` records have had it since the last `Profile.observe`."""
        if self.had + unobserved >= USUAL and not (self.optional or self.gone):
            self.gone = capture_id
        self.had = -unobserved  # the next `observe` counts those again


class Profile:
    """Most commits need only its mapped fields, so the others are decoded when first asked for."""

    def __init__(
        self,
        records: int,
        mapped: dict[str, Field | None],
        outlines: list[int],
        decode_fields: Callable[[], dict[str, Field]],
    ) -> None:
        self.records = records  # up to USUAL
        self._mapped = mapped  # None for one that no record has had
        self.outlines = outlines  # digests of the sets of names that `lacks_any` has judged
        self._last_judged: tuple[object, ...] = ()
        self._decode_fields = decode_fields

    @cached_property
    def fields(self) -> dict[str, Field]:
        """By path."""
        mapped, self._mapped = self._mapped, {}
        return self._decode_fields() | {path: one for path, one in mapped.items() if one}

    @property
    def has_decoded_fields(self) -> bool:
        return "fields" in vars(self)

    def field(self, path: str) -> Field | None:
        return self._mapped[path] if path in self._mapped else self.fields.get(path)

    @property
    def is_learning(self) -> bool:
        return self.records < USUAL

    def observe(self, seen: Shape, capture_id: str, count: int, *, types: bool) -> None:
        """Takes in one record's shape, which stands for the `count` records since the last."""
        fields, learning = self.fields, self.is_learning
        for path in seen.types.keys() - fields.keys():
            if hidden := fields.pop(name_digest(path), None):
                fields[path] = hidden
        self._note_successors(seen)
        for path, kind in seen.types.items():
            if not (known := fields.get(path)):
                if len(fields) < _MOST_FIELDS or path in seen.mapped:
                    kinds = [kind] if kind and types else []
                    new, is_empty = "" if learning else capture_id, path not in seen.filled
                    fields[path] = known = Field(kinds, 1, new=new, nullable=is_empty)
                    known.listed, known.sent = seen.is_item, not seen.is_item
                continue
            known.listed, known.sent = known.listed or seen.is_item, known.sent or not seen.is_item
            if known.gone and not known.dropped and path not in seen.mapped:
                self.note_back([path])
            if path not in seen.filled:
                is_usual = known.had > FEW and self.was_always_there(path) and not known.nullable
                has_heir = not (known.outlasted or seen.filled.isdisjoint(known.successors))
                if is_usual and has_heir:
                    known.gone = known.gone or capture_id
                known.nullable = True
            elif known.guessed:
                known.successors = [one for one in known.successors if one not in seen.filled]
                known.gone, known.guessed, known.outlasted = "", False, True
            elif known.successors and not known.gone:
                known.successors = [one for one in known.successors if not seen.differ(path, one)]
                known.outlasted = seen.filled.isdisjoint(known.successors)
            if known.had < USUAL:  # only a mapped field was looked for in the records between
                known.had = min(known.had + count, USUAL) if path in seen.mapped else known.had + 1
            if kind and types and kind not in known.types:
                if learning or not known.types:
                    known.types.append(kind)
                elif not known.retyped:
                    known.retyped, known.new_type = capture_id, kind
        lately_had = set() if seen.is_partial else {at for at, one in fields.items() if one.had}
        for path in lately_had - seen.types.keys():
            if path not in seen.mapped and path.rpartition(".")[0] in seen.objects:
                self._note_unread_absent(fields[path], capture_id, is_item=seen.is_item)
        self.records = min(self.records + count, USUAL)

    def _note_unread_absent(self, known: Field, capture_id: str, *, is_item: bool) -> None:
        if known.comes_in(is_item=is_item):
            known.intermittent |= known.had < USUAL
            if not (known.intermittent or known.optional or known.gone):
                known.gone = capture_id
        known.had = 0

    def note_dropped(self, name: str, capture_id: str) -> None:
        """By a whole list. A name that so many records had is no value, whatever it looks like."""
        self.fields.setdefault(name, Field([], listed=True, sent=False)).dropped = True
        self.note_gone([name], capture_id)

    def note_back(self, paths: Iterable[str]) -> None:
        """For fields that no map reads. One stays gone if a new one has come with its loss."""
        for known in filter(None, map(self.fields.get, paths)):
            if known.gone and all(one.new < known.gone for one in self.fields.values()):
                known.gone, known.dropped, known.intermittent = "", False, True

    def note_fields_of_delete(self, paths: Iterable[str], seen: Shape) -> None:
        for path in seen.filled.intersection(paths):
            self.fields[path] = Field([seen.types[path]], of_deletes=True)

    def is_renamed(self, path: str, seen: Shape, lost: Sequence[Json]) -> bool:
        """Whether another field has taken its place, in a record that had these values for it."""
        known = self.fields.get(path)
        if not (known and (heirs := seen.types.keys() & known.successors)):
            return False
        if known.gone or any(seen.has(heir, value) for heir in heirs for value in lost):
            return True
        if path in seen.types and self.records <= FEW:  # nulls are common, and any field may be new
            return False
        is_telling = not known.outlasted and (bool(lost) or self.records > FEW)
        return is_telling or any(is_named_after(path, heir) for heir in heirs)

    def note_if_optional_renamed(
        self, path: str, seen: Shape, lost: Sequence[Json], capture_id: str, *, is_whole: bool
    ) -> None:
        """For a field that records often lack, where another may well have come by chance.

        Unless the record `is_whole`, even a field with a stored value may just be left out.
        """
        known = self.fields[path]
        heirs = (seen.filled - seen.mapped).intersection(known.successors)
        heirs = {one for one in heirs if self._could_become(path, one, seen)}
        if any(seen.has(heir, value) for heir in heirs for value in lost):
            self.note_gone([path], capture_id, guessed=seen.is_partial)
        if known.of_deletes and self.is_learning:  # a restored record may bring any field
            lost = ()
        would_clear = bool(lost) and not seen.is_partial
        if not ((would_clear or known.of_deletes) and self.is_learning):  # when no field is new
            heirs = {one for one in heirs if one in self.fields and self.fields[one].new}
        is_in_its_place = heirs and lost and is_whole and not known.outlasted
        if is_in_its_place or any(is_named_after(path, one) for one in heirs):
            self.note_gone([path], capture_id, guessed=True)

    @property
    def has_news(self) -> bool:
        return any(one.new for one in self.fields.values())

    def note_if_replaced(self, path: str, seen: Shape, capture_id: str) -> None:
        """By a field that has been there beside it for a while, and that nobody has accepted."""
        new = (
            one for one in seen.filled - seen.mapped if one in self.fields and self.fields[one].new
        )
        self._note_heirs(path, new, seen, capture_id)

    def note_if_swapped(self, path: str, seen: Shape, capture_id: str) -> None:
        """For a new field, in an object that has most of the usual ones."""
        parent = path.rpartition(".")[0]
        usual = _inside(parent, filter(self.was_always_there, self.fields))
        if 2 * len(usual & _inside(parent, seen.types)) >= len(usual):
            new = seen.filled - seen.mapped - self.fields.keys()
            alike = (one for one in new if self.records > FEW or is_named_after(path, one))
            self._note_heirs(path, alike, seen, capture_id)

    def note_if_copied(self, path: str, seen: Shape, lost: Sequence[Json], capture_id: str) -> None:
        """For a field that a whole list has lost, while another still has these values."""
        unread = seen.filled - seen.mapped
        copies = [one for one in unread if any(seen.has_in_any_form(one, value) for value in lost)]
        # A field that has only just come with those values is the heir, whatever its type or place.
        fresh = (one for one in copies if one not in self.fields or self.fields[one].new)
        if heirs := [one for one in fresh if not OF_THE_PAST.search(one)]:
            self._note_gone_to(path, heirs, capture_id)
        else:
            self._note_heirs(path, copies, seen, capture_id)

    def _note_heirs(self, path: str, found: Iterable[str], seen: Shape, capture_id: str) -> None:
        if path in self.fields:
            heirs = [one for one in found if self._could_become(path, one, seen)]
            self._note_gone_to(path, heirs, capture_id)

    def _note_gone_to(self, path: str, heirs: list[str], capture_id: str) -> None:
        if heirs and path in self.fields:
            self.fields[path].successors = sorted(heirs)[:_MOST_SUCCESSORS]
            self.note_gone([path], capture_id)

    def _note_successors(self, seen: Shape) -> None:
        if seen.types.keys() <= self.fields.keys() or len(self.fields) >= _MOST_FIELDS:
            return  # a full profile cannot tell what is new
        new = seen.types.keys() - self.fields.keys() - seen.mapped
        for path in self.fields.keys() & seen.mapped:
            if found := [one for one in new if self._may_succeed(path, one, seen)]:
                known = self.fields[path]
                known.successors = [*known.successors, *sorted(found)][-_MOST_SUCCESSORS:]
                known.outlasted = False

    def _may_succeed(self, old: str, new: str, seen: Shape) -> bool:
        if seen.filled.issuperset((old, new)):
            return not seen.differ(old, new)
        return self._could_become(old, new, seen)

    def _could_become(self, old: str, new: str, seen: Shape) -> bool:
        """A field that is renamed or moved keeps its type, most fields, and its place or name."""
        kinds, kind = self.fields[old].types, seen.types[new]
        (parent, _, name), (place, _, new_name) = old.rpartition("."), new.rpartition(".")
        is_plural = kind == "list" and new_name.startswith(name)
        if kinds and kind and kind not in kinds and not is_plural:
            return False
        if OF_THE_PAST.search(new.removeprefix(parent)) and not OF_THE_PAST.search(name):
            return False
        while place != parent and place and place not in self.fields:  # an object that is new too
            place = place.rpartition(".")[0]
        if place != parent and name != new_name:
            return False
        if is_plural or kind not in HOLDERS:
            return True
        had, has = _inside(old, self.fields), _inside(new, seen.types)
        return len(had & has) >= len(had ^ has)

    def with_successors(self, paths: Iterable[str]) -> list[str]:
        return [path for path in paths if (one := self.field(path)) and one.successors]

    def lacks_any(self, objects: Mapping[str, Iterable[str]]) -> bool:
        """Whether a field of these, given by their prefixes, is new. It says so only once."""
        names = (*objects, *map(tuple, objects.values()))
        if names == self._last_judged:
            return False
        self._last_judged = names
        if (outline := _digest(names)) in self.outlines:
            return False
        self.outlines = [outline, *self.outlines[: _MOST_OUTLINES - 1]]
        paths = (at + name for at, some in objects.items() for name in filter(is_name, some))
        return len(self.fields) < _MOST_FIELDS and not self.fields.keys() >= set(paths)

    def only_in_deletes(self, paths: Iterable[str]) -> set[str]:
        """Those that no live record has lately had, and that show no sign of a rename."""
        known = ((path, self.field(path)) for path in paths)
        return {
            path
            for path, one in known
            if not one or (one.of_deletes and one.had <= 0 and not (one.gone or one.successors))
        }

    def was_always_there(self, path: str) -> bool:
        known = self.field(path)
        return bool(known and self._is_usual(known))

    def _is_usual(self, known: Field) -> bool:
        return known.had >= (self.records or 1) and not known.optional

    def is_gone(self, path: str) -> bool:
        return bool((known := self.field(path)) and known.gone)

    def expects(self, known: Field) -> bool:
        """Whether a record that lacks it may have it by another name, though it clears nothing."""
        return bool(known.gone) or self._is_usual(known)

    def note_gone(self, paths: Iterable[str], capture_id: str, *, guessed: bool = False) -> None:
        for known in filter(None, map(self.field, paths)):
            known.guessed = guessed and (known.guessed or not known.gone)
            known.gone = known.gone or capture_id

    def accept(self) -> None:
        """A field that is gone is optional from then on, since a sorted list may have it again."""
        for known in self.fields.values():
            known.optional |= bool(known.gone)
            known.types += [known.new_type] if known.retyped else []
            known.successors = () if known.gone else known.successors
            known.new = known.gone = known.retyped = known.new_type = ""
            known.guessed = known.dropped = False

    def hide_rare_fields(self, is_stated: Callable[[str], bool]) -> None:
        """Keeps only digests of those that are neither stated nor usual, until they come again."""
        usual = {
            path
            for path, one in self.fields.items()
            if (one.had > FEW and one.had >= self.records)
            or one.gone
            or one.optional
            or all(map(is_stated, path.split(".")))
        }
        for one in self.fields.values():
            one.successors = [path for path in one.successors if path in usual]
        self.fields = {
            at if at in usual else name_digest(at): self.fields[at] for at in self.fields
        }
        self.outlines = []


@lru_cache(maxsize=256)
def _digest(outline: tuple[object, ...]) -> int:
    return crc32(repr(outline).encode())


def _inside(parent: str, paths: Iterable[str]) -> set[str]:
    return {name for at, _, name in (path.rpartition(".") for path in paths) if at == parent}
