"""What has been erased, by digests, so that it is known when a sender brings it again.

The digests are salted, and with `store.keys` the salt is encrypted. Without it, whoever has the
store could only test a guess.
"""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from hashlib import blake2b
from typing import Any, NamedTuple

from sqlalchemy import bindparam, exists, select

from forebay import exact_json
from forebay.bulk import among
from forebay.database import Transaction
from forebay.exact_json import Json
from processors.rank import Version, compare, is_own, load_version
from processors.state.merging import Kind, Layer
from processors.tables import erased, processors, salts

_MINE = erased.c.processor == bindparam("by")
_ANY = select(exists().where(_MINE))
_WITH_ANY = select(processors.c.name).where(
    among(processors.c.name, "names"), exists().where(erased.c.processor == processors.c.name)
)
_ROWS = select(erased).where(_MINE)
_HAS_GAPS = select(processors.c.has_gaps).where(processors.c.name == bindparam("by"))
_RESTORED = select(exists().where(processors.c.restored_at > bindparam("after")))
_CATCHING_UP = 30 * 86400  # seconds after a restore, which is as far back as most senders replay
_SALT = select(salts.c.salt).filter_by(name="erased")
_URL = "url "
_HISTORY = "history "
_LONGEST_HISTORY = 600  # digests, of which an event has up to three


class Link(NamedTuple):
    """Whose a URL is, where an id needs a fetch."""

    digest: str  # of the id. Empty once that has come back, or the URL has given another
    owner: Any  # the id's row, if it is erased


