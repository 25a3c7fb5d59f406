"""Finds a rename that leaves the old field in place, as null.

A null is usually the sender's word that there is no value. It is not if the very value that it
would clear stands beside it under a new name, as in `{"name": null, "fullName": "Ada"}`.
"""

from collections.abc import Mapping

from forebay.exact_json import Json
from processors.jobs.guards.clearing import Clearing
from processors.jobs.queue import Job
from processors.pipeline.mapped import MappedFields, Null
from processors.results import Result
from processors.state.profiles import Profile, Profiles, is_telling


class Nulls:
    def __init__(self, mapped: MappedFields, profiles: Profiles, clearing: Clearing) -> None:
        self._mapped = mapped
        self._profiles = profiles
        self._clearing = clearing
        # By event type, null field and the names beside it, those of the names that are new.
        self._new_beside: dict[tuple[str, ...], list[str]] = {}

    def renamed(self, kind: str, job: Job, result: Result, nulls: list[Null]) -> set[str]:
        """Its null fields whose values have gone to another, which are then noted as gone."""
        found = set()
        for path, holder in nulls:
            if (names := self._new_beside.get(like := (kind, path, *holder))) is None:
                names = self._profiles[kind].new_beside(path, holder, self._mapped.outputs)
                self._new_beside[like] = names
            new = names and {name: holder[name] for name in names if holder[name] is not None}
            if new and self._has_moved(self._profiles[kind], job, result, path, new):
                found.add(path)
        return found

    def _has_moved(
        self, profile: Profile, job: Job, result: Result, path: str, new: Mapping[str, Json]
    ) -> bool:
        """Once one record has shown where the field went, the values of others may differ."""
        lost = [value for _, value in self._clearing.values(job, result, [path])]
        if not (lost and (known := profile.fields.get(path))):
            return False
        prefix = path[: path.rfind(".") + 1]
        heirs = [
            prefix + name
            for name, value in new.items()
            if prefix + name in known.successors or (is_telling(value) and value in lost)
        ]
        if heirs:
            known.add_successors(heirs)
            profile.note_gone([path], job.capture.id)
        return bool(heirs)
