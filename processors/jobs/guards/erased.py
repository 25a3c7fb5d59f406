"""Lets nothing that has been erased come back.

Such a record is filtered, and its place in the capture is noted as `unwanted`. Pruning then erases
it there, as soon as the capture has no more work. One that may just as well be news is a dead
letter, and is erased if that is discarded.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace
from sqlalchemy import bindparam, delete, select

from forebay.bulk import among
from forebay.errors import DataError
from processors.destinations.sql import as_table, row_keys
from processors.jobs.context import Commit
from processors.jobs.guards.erased_age import (
    Age,
    came_before,
    has_lived_on,
    is_no_newer,
    may_be_in_gap,
    may_be_new_holder,
)
from processors.jobs.guards.erased_elsewhere import drop_erased_elsewhere
from processors.jobs.queue import Job, Place
from processors.pipeline.identity import is_made_from
from processors.results import Output, Reason, Result
from processors.state.erased import Erased, key_name, row_name
from processors.state.merges import UNDONE, merged_with, survivors_of
from processors.tables import unwanted

_NOTED = select(unwanted.c.capture_id, unwanted.c.position).where(
    among(unwanted.c.capture_id, "ids"), unwanted.c.processor == bindparam("by")
)
_UNBLOCK = "run `forebay forget ID --processor {0} --unblock`"
_DISCARD = "Otherwise discard it, and pruning erases it"
_SAME_EVENT = (
    f"It is the same as an event that was erased. If it is no repeat, {_UNBLOCK} and retry. "
    f"{_DISCARD}."
)
_IN_GAP = (
    "Its record or row was forgotten, and it may repeat an event that had been pruned by then, or "
    f"lost in a restore. If it is news, {_UNBLOCK} (for a row, with its key) and retry. "
    f"{_DISCARD}. To erase later ones too, forget its id, if it has one, with --block."
)
_SAME_KEY = (
    "It has the key of a row that was forgotten, and may bring that row's values back. "
    f"If the key has passed to another record, retry it. {_DISCARD}."
)
_OTHER_IDS = (
    "Its id is forgotten, and its transform also gives other ids, which may be the same person's. "
    f"If they are other people's, retry it, which takes only those. {_DISCARD}."
)
_UNMERGED = (
    f"Its id was merged into a record that is forgotten. If that merge has been undone, {_UNBLOCK}"
)
_FORMER_ID = f"{_UNMERGED} and retry. {_DISCARD}. To erase later ones too, use --block."
_LISTED_FORMER_ID = f"{_UNMERGED}, and pull with --overwrite. Otherwise use --block."
_MERGES_AGAIN = (
    "It is a forgotten record that `replaces` an id which has come back since their merge. If they "
    "are merged again, run `forebay forget ID --processor {0} --delete` for that id. "
    f"{_DISCARD}."
)
_ABSORBS = (
    "It `replaces` a blocked record's id or former id, so it may be the same person. If so, forget "
    f"its own id with --block. Otherwise {_UNBLOCK} for the blocked id, and retry."
)


def drop_erased(commit: Commit, batch: list[Job], stored: Mapping[str, Any]) -> None:
    transaction, erased = commit.transaction, Erased(commit.transaction, commit.processor)
    reruns = [job.capture.id for job in batch if job.generation]
    rows = transaction.run(_NOTED, ids=reruns, by=commit.processor) if reruns else ()
    noted: set[Place] = {(capture_id, position) for capture_id, position in rows}
    places = set() if erased.is_empty() else _Judge(commit, erased, batch, stored).unwanted(noted)
    places.update(drop_erased_elsewhere(commit, batch))
    mine = {"processor": commit.processor}
    transaction.upsert(unwanted, [mine | {"capture_id": id, "position": at} for id, at in places])
    if retried := noted & commit.revived - places:
        taken = {
            (job.capture.id, one.position)
            for job in batch
            for one in job.results
            if one.outputs or one.retry.unfinished is Reason.SIBLING
        }
        for id, at in retried & taken:
            transaction.run(delete(unwanted).filter_by(**mine, capture_id=id, position=at))


class _Judge:
    def __init__(
        self, commit: Commit, erased: Erased, batch: list[Job], stored: Mapping[str, Any]
    ) -> None:
        self._commit = commit
        self._erased = erased
        self._stored = stored
        results = [(job, one) for job in batch for one in job.results]
        self._named = [
            (job, one, [*_ids_of(one)], [*_keys_of(commit, one)]) for job, one in results
        ]
        self._found = erased.find(name for *_, ids, keys in self._named for name in ids + keys)
        self._links = erased.links_of(one.url for _, one in results if one.url)
        self._histories = erased.histories_of(one.id for _, one in results if one.id and one.dedupe)
        absorbed = {one.id for _, result in results for one in result.outputs if one.absorbed_by}
        self._absorbed = erased.find(absorbed)
        self._merges = survivors_of(commit.transaction, commit.processor, {*self._found, *absorbed})

    def unwanted(self, noted: set[Place]) -> set[Place]:
        """Drops or holds those results, and returns their places. `noted` are of earlier runs."""
        places: set[Place] = set()
        if not (self._found or self._links or self._histories or self._absorbed):
            return places
        for job, result, ids, keys in self._named:
            place, id = (job.capture.id, result.position), result.id
            # Any other capture that is run again was not among those that were erased.
            is_new = not job.generation or place in self._commit.revived or place in noted
            if self._may_be_several(result):
                is_stopped = self._stops_some(job, result, is_new=is_new)
            else:
                is_stopped = self._stops(job, result, ids, keys, is_new=is_new)
            if is_stopped:
                places.add(place)
            goes_on = not is_stopped or not all(one.deleted for one in result.outputs)
            if goes_on and id in self._histories and not job.generation:
                self._find_duplicate(result, self._histories[id])
            if id and result.url and result.fetched is not None and is_new:
                self._follow_url(result.url, id, is_erased=place in places and id in self._found)
        return places

    def _may_be_several(self, result: Result) -> bool:
        """Whether a transform has made of it what may be other people's records too."""
        ids = [one.id for one in result.outputs if not one.deleted]
        return len(ids) > 1 or any(id != result.id and self._is_live(id) for id in ids)

    def _is_live(self, id: str) -> bool:
        return bool((record := self._stored.get(id)) and record.data)

    def _stops_some(self, job: Job, result: Result, *, is_new: bool) -> bool:
        """Judges the record by its own id, and then each of its outputs alone."""
        own, whole = result.id or "", replace(result)
        is_stopped = is_forgotten = self._stops(job, whole, [own], [], is_new=is_new)
        if whole.error:
            _hold(job, result, whole.error, whole.reason or Reason.ERASED)
            return True
        live = [one for one in result.outputs if not one.deleted]
        deletes, others = [one for one in whole.outputs if one.deleted], []
        for output in live:
            if is_forgotten and is_made_from(output.id, own):
                continue
            part = replace(result, outputs=[output, *deletes])
            ids = [id for id in _ids_of(part) if id != own]
            if not self._stops(job, part, ids, [*_keys_of(self._commit, part)], is_new=is_new):
                others.append(output)
            elif part.error:
                _hold(job, result, part.error, part.reason or Reason.ERASED)
                return True
            else:
                deletes, is_stopped = part.outputs, True
        # The erasure has named the live ones, and a person has left them.
        are_known = len(live) > 1 and all(self._is_live(one.id) for one in others)
        if is_forgotten and others and not (are_known or job.pending_at(result.position).released):
            _hold(job, result, _OTHER_IDS, Reason.OTHER_IDS)
        elif is_stopped:
            _keep_only(job, result, others + deletes, keep_id=bool(whole.id))
        return is_stopped

    def _find_duplicate(self, result: Result, history: list[str]) -> None:
        """Of an event whose entry went with somebody else's, so that `dedupe` has missed it."""
        if result.dedupe and self._erased.digest(result.dedupe) in history:
            result.outcome, result.outputs = "duplicate", []
            result.error, result.mapped = None, False

    def _follow_url(self, url: str, id: str, *, is_erased: bool) -> None:
        """A fetch has shown whose it is now."""
        link, digest = self._links.get(url), self._erased.digest(id)
        if is_erased:
            is_outdated = not link or link.digest != digest
        else:  # its erased record has come back, or it has passed to another
            is_outdated = bool(link and link.digest and (link.owner or link.digest != digest))
        if is_outdated:
            self._erased.note_url(url, id if is_erased else None)
            self._links |= self._erased.links_of([url])

    def _stops(
        self, job: Job, result: Result, ids: list[str], keys: list[str], *, is_new: bool
    ) -> bool:
        found = self._found
        rows = self._erased_rows(job, result, keys) if is_new else []
        has_other_id = bool(rows) and not (
            found.keys() & ids or any(one.anonymous for one in result.outputs)
        )
        if older := [note for note in rows if is_no_newer(job.capture, result, note)]:
            if has_other_id and all(may_be_new_holder(job.capture, result, note) for note in older):
                _hold(job, result, _SAME_KEY, Reason.SAME_KEY)
            else:
                _drop(job, result, keep_id=True)
            return True
        if result.url in self._links and not result.id:
            owner = self._links[result.url].owner
            if owner and (owner.blocked or (is_new and came_before(job.capture, owner))):
                if result.outcome != "retry":  # or its fetch may yet show that it is another's
                    _drop(job, result, keep_id=False)
                result.record = None
                return True
            if result.error and not owner and found.keys() & ids:  # it repeats, but may be news
                result.record = None
                return True
        if any(self._stops_for(id, job, result, is_new=is_new) for id in found.keys() & ids):
            return True
        is_in_gap = any(may_be_in_gap(job.capture, result, note) for note in rows)
        if has_other_id and (is_in_gap or self._is_undated_item(job, result)):
            _hold(job, result, _SAME_KEY, Reason.SAME_KEY)
            return True
        if is_in_gap:
            _hold(job, result, _IN_GAP.format(self._commit.processor))
            return True
        if is_new and any(map(self._is_new_merge_of_blocked, result.outputs)):
            _hold(job, result, _ABSORBS.format(self._commit.processor))
            return True
        return False

    def _is_new_merge_of_blocked(self, output: Output) -> bool:
        """A person may have forgotten only the former id, so a merge that was known is fine."""
        if not (output.absorbed_by and (note := self._absorbed.get(output.id))):
            return False
        survivors = self._survivors(output.id)
        return output.absorbed_by not in survivors and (note.blocked or self._blocks_any(survivors))

    def _survivors(self, id: str) -> Collection[str]:
        return merged_with(self._commit.transaction, self._commit.processor, [id]).survivors

    def _blocks_any(self, ids: Collection[str]) -> bool:
        return any(row.blocked for row in self._erased.find(ids).values())

    def _is_undated_item(self, job: Job, result: Result) -> bool:
        """Whether it is of a list or an import, with no version to show that it has changed."""
        has_version = result.version is not None and not self._commit.pipeline.times_reads
        return job.capture.is_snapshot and not has_version

    def _erased_rows(self, job: Job, result: Result, keys: list[str]) -> list[Any]:
        """The notes of those that it writes, unless it is known to be another record's."""
        if job.pending_at(result.position).released:
            return []
        record = self._stored.get(result.id or "")
        notes = (self._found[key] for key in self._found.keys() & keys)
        return [note for note in notes if not has_lived_on(record, result, note)]

    def _stops_for(self, id: str, job: Job, result: Result, *, is_new: bool) -> bool:
        note, record, name = self._found[id], self._stored.get(id), self._commit.processor
        age = Age(
            self._erased, note, record, job.capture, result, self._commit.pipeline.times_reads
        )
        is_unknown = note.after_restore or (self._commit.pipeline.settings.keep and not record)
        if is_unknown and job.capture.page and job.capture.page.is_erasure:
            for output in result.outputs:  # its id may have been anywhere
                output.filtered_by = frozenset()
        is_old = is_new and age.is_old()
        if not note.blocked and is_new and self._may_be_unmerged(job, id, is_old=is_old):
            _hold(job, result, (_LISTED_FORMER_ID if is_old else _FORMER_ID).format(name))
        elif note.blocked or is_old or (is_new and age.only_deletes):
            self._act_only_once(id, result, age)
            if any(self._merges.get(one.id) == UNDONE for one in result.outputs if one.absorbed_by):
                _hold(job, result, _MERGES_AGAIN.format(name))
            else:
                _drop(job, result, keep_id=bool(record) or not note.blocked)
        elif is_new and age.may_be_repeat():
            _hold(job, result, _SAME_EVENT.format(name))
        elif is_new and age.may_be_in_gap():
            _hold(job, result, _IN_GAP.format(name))
        else:
            return False
        return True

    def _act_only_once(self, id: str, result: Result, age: Age) -> None:
        """Takes the deletes from a repeat, whose first copy `dedupe` can no longer find.

        A first copy is noted where a repeat could do harm: by a merge, or by seeming newer.
        """
        if age.knows(result.record, result.dedupe):
            result.outputs = [
                one
                for one in result.outputs
                if not (one.id in self._merges if one.absorbed_by else age.is_back)
            ]
        elif (
            came_before(age.capture, age.note)
            or age.only_deletes
            or any(one.absorbed_by for one in result.outputs)
        ):
            self._erased.add_traces(id, filter(None, [result.record, result.dedupe]))
            self._found |= self._erased.find([id])

    def _may_be_unmerged(self, job: Job, id: str, *, is_old: bool) -> bool:
        """Whether a forgotten record's former id may be another person's again."""
        if not self._merges.get(id) or came_before(job.capture, self._found[id]):
            return False
        if is_old:  # but a list has it as it stands now
            return job.capture.is_listing
        return self._blocks_any(self._survivors(id))


