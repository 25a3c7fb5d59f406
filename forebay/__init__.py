"""The ground floor of Forebay, and the names that transforms import."""

from forebay.transforms import Context, Delete, Record

__all__ = ["Context", "Delete", "Record"]
