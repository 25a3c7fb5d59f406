"""Sample files from outside the project, which a clone may not have beside it."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def sample(name):
    path = ROOT.parent / "shared" / "samples" / name
    if not path.exists():
        pytest.skip(f"the outside sample ../shared/samples/{name} is not here")
    return path
