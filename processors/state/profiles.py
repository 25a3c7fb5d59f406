"""For each processor and event type, the fields that its records and fetched replies have.

A profile holds names and types, and no values. Its first 50 records say what is normal. From then
on a field can be new, gone or retyped, until a person accepts that.
"""

from collections.abc import Callable, Collection, Iterable, Sequence

import msgspec
from msgspec import Struct, field
from sqlalchemy import bindparam, func, select

from forebay import exact_json
from forebay.compression import pack, unpack
from forebay.database import Transaction
from forebay.exact_json import Json
from processors.state.shapes import HOLDERS, OF_THE_PAST, Shape, is_name, is_named_after
from processors.tables import profiles

USUAL = 50  # records in a row, after which a field counts as always there
FEW = 10  # records, which are too few to show what is usual
_MOST_EVENT_TYPES = 200
_OTHER_TYPES = "(others)"
_MOST_FIELDS = 1000  # besides the mapped ones
_MOST_SUCCESSORS = 20
_MOST_DECODED = 2**21  # characters of JSON

_MINE = profiles.c.processor == bindparam("by")
_COUNT = select(func.count()).where(_MINE)
_PROFILES = select(profiles.c.event_type, profiles.c.fields).where(_MINE)


class Field(Struct, array_like=True, omit_defaults=True, gc=False):
    types: list[str]
    had: int = 0  # how many records in a row have had it, up to USUAL
    optional: bool = False  # a person has accepted that it comes and goes
    # The captures in which each of these was first seen.
    new: str = ""
    gone: str = ""
    retyped: str = ""
    new_type: str = ""
    # New fields that may be this one by another name: each came in its place, or with its value.
    successors: Sequence[str] = ()
    nullable: bool = False  # a record has had it null or empty
    outlasted: bool = False  # a record has had a value for it, and none for its successors
    guessed: bool = False  # it is gone on slight evidence, and only until it has a value again


class Profile(Struct, array_like=True):
    records: int = 0  # up to USUAL
    fields: dict[str, Field] = field(default_factory=dict)  # by path

    @property
    def is_learning(self) -> bool:
        return self.records < USUAL

    def observe(self, seen: Shape, capture_id: str, count: int, *, types: bool) -> None:
        """Takes in one record's shape, which stands for the `count` records since the last."""
        fields, learning = self.fields, self.is_learning
        self._note_successors(seen)
        for path, kind in seen.types.items():
            if not (known := fields.get(path)):
                if len(fields) < _MOST_FIELDS or path in seen.mapped:
                    kinds = [kind] if kind and types else []
                    new, is_empty = "" if learning else capture_id, path not in seen.filled
                    fields[path] = Field(kinds, 1, new=new, nullable=is_empty)
                continue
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
            if known.had < USUAL:
                known.had = min(known.had + count, USUAL)
            if kind and types and kind not in known.types:
                if learning or not known.types:
                    known.types.append(kind)
                elif not known.retyped:
                    known.retyped, known.new_type = capture_id, kind
        lately_had = set() if seen.is_partial else {at for at, one in fields.items() if one.had}
        for path in lately_had - seen.types.keys():
            if path not in seen.mapped and path.rpartition(".")[0] in seen.objects:
                self.note_absent(path, capture_id, 0)
        self.records = min(self.records + count, USUAL)

    def note_absent(self, path: str, capture_id: str, unobserved: int) -> None:
        """`unobserved` records have had the field since the last `observe`."""
        if not (known := self.fields.get(path)):
            return
        if known.had + unobserved >= USUAL and not (known.optional or known.gone):
            known.gone = capture_id
        known.had = -unobserved  # the next `observe` counts those again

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
        if any(seen.has(heir, value) for heir in heirs for value in lost):
            self.note_gone([path], capture_id, guessed=seen.is_partial)
        would_clear = bool(lost) and not seen.is_partial
        if not (would_clear and self.is_learning):  # when no field counts as new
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

    def note_if_copied(self, path: str, seen: Shape, lost: Sequence[Json], capture_id: str) -> None:
        """For a field that a whole list has lost, while another still has these values."""
        unread = seen.filled - seen.mapped
        heirs = [one for one in unread if any(seen.has(one, value) for value in lost)]
        self._note_heirs(path, heirs, seen, capture_id)

    def _note_heirs(self, path: str, found: Iterable[str], seen: Shape, capture_id: str) -> None:
        if path in self.fields and (
            heirs := [one for one in found if self._could_become(path, one, seen)]
        ):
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
        return [path for path in paths if (one := self.fields.get(path)) and one.successors]

    def lacks_any(self, prefix: str, names: Iterable[str]) -> bool:
        """Whether one of these fields of an object would be new to it."""
        is_new = (prefix + name not in self.fields and is_name(name) for name in names)
        return len(self.fields) < _MOST_FIELDS and any(is_new)

    def was_always_there(self, path: str) -> bool:
        known = self.fields.get(path)
        return bool(known and known.had >= max(self.records, 1) and not known.optional)

    def is_gone(self, path: str) -> bool:
        return path in self.fields and bool(self.fields[path].gone)

    def is_expected(self, path: str) -> bool:
        """Whether a record that lacks it may have it by another name, though it clears nothing."""
        return self.is_gone(path) or self.was_always_there(path)

    def note_gone(self, paths: Iterable[str], capture_id: str, *, guessed: bool = False) -> None:
        for known in filter(None, map(self.fields.get, paths)):
            known.guessed = guessed and (known.guessed or not known.gone)
            known.gone = known.gone or capture_id

    def accept(self) -> None:
        """A field that is gone is optional from then on, since a sorted list may have it again."""
        for known in self.fields.values():
            known.optional |= bool(known.gone)
            known.types += [known.new_type] if known.retyped else []
            known.successors = () if known.gone else known.successors
            known.new = known.gone = known.retyped = known.new_type = ""
            known.guessed = False

    def drop_rare_fields(self, is_stated: Callable[[str], bool]) -> None:
        """Goes back to learning, with only the fields that are stated, or that many have had."""
        usual = {
            path: one
            for path, one in self.fields.items()
            if (one.had > FEW and one.had >= self.records)
            or one.gone
            or one.optional
            or all(map(is_stated, path.split(".")))
        }
        for one in usual.values():
            one.successors = [path for path in one.successors if path in usual]
        if len(usual) < len(self.fields):
            self.fields, self.records = usual, 0


