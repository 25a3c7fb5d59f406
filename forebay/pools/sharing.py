"""One pool for all in this process who use a database with the same URL and shared settings."""

import threading
from collections import Counter

from sqlalchemy import URL

from forebay.pools.managed import OnConnect
from forebay.pools.pool import Pool
from forebay.pools.settings import PoolSettings, SharedPoolSettings

_lock = threading.Lock()
_shared: dict[tuple[URL, str], Pool] = {}
_users: Counter[Pool] = Counter()


def join_pool(url: URL, settings: PoolSettings, name: str, on_connect: OnConnect) -> Pool:
    """A pool of the caller's own, unless the settings are shared. End with `leave_pool`."""
    if not isinstance(settings, SharedPoolSettings):
        return Pool(url, settings, name, on_connect=on_connect)
    key = (url, settings.model_dump_json())
    with _lock:
        if key not in _shared:
            _shared[key] = Pool(url, settings, name, on_connect=on_connect, label="destinations")
        _users[_shared[key]] += 1
        return _shared[key]


def leave_pool(pool: Pool) -> None:
    """The last to leave closes it, so it outlasts a reload that keeps one of its users."""
    with _lock:
        _users[pool] -= 1
        if _users[pool] > 0:
            return
        del _users[pool]
        for key in [key for key, shared in _shared.items() if shared is pool]:
            del _shared[key]
    pool.close()
