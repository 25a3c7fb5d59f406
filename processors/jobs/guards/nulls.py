"""Finds a rename that leaves the old field in place, but empty.

A null is usually the sender's word that there is no value. It is not if a new field has come in
its place, as in `{"name": null, "fullName": "Ada"}`. Empty text and lists count as null here.
"""

from collections.abc import Callable, Mapping

from forebay.exact_json import Json
from processors.jobs.guards.clearing import Clearing
from processors.jobs.queue import Job
from processors.pipeline.mapped import Gaps
from processors.results import Result
from processors.state.profiles import FEW, USUAL, Profile
from processors.state.shapes import Shape


class Nulls:
    def __init__(self, clearing: Clearing, shape_of: Callable[[Result], Shape]) -> None:
        self._clearing = clearing
        self._shape_of = shape_of

    def note_lost_by_list(
        self, profile: Profile, records: list[tuple[Job, Result]], nulls: Mapping[int, Gaps]
    ) -> None:
        """Fields that no item fills. A copy, or any field still listed as new, may succeed them."""
        listed = [(job, result) for job, result in records if job.capture.is_snapshot]
        if len(listed) <= FEW or not all(id(result) in nulls for _, result in listed):
            return
        if not profile.has_news:  # many lists have such a field, and a copy shows in a few items
            listed = listed[:USUAL]
        for path in set.intersection(*(set(nulls[id(result)]) for _, result in listed)):
            items = ((job, result) for job, result in listed if not job.generation)
            found = ((*one, self._clearing.among(*one, [path]).get(path)) for one in items)
            if clearing := [(job, result, lost) for job, result, lost in found if lost]:
                job, result, lost = clearing[0]
                shape = self._shape_of(result)
                if clearing[1:]:
                    profile.note_if_copied(path, shape, lost, job.capture.id)
                if clearing[FEW:]:
                    profile.note_if_replaced(path, shape, job.capture.id)

    def renamed(
        self, profile: Profile, job: Job, result: Result, paths: list[str]
    ) -> dict[str, list[Json]]:
        """Those of these null fields that a successor has replaced, with what they would clear."""
        lost: dict[str, list[Json]] = {path: [] for path in filter(profile.is_gone, paths)}
        lost |= self._clearing.among(job, result, paths)
        if not lost:
            return {}
        shape = self._shape_of(result)
        found = {
            path: values
            for path, values in lost.items()
            if not shape.filled.isdisjoint(profile.fields[path].successors)
            and profile.is_renamed(path, shape, values)
        }
        profile.note_gone(found, job.capture.id)
        return found
