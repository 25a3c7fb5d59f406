"""Pruning, erasing and auditing the store."""
