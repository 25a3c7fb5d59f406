"""Opens the store that a config names."""

import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager

from capture.spool import Spool
from forebay.database import Store
from operations.config import Config
from operations.migrations import migrate


@contextmanager
def open_store(config: Config) -> Iterator[Store]:
    """Created or migrated if need be, on the processors' pool."""
    with closing(
        Store(config.store_url(), config.plan.pools.for_processors(), "processors")
    ) as store:
        migrate(store)
        yield store


def spool_of(config: Config) -> Spool:
    return Spool(config.spool_file, config.settings.receiver.max_spool)


def spool_name(config: Config) -> str:
    """Tells this spool from other hosts', and is the same for receivers that share it."""
    return f"{socket.gethostname()}:{config.spool_file.resolve()}"
