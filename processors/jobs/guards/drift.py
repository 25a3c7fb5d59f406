"""Keeps a processor's profiles, and lets no mapped field clear a value by being gone.

Mapped fields are looked for in every record. The whole shape is taken from a sample, since that
costs as much as mapping the record.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from forebay import exact_json
from forebay.exact_json import Json
from forebay.private import private
from processors.expressions.reads import REPLY
from processors.jobs.context import Commit
from processors.jobs.queue import Job
from processors.results import Output, Reason, Result
from processors.state.profiles import USUAL, Profile, Profiles, Shape

_FIELDS_OBSERVED = 1000  # in one commit, besides those of profiles that are still learning
_FEW = 10  # records
_EMPTY: tuple[Json, ...] = (None, "", [], {})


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
        self._suspects: set[tuple[object, ...]] = set()

    @cached_property
    def _earlier(self) -> dict[tuple[int, str], Result]:
        """By a result's identity and an id, the result that gave that id before it in the batch."""
        found, last = {}, dict[str, Result]()
        for job in self._batch:
            for result in job.results:
                for output in result.outputs:
                    if (before := last.get(output.id, result)) is not result:
                        found[id(result), output.id] = before
                    last[output.id] = result
        return found

    def watch(self, profiles: Profiles, kind: str, records: list[tuple[Job, Result]]) -> None:
        """Reading a profile costs more than a record, so one that is not needed is left unread."""
        if self._mapped.has_lines:
            self._mapped.add_columns_of_lines(profiles[kind].fields)
        outline, lacking = profiles.outline(kind), self._lacking(records)
        learning = outline.is_learning
        # So few records, none of them in the sample, cannot make a field usual again.
        is_minor = not learning and len(records) < min(self._to_skip, USUAL)
        if is_minor and all(
            absent.issubset(outline.lacked) and not self._clearing(*records[at], absent)
            for at, absent in lacking.items()
        ):
            lacking = {}
        if lacking:
            self._note_lost_by_list(profiles[kind], records, lacking)
        unobserved = 0
        for at, (job, result) in enumerate(records):
            clearing: Collection[str] = ()
            if at in lacking:
                clearing = self._note_absent(profiles[kind], job, result, lacking[at], unobserved)
            if not job.generation:  # a rerun says nothing about what the sender sends now
                unobserved += 1
                self._to_skip -= 1
                is_suspect = clearing and self._is_suspect(profiles[kind], result, clearing)
                if self._to_skip <= 0 or learning or is_suspect:
                    fields = self._observe(profiles[kind], job, result, unobserved, clearing)
                    learning = profiles[kind].is_learning
                    unobserved, self._to_skip = 0, fields * self._records // _FIELDS_OBSERVED + 1
            if clearing and self._settings.drift != "ignore":
                self._hold_if_gone(profiles[kind], result, clearing)

    def _is_suspect(self, profile: Profile, result: Result, clearing: Collection[str]) -> bool:
        """Whether to look for a renamed field in it. One record stands for those like it."""
        tops = (tuple(one) for one in (result.record, result.fetched) if type(one) is dict)
        if (like := (result.event_type, *clearing, *tops)) not in self._suspects:
            self._suspects.add(like)
            return True
        return any(known.successors for known in map(profile.fields.get, clearing) if known)

    def _lacking(self, records: list[tuple[Job, Result]]) -> dict[int, set[str]]:
        """By their place among these, the mapped fields that some records lack."""
        if self._settings.partial or not self._mapped.outputs:
            return {}
        absent_in = self._mapped.absent
        return {
            at: absent
            for at, (_, one) in enumerate(records)
            if (absent := absent_in(one.record, one.fetched))
        }

    def _note_absent(
        self, profile: Profile, job: Job, result: Result, absent: set[str], unobserved: int
    ) -> set[str]:
        """Returns those of these fields that it would clear."""
        clearing = self._clearing(job, result, absent)
        if not job.generation:
            # Several at once take fewer records to tell, as when a reply is an error's.
            if len(clearing) > 1 and profile.records >= _FEW:
                usual = list(filter(profile.was_always_there, clearing))
                if len(usual) > 1:
                    profile.note_gone(usual, job.capture.id)
            for path in absent:
                profile.note_absent(path, job.capture.id, unobserved)
        return clearing

    def _note_lost_by_list(
        self, profile: Profile, records: list[tuple[Job, Result]], lacking: dict[int, set[str]]
    ) -> None:
        """Fields that no item has. One that comes and goes may well leave a few items at once."""
        items, by_all = [], None
        for at, (job, result) in enumerate(records):
            if job.capture.is_snapshot and not job.generation:
                absent = lacking.get(at, set())
                if not (by_all := absent if by_all is None else by_all & absent):
                    return
                items.append((job, result))
        cleared = Counter(path for one in items for path in self._clearing(*one, by_all or ()))
        for path, count in cleared.items():
            if count > (1 if profile.was_always_there(path) else _FEW):
                profile.note_gone([path], items[0][0].capture.id)

    def _observe(
        self, profile: Profile, job: Job, result: Result, count: int, clearing: Collection[str]
    ) -> int:
        """Returns how many fields the record has."""
        shape, partial = self._shape(result), self._settings.partial
        profile.observe(
            shape, job.capture.id, count, types=not result.textual, absences=not partial
        )
        for path in clearing:
            profile.note_if_renamed(path, shape, job.capture.id)
        return len(shape.types)

    def _shape(self, result: Result) -> Shape:
        shape = Shape(self._mapped.outputs.keys())
        shape.add(result.record)
        shape.add(result.fetched, REPLY)
        return shape

    def _hold_if_gone(self, profile: Profile, result: Result, clearing: Collection[str]) -> None:
        gone = sorted(path for path in clearing if (one := profile.fields.get(path)) and one.gone)
        if gone:
            successors = {one for path in gone for one in profile.fields[path].successors}
            new = ", ".join(sorted(successors and successors & self._shape(result).types.keys()))
            result.refuse(
                f"It lacks {', '.join(map(self._mapped.in_message, gone))}, so it would clear what "
                f"is stored.{f' It has the new {private(new)}.' if new else ''} If it was "
                "renamed, map `new || old` and reprocess. If it is rightly absent, run "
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
                    for name in old if unknown else names:
                        if (value := old.get(name)) is not None and _loses(value, new.get(name)):
                            found.add(path)
        return found

    def _held(self, job: Job, result: Result, output: Output) -> Json:
        """What the record holds that this output would replace."""
        record = self._stored[output.id]
        if job.generation and record and record.capture_id > job.capture.id:
            return None
        earlier: Result | None = result
        while earlier := self._earlier.get((id(earlier), output.id)):
            for one in earlier.outputs:  # it has none if it has been held
                if one.id == output.id:
                    return one.data
        if not record or (data := record.data) == output.as_json():  # as for most items of a pull
            return None
        return exact_json.loads(data or "null")


def _loses(old: Json, new: Json) -> bool:
    """Whether a value, or anything inside it, would be emptied."""
    if old in _EMPTY or new in _EMPTY:
        return old not in _EMPTY
    if isinstance(old, dict):
        return not isinstance(new, dict) or any(_loses(old[name], new.get(name)) for name in old)
    return isinstance(old, list) and (not isinstance(new, list) or any(map(_loses, old, new)))
