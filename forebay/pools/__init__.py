"""Database connection pools that follow pool_config.toml, and hard deadlines on their queries."""

from forebay.pools.deadlines import Guard, deadline
from forebay.pools.managed import PoolBusyError
from forebay.pools.messages import describe
from forebay.pools.pool import Pool
from forebay.pools.settings import PoolConfig, PoolSettings
from forebay.pools.sharing import join_pool, leave_pool
from forebay.pools.urls import parse_url

__all__ = [
    "Guard",
    "Pool",
    "PoolBusyError",
    "PoolConfig",
    "PoolSettings",
    "deadline",
    "describe",
    "join_pool",
    "leave_pool",
    "parse_url",
]
