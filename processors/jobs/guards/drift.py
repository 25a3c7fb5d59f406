"""Keeps a processor's profiles, and lets no mapped field clear a value by being gone.

Mapped fields are looked for in every record. The whole shape is taken from a sample, since that
costs as much as mapping the record.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from forebay.exact_json import Json
from forebay.private import private
from processors.expressions.reads import REPLY
from processors.jobs.context import Commit
from processors.jobs.guards.clearing import Clearing
from processors.jobs.guards.nulls import Nulls
from processors.jobs.queue import Job
from processors.pipeline.mapped import Null
from processors.results import Reason, Result
from processors.state.profiles import FEW, USUAL, Profile, Profiles
from processors.state.shapes import Shape

_FIELDS_OBSERVED = 1000  # in one commit, besides those of profiles that are still learning

# By a field's path, the values that its absence would clear. A new id has none.
_Lost = Mapping[str, list[Json]]


def watch_drift(commit: Commit, batch: list[Job], stored: Mapping[str, Any]) -> None:
    by_type: dict[str, list[tuple[Job, Result]]] = defaultdict(list)
    for job in batch:
        for result in job.results:
            if result.mapped:
                by_type[result.event_type or ""].append((job, result))
    if not by_type:
        return
    profiles = Profiles(commit.transaction, commit.processor, by_type)
    clearing = Clearing(commit.pipeline, batch, stored)
    watcher = _Watcher(commit, profiles, clearing, records=sum(map(len, by_type.values())))
    for kind, some in by_type.items():
        watcher.watch(kind, some)
    profiles.flush()


class _Watcher:
    def __init__(
        self, commit: Commit, profiles: Profiles, clearing: Clearing, records: int
    ) -> None:
        self._settings = commit.pipeline.settings
        self._mapped = commit.pipeline.mapped
        self._profiles = profiles
        self._clearing = clearing
        self._nulls = Nulls(clearing, self._shape)
        self._records = records
        self._to_skip = 0  # it runs on across event types, or every rare one would be observed
        self._suspects: set[tuple[object, ...]] = set()

    def watch(self, kind: str, records: list[tuple[Job, Result]]) -> None:
        """Reading a profile costs more than a record, so one that is not needed is left unread."""
        profiles = self._profiles
        if self._mapped.has_lines:
            self._mapped.add_columns_of_lines(profiles[kind].fields)
        outline, (lacking, nulls) = profiles.outline(kind), self._lacking(records)
        learning = outline.is_learning
        # So few records, none of them in the sample, cannot make a field usual again.
        is_minor = not learning and len(records) < min(self._to_skip, USUAL)
        if is_minor and all(
            absent.issubset(outline.lacked) and not self._clearing.among(*records[at], absent)
            for at, absent in lacking.items()
        ):
            lacking = {}
        if lacking:
            self._note_lost_by_list(profiles[kind], records, lacking)
        if nulls:
            self._nulls.note_lost_by_list(profiles[kind], records, nulls)
        unobserved = 0
        for at, (job, result) in enumerate(records):
            clearing: _Lost = {}
            expected: Collection[str] = ()
            if absent := lacking.get(at):
                expected = list(filter(profiles[kind].is_expected, absent))
                clearing = self._note_absent(profiles[kind], job, result, absent, unobserved)
            null = nulls.get(at)
            if not job.generation:  # a rerun says nothing about what the sender sends now
                unobserved += 1
                self._to_skip -= 1
                missed = [*clearing, *expected]
                is_suspect = bool(missed) and self._is_suspect(profiles[kind], result, missed)
                if null and not is_suspect:
                    is_suspect = self._nulls.have_new_neighbours(profiles[kind], result, null)
                if self._to_skip <= 0 or learning or is_suspect:
                    shape = self._observe(profiles[kind], job, result, unobserved)
                    self._note_renamed(profiles[kind], job, result, shape, expected)
                    learning, fields = profiles[kind].is_learning, len(shape.types)
                    unobserved, self._to_skip = 0, fields * self._records // _FIELDS_OBSERVED + 1
            if null:
                clearing = {**clearing, **self._nulls.renamed(profiles[kind], job, result, null)}
            if (absent or clearing) and self._settings.drift != "ignore":
                self._hold_if_gone(profiles[kind], result, absent or (), clearing)

    def _is_suspect(self, profile: Profile, result: Result, missed: Collection[str]) -> bool:
        """Whether to look for a renamed field in it. One record stands for those like it."""
        tops = [tuple(one) for one in (result.record, result.fetched) if type(one) is dict]
        if (like := (result.event_type, *missed, *tops)) not in self._suspects:
            self._suspects.add(like)
            return True
        return bool(profile.with_successors(missed))

    def _lacking(
        self, records: list[tuple[Job, Result]]
    ) -> tuple[dict[int, set[str]], dict[int, list[Null]]]:
        """By their place among these, the mapped fields that some records lack or have as null."""
        lacking, nulls = {}, {}
        for at, (_, one) in enumerate(records if self._mapped.outputs else ()):
            absent, null = self._mapped.lacking(one.record, one.fetched)
            if absent:
                lacking[at] = set(absent)
            if null:
                nulls[at] = null
        return lacking, nulls

    def _note_absent(
        self, profile: Profile, job: Job, result: Result, absent: set[str], unobserved: int
    ) -> _Lost:
        """Returns those of these fields that it would clear."""
        clearing = self._clearing.among(job, result, absent)
        if not job.generation:
            # Several at once take fewer records to tell, as when a reply is an error's.
            if len(clearing) > 1 and profile.records >= FEW:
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
        cleared = defaultdict(list)
        for job, result in items:
            for path, lost in self._clearing.among(job, result, by_all or ()).items():
                cleared[path].append((job, result, lost))
        for path, ((job, result, lost), *others) in cleared.items():
            if others:
                profile.note_if_copied(path, self._shape(result), lost, job.capture.id)
            if len(others) >= (1 if profile.was_always_there(path) else FEW):
                profile.note_gone([path], job.capture.id)

    def _observe(self, profile: Profile, job: Job, result: Result, count: int) -> Shape:
        shape = self._shape(result)
        profile.observe(shape, job.capture.id, count, types=not result.textual)
        return shape

    def _note_renamed(
        self, profile: Profile, job: Job, result: Result, shape: Shape, expected: Collection[str]
    ) -> None:
        """Of the mapped fields that it lacks. Those not `expected` are often absent."""
        absent = profile.with_successors(shape.mapped - shape.types.keys())
        stored = self._clearing.among(job, result, absent) if absent else {}
        for path in absent:
            lost, id = stored.get(path, ()), job.capture.id
            if path not in expected or profile.fields[path].guessed:
                is_whole = job.capture.is_snapshot or not shape.is_partial
                profile.note_if_optional_renamed(path, shape, lost, id, is_whole=is_whole)
            elif profile.is_renamed(path, shape, lost):
                profile.note_gone([path], id, guessed=not lost)

    def _shape(self, result: Result) -> Shape:
        shape = Shape(self._mapped.outputs.keys(), is_partial=self._settings.partial)
        shape.add(result.record)
        shape.add(result.fetched, REPLY)
        return shape

    def _hold_if_gone(
        self, profile: Profile, result: Result, absent: Collection[str], clearing: _Lost
    ) -> None:
        """With nothing to clear, or on a guess, it is held only if it has the field's new name."""
        paths = filter(profile.is_gone, (*absent, *clearing))
        if not (heirs := {path: profile.fields[path].successors for path in paths}):
            return
        shape = self._shape(result) if any(heirs.values()) else Shape(set())
        unread = shape.filled - shape.mapped
        sure = {at for at in heirs if clearing.get(at) and not profile.fields[at].guessed}
        if gone := sorted(sure.union(at for at in heirs if unread.intersection(heirs[at]))):
            its = shape.types.keys()
            new = ", ".join(sorted(its & {one for path in gone for one in heirs[path]}))
            harm = "clear what is stored" if any(map(clearing.get, gone)) else "leave a value out"
            result.refuse(
                f"It lacks {', '.join(map(self._mapped.in_message, gone))}"
                f"{' or has it empty' * (not its.isdisjoint(gone))}, so it would {harm}."
                f"{f' It has the new {private(new)}.' if new else ''} If it was renamed, map "
                "`not_null(new, old)` and reprocess. If that is right, run `forebay drift accept`.",
                Reason.DRIFT,
            )
