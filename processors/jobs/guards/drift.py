"""Keeps a processor's profiles, and lets no mapped field clear a value by being gone.

Mapped fields are looked for in every record. The whole shape is taken from a sample, since that
costs as much as mapping the record.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property
from operator import itemgetter
from typing import Any

from forebay import exact_json
from forebay.exact_json import Json
from forebay.private import private
from processors.expressions.reads import REPLY
from processors.jobs.context import Commit
from processors.jobs.queue import Job, Place
from processors.results import Output, Reason, Result
from processors.state.profiles import Profile, Profiles, Shape

_FIELDS_OBSERVED = 1000  # in one commit, besides those of profiles that are still learning
_FEW = 10  # records
_EMPTY: tuple[Json, ...] = (None, "", [], {})
_PLACE = itemgetter(0)


def watch_drift(commit: Commit, batch: list[Job], stored: Mapping[str, Any]) -> None:
    by_type: dict[str, list[tuple[Job, Result]]] = defaultdict(list)
    for job in batch:
        for result in job.results:
            if result.mapped:
                by_type[result.event_type or ""].append((job, result))
    if not by_type:
        return
    profiles = Profiles(commit.transaction, commit.processor, by_type)
    watcher = _Watcher(commit, batch, stored, records=sum(map(len, by_type.values())))
    for kind, some in by_type.items():
        watcher.watch(profiles, kind, some)
    profiles.flush()


class _Watcher:
    def __init__(
        self, commit: Commit, batch: list[Job], stored: Mapping[str, Any], records: int
    ) -> None:
        self._settings = commit.pipeline.settings
        self._mapped = commit.pipeline.mapped
        self._stored = stored
        self._records = records
        self._to_skip = 0  # it runs on across event types, or every rare one would be observed
        self._batch = batch

    @cached_property
    def _by_id(self) -> dict[str, list[tuple[Place, Result]]]:
        found = defaultdict(list)
        for job in sorted(self._batch, key=lambda job: job.capture.id):
            for result in job.results:
                for output in result.outputs:
                    found[output.id].append(((job.capture.id, result.position), result))
        return found

    def watch(self, profiles: Profiles, kind: str, records: list[tuple[Job, Result]]) -> None:
        """Reading a profile costs more than a record, so one that is not needed is left unread."""
        if self._mapped.has_lines:
            self._mapped.add_columns_of_lines(profiles[kind].fields)
        learning = profiles.is_learning(kind)
        looks = bool(self._mapped.outputs) and not self._settings.partial
        absent_in = self._mapped.absent if looks else lambda *_: set[str]()
        lacked = [(job, one, absent_in(one.record, one.fetched)) for job, one in records]
        items = [one for one in lacked if one[0].capture.is_snapshot and not one[0].generation]
        if items and (by_all := set.intersection(*(absent for *_, absent in items))):
            self._note_lost_by_list(profiles[kind], items, by_all)
        unobserved = 0
        for job, result, absent in lacked:
            clearing = self._clearing(job, result, absent) if absent else ()
            if not job.generation:  # a rerun says nothing about what the sender sends now
                if len(clearing) > 1:
                    _note_lost_together(profiles[kind], job, clearing)
                for path in absent:
                    profiles[kind].note_absent(path, job.capture.id, unobserved)
                unobserved += 1
                self._to_skip -= 1
                if self._to_skip <= 0 or learning or clearing:
                    fields = self._observe(profiles[kind], job, result, unobserved, clearing)
                    learning = profiles[kind].is_learning
                    unobserved, self._to_skip = 0, fields * self._records // _FIELDS_OBSERVED + 1
            if clearing and self._settings.drift != "ignore":
                self._hold_if_gone(profiles[kind], result, clearing)

    def _note_lost_by_list(
        self, profile: Profile, items: list[tuple[Job, Result, set[str]]], absent: set[str]
    ) -> None:
        """No item has these fields. One that comes and goes may well leave a few items at once."""
        cleared = Counter(
            path for job, one, _ in items for path in self._clearing(job, one, absent)
        )
        for path, count in cleared.items():
            if count > (1 if profile.was_always_there(path) else _FEW):
                profile.note_gone([path], items[0][0].capture.id)

    def _observe(
        self, profile: Profile, job: Job, result: Result, count: int, clearing: Collection[str]
    ) -> int:
        """Returns how many fields the record has."""
        shape = Shape(self._mapped.outputs.keys())
        shape.add(result.record)
        shape.add(result.fetched, REPLY)
        partial = self._settings.partial
        profile.observe(
            shape, job.capture.id, count, types=not result.textual, absences=not partial
        )
        for path in clearing:
            profile.note_if_renamed(path, shape, job.capture.id)
        return len(shape.types)

    def _hold_if_gone(self, profile: Profile, result: Result, clearing: Collection[str]) -> None:
        gone = sorted(path for path in clearing if (one := profile.fields.get(path)) and one.gone)
        if gone:
            new = ", ".join(
                sorted({one for path in gone for one in profile.fields[path].successors})
            )
            result.refuse(
                f"It lacks {', '.join(map(self._mapped.in_message, gone))}, so it would clear what "
                f"is stored.{f' The sender now has {private(new)}.' if new else ''} If it was "
                "renamed, map `new || old` and retry. If it is rightly absent, run "
                "`forebay drift accept`.",
                Reason.DRIFT,
            )

    def _clearing(self, job: Job, result: Result, absent: Collection[str]) -> set[str]:
        """Those of these fields whose absence would clear a stored value."""
        found = set()
        for output in result.outputs:
            old, new = self._held(job, result, output), output.data
            if isinstance(old, dict) and isinstance(new, dict) and not output.deleted:
                for path in absent:
                    names = self._mapped.outputs[path]
                    unknown = self._settings.transform or "" in names  # which fields depend on it
                    if any(_loses(old.get(n), new.get(n)) for n in (old if unknown else names)):
                        found.add(path)
        return found

    def _held(self, job: Job, result: Result, output: Output) -> Json:
        """What the record holds that this output would replace."""
        record, id = self._stored[output.id], output.id
        if record and job.generation and record.capture_id > job.capture.id:
            return None
        given = self._by_id[id]
        for at in reversed(
            range(bisect_left(given, (job.capture.id, result.position), key=_PLACE))
        ):
            if outputs := given[at][1].outputs:
                return next(one.data for one in outputs if one.id == id)
        if not record or record.data == output.as_json():  # as for most items of a pull
            return None
        return exact_json.loads(record.data or "null")


def _note_lost_together(profile: Profile, job: Job, clearing: Collection[str]) -> None:
    """Several fields at once take fewer records to tell, as when a reply is an error's."""
    usual = list(filter(profile.was_always_there, clearing))
    if len(usual) > 1 and profile.records >= _FEW:
        profile.note_gone(usual, job.capture.id)


def _loses(old: Json, new: Json) -> bool:
    """Whether a value, or anything inside it, would be emptied."""
    if old in _EMPTY or new in _EMPTY:
        return old not in _EMPTY
    if isinstance(old, dict):
        return not isinstance(new, dict) or any(_loses(old[name], new.get(name)) for name in old)
    return isinstance(old, list) and (not isinstance(new, list) or any(map(_loses, old, new)))
