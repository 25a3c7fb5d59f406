"""`forebay init`: the files of a working project, and its secret."""

import os
import secrets
import shutil
import tempfile
from pathlib import Path

from forebay.errors import ForebayError

_FILES = ("forebay.toml", "pool_config.toml", "people.json")
_IGNORED = ".forebay/\nsecrets/\nout/\nwarehouse.db*\n"


def write_project(folder: Path) -> list[str]:
    """Returns the names of the files written. None that exists is touched."""
    if (folder / "forebay.toml").exists():
        raise ForebayError(f"{folder / 'forebay.toml'} exists already. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    written = [name for name in (*_FILES, ".gitignore") if not (folder / name).exists()]
    for name in written:
        if name in _FILES:
            shutil.copyfile(Path(__file__).with_name(name), folder / name)
        else:
            (folder / name).write_text(_IGNORED)
    secret = folder / "secrets" / "hr.secret"
    if not secret.exists():
        write_secret(secret, secrets.token_urlsafe(32))
        written.append("secrets/hr.secret")
    return written


def write_secret(file: Path, value: str) -> None:
    """Readable by its owner alone, and never seen half written."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    handle, draft = tempfile.mkstemp(dir=file.parent)
    with os.fdopen(handle, "w") as stream:
        stream.write(f"{value}\n")
        stream.flush()
        os.fsync(handle)
    Path(draft).replace(file)
