"""Trying a payload: once for a person to read, or as a mapping test with an expected result."""

from operations.services.trial.running import Trial, read_fetched, try_request

__all__ = ["Trial", "read_fetched", "try_request"]
