"""The fields that each pull's list has and loses, as one processor reads its items.

Many APIs leave out a field that is empty, so one page says little of what its list can hold, or of
whether the sender has dropped a field. Only digests are kept, since a name may be a value.
"""

from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import islice
from zlib import crc32

import msgspec
from msgspec import Struct
from sqlalchemy import bindparam, select

from forebay import exact_json
from forebay.database import Transaction
from processors.destinations.sql.names import name_digest
from processors.state.merging import MOST_LAYERS
from processors.state.profiles import FEW
from processors.state.sightings import pull_of
from processors.tables import processors

_STORED = select(processors.c.listed_fields).where(processors.c.name == bindparam("name"))


class _List(Struct):
    fields: list[str] = []  # those that fill columns with no map
    # By field, the records that have lost their value since an item last had it, up to one more
    # than a few. None once a person has accepted that.
    lost: dict[str, list[int] | None] = {}


class ListedFields:
    """To `flush`, the caller must have locked the processor."""

    def __init__(self, transaction: Transaction, processor: str) -> None:
        self._transaction = transaction
        self._processor = processor
        self._stored: str | None = None  # until it is read
        self._pulls: dict[str, str | None] = {}  # by capture

    def learn(self, pull: str, names: Collection[str]) -> set[str]:
        """Returns the digests of these, and of all that the list has had before."""
        self.note_present(pull, names)
        kept = self._of(pull).fields
        known = {*kept, *map(name_digest, names)}
        kept += islice(sorted(known.difference(kept)), MOST_LAYERS - len(kept))
        return known

    def note_present(self, pull: str, names: Iterable[str]) -> None:
        if lost := self._of(pull).lost:
            for name in names:
                lost.pop(name_digest(name), None)

    def note_lost(self, pull: str, name: str, ids: Iterable[str]) -> bool:
        """Whether the list has now dropped it: more than a few records have lost their value."""
        lost, digest = self._of(pull).lost, name_digest(name)
        if (before := lost.get(digest, [])) is None:
            return False
        lost[digest] = sorted({*before, *(crc32(id.encode()) for id in ids)})[: FEW + 1]
        return digest in self.dropped(pull)

    def dropped(self, pull: str | None = None) -> set[str]:
        """The digests of the fields that this list has dropped, or that any has."""
        lists = self._lists.values() if pull is None else [self._of(pull)]
        return {at for one in lists for at, ids in one.lost.items() if ids and len(ids) > FEW}

    def clearable_by(self, capture_id: str) -> set[str]:
        """The digests of the fields that are empty in this page's items which lack them."""
        if capture_id not in self._pulls:
            self._pulls[capture_id] = pull_of(self._transaction, capture_id)
        pull = self._pulls[capture_id]
        return set(self._of(pull).fields) - self.dropped(pull) if pull else set()

    def accept(self) -> None:
        for pull, one in self._lists.items():
            one.lost |= dict.fromkeys(self.dropped(pull))

    def flush(self) -> None:
        if self._stored and (text := exact_json.dumps(self._lists)) != self._stored:
            self._transaction.update(processors, [{"name": self._processor, "listed_fields": text}])

    def _of(self, pull: str) -> _List:
        return self._lists.setdefault(pull, _List())

    @cached_property
    def _lists(self) -> dict[str, _List]:
        self._stored = self._transaction.run(_STORED, name=self._processor).scalar_one() or "{}"
        return msgspec.json.decode(self._stored, type=dict[str, _List])
