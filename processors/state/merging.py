"""Merges the outputs for one key, so that they give the same row in whatever order they come.

Each column holds the value of the newest output that set it since the newest delete. An output
stays as a layer until newer ones of its own processor have set all its fields. Another processor's
outputs only cover it, so reprocessing one processor cannot lose what the others wrote.

A soft delete is a mark: it sets its columns as an output would, and takes none away. A newer
output undoes it, and those of its columns that no newer output sets go back to their defaults.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from enum import StrEnum
from functools import cmp_to_key
from itertools import filterfalse, takewhile
from operator import attrgetter

from msgspec import Struct

from forebay import exact_json
from forebay.exact_json import Json, disagree
from processors.destinations.sql.names import name_digest
from processors.rank import (
    Rank,
    Version,
    above,
    compare,
    is_of_old_scale,
    is_own,
    lower,
    overwritten,
    same_value,
)

Fields = dict[str, Json]

# Each layer has a field of its own, and tables with more columns than this are all but unknown.
MOST_LAYERS = 2000
_kind_of = attrgetter("kind")
_FEW_LAYERS = 8  # a row with more finds them by an index of their fields


class Kind(StrEnum):
    UPSERT = "upsert"
    DELETE = "delete"  # its null fields are the columns that it took away. Any other is its version
    MARK = "mark"
    ERASED = "erased"  # its values are not known. With no JSON, nor are its fields' names


class Layer(Struct, eq=False, gc=False):
    """One output, less the fields that newer outputs of its processor have set."""

    rank: Rank
    kind: Kind
    json: str | None
    processor: str
    record_id: str  # empty if nobody chose the id
    destination: str = ""
    added_at: float = 0  # decides between layers of one rank, from the same record
    event_type: str | None = None
    parsed: Json = None
    covered: Sequence[str] = ()  # in a record, the fields that it has lost to newer outputs

    @property
    def fields(self) -> Fields:
        if self.parsed is None:
            self.parsed = exact_json.loads(self.json) if self.json else {}
        return self.parsed if isinstance(self.parsed, dict) else {}

    @property
    def ends_row(self) -> bool:
        """Whether nothing older counts."""
        return self.kind is Kind.DELETE or self.json is None

    @property
    def has_values(self) -> bool:
        """Whether it has given the table any, even if they are no longer known."""
        return self.kind is Kind.UPSERT or self.kind is Kind.ERASED

    def set_fields(self, fields: Fields) -> None:
        self.parsed, self.json = fields, exact_json.dumps(fields)

    def outranks(self, other: "Layer") -> bool:
        if self.rank.newer_than(other.rank):
            return True
        return not other.rank.newer_than(self.rank) and (
            (self.added_at, self.processor, self.destination)
            >= (other.added_at, other.processor, other.destination)
        )

    def restores(self, other: "Layer") -> bool:
        """Whether it sets all that the other did, so that nothing older could take over."""
        if self.kind is not other.kind and not (self.has_values and other.has_values):
            return False
        return self.kind is Kind.DELETE or self.fields.keys() >= other.fields.keys()


@cmp_to_key
def _newest_first(one: Layer, other: Layer) -> int:
    return -1 if one.outranks(other) else 1


class _Taken:
    """The names of the fields that newer layers have set."""

    __slots__ = ("_columns", "_names", "_spellings", "_undigested")

    def __init__(self, names: Collection[str] = (), *, columns: bool) -> None:
        self._columns = columns
        self._names = set(names)
        self._spellings: dict[str, list[str]] = {}  # by their digest
        self._undigested = [names]  # most rows never need those

    def add(self, names: Collection[str]) -> None:
        self._names.update(names)
        self._undigested.append(names)

    def rest_of(self, fields: Fields) -> Fields:
        """An output that has both spellings of a name means two columns by them."""
        if not self._names:
            return fields
        left = {name: value for name, value in fields.items() if name not in self._names}
        if not (left and self._columns):
            return left
        while self._undigested:
            for name in self._undigested.pop():
                self._spellings.setdefault(name_digest(name), []).append(name)
        return {
            name: value
            for name, value in left.items()
            if all(other in fields for other in self._spellings.get(name_digest(name), ()))
        }


class MergedRow(Struct, eq=False):
    layers: list[Layer]  # the newest first
    columns: bool  # whether fields are matched as a table matches them: orderId is order_id
    _withdrawn: Collection[Layer] = ()
    # By processor and name's digest, the layers that have the field. None until it is needed.
    _setters: dict[tuple[str, str], list[Layer]] | None = None

    def sort(self) -> None:
        self.layers.sort(key=_newest_first)

    @property
    def deleted(self) -> bool:
        """A soft delete makes no row, so one that follows the delete changes nothing."""
        for layer in self.layers:
            if layer.kind is not Kind.MARK:
                return layer.kind is Kind.DELETE
        return False

    @property
    def marks(self) -> list[Layer]:
        """The soft deletes that no output has followed."""
        return list(takewhile(lambda layer: layer.kind is Kind.MARK, self.layers))

    @property
    def is_gone(self) -> bool:
        """Whether it is deleted, for good or softly."""
        return self.deleted or bool(self.marks)

    def values(self, down_to: Layer | None = None) -> Fields:
        """The fields whose values are known, from all layers or from the newest down to one."""
        if len(self.layers) == 1 and self.layers[0].kind is Kind.UPSERT:
            return dict(self.layers[0].fields)
        merged: Fields = {}
        for layer, fields in self._walk():
            if layer.kind is Kind.UPSERT or (layer.kind is Kind.MARK and layer in self.marks):
                merged |= fields
            if layer is down_to:
                break
        return merged

    def setters(self) -> dict[str, Layer]:
        """By field, the layer that decides its value. A late delete decides those it cleared."""
        setters: dict[str, Layer] = {}
        for layer, fields in () if self.deleted else self._walk():
            if layer.kind is Kind.DELETE:
                setters |= dict.fromkeys(self.cleared_by(layer), layer)
            elif layer.kind is not Kind.MARK or layer in self.marks:
                setters |= dict.fromkeys(fields, layer)
        return setters

    def undone(self) -> Fields:
        """What soft deletes had set in a row that has come back, and no output has set since."""
        undone: Fields = {}
        if len(self.layers) > 1 and Kind.MARK in map(_kind_of, self.layers):
            for layer, fields in self._walk():
                if layer.kind is Kind.MARK and layer not in self.marks:
                    undone |= fields
        return undone

    def is_only_marked(self) -> bool:
        """Whether no output has written the row, so that there is nothing to insert."""
        below = self.layers[len(self.marks) :]
        return bool(self.marks) and (not below or below[0].kind is Kind.DELETE)

    def shows(self, layer: Layer) -> bool:
        """Whether it makes a difference to the row."""
        if self.layers and self.layers[0] is layer:
            return True
        if layer.kind is Kind.DELETE:
            return bool(self.cleared_by(layer))
        return any(one is layer and fields for one, fields in self._walk())

    def cleared_by(self, delete: Layer) -> Fields:
        """For a delete that newer outputs follow: as nulls, the columns only older ones set."""
        if not any(layer is delete for layer, _ in self._walk()):
            return {}
        cleared: Fields = {}
        taken = _Taken(columns=self.columns)
        for layer in self.layers[self.layers.index(delete) :]:
            cleared |= (more := taken.rest_of(dict.fromkeys(layer.fields)))
            taken.add(more)
        return self.unset(cleared)

    def cleared_late(self) -> Fields:
        """The nulls of a delete that came after a newer output. One in its turn leaves defaults."""
        for at, layer in enumerate(self.layers):
            if layer.kind is Kind.DELETE:
                came_late = any(one.rank.arrival < layer.rank.arrival for one in self.layers[:at])
                return self.cleared_by(layer) if came_late else {}
        return {}

    def unset(self, fields: Fields) -> Fields:
        """Those of these fields that no output has set since the newest delete."""
        taken = {name for one, own in self._walk() if one.kind is not Kind.DELETE for name in own}
        return _Taken(taken, columns=self.columns).rest_of(fields)

    def newest_of(self, processor: str) -> Layer | None:
        return next((layer for layer in self.layers if layer.processor == processor), None)

    def find(self, processor: str, rank: Rank) -> list[Layer]:
        """What an output has left, whatever its version was."""
        arrival = rank.arrival
        return [
            one for one in self.layers if one.processor == processor and one.rank[1:] == arrival
        ]

    def ties_with(self, layer: Layer) -> bool:
        """Whether an output with the same version has another value for one of its fields."""
        version = layer.rank.version
        for other in self.layers if layer.kind is Kind.UPSERT and is_own(version) else ():
            if (order := compare(other.rank.version, version)) < 0:
                break
            if not order and other.kind is Kind.UPSERT and disagree(layer.fields, other.fields):
                return True
        return False

    def version_above(self, arrived_before: Rank | None = None) -> Version | None:
        """For an output without a version: just above the highest that the row has had."""
        if not arrived_before:
            return above(layer.rank.version for layer in (*self.layers[:1], *self._withdrawn))
        return above(
            layer.rank.version
            for layer in (*self.layers, *self._withdrawn)
            if layer.rank.arrival < arrived_before.arrival
        )

    def keep_version(self, earlier: Version | None) -> Version | None:
        """For such an output that is run again: where it was, unless versions were mended."""
        return lower(earlier, self.version_above()) if earlier else None

    def add(self, layer: Layer) -> None:
        layers, at = self.layers, 0
        while at < len(layers) and not layer.outranks(layers[at]):
            at += 1
        if not at and len(layers) > _FEW_LAYERS and not layer.ends_row:
            self._add_on_top(layer)
            return
        layers.insert(at, layer)
        if len(layers) > 1:
            self._compact(layer.processor)

    def raise_rank(self, layer: Layer, rank: Rank) -> None:
        """The same output has come again, as new as this."""
        self.layers.remove(layer)
        layer.rank, self._setters = rank, None
        self.add(layer)

    def make_way_for(self, item: Layer, *, others_deletes: bool = False) -> None:
        """For an item that overwrites: nothing earlier of its processor stays above it."""
        for layer in self.layers:
            if layer.processor == item.processor or (others_deletes and layer.kind is Kind.DELETE):
                layer.rank = overwritten(layer.rank, item.rank)
        self.sort()

    def withdraw(self, chosen: Callable[[Layer], bool]) -> list[Layer]:
        withdrawn = list(filter(chosen, self.layers))
        self.layers = list(filterfalse(withdrawn.__contains__, self.layers))
        self._withdrawn, self._setters = withdrawn, None
        return withdrawn

    def mend_version(
        self,
        processor: str,
        rank: Rank,
        wrong: Version | None,
        pruned: Collection[str],
        *,
        reset: bool,
    ) -> None:
        """Reprocessing has given an output `rank`, in place of a version that was `wrong`.

        Later outputs without a version follow it. The version of a pruned output can no longer be
        worked out again, so one that is ahead loses it: on `reset`, or if it is plainly on the
        old scale. Otherwise this output may simply have come late.
        """
        layers = (*self.layers, *self._withdrawn)
        stuck = [
            layer
            for layer in self.layers
            if layer.processor == processor
            and layer.rank.capture_id in pruned
            and layer.rank.newer_than(rank)
            and (reset or is_of_old_scale(layer.rank.version, wrong, rank.version))
        ]
        wrong_ones = [wrong, *(layer.rank.version for layer in stuck)]
        for layer in layers:
            version = layer.rank.version
            if layer.processor == processor and layer.rank.arrival == rank.arrival:
                version = rank.version
            elif layer in stuck:
                version = None
            elif not is_own(version):
                if any(same_value(version, one) for one in wrong_ones):
                    version = None
                if layer.rank.arrival > rank.arrival:
                    version = above([version, rank.version])
            layer.rank = layer.rank._replace(version=version)
        self.sort()

    def _walk(self) -> Iterator[tuple[Layer, Fields]]:
        """The layers that count, newest first, each with the fields that no newer one has set."""
        taken = _Taken(columns=self.columns)
        for layer in self.layers:
            fields = taken.rest_of(layer.fields)
            yield layer, fields
            if layer.ends_row:
                return
            taken.add(fields)

    def _compact(self, processor: str) -> None:
        """Takes from each of a processor's layers what its newer ones have set."""
        kept: list[Layer] = []
        taken: _Taken | None = None
        end: Layer | None = None
        cleared: Fields = {}
        for layer in self.layers:
            if layer.processor != processor:
                kept.append(layer)
            elif end:
                if end.kind is Kind.DELETE and self.columns:
                    cleared |= dict.fromkeys(layer.fields)
            elif layer.ends_row:
                kept.append(end := layer)
            elif taken is None:
                kept.append(layer)
                taken = _Taken(layer.fields, columns=self.columns)
            elif self._reduce(layer, taken):
                kept.append(layer)
                taken.add(layer.fields)
        if end and cleared:
            end.set_fields(cleared | end.fields)
        self.layers, self._setters = kept, None

    def _add_on_top(self, layer: Layer) -> None:
        """As `_compact` would have it, but reading only the layers that share a field with it."""
        if self._setters is None:
            self._setters = {}
            for older in self.layers:
                self._index(older, self._setters)
        names = {(layer.processor, name_digest(name)) for name in layer.fields}
        covered = dict.fromkeys(older for name in names for older in self._setters.get(name, ()))
        taken = _Taken(layer.fields, columns=self.columns)
        for older in covered:
            if not self._reduce(older, taken) and older in self.layers:
                self.layers.remove(older)
        for name in names:
            self._setters[name] = [
                older
                for older in self._setters.get(name, ())
                if name[1] in map(name_digest, taken.rest_of(older.fields))
            ]
        self.layers.insert(0, layer)
        self._index(layer, self._setters)

    @staticmethod
    def _index(layer: Layer, setters: dict[tuple[str, str], list[Layer]]) -> None:
        for name in () if layer.ends_row else set(map(name_digest, layer.fields)):
            setters.setdefault((layer.processor, name), []).append(layer)

    def _reduce(self, layer: Layer, taken: _Taken) -> bool:
        """Takes these fields from a layer. False if it would have none left."""
        left = taken.rest_of(layer.fields)
        if left and len(left) < len(layer.fields):
            if not self.columns:
                layer.covered = [*layer.covered, *(layer.fields.keys() - left.keys())]
            layer.set_fields(left)
        return bool(left)
