"""The console's sessions, one file each.

They are on the console's host and not in the store, so that signing in and out works while the
store is down, and a restore brings none back. A file holds neither the cookie nor the token.
"""

import os
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from forebay import exact_json
from forebay.errors import ConfigError
from operations.services.team.tokens import Holder, digest_of

SECONDS = 7 * 86400


@dataclass(frozen=True)
class Person:
    """One whom the provider has vouched for."""

    holder: Holder
    until: float
    settings: str  # the fingerprint of those that gave the role


class Sessions:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "sessions"

    def begin(self, whose: str | Person, now: float) -> str:
        """For a token's digest or a person. Returns the cookie's value."""
        file = self._file(session := secrets.token_urlsafe(32))
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._remove_expired(now)
            file.write_text(whose if isinstance(whose, str) else exact_json.dumps(whose))
            os.utime(file, (now, now))
        except OSError as error:
            raise ConfigError(f"store.folder: cannot keep a session: {error.strerror}.") from None
        return session

    def whose(self, session: str, now: float) -> str | Person | None:
        """As `begin` was given it, or None if it has ended."""
        file = self._file(session)
        with suppress(FileNotFoundError, msgspec.DecodeError):
            if not _expired(file, now):
                whose = _read(file)
                return whose if isinstance(whose, str) or now < whose.until else None
        return None

    def end(self, session: str) -> None:
        self._file(session).unlink(missing_ok=True)

    def end_people_unless(self, settings: str | None) -> None:
        """Those who were given their role by other settings than these."""
        for file in self._folder.glob("*"):
            with suppress(FileNotFoundError, msgspec.DecodeError):  # ended, or cut short
                if isinstance(whose := _read(file), Person) and whose.settings != settings:
                    file.unlink()

    def _file(self, session: str) -> Path:
        return self._folder / digest_of(session)

    def _remove_expired(self, now: float) -> None:
        for file in self._folder.iterdir():
            with suppress(FileNotFoundError):  # its holder has just signed out
                if _expired(file, now):
                    file.unlink()


def _read(file: Path) -> str | Person:
    text = file.read_text()
    return msgspec.json.decode(text, type=Person) if text.startswith("{") else text


def _expired(file: Path, now: float) -> bool:
    return now >= file.stat().st_mtime + SECONDS
