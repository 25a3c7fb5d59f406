"""The SQL destination: a table that holds the newest output for each key."""

from processors.destinations.sql.destination import SqlDestination

__all__ = ["SqlDestination"]
