"""From the two files to a checked config."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel

from capture.sources import SOURCE_TYPES
from forebay.errors import ConfigError, suggest
from forebay.pools import PoolConfig
from forebay.secrets import Secret
from operations.config.errors import Model, not_toml, validate
from operations.config.settings import FileSettings
from processors.destinations import DESTINATION_TYPES
from processors.destinations.sql import SqlDestination
from processors.jobs.schedules import Schedule
from processors.plan import Plan

POOL_FILE = "pool_config.toml"


@dataclass(frozen=True)
class Config:
    settings: FileSettings
    plan: Plan
    texts: tuple[str, str] = field(repr=False)  # of the two files, which may since have changed

    @property
    def file(self) -> Path:
        return self.plan.file

    @property
    def folder(self) -> Path:
        """Where this host keeps its own state."""
        return self.settings.store.folder

    @property
    def spool_file(self) -> Path:
        return self.folder / "spool.db"

    def store_url(self) -> str:
        """Folders are quoted, or a % or ? in one would put the store somewhere else."""
        if not self.settings.store.url:
            return f"sqlite:///{quote(str(self.folder))}/store.db"
        return self.anchored(self.settings.store.url.reveal())

    def anchored(self, url: str) -> str:
        """A store's URL, with a SQLite file's relative path taken from the config's folder."""
        if url.startswith("sqlite:///"):
            beside = Path(quote(str(self.file.parent)))
            return f"sqlite:///{beside / url.removeprefix('sqlite:///')}"
        return url

    def compile(self) -> None:
        """Checks the expressions and schemas too, with libraries that the receiver does without."""
        with _in_file(self.file):
            self.plan.compile()

    def secrets(self) -> Iterator[tuple[str, Secret]]:
        """Every secret and URL, with its key."""
        plan = self.plan
        yield from secrets_in(self.settings, "")
        yield from secrets_in({"sources": plan.sources, "destinations": plan.destinations}, "")


def load(file: Path) -> Config:
    if file.is_dir():
        raise ConfigError(f"{file} is a folder. Name the file, as in {file / 'forebay.toml'}.")
    if not file.is_file():
        raise ConfigError(
            f"There is no {file.absolute()}. Make one with `forebay init`, or give --config."
        )
    return parse(read(file), file)


def salvage(file: Path) -> Config:
    """A config with nothing but the `[store]` of a file that is broken elsewhere."""
    text = read(file)
    try:
        tables = tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        own = re.search(r"^\s*\[\s*store\s*\].*?(?=^\s*\[|\Z)", text, re.MULTILINE | re.DOTALL)
        tables = _toml(own[0] if own else "")
    file = file.absolute()
    settings = validate(FileSettings, {"store": tables.get("store", {})}, file.parent)
    return replace(parse("", file, ""), settings=settings)


def parse(text: str, file: Path, pool_text: str | None = None) -> Config:
    """The config that `file` would give if it held `text`. No secret is read."""
    file = file.absolute()
    folder = file.parent
    with _in_file(file):
        settings = validate(FileSettings, _toml(text), folder)
        sources = _typed("sources", settings.sources, SOURCE_TYPES, folder)
        destinations = _typed("destinations", settings.destinations, DESTINATION_TYPES, folder)
        for name, processor in settings.processors.items():
            Schedule(name, processor)
            where = f"processors.{name}"
            _must_exist(f"{where}.source", "source", [processor.source], sources)
            _must_exist(f"{where}.to", "destination", processor.to, destinations)
            if processor.fetch:
                _must_exist(f"{where}.fetch.api", "API", [processor.fetch.api], settings.apis)
        for name, destination in destinations.items():
            if isinstance(destination, SqlDestination):
                Schedule(name, destination)
        tables = [name for name, destination in destinations.items() if destination.type == "sql"]
        if (alerted := settings.alerts.to) is not None:
            _must_exist("alerts.to", "destination", [alerted], destinations)
            if alerted in tables:
                raise ConfigError(f"alerts.to: {alerted} is a SQL table. Choose another type.")
    if pool_text is None:
        pool_text = read(folder / POOL_FILE) if (folder / POOL_FILE).exists() else ""
    pools = _parse_pools(pool_text, folder / POOL_FILE, tables, settings.receiver.budget)
    limit = settings.receiver.max_body
    plan = Plan(file, sources, settings.processors, destinations, settings.apis, pools, limit)
    config = Config(settings, plan, (text, pool_text))
    for key, secret in config.secrets():
        secret.where = f"{file.name}: {key}"
    return config


def _parse_pools(text: str, file: Path, tables: list[str], budget: float) -> PoolConfig:
    with _in_file(file):
        pools = validate(PoolConfig, _toml(text), file.parent)
        for name in pools.destinations:
            _must_exist(f"destinations.{name}", "SQL destination", [name], tables)
        capture = pools.for_capture()
        if "max_wait_ms" in capture.model_fields_set and capture.max_wait_ms >= budget * 1000:
            raise ConfigError(
                f"capture.max_wait_ms: a wait of {capture.max_wait_ms} ms does not fit in the "
                f"receiver's budget of {budget:g} s. Lower it under [capture]."
            )
    return pools


def read(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeError:
        raise ConfigError(f"{file.name} is not UTF-8 text. Save it as UTF-8.") from None


def _toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise not_toml(text, error) from None


def _typed(
    section: str,
    tables: Mapping[str, dict[str, Any]],
    types: Mapping[str, type[Model]],
    folder: Path,
) -> dict[str, Model]:
    models = {}
    for name, table in tables.items():
        if (kind := str(table.get("type", ""))) not in types:
            problem = f"there is no type {kind!r}" if kind else "this key is required"
            raise ConfigError(f"{section}.{name}.type: {problem}. {suggest(kind, types)}")
        models[name] = validate(types[kind], table, folder, section, name)
    return models


def _must_exist(key: str, kind: str, names: Iterable[str], known: Iterable[str]) -> None:
    for name in names:
        if name not in known:
            raise ConfigError(f"{key}: there is no {kind} {name!r}. {suggest(name, known)}")


@contextmanager
def _in_file(file: Path) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        lines = str(error).splitlines()
        raise ConfigError("\n".join(f"{file.name}: {line}" for line in lines)) from None


def secrets_in(value: object, key: str) -> Iterator[tuple[str, Secret]]:
    if isinstance(value, Secret):
        yield key, value
    elif isinstance(value, tuple):
        for item in value:
            yield from secrets_in(item, key)
    elif isinstance(value, BaseModel):
        yield from secrets_in(
            {name: getattr(value, name) for name in type(value).model_fields}, key
        )
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from secrets_in(item, f"{key}.{name}".lstrip("."))
