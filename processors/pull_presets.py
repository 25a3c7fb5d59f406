"""What `type` fills in for a pull: for each preset, some keys of `[pulls.NAME]`."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {}
