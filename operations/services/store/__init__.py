"""Looks after the store: backs it up, restores and copies it, and renames what it keeps."""
