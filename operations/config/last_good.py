"""The receiver's part of the last config that it ran, for a start while the file is broken.

The copy holds no secret, nor where one is kept. Those are always read from today's file, so what
has been taken out of it cannot come back.
"""

import json
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import BaseModel

from forebay.errors import ConfigError
from operations.config import scopes
from operations.config.layers import Layers, read
from operations.config.loading import Config, load, parse, salvage, secrets_in
from operations.config.places import Table
from operations.config.scopes import table_at
from operations.starter import write_secret

_PLAIN_TABLES = ("receiver", "console", "log", "metrics", "retention")
_LONGEST_VALUE = 50  # lines


@dataclass(frozen=True)
class Start:
    config: Config
    problem: str | None = None  # what is wrong with the file, if this is the last good config
    withheld: dict[str, str] = field(default_factory=dict)  # sources left out of it, and why


def has_worked(config: Config) -> bool:
    return _copy_of(config).exists()


def keep(config: Config) -> None:
    tables = config.layers.tables
    pools = scopes.receiver_pools(tomllib.loads(config.texts[1]))
    copy = {
        "tables": {name: tables[name] for name in _PLAIN_TABLES if name in tables},
        "pools": pools,
        "store": _without_secrets(tables.get("store", {}), config.settings.store),
        "sources": {
            name: _without_secrets(tables["sources"][name], source)
            for name, source in config.plan.sources.items()
        },
    }
    write_secret(_copy_of(config), json.dumps(copy, default=str))


def load_or_last_good(file: Path) -> Start:
    """Raises what is wrong with the file if no receiver has run on it, or its store is unknown."""
    try:
        config = load(file, "receiver")
        if not config.settings.model_fields_set and _had_sources(config):
            raise ConfigError(f"{file.name} is empty. Put its tables back.")
        return Start(config)
    except ConfigError as error:
        with suppress(ConfigError, OSError, ValueError, KeyError):
            return _restore(file, str(error))
        raise


def _copy_of(config: Config) -> Path:
    return config.folder / f"{config.file.name}.last-good"


def _had_sources(config: Config) -> bool:
    with suppress(OSError, ValueError, KeyError):
        return bool(json.loads(_copy_of(config).read_text())["sources"])
    return False


def _without_secrets(table: Table, model: BaseModel) -> Table:
    secrets = [key for key in table if any(secrets_in(getattr(model, key), key))]
    return {"keys": {key: table[key] for key in table if key not in secrets}, "secrets": secrets}


def _with_secrets(kept: Table, today: Table) -> Table:
    """Raises KeyError if one is gone."""
    return {**kept["keys"], **{key: today[key] for key in kept["secrets"]}}


def _restore(file: Path, problem: str) -> Start:
    import tomlkit  # which a receiver needs for nothing else

    copy = json.loads(_copy_of(salvage(file)).read_text())
    whole = True

    def readable(text: str) -> Table:
        nonlocal whole
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(text)
        whole = False
        return _readable_parts(text)

    def config_of(tables: Table) -> Config:
        return parse(tomlkit.dumps(tables), file, tomlkit.dumps(copy["pools"]), scope="receiver")

    def is_source(table: Table) -> bool:
        with suppress(ConfigError):
            return bool(config_of({"sources": {"one": table}}))
        return False

    today = Layers(file.absolute()).load(read(file), reader=readable).tables
    sources, withheld = {}, {}
    for name, kept in copy["sources"].items():
        table = table_at(today, "sources", name)
        # Only a file that is TOML throughout is sure to show all of a source's keys.
        choices = [table] if whole else []
        with suppress(KeyError):
            draft = {"draft": True} if table.get("draft") else {}
            choices += [_with_secrets(kept, table) | draft] if table else []
        if usable := next(filter(is_source, choices), None):
            sources[name] = usable
        else:
            withheld[name] = f"{file.name} is broken, and this source or its secret is not in it."
    # Today's store, since captures put in one that has been left would be stranded there.
    store = _with_secrets(copy["store"], table_at(today, "store")) | table_at(today, "store")
    tables = copy["tables"] | {"store": store, "sources": sources}
    start = Start(config_of(tables), problem, withheld)
    # The spool's alert needs its destination, unless that is what is broken.
    if whole:
        with suppress(ConfigError):
            start = replace(start, config=config_of(tables | scopes.spool_alert_tables(today)))
    return start


def _readable_parts(text: str) -> Table:
    """The keys of a text that is not TOML, less those on lines that cannot be read."""
    tables: Table = {}
    for block in re.split(r"^(?=[ \t]*\[)", text, flags=re.MULTILINE):
        lines = block.split("\n")
        header = lines.pop(0) if block.lstrip(" \t").startswith("[") else ""
        while lines:
            for end in range(1, min(len(lines), _LONGEST_VALUE) + 1):
                with suppress(tomllib.TOMLDecodeError):
                    _merge(tables, tomllib.loads("\n".join([header, *lines[:end], ""])))
                    break
            else:
                # Without a "=", it may be a damaged header, whose keys are another table's.
                end = 1 if "=" in lines[0] else len(lines)
            del lines[:end]
    return tables


def _merge(tables: Table, more: Table) -> None:
    for key, value in more.items():
        if isinstance(tables.setdefault(key, value), dict) and isinstance(value, dict):
            _merge(tables[key], value)
