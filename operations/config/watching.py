"""Follows edits to the config and to the files that it names."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from forebay.clock import Clock
from forebay.errors import ConfigError
from forebay.secrets import scrub
from forebay.user_code.process import Function
from operations.config.layers import files_of
from operations.config.loading import POOL_FILE, Config, load
from processors.destinations.python import PythonDestination
from processors.http.tls import TlsSettings

log = logging.getLogger(__name__)

Contents = dict[Path, bytes]

_SETTLE = 0.2  # seconds for which a file must stay unchanged before it is read
_SETTLE_IF_PARTIAL = 3  # the same for a file that looks half written

# What a process reads only as it starts, and the role that does. None stands for every role.
_FIXED = {
    "store.url": None,
    "store.folder": None,
    "store.keys": None,
    "receiver.listen": "receiver",
    "receiver.tls_cert": "receiver",
    "receiver.tls_key": "receiver",
    "receiver.trusted_proxies": "receiver",
    "receiver.max_spool": "receiver",
    "console.listen": "console",
}


def stamp_of(file: Path) -> str:
    """Tells one writing of a file from another, and nothing about what it holds."""
    with suppress(OSError):
        found = file.stat()
        return f"{found.st_mtime_ns}-{found.st_ino}-{found.st_size}"
    return ""


def announce(config: Config) -> None:
    """Tells the watchers that the file is whole, so that they need not wait for more of it."""
    with suppress(OSError):  # they then wait
        _announcement(config).write_text(stamp_of(config.file))


def _announcement(config: Config) -> Path:
    return config.folder / f"{config.file.name}.whole"


class Watcher:
    def __init__(
        self,
        config: Config,
        apply: Callable[[Config], None] | None = None,
        *,
        role: str | None = None,
        clock: Clock = time.monotonic,
    ) -> None:
        """`apply` puts a new config to work, or raises ConfigError. By default it only compiles.

        With a `role`, only the keys that this role reads at startup need a restart.
        """
        self.config = config
        self.problem: str | None = None
        self.needs_restart: list[str] = []
        # The writing of the file that is in force, or that `problem` is about. It is read before
        # the file and set after the outcome, so whoever sees it can rely on both.
        self.stamp = ""
        self._apply = apply or Config.compile
        self._role = role
        self._clock = clock
        self._lock = threading.Lock()
        self._at_start = self._fixed(config)
        self._last_read = self._good = _contents(_files(config))
        self._pending: tuple[Contents, float] = ({}, 0)
        with suppress(ConfigError):
            if load(config.file, config.scope).texts == config.texts:
                return
        # It was edited while this process started, or `config` is the last good one.
        self._last_read = dict.fromkeys(self._good, b"")

    def step(self) -> None:
        with self._lock:
            stamp, found = stamp_of(self.config.file), _contents(self._last_read)
            if found == self._last_read:
                self._pending, self.stamp = ({}, 0), stamp
                return
            time.sleep(_SETTLE)
            if found != _contents(found):
                return
            if found != self._pending[0]:
                self._pending = (found, self._clock())
            settled = self._clock() - self._pending[1] >= _SETTLE_IF_PARTIAL
            self._reload(stamp, found, complete=settled or self._is_announced(stamp, found))

    def reload(self) -> None:
        """Reloads without waiting, for a caller that has just finished writing the files."""
        with self._lock:
            self._reload(stamp_of(self.config.file), _contents(self._last_read), complete=True)

    def _is_announced(self, stamp: str, found: Contents) -> bool:
        changed = [file for file in found if found[file] != self._last_read[file]]
        announced = stamp.encode() in _contents([_announcement(self.config)]).values()
        return bool(stamp) and announced and changed == [self.config.file]

    def _reload(self, stamp: str, found: Contents, *, complete: bool) -> None:
        if not complete and any(len(found[at]) < len(self._good.get(at, b"")) for at in found):
            return
        # A base that is missing or broken is watched too, since mending it mends the config.
        found = _contents({*files_of(self.config.file)} - found.keys()) | found
        try:
            new = load(self.config.file, self.config.scope)
            if not complete and self.config.plan.sources.keys() - new.plan.sources.keys():
                return
            if found != _contents(found):
                return
            # Watch a refused config's files too, since creating one of them may fix it.
            found = _contents(_files(new) - found.keys()) | found
            if not new.settings.model_fields_set and self.config.settings.model_fields_set:
                raise ConfigError(f"{new.file.name} is empty. Put its tables back.")
            fixed = self._fixed(new)
            self._apply(new := self._with_old_values(new))
        except ConfigError as error:
            self.problem = scrub(str(error))
            log.error("The last good config stays in force. %s", self.problem)
        else:
            self.config, self.problem = new, None
            self._good = found = {file: found[file] for file in _files(new) & found.keys()}
            self.needs_restart = [key for key in fixed if fixed[key] != self._at_start[key]]
            log.info("The config has been reloaded")
            if self.needs_restart:
                log.warning("A restart is needed to change %s", ", ".join(self.needs_restart))
        self._last_read, self.stamp = found, stamp

    @property
    def contents(self) -> Contents:
        """The files of the config in force. A reload that finds no edit leaves them equal."""
        return self._good

    def _keys(self) -> list[str]:
        return [key for key, role in _FIXED.items() if not self._role or role in (None, self._role)]

    def _fixed(self, config: Config) -> dict[str, object]:
        values: dict[str, object] = {}
        for key in self._keys():
            table, _, name = key.partition(".")
            value = getattr(getattr(config.settings, table), name)
            values[key] = _contents([value]) if value and name.startswith("tls_") else value
        values["store.url"] = config.settings.store.url and config.store_url()
        pools = config.plan.pools
        if self._role in (None, "receiver"):
            values[f"{POOL_FILE} [capture]"] = pools.for_capture().model_dump()
        if self._role != "receiver":
            values[f"{POOL_FILE} [processors]"] = pools.for_processors().model_dump()
        return values

    def _with_old_values(self, new: Config) -> Config:
        settings = new.settings
        for key in self._keys():
            table, _, name = key.partition(".")
            old = {name: getattr(getattr(self.config.settings, table), name)}
            kept = getattr(settings, table).model_copy(update=old)
            settings = settings.model_copy(update={table: kept})
        return replace(new, settings=settings)


def _files(config: Config) -> set[Path]:
    folder, receiver = config.file.parent, config.settings.receiver
    files = [
        config.file,
        *files_of(config.file),
        folder / POOL_FILE,
        receiver.tls_cert,
        receiver.tls_key,
    ]
    files += [secret.file for _, secret in config.secrets()]
    for settings in (*config.plan.destinations.values(), *config.plan.apis.values()):
        if isinstance(settings, TlsSettings):
            files += settings.tls_files
    files += [lookup.file for lookup in config.plan.lookups.values()]
    destinations = config.plan.destinations.values()
    files += [one.code.file for one in destinations if isinstance(one, PythonDestination)]
    for processor in config.plan.processors.values():
        files.append(processor.schema_file)
        if processor.transform:
            with suppress(ValueError):  # which the check of the config reports
                files.append(Function.parse(processor.transform, folder).file)
    return {file for file in files if file}


def _contents(files: Iterable[Path]) -> Contents:
    """Contents, not times: these files are small, and a mounted secret changes by symlink."""
    found = dict.fromkeys(files, b"")
    for file in found:
        with suppress(OSError):
            if file.is_file():  # reading a pipe would take what it holds, or wait for ever
                found[file] = file.read_bytes()
    return found
