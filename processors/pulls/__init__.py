"""Reads what a sender never pushed from its API, a page at a time."""
