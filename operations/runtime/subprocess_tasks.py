"""What the receiver has another process do, since the libraries for it would double its size."""

import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from forebay import exact_json
from forebay.database import Store
from forebay.errors import ConfigError, ForebayError
from forebay.secrets import scrub
from operations.config import Config, parse
from operations.migrations import is_new, migrate
from operations.monitoring.notices import Notice, send
from operations.stores import open_store

_LONGEST = 60


def compile_elsewhere(config: Config) -> str | None:
    """What the processors would find wrong with its expressions and schemas."""
    return _ask("compile", config)


def send_elsewhere(config: Config, notice: Notice) -> str | None:
    """Why the notice was not taken."""
    return _ask("send", config, notice)


def migrating_elsewhere(config: Config, store: Store) -> Callable[[], None]:
    """The writer's `migrate`, which runs in the background, so requests are spooled meanwhile.

    Beside PostgreSQL's driver there is no room for Alembic, so another process creates that store.
    """
    asked = False

    def step() -> None:
        nonlocal asked
        if not store.file and not asked and is_new(store):
            asked = True
            with suppress(ForebayError):  # `migrate` then tries, and says why it cannot
                _ask("create", config)
        migrate(store)

    return step


def _ask(errand: str, config: Config, notice: Notice | None = None) -> str | None:
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=exact_json.encode([errand, str(config.file), config.texts, notice]),
            capture_output=True,
            timeout=_LONGEST,
            check=True,
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise ForebayError(f"The receiver's side process failed: {error}") from None
    return done.stdout.decode() or None


def _run() -> str | None:
    errand, file, (text, pool_text), notice = exact_json.loads(sys.stdin.buffer.read())
    try:
        config = parse(text, Path(file), pool_text)
        if errand == "send":
            return send(config, Notice(*notice))
        if errand == "create":
            with open_store(config):
                return None
        config.compile()
    except ConfigError as error:
        return str(error)
    return None


if __name__ == "__main__":
    sys.stdout.buffer.write(scrub(_run() or "").encode())
