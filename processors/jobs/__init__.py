"""Runs captures through a pipeline, and commits the results to the store."""
