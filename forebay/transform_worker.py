"""The process that runs a transform, with the arguments FD FILE NAME.

Messages are JSON lines on the socket FD. Each reply is [kind, value].
Of Forebay's packages it imports only `forebay`, which leaves the others' names to the user.
"""

import importlib.util
import inspect
import math
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import Enum
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any
from uuid import UUID

from forebay import Context, Delete, Record
from forebay.errors import suggest
from forebay.exact_json import Json, encode, loads

Function = Callable[[Json, Context], object]

_PRIVATE_NAME = "_forebay_transform"
_OTHER_PACKAGES = ("capture", "operations", "processors")  # that are installed with Forebay
_GRACE = 5  # seconds past the timeout, by which a living parent would have ended this process


class Unusable(Exception):
    pass


class Headers(dict[str, str]):
    """Looks names up in any case."""

    def __getitem__(self, name: str) -> str:
        return super().__getitem__(name.lower())

    def __contains__(self, name: object) -> bool:
        return super().__contains__(str(name).lower())

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name.lower(), default)


class _UserModuleFinder:
    """Prefers a module beside the transform to a package of Forebay's with the same name.

    Putting its folder first on the path would also let a `stripe.py` there hide that library.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = str(folder)

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self._folder]) if name in _OTHER_PACKAGES else None


def main(descriptor: str, path: str, name: str) -> None:
    _detach_standard_streams()
    with socket.socket(fileno=int(descriptor)) as parent, parent.makefile("rb") as requests:
        parent.set_inheritable(False)
        parent.setblocking(True)
        try:
            function = _load(Path(path), name)
        except BaseException as error:
            problem = str(error) if isinstance(error, Unusable) else _traceback(error)
            parent.sendall(encode(["raised", problem]) + b"\n")
            return
        parent.sendall(encode(["ready", None]) + b"\n")
        shared: dict[str, Any] = {}
        for line in requests:
            record, own, changed, timeout = loads(line)
            if changed:  # the records of one body share it, so it is sent once
                shared = changed | {
                    "received_at": datetime.fromtimestamp(float(changed["received_at"]), UTC),
                    "headers": Headers(changed["headers"]),
                }
            signal.alarm(int(timeout) + _GRACE)  # ends even code that never lets a thread run
            reply = _call(function, record, Context(**shared, **own))
            signal.alarm(0)
            parent.sendall(reply + b"\n")


def _detach_standard_streams() -> None:
    """print() goes to the log, and the end of standard input means the parent has died."""
    parent_pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.stdout = sys.stderr
    os.dup2(2, 1)

    def watch() -> None:
        os.read(parent_pipe, 1)
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def _load(path: Path, name: str) -> Function:
    sys.dont_write_bytecode = True  # a cache would hide an edit made within the same second
    sys.path.append(str(path.parent))
    sys.meta_path.insert(0, _UserModuleFinder(path.parent))
    spec = importlib.util.spec_from_file_location(_PRIVATE_NAME, path)
    assert spec and spec.loader
    module = sys.modules[_PRIVATE_NAME] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    function: Any = getattr(module, name, None)
    if not callable(function):
        known = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise Unusable(f"{path.name} has no function {name}. {suggest(name, known)}")
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise Unusable(f"{name} must be a plain function that returns, without async or yield.")
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        raise Unusable(f"{name} must take two arguments: def {name}(record, context).") from None
    return function  # type: ignore[no-any-return]


def _call(function: Function, record: Json, context: Context) -> bytes:
    try:
        result = function(record, context)
    except BaseException as error:
        return encode(["raised", _traceback(error)])
    try:
        if isinstance(result, list | tuple):
            return encode(["list", [_item(item) for item in result]])
        return encode(["one", [_item(result)]])
    except RecursionError:
        return encode(["unusable", "a value that contains itself or is nested too deeply"])
    except (Unusable, ValueError) as error:
        return encode(["unusable", str(error)])


def _item(item: object) -> Json:
    """None, or [id, data] with None for the id of a dict and for the data of a delete."""
    match item:
        case None:
            return None
        case Mapping():
            return [None, _plain(item, "")]
        case Record(id, Mapping() as data):
            return [_id(id), _plain(data, "")]
        case Record():
            raise Unusable("a Record whose data is not a dict")
        case Delete(id):
            return [_id(id), None]
    raise Unusable(f"{type(item).__name__}, not a dict, None, Record, Delete or a list of those")


def _id(id: object) -> Json:
    return _plain(id if isinstance(id, list | tuple) else [id], "id")


def _plain(value: object, where: str) -> Json:
    match value:
        case Enum():
            return _plain(value.value, where)
        case None | bool():
            return value
        case str():
            return str(value)
        case int():
            return int(value)
        case float() if math.isfinite(value):
            return float(value)
        case Decimal() if value.is_finite():
            return value
        case Mapping():
            return {_key(key): _plain(item, f"{where}.{key}") for key, item in value.items()}
        case list() | tuple():
            return [_plain(item, f"{where}[{index}]") for index, item in enumerate(value)]
        case date() | time():
            return value.isoformat()
        case UUID():
            return str(value)
    shown = value if isinstance(value, float | Decimal) else type(value).__name__
    raise Unusable(f"{shown} at {where.removeprefix('.')}, which JSON cannot hold")


def _key(key: object) -> str:
    if not isinstance(key, str | int | UUID):
        raise Unusable(f"the key {key!r}, which is not a text")
    return str(key.value if isinstance(key, Enum) else key)


def _traceback(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame
        for frame in report.stack
        if frame.filename != __file__ and not frame.filename.startswith("<frozen ")
    ]
    text = "".join(report.format()).strip()
    text = text if len(text) <= 8000 else f"{text[:4000]}\n...\n{text[-4000:]}"
    return text.encode(errors="backslashreplace").decode()


if __name__ == "__main__":
    main(*sys.argv[1:])