class Profiles:
    """Those of some of a processor's event types. To `flush`, the caller must have locked it."""

    def __init__(
        self, transaction: Transaction, processor: str, event_types: Collection[str]
    ) -> None:
        self._transaction = transaction
        self._processor = processor
        self._stored = self._read(event_types)
        self._pooled: set[str] = set()  # the event types beyond the limit, which share a profile
        if new := sorted(set(event_types) - self._stored.keys()):
            count = transaction.run(_COUNT, by=processor).scalar_one()
            self._pooled = set(new[max(_MOST_EVENT_TYPES - count, 0) :])
            self._stored |= self._read([_OTHER_TYPES] if self._pooled else [])
        self._loaded: dict[str, Profile] = {}

    def __getitem__(self, event_type: str) -> Profile:
        name = _OTHER_TYPES if event_type in self._pooled else event_type
        if name not in self._loaded:
            text = self._stored.get(name, "[]")
            kept = _decoded.pop(text, None)
            self._loaded[name] = kept or _decode(text)
        return self._loaded[name]

    def flush(self) -> None:
        changed = {}
        for name, profile in self._loaded.items():
            if (text := exact_json.dumps(profile)) != self._stored.get(name):
                drifted = any(one.gone or one.retyped for one in profile.fields.values())
                changed[name] = (self._processor, name, drifted, pack(text))
            _decoded[text] = profile
        self._loaded = {}
        if sum(map(len, list(_decoded))) > _MOST_DECODED:
            _decoded.clear()
        if changed:
            self._transaction.remove(profiles.c.event_type, changed, processor=self._processor)
            self._transaction.load(profiles, changed.values())

    def _read(self, names: Collection[str]) -> dict[str, str]:
        rows = self._transaction.lookup(_PROFILES, profiles.c.event_type, names, by=self._processor)
        return {name: unpack(packed) or "[]" for name, packed in rows}


def event_types_of(transaction: Transaction, processor: str, *, drifted: bool) -> list[str]:
    """With `drifted`, only those in which a field is gone or retyped."""
    names = select(profiles.c.event_type).where(_MINE, *[profiles.c.drifted] * drifted)
    return sorted(transaction.run(names, by=processor).scalars())


def erase_rare_fields(
    transaction: Transaction, processor: str, is_stated: Callable[[str], bool]
) -> None:
    """A name that few records have may be a value, as in `{"Ada Lark": {...}}`."""
    event_types = event_types_of(transaction, processor, drifted=False)
    kept = Profiles(transaction, processor, event_types)
    for event_type in event_types:
        kept[event_type].drop_rare_fields(is_stated)
    kept.flush()


def _inside(parent: str, paths: Iterable[str]) -> set[str]:
    return {name for at, _, name in (path.rpartition(".") for path in paths) if at == parent}


_decode = msgspec.json.Decoder(Profile).decode
# Profiles as they were last stored, by their JSON, since decoding a wide one costs as much as many
# records. Each is taken out while it is in use, so a commit that fails leaves none half changed.
_decoded: dict[str, Profile] = {}
