"""Keeps a processor's profiles, and lets no mapped field clear a value by being gone.

Mapped fields are looked for in every record. The whole shape is taken from a sample, since that
costs as much as mapping the record.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from forebay.exact_json import Json
from forebay.private import private
from processors.expressions.reads import REPLY
from processors.jobs.context import Commit
from processors.jobs.guards.clearing import Clearing
from processors.jobs.guards.nulls import Nulls
from processors.jobs.guards.stale_columns import note_stale_columns
from processors.jobs.queue import Job
from processors.pipeline.mapped import Gaps
from processors.results import Reason, Result
from processors.state.listed_fields import ListedFields
from processors.state.profiles import FEW, Field, Profile
from processors.state.shapes import Shape
from processors.state.stored_profiles import Profiles

_FIELDS_OBSERVED = 250  # in one commit, besides those of profiles that are still learning

# By a field's path, the values that its absence would clear. A new id has none.
_Lost = Mapping[str, list[Json]]
_Gaps = Mapping[int, Gaps]  # by a result's identity
_NONE: Gaps = {}
_IN_REPLY = f"{REPLY}."


def watch_drift(commit: Commit, batch: list[Job], stored: Mapping[str, Any]) -> None:
    by_type: dict[str, list[tuple[Job, Result]]] = defaultdict(list)
    deletes: dict[str, Result] = {}  # one of each event type
    for job in batch:
        for result in job.results:
            if result.mapped:
                by_type[result.event_type or ""].append((job, result))
            elif result.outputs and result.record and not job.generation:
                deletes[result.event_type or ""] = result
    filtered = list(_filtered_for_a_gap(commit, batch))
    if not (kinds := {*by_type, *deletes, *(one.event_type or "" for _, one, _ in filtered)}):
        return
    profiles = Profiles(commit.transaction, commit.processor, kinds)
    clearing = Clearing(commit.pipeline, batch, stored)
    lists = ListedFields(commit.transaction, commit.processor)
    mapped = commit.pipeline.mapped
    for kind in by_type if mapped.has_lines else ():
        mapped.add_columns_of_lines(profiles[kind].fields)
    results = [result for some in by_type.values() for _, result in some]
    watcher = _Watcher(commit, clearing, lists, results)
    for kind, result in deletes.items():
        watcher.watch_delete(profiles[kind], result)
    for kind, some in by_type.items():
        watcher.watch(profiles[kind], some)
        if mapped.has_column_for_each and watcher.has_items:
            note_stale_columns(commit, profiles[kind], lists, some, stored)
    for job, result, absent in filtered:
        watcher.watch_filtered(profiles[result.event_type or ""], job, result, absent)
    lists.flush()
    profiles.flush(mapped.outputs)


def _filtered_for_a_gap(commit: Commit, batch: list[Job]) -> Iterator[tuple[Job, Result, Gaps]]:
    """The filtered records that lack a field which the processor's `when` reads."""
    read = commit.pipeline.mapped.filter
    first_runs = [job for job in batch if not job.generation] if read else []
    filtered = [
        (job, one) for job in first_runs for one in job.results if one.outcome == "filtered"
    ]
    lacking = read.lacking([result.record for _, result in filtered])
    return ((*filtered[at], lacking[at]) for at in sorted(lacking))


