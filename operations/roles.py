"""What the holder of a token may do."""

from enum import StrEnum


class Role(StrEnum):
    """Each may do all that the one before it may."""

    viewer = "viewer"  # reads
    operator = "operator"  # acts on data
    admin = "admin"  # changes the config, and erases

    def includes(self, other: "Role") -> bool:
        return list(Role).index(self) >= list(Role).index(other)
