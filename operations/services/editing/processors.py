"""Edits a processor's selectors, filter and map, and previews that on its recent captures."""

import tomllib
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

import tomlkit

from forebay.database import Store
from forebay.errors import ConfigError, DataError
from forebay.exact_json import Json
from operations.config import Config
from operations.config.editing import Edit
from operations.config.errors import not_toml
from operations.services import samples
from operations.services.editing.effect import Effect, await_effect
from processors.results import Result

_EXPRESSIONS = ("records", "when", "delete_when")
_LISTS = ("id", "version")  # a part on each line
_PREVIEWED = 5


@dataclass(frozen=True)
class Preview:
    capture_id: str
    results: list[Result]


def settings_of(config: Config, name: str) -> dict[str, str]:
    """What `save_processor` can change, as text. The map is TOML."""
    return _settings(Edit(config.file), name)


def preview(config: Config, store: Store, name: str, answers: Mapping[str, str]) -> list[Preview]:
    """What the newest captures would give. Nothing is written, fetched or sent."""

    def fetch(url: str) -> Json:
        raise DataError(f"It would fetch {url}, which a preview does not do.")

    _write(edit := Edit(config.file), name, answers)
    previews = []
    with closing(edit.result().plan.pipeline(name)) as pipeline:
        recent = samples.from_store(config, store, pipeline.settings.source, None)
        for capture in islice(recent, _PREVIEWED):
            items = pipeline.select(capture)
            results = [i if isinstance(i, Result) else pipeline.finish(i, fetch) for i in items]
            previews.append(Preview(capture.id, results))
    return previews


def save_processor(
    config: Config, store: Store, name: str, answers: Mapping[str, str], revision: str
) -> Effect:
    """Writes the answers that differ from `settings_of`. An empty one removes its key."""
    _write(edit := Edit(config.file, revision), name, answers)
    done = f"Saved {name}. Earlier captures keep their records until you reprocess them."
    return await_effect(edit.save(), store, done, "processors", name)


def _settings(edit: Edit, name: str) -> dict[str, str]:
    settings = edit.before.plan.processor(name)
    found = {key: getattr(settings, key) or "" for key in _EXPRESSIONS}
    found |= {key: "\n".join(getattr(settings, key) or ()) for key in _LISTS}
    # As written, so that a reference to a variable stays one.
    written = edit.before.layers.tables["processors"][name].get("map")
    return found | {"map": tomlkit.dumps(written or {}).strip()}


def _write(edit: Edit, name: str, answers: Mapping[str, str]) -> None:
    for key, old in _settings(edit, name).items():
        if key in answers and answers[key].strip() != old.strip():
            edit.set("processors", name, key, _value(key, answers[key].strip()) or None)


def _value(key: str, text: str) -> Any:
    if key in _LISTS:
        parts = [line.strip() for line in text.splitlines() if line.strip()]
        return parts[0] if len(parts) == 1 else parts
    try:
        return tomllib.loads(text) if key == "map" else text
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"map: {not_toml(text, error)}") from None
