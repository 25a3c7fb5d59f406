"""Reads forebay.toml and pool_config.toml."""

from operations.config.loading import Config, load, parse

__all__ = ["Config", "load", "parse"]