def _ids_of(result: Result) -> Iterator[str]:
    if id := result.id or result.apparent_id:
        yield id
    elif result.outcome != "retry":  # it will get no id, so only the event itself can be known
        yield from map(row_name, filter(None, [result.record, result.dedupe]))
    for output in result.outputs:
        if not output.deleted:
            yield output.id
        for payload in output.payloads.values() if output.anonymous else ():
            if not isinstance(payload, DataError):
                yield row_name(payload)


def _keys_of(commit: Commit, result: Result) -> Iterator[str]:
    for output in result.outputs:
        for name, payload in () if output.deleted else output.payloads.items():
            if table := as_table(commit.pipeline.destinations[name]):
                with suppress(DataError):  # which makes its dead letter later
                    yield key_name(table.table, row_keys.of(table, payload))


def _hold(job: Job, result: Result, why: str, reason: Reason = Reason.ERASED) -> None:
    """Its values then stay only in its capture."""
    if not result.error and all(one.deleted for one in result.outputs):
        _drop(job, result, keep_id=True)
        return
    job.replies.pop(result.reply or "", None)
    result.record, result.mapped = None, False
    if not result.error:
        result.refuse(why, reason)


def _drop(job: Job, result: Result, *, keep_id: bool) -> None:
    """A delete still goes through, since it brings nothing back."""
    _keep_only(job, result, [one for one in result.outputs if one.deleted], keep_id=keep_id)


def _keep_only(job: Job, result: Result, outputs: list[Output], *, keep_id: bool) -> None:
    job.replies.pop(result.reply or "", None)
    result.outputs = outputs
    result.record, result.mapped = None, False
    if not result.outputs:
        result.outcome, result.error, result.reason = "filtered", None, Reason.ERASED
        if not keep_id:
            result.id = result.apparent_id = None
