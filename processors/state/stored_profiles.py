"""Reads and writes a processor's profiles. The mapped fields of each are also kept apart."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import msgspec
from sqlalchemy import bindparam, func, select

from forebay import exact_json
from forebay.compression import pack, unpack
from forebay.database import Transaction
from processors.state.profiles import Field, Profile
from processors.tables import profiles

_MOST_EVENT_TYPES = 200
_OTHER_TYPES = "(others)"

_MINE = profiles.c.processor == bindparam("by")
_COUNT = select(func.count()).where(_MINE)
_PROFILES = select(profiles).where(_MINE)
_Row = tuple[Any, ...]
_NEW: _Row = ("", "", False, b"[0,{},[]]", pack("{}"))
_decode_mapped = msgspec.json.Decoder(tuple[int, dict[str, Field | None], list[int]]).decode
_decode_fields = msgspec.json.Decoder(dict[str, Field]).decode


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
            *_, encoded, packed = self._stored.get(name, _NEW)
            decode_fields = partial(_unpack_fields, packed)
            self._loaded[name] = Profile(*_decode_mapped(encoded), decode_fields)
        return self._loaded[name]

    def flush(self, mapped_paths: Collection[str] = ()) -> None:
        changed = {}
        for name, profile in self._loaded.items():
            _, _, drifted, _, packed = was = self._stored.get(name, _NEW)
            mapped = {path: profile.field(path) for path in mapped_paths}
            if profile.has_decoded_fields:
                drifted = any(one.gone or one.retyped for one in profile.fields.values())
                packed = pack(exact_json.dumps(profile.fields))
            else:
                drifted = drifted or any(one and one.gone for one in mapped.values())
            if not (profile.records or name in self._stored or any(mapped.values())):
                continue  # it has had only filtered records
            encoded = exact_json.encode((profile.records, mapped, profile.outlines))
            if (row := (self._processor, name, drifted, encoded, packed)) != was:
                changed[name] = row
        if changed:
            self._transaction.remove(profiles.c.event_type, changed, processor=self._processor)
            self._transaction.load(profiles, changed.values())

    def _read(self, names: Collection[str]) -> dict[str, _Row]:
        rows = self._transaction.lookup(_PROFILES, profiles.c.event_type, names, by=self._processor)
        return {row[1]: tuple(row) for row in rows}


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
        kept[event_type].hide_rare_fields(is_stated)
    kept.flush()


def _unpack_fields(packed: bytes) -> dict[str, Field]:
    return _decode_fields(unpack(packed) or "{}")