class Erased:
    """One processor's. To change it, the caller must have locked it, or all for a first note."""

    def __init__(self, transaction: Transaction, processor: str) -> None:
        self._transaction = transaction
        self._processor = processor

    def is_empty(self) -> bool:
        return not self._transaction.run(_ANY, by=self._processor).scalar()

    def digest(self, value: Json) -> str:
        """Of an id, or of a trace: an event's dedupe value, its record or its output."""
        return blake2b(exact_json.canonical(value), digest_size=12, key=self._salt).hexdigest()

    def find(self, ids: Iterable[str]) -> dict[str, Any]:
        """By id, the rows of those that have been erased."""
        by_digest = {self.digest(id): id for id in ids}
        rows = self._transaction.lookup(_ROWS, erased.c.digest, by_digest, by=self._processor)
        return {by_digest[row.digest]: row for row in rows}

    def links_of(self, urls: Iterable[str]) -> dict[str, Link]:
        links = self.find(map(url_name, urls))
        digests = {link.traces for link in links.values()}
        rows = self._transaction.lookup(_ROWS, erased.c.digest, digests, by=self._processor)
        owners = {row.digest: row for row in rows}
        return {
            name[len(_URL) :]: Link(link.traces, owners.get(link.traces))
            for name, link in links.items()
        }

    def note_url(self, url: str, id: str | None) -> None:
        """Its reply has this id, which is or may yet be erased, or it no longer has."""
        link = self.digest(name := url_name(url))
        self._transaction.remove(erased.c.digest, [link], processor=self._processor)
        self.note(name, None, [id] if id else [], block=False)
        if id:
            self.add_traces(id, [name])  # so that `drop` finds it

    def add_traces(self, id: str, traces: Iterable[Json]) -> None:
        if row := self.find([id]).get(id):
            digests = " ".join(sorted({*row.traces.split(), *map(self.digest, traces)}))
            self._transaction.upsert(erased, [row._asdict() | {"traces": digests}])

    def histories_of(self, ids: Iterable[str]) -> dict[str, list[str]]:
        """By id, digests of its last events that went with other people's erased requests."""
        rows = self.find(_HISTORY + id for id in ids)
        return {name[len(_HISTORY) :]: row.traces.split() for name, row in rows.items()}

    def note_histories(self, traces: Mapping[str, Iterable[Json]]) -> None:
        """A blocked id needs none, and would get more with each of its events."""
        blocked = {id for id, row in self.find(traces).items() if row.blocked}
        earlier, rows = self.histories_of(traces), []
        for id in traces.keys() - blocked:
            every = dict.fromkeys([*earlier.get(id, ()), *map(self.digest, traces[id])])
            digests = list(every)[-_LONGEST_HISTORY:]
            row = {"processor": self._processor, "digest": self.digest(_HISTORY + id)}
            rows.append(row | {"traces": " ".join(digests), "erased_at": self._transaction.now})
        self._transaction.upsert(erased, rows)

    def note(
        self,
        id: str,
        version: Version | None,
        traces: Iterable[Json],
        block: bool,
        *,
        whole: bool = False,
    ) -> None:
        """With `whole`, all that has been received for the id counts too, even in a spool."""
        digests, now = set(map(self.digest, traces)), self._transaction.now
        has_gaps = after_restore = False
        if whole:
            digests.update(history := self.histories_of([id]).get(id, ()))
            has_gaps = len(history) == _LONGEST_HISTORY
            has_gaps |= bool(self._transaction.run(_HAS_GAPS, by=self._processor).scalar())
            after_restore = is_catching_up(self._transaction)
            noted = [self.digest(_HISTORY + id)]
            self._transaction.remove(erased.c.digest, noted, processor=self._processor)
        if earlier := self.find([id]).get(id):
            digests.update(earlier.traces.split())
            block |= earlier.blocked
            has_gaps |= earlier.has_gaps
            after_restore |= earlier.after_restore
            if compare(load_version(earlier.version), version) > 0:
                version = load_version(earlier.version)
        row = {"processor": self._processor, "digest": self.digest(id), "blocked": block}
        row |= {"version": version and version.stored, "traces": " ".join(sorted(digests))}
        row |= {"erased_at": now, "has_gaps": has_gaps, "after_restore": after_restore}
        self._transaction.upsert(erased, [row | {"received_before": now} if whole else row])

    def note_events(self, traces: Iterable[Json]) -> list[str]:
        """For events that may come again and give no id. Returns the names that `drop` needs."""
        named = {row_name(trace): trace for trace in traces}
        for name, trace in named.items():
            self.note(name, None, [trace], block=False)
        return list(named)

    def note_row(self, name: str, layers: Sequence[Layer], ids: Collection[str]) -> None:
        """Of a table's row, with its layers and the ids that wrote it, which `drop` then finds."""
        outputs = [row_name(layer.fields) for layer in layers if layer.kind is Kind.UPSERT]
        for output in outputs:
            self.note(output, None, (), block=False)
        earlier = self.histories_of([name]).get(name, ())  # the digests of further such names
        noted = {"processor": self._processor, "traces": "", "erased_at": self._transaction.now}
        self._transaction.upsert(erased, [noted | {"digest": digest} for digest in earlier])
        version = next((one.rank.version for one in layers if is_own(one.rank.version)), None)
        self.note(name, version, [*outputs, *ids], block=False, whole=True)

    def drop(self, rows: Sequence[Any]) -> None:
        """What `find` has found. A row's traces name the records that were erased with it.

        Those of them that are blocked stay so.
        """
        traces = {one for row in rows for one in row.traces.split()}
        named = self._transaction.lookup(_ROWS, erased.c.digest, traces, by=self._processor)
        digests = {row.digest for row in rows} | {row.digest for row in named if not row.blocked}
        self._transaction.remove(erased.c.digest, digests, processor=self._processor)

    @cached_property
    def _salt(self) -> bytes:
        if not (salt := self._transaction.run(_SALT).scalar()):
            salt = os.urandom(32).hex()
            self._transaction.insert(salts, [{"name": "erased", "salt": salt}])
        return bytes.fromhex(salt)


def with_erasures(transaction: Transaction, names: Collection[str]) -> set[str]:
    """Those of these processors that have erased anything."""
    return set(transaction.run(_WITH_ANY, names=names).scalars()) if names else set()


def is_catching_up(transaction: Transaction) -> bool:
    """Whether the store was restored so lately that events after its backup may yet be replayed."""
    return bool(transaction.run(_RESTORED, after=transaction.now - _CATCHING_UP).scalar())


def row_name(fields: Json) -> str:
    """Stands in for the id of a record that has none, and is known only by its fields."""
    return f"row {exact_json.digest(fields)}"


def key_name(table: str, key: str) -> str:
    """Stands in for the ids of the records that have yet to come for a row erased by its key."""
    return f"key {exact_json.digest([table, key])}"


def url_name(url: str) -> str:
    return _URL + url
