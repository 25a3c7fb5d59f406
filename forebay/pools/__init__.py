"""Database connection pools that follow pool_config.toml, and hard deadlines on their queries."""

from forebay.pools.deadlines import Guard, deadline
from forebay.pools.messages import describe
from forebay.pools.pool import Pool, parse_url
from forebay.pools.settings import PoolConfig, PoolSettings

__all__ = ["Guard", "Pool", "PoolConfig", "PoolSettings", "deadline", "describe", "parse_url"]
