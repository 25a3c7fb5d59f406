"""A schema for the records in sample bodies."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from capture.messages import Capture
from capture.sources import SOURCE_TYPES, Source
from forebay.database import Store
from forebay.errors import ConfigError, DataError
from forebay.exact_json import Json
from operations.config import Config
from operations.maintenance.withheld import load_showable
from operations.services.listings import Window, list_captures
from processors.decoding import content_type_of
from processors.pipeline.inference import infer_schema, mark_children
from processors.pipeline.pipeline import Pipeline
from processors.results import Result
from processors.settings import ProcessorSettings


def from_body(name: str, body: bytes, content_type: str = "") -> Capture:
    return Capture("POST", "", {"content-type": content_type}, body, "", 0, name, "sample")


def from_file(file: Path) -> Capture:
    return from_body(str(file), file.read_bytes(), content_type_of(file))


def from_store(config: Config, store: Store, source: str, since: float | None) -> Iterator[Capture]:
    window = Window(since, newest_first=True, limit=1000)
    for row in list_captures(config, store, window, source=source):
        with store.read() as transaction:
            found = load_showable(transaction, [row["id"]])
        yield from found


def schema_of(
    source: Source | None,
    selector: str | None,
    samples: Iterable[Capture],
    *,
    skip: bool = False,
    key_prefix: str = "--",
) -> dict[str, Json]:
    """With `skip`, a sample that cannot be read is passed over, unless none can."""
    source = source or SOURCE_TYPES["open"](type="open")
    settings = ProcessorSettings(source="sample", records=selector, dedupe=False)
    try:
        pipeline = Pipeline("sample", settings, source, {}, Path())
    except ConfigError as error:
        raise ConfigError(str(error).replace("processors.sample.", key_prefix)) from None

    def records() -> Iterator[Json]:
        problem = "There are no records to learn from. Give a sample that has some."
        found = False
        for sample in samples:
            for item in pipeline.select(sample):
                if not isinstance(item, Result):
                    found = True
                    yield item.record if item.scope.typed is None else mark_children(item.record)
                    continue
                problem = f"{sample.id}: {item.error}"
                if not skip:
                    raise DataError(problem)
        if not found:
            raise DataError(problem)

    return infer_schema(records())
