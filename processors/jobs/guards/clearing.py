"""Which stored values a record would clear."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from forebay import exact_json
from forebay.exact_json import Json
from processors.jobs.queue import Job
from processors.pipeline.pipeline import Pipeline
from processors.results import Output, Result

_EMPTY: tuple[Json, ...] = (None, "", [], {})


class Clearing:
    def __init__(self, pipeline: Pipeline, batch: list[Job], stored: Mapping[str, Any]) -> None:
        self._outputs = pipeline.mapped.outputs
        self._kept = pipeline.mapped.kept_if_absent
        self._delete_flags = pipeline.mapped.delete_flags
        self._has_transform = bool(pipeline.settings.transform)
        self._batch = batch
        self._stored = stored

    @cached_property
    def _is_possible(self) -> bool:
        """False if each output is the first with its id."""
        return any(self._stored.values()) or bool(self._earlier)

    def among(self, job: Job, result: Result, paths: Collection[str]) -> dict[str, list[Json]]:
        """Those of these fields, which it lacks, that would clear any values, with those values."""
        found: dict[str, list[Json]] = {}
        if not self._is_possible:
            return found
        flags = self._delete_flags.intersection(paths)
        if flags and self.revives(job, result):
            found |= {path: [True] for path in flags}
        if not (self._has_transform or any(map(self._outputs.get, paths))):
            return found
        for output in result.outputs:
            old, new = self._held(job, result, output), output.data
            if isinstance(old, dict) and isinstance(new, dict) and not output.deleted:
                for path in paths:
                    names = () if path in self._kept and path not in new else self._outputs[path]
                    # With a transform or without a map, any field of the output may depend on it.
                    for name in old if self._has_transform or "" in names else names:
                        if name in old and (lost := _lost(old[name], new.get(name))):
                            found[path] = found.get(path, []) + lost
        return found

    def revives(self, job: Job, result: Result) -> bool:
        for output in result.outputs if self._is_possible else ():
            record = self._stored[output.id]
            if record and record.deleted and not output.deleted:
                return bool(record.capture_id < job.capture.id)
        return False

    @cached_property
    def _earlier(self) -> dict[tuple[int, str], Result]:
        """By a result's identity and an id, the result that gave that id before it in the batch."""
        found, last = {}, dict[str, Result]()
        ids = [one.id for job in self._batch for result in job.results for one in result.outputs]
        for job in self._batch if len(set(ids)) < len(ids) else ():
            for result in job.results:
                for output in result.outputs:
                    if (key := output.id) in last and last[key] is not result:
                        found[id(result), key] = last[key]
                    last[key] = result
        return found

    def _held(self, job: Job, result: Result, output: Output) -> Json:
        """What the record holds that this output would replace."""
        record = self._stored[output.id]
        if job.generation and record and record.capture_id > job.capture.id:
            return None
        earlier: Result | None = result
        while self._earlier and (earlier := self._earlier.get((id(earlier), output.id))):
            for one in earlier.outputs:  # it has none if it has been held
                if one.id == output.id:
                    return one.data
        if not record or (data := record.data) == output.as_json():  # as for most items of a pull
            return None
        return exact_json.loads(data or "null")


def _lost(old: Json, new: Json) -> list[Json]:
    """The value, or those inside it, that would be emptied."""
    if not old and old in _EMPTY:
        return []
    if not new and new in _EMPTY:
        return [old]
    if isinstance(old, dict) and isinstance(new, dict):
        return [lost for name, inner in old.items() for lost in _lost(inner, new.get(name))]
    if isinstance(old, list) and isinstance(new, list):
        return [lost for pair in zip(old, new, strict=False) for lost in _lost(*pair)]
    return [old] if isinstance(old, dict | list) else []