class _Watcher:
    def __init__(
        self, commit: Commit, clearing: Clearing, lists: ListedFields, results: list[Result]
    ) -> None:
        self._settings = commit.pipeline.settings
        self._mapped = commit.pipeline.mapped
        self.has_items = any(job.capture.is_snapshot for job in commit.batch)
        self._clearing = clearing
        self._lists = lists
        self._nulls = Nulls(clearing, self._shape)
        self._records = len(results)
        self._lacking = self._mapped.lacking(results)
        self._to_skip = 0  # it runs on across event types, or every rare one would be observed

    def watch(self, profile: Profile, records: list[tuple[Job, Result]]) -> None:
        """These are of one event type."""
        lacking, nulls = self._lacking
        if self.has_items and self._mapped.outputs:
            self._note_lost_by_list(profile, records, lacking)
        if nulls and self.has_items:
            self._nulls.note_lost_by_list(profile, records, nulls)
        unobserved, learning = 0, profile.is_learning
        known, flags, may_have_heirs = self._standing(profile)
        for job, result in records:
            absent, null = lacking.get(at := id(result), _NONE), nulls.get(at, _NONE)
            if flags and flags.issuperset(absent) and not self._clearing.revives(job, result):
                absent = _NONE
            clearing: _Lost = {}
            expected: Collection[str] = ()
            if absent and not absent.keys() <= known.keys():
                absent = {path: absent[path] for path in absent if path in known}
            if absent:
                expected = [path for path in absent if profile.expects(known[path])]
                clearing = self._clearing.among(job, result, absent)
                if not job.generation:
                    self._note_absent(profile, job, known, absent, clearing, unobserved)
            if not job.generation:  # a rerun says nothing about what the sender sends now
                unobserved += 1
                self._to_skip -= 1
                if (
                    self._to_skip <= 0
                    or learning
                    or ((clearing or expected) and self._may_be_renamed(profile, result, absent))
                    or (null and self._has_new_field(profile, result, null))
                ):
                    shape = self._observe(profile, job, result, unobserved)
                    self._note_renamed(profile, job, result, shape, expected)
                    known, flags, may_have_heirs = self._standing(profile)
                    absent = lacking.get(at, _NONE)  # a flag among them may now be gone
                    learning, fields = profile.is_learning, len(shape.types)
                    unobserved, self._to_skip = 0, fields * self._records // _FIELDS_OBSERVED + 1
            if null and may_have_heirs and (paths := profile.with_successors(null)):
                clearing = {**clearing, **self._nulls.renamed(profile, job, result, paths)}
            for path in (*absent, *clearing) if clearing else absent:
                if path in known and known[path].gone:
                    self._hold(profile, result, {*absent, *clearing}, clearing)
                    break

    def watch_delete(self, profile: Profile, result: Result) -> None:
        """Live records may never have the field that `delete_when` reads."""
        if unknown := {path for path in self._mapped.delete_flags if not profile.field(path)}:
            profile.note_fields_of_delete(unknown, self._shape(result))

    def watch_filtered(self, profile: Profile, job: Job, result: Result, absent: Gaps) -> None:
        """It may be of any other kind, so it counts only if it shows a rename."""
        usual = {path: absent[path] for path in filter(profile.was_always_there, absent)}
        if usual and self._has_new_field(profile, result, usual):
            for path in usual:
                profile.note_if_swapped(path, self._shape(result), job.capture.id)

    def _standing(self, profile: Profile) -> tuple[dict[str, Field], set[str], bool]:
        """Its mapped fields, those that only deletes have, and whether any has successors."""
        known = {path: one for path in self._mapped.outputs if (one := profile.field(path))}
        flags = profile.only_in_deletes(self._mapped.delete_flags)
        return known, flags, bool(self._lacking.null and profile.with_successors(known))

    def _may_be_renamed(self, profile: Profile, result: Result, absent: Gaps) -> bool:
        return bool(profile.with_successors(absent)) or self._has_new_field(profile, result, absent)

    def _has_new_field(self, profile: Profile, result: Result, gaps: Gaps) -> bool:
        """Beside these fields or at the top."""
        holders = {"": result.record} if type(result.record) is dict else {}
        if type(result.fetched) is dict:
            holders[_IN_REPLY] = result.fetched
        for path, holder in gaps.items():
            if holder is not result.record:
                holders.setdefault(path[: path.rfind(".") + 1], holder)
        return profile.lacks_any(holders)

    def _note_absent(
        self,
        profile: Profile,
        job: Job,
        known: Mapping[str, Field],
        absent: Gaps,
        clearing: _Lost,
        unobserved: int,
    ) -> None:
        capture = job.capture
        # Several at once take fewer records to tell, as when a reply is an error's.
        if len(clearing) > 1 and profile.records >= FEW:
            usual = list(filter(profile.was_always_there, clearing))
            if len(usual) > 1:
                profile.note_gone(usual, capture.id)
        kept = self._mapped.kept_if_absent
        for path in absent:
            if path not in kept or known[path].comes_in(is_item=capture.is_snapshot):
                known[path].note_absent(capture.id, unobserved)

    def _note_lost_by_list(
        self, profile: Profile, records: list[tuple[Job, Result]], lacking: _Gaps
    ) -> None:
        """Fields that no item has. One that comes and goes may well leave a few items at once."""
        items, by_all, pull = [], None, None
        for job, result in records:
            if job.capture.is_snapshot and job.capture.page and not job.generation:
                absent, pull = set(lacking.get(id(result), ())), job.capture.page.pull or ""
                if not (by_all := absent if by_all is None else by_all & absent):
                    break
                items.append((job, result))
        if pull is None or by_all is None:
            return
        self._lists.note_present(pull, self._mapped.outputs.keys() - by_all)
        cleared = defaultdict(list)
        for job, result in items if by_all else ():
            for path, lost in self._clearing.among(job, result, by_all).items():
                cleared[path].append((job, result, lost))
        for path, losses in cleared.items():
            (job, result, lost), ids = losses[0], {one.outputs[0].id for _, one, _ in losses}
            if len(ids) > 1:
                profile.note_if_copied(path, self._shape(result), lost, job.capture.id)
            is_dropped = self._lists.note_lost(pull, path, ids)
            if is_dropped or len(ids) > (1 if profile.was_always_there(path) else FEW):
                profile.note_gone([path], job.capture.id)

    def _observe(self, profile: Profile, job: Job, result: Result, count: int) -> Shape:
        shape = self._shape(result)
        shape.is_item = job.capture.is_snapshot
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

    def _hold(self, profile: Profile, result: Result, paths: set[str], clearing: _Lost) -> None:
        """With nothing to clear, or on a guess, it is held only if it has the field's new name."""
        if self._settings.drift == "ignore":
            return
        heirs = {path: profile.fields[path].successors for path in filter(profile.is_gone, paths)}
        shape = self._shape(result) if any(heirs.values()) else Shape(set())
        unread = shape.filled - shape.mapped
        sure = {at for at in heirs if clearing.get(at) and not profile.fields[at].guessed}
        if gone := sorted(sure.union(at for at in heirs if unread.intersection(heirs[at]))):
            its = shape.types.keys()
            new = ", ".join(sorted(its & {one for path in gone for one in heirs[path]}))
            harm = "clear what is stored" if any(map(clearing.get, gone)) else "leave a value out"
            if self._mapped.delete_flags.issuperset(gone):
                harm = "pass for a live record"
            result.refuse(
                f"It lacks {', '.join(map(self._mapped.in_message, gone))}"
                f"{' or has it empty' * (not its.isdisjoint(gone))}, so it would {harm}."
                f"{f' It has the new {private(new)}.' if new else ''} If it was renamed, map "
                "`not_null(new, old)` and reprocess. If the sender leaves out what has not "
                "changed, set partial = true. If it is rightly gone, run `forebay drift accept`.",
                Reason.DRIFT,
            )
