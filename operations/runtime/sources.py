"""Gives the receiver each source that can verify. The others answer 503 until they can."""

import logging
import threading
from collections.abc import Mapping

from capture.app import Receiver
from forebay.errors import ConfigError
from forebay.secrets import scrub
from operations.config import Config, last_good

log = logging.getLogger(__name__)


class Sources:
    def __init__(self, receiver: Receiver, start: last_good.Start) -> None:
        """Raises ConfigError if no source can verify, on a config that has never worked."""
        self.unusable: dict[str, str] = {}
        self._receiver = receiver
        self._config = start.config
        self._withheld: Mapping[str, str] = start.withheld
        self._lock = threading.Lock()
        faults = _faults(start.config)
        if (
            faults
            and faults.keys() == _live(start.config)
            and not last_good.has_worked(self._config)
        ):
            raise ConfigError("\n".join(faults.values()))
        self._serve(faults)

    def switch(self, config: Config) -> None:
        """Raises ConfigError, and changes nothing, if a source that is serving would stop."""
        with self._lock:
            faults = _faults(config)
            if stopped := faults.keys() & _live(self._config) - self.unusable.keys():
                raise ConfigError("\n".join(faults[name] for name in sorted(stopped)))
            self._config, self._withheld = config, {}
            self._serve(faults)

    def retry(self) -> None:
        """A reload would also find a secret that has appeared, but not while the file is broken."""
        with self._lock:
            if self.unusable:
                self._serve(_faults(self._config))

    def has(self) -> dict[str, dict[str, str | None]]:
        """Its published sources, each with the reason if it answers 503."""
        return {"sources": dict.fromkeys(sorted(_live(self._config))) | self.unusable}

    def problems(self) -> list[str]:
        return [f"The source {name} answers 503. {why}" for name, why in self.unusable.items()]

    def _serve(self, faults: Mapping[str, str]) -> None:
        config, known = self._config, self.problems()
        self.unusable = {name: scrub(why) for name, why in {**self._withheld, **faults}.items()}
        usable = {name: one for name, one in config.plan.sources.items() if name not in faults}
        self._receiver.configure(config.settings.receiver, usable, self.unusable)
        self._receiver.rejections.kept_seconds = config.settings.retention.rejected
        for problem in self.problems():
            if problem not in known:
                log.error("%s", problem)


def _live(config: Config) -> set[str]:
    return {name for name, source in config.plan.sources.items() if source.takes_requests}


def _faults(config: Config) -> dict[str, str]:
    faults = {}
    for name in sorted(_live(config)):
        try:
            config.plan.sources[name].prepare()
        except ConfigError as error:
            faults[name] = str(error)
    return faults
