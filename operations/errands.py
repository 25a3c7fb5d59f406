"""What the receiver has another process do, since the libraries for it would double its size."""

import os
import subprocess
import sys
from pathlib import Path

from forebay import exact_json
from forebay.errors import ConfigError, ForebayError
from forebay.secrets import scrub
from operations.config import Config, parse
from operations.notices import Notice, send

_LONGEST = 60


def compile_elsewhere(config: Config) -> str | None:
    """What the processors would find wrong with its expressions and schemas."""
    return _ask(config, None)


def send_elsewhere(config: Config, notice: Notice) -> str | None:
    """Why the notice was not taken."""
    return _ask(config, notice)


def _ask(config: Config, notice: Notice | None) -> str | None:
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=exact_json.encode([str(config.file), config.texts, notice]),
            capture_output=True,
            timeout=_LONGEST,
            check=True,
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise ForebayError(f"The receiver's side process failed: {error}") from None
    return done.stdout.decode() or None


def _run() -> str | None:
    file, (text, pool_text), notice = exact_json.loads(sys.stdin.buffer.read())
    try:
        config = parse(text, Path(file), pool_text)
        if notice:
            return send(config, Notice(*notice))
        config.compile()
    except ConfigError as error:
        return str(error)
    return None


if __name__ == "__main__":
    os.nice(5)  # senders come first
    sys.stdout.buffer.write(scrub(_run() or "").encode())
