"""The released versions, each unpacked from this repository's history."""

import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.samples import ROOT
from tests.support.servers import program

# A release is one row: its version, its commit and the module of its command line.
RELEASES = {
    "0.1.0": ("77074b2", "operations.cli"),
    "0.2.0": ("55e0a9b", "operations.cli"),
}


@dataclass
class Release:
    """Its code runs on today's dependencies, so the dev extra must keep any that only it needs."""

    version: str
    folder: Path
    module: str

    @contextmanager
    def running(self, project):
        """Within the block, the project's commands are this release's."""
        today = project.command, project.environment
        project.command = [sys.executable, "-P", "-m", self.module]
        project.environment = project.environment | {"PYTHONPATH": str(self.folder)}
        try:
            self._assert_is_imported(project)
            yield
        finally:
            project.command, project.environment = today

    def _assert_is_imported(self, project):
        """Today's code is installed under the same names, and must not be found in its place."""
        packages = [file.parent.name for file in self.folder.glob("*/__init__.py")]
        script = "import sys\nfor name in sys.argv[1:]: print(__import__(name).__path__[0])"
        found = subprocess.check_output(
            [sys.executable, "-P", "-c", script, *packages],
            cwd=project.folder,
            env=project.environment,
            text=True,
        )
        assert "forebay" in packages
        assert found.splitlines() == [str(self.folder / name) for name in packages]


def only(*versions):
    """Marks a test that is about these releases alone."""
    return pytest.mark.parametrize("release", versions, indirect=True)


def unpack(version, folder):
    """Without the commit, as in a shallow clone, the test skips, or under CI fails."""
    commit, module = RELEASES[version]
    git = program("git", "git")
    archive = subprocess.run([git, "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"{commit} is needed from a full clone's history: {archive.stderr.decode().strip()}")
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return Release(version, folder, module)
