"""Which stored values a record would clear."""

from collections.abc import Collection, Iterator, Mapping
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
        self._pipeline = pipeline
        self._batch = batch
        self._stored = stored

    def among(self, job: Job, result: Result, paths: Collection[str]) -> set[str]:
        """Those of these fields, which it lacks, on which a value that it would clear depends."""
        return {path for path, _ in self.values(job, result, paths)}

    def values(
        self, job: Job, result: Result, paths: Collection[str]
    ) -> Iterator[tuple[str, Json]]:
        """Each such field with each such value, which may lie inside a field of the output."""
        for output in result.outputs:
            old, new = self._held(job, result, output), output.data
            if isinstance(old, dict) and isinstance(new, dict) and not output.deleted:
                for path in paths:
                    names = self._pipeline.mapped.outputs[path]
                    # With a transform or without a map, any field of the output may depend on it.
                    for name in old if self._pipeline.settings.transform or "" in names else names:
                        if (value := old.get(name)) is not None:
                            yield from ((path, lost) for lost in _lost(value, new.get(name)))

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


def _lost(old: Json, new: Json) -> Iterator[Json]:
    """The value, or those inside it, that would be emptied."""
    if old in _EMPTY:
        return
    if isinstance(old, dict) and isinstance(new, dict) and new:
        for name, inner in old.items():
            yield from _lost(inner, new.get(name))
    elif isinstance(old, list) and isinstance(new, list) and new:
        for pair in zip(old, new, strict=False):
            yield from _lost(*pair)
    elif new in _EMPTY or isinstance(old, dict | list):
        yield old
