"""The lease under which one host at a time runs a processor or a pull."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from forebay.errors import StoreError

LEASE_SECONDS = 15


class LeaseLostError(Exception):
    pass


@contextmanager
def renewing(name: str, renew: Callable[[], object]) -> Iterator[None]:
    def keep() -> None:
        while not ended.wait(LEASE_SECONDS / 3):
            with suppress(StoreError, LeaseLostError):
                renew()

    ended = threading.Event()
    threading.Thread(target=keep, name=f"lease {name}", daemon=True).start()
    try:
        yield
    finally:
        ended.set()
