"""A source as the wizard's answers describe it, and the tables that they become."""

import secrets
import tempfile
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from capture.sources import SOURCE_TYPES
from forebay import exact_json
from forebay.errors import ConfigError, suggest
from operations.config import Config
from operations.config.editing import Edit
from operations.services import samples
from processors.plan import Plan

GENERIC = {
    "hmac": "HMAC signature",
    "basic": "Basic: user name and password",
    "api-key": "API key",
    "bearer": "Bearer token",
    "open": "None: anyone may call",
}
# The types whose secret is ours to choose. The other senders issue theirs.
GENERATES = {"hmac", "basic", "api-key", "bearer", "cloudevents", "github", "gitlab"}
GENERATES |= {"microsoft-graph", "salesforce", "standard-webhooks", "syteline"}
_OF_TYPE = ("header", "algorithm", "username", "query")


def types_with(key: str) -> list[str]:
    return [name for name, model in SOURCE_TYPES.items() if key in model.model_fields]


@dataclass
class Draft:
    """Each answer is text, and is written only to its own key."""

    answers: dict[str, str] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict)  # by key
    generated: bool = False
    inferred: str = ""  # the schema as it was last inferred, to tell it from one that was edited
    reached: int = 0  # the furthest step that may be opened

    def __getitem__(self, key: str) -> str:
        return self.answers.get(key, "")

    def take_secrets(self, typed: dict[str, str]) -> None:
        """An empty field keeps what was typed before."""
        kind = self["type"]
        if kind not in SOURCE_TYPES:
            raise ConfigError(f"There is no type {kind!r}. {suggest(kind, SOURCE_TYPES)}")
        if self.generated:
            del self.secrets["secret"]
        self.secrets |= {key: value for key, value in typed.items() if value}
        self.generated = "secret" not in self.secrets and kind in GENERATES
        if self.generated:
            key = secrets.token_bytes(32)
            standard = kind == "standard-webhooks"
            self.secrets["secret"] = f"whsec_{b64encode(key).decode()}" if standard else key.hex()
        elif "secret" not in self.secrets and kind in types_with("secret"):
            raise ConfigError(f"Paste the secret. {SOURCE_TYPES[kind].__doc__}")

    def infer_schema(self, config: Config) -> str:
        if not self["sample"]:
            raise ConfigError("Paste a sample to infer the schema from, or go without a schema.")
        with self.scratch_plan(config, processor=False) as plan:
            sample = samples.from_body("The sample", self["sample"].encode())
            schema = samples.schema_of(plan.source(self["name"]), self["records"] or None, [sample])
        return exact_json.pretty(schema)

    def check(self, config: Config, *, processor: bool) -> None:
        """Raises ConfigError if these answers could not be saved."""
        if len(self["icon"]) > 12:
            raise ConfigError("The icon is too long. Give an emoji or a few letters.")
        self._write(Edit(config.file), processor=processor)
        with self.scratch_plan(config, processor=processor):
            pass

    def preview(self, config: Config) -> tuple[str, str]:
        """The tables that `save` would add, and the file's revision to pass to it."""
        self._write(edit := Edit(config.file))
        return edit.added.strip(), edit.revision

    def save(self, config: Config, revision: str) -> None:
        """Adds the source, as a draft, and its processor."""
        self._write(edit := Edit(config.file, revision))
        edit.save()

    def _write(self, edit: Edit, *, processor: bool = True) -> None:
        name, keys = self["name"], SOURCE_TYPES[self["type"]].model_fields
        edit.check_name("sources", name)
        source: dict[str, Any] = self._given("type", "title", "icon", "format", "event_type")
        source |= self._given(*(key for key in _OF_TYPE if key in keys))
        for key, value in self.secrets.items():
            if key in keys:
                source[key] = edit.secret(name if key == "secret" else f"{name}-{key}", value)
        response: dict[str, Any] = self._given("status", "body", "content_type")
        if self["status"].isdecimal():
            response["status"] = int(self["status"][:9])
        if response:
            source["response"] = response
        edit.add("sources", name, source | {"draft": True})
        if processor:
            table = {"source": name, **self._given("schedule", "records", "id")}
            if self["validate"] and self["schema"]:
                table["schema"] = edit.schema(name, self["schema"] + "\n")
            edit.add("processors", self["processor"] or name, table)

    @contextmanager
    def scratch_plan(self, config: Config, *, processor: bool = True) -> Iterator[Plan]:
        """A project of this source alone, in a folder that nothing else reads."""
        with tempfile.TemporaryDirectory(prefix="draft-", dir=config.folder) as folder:
            (file := Path(folder) / config.file.name).touch()
            self._write(edit := Edit(file), processor=processor)
            try:
                plan = edit.save(lambda new: new.plan.source(self["name"]).prepare()).plan
            except ConfigError as error:
                raise ConfigError(str(error).replace(f"{folder}/", "")) from None
            yield plan

    def _given(self, *keys: str) -> dict[str, str]:
        return {key: self[key] for key in keys if self[key]}
