"""A project whose short commands run in the test's own process, which saves a second each."""

import io
import logging
import os
import subprocess
import sys
from contextlib import chdir
from unittest.mock import patch

import pytest

from operations.cli import main
from tests.support.project import Project


class InProcess(Project):
    stdin = b""

    def call(self, *arguments):
        given, out, err = (io.TextIOWrapper(io.BytesIO(b), "utf-8") for b in (self.stdin, b"", b""))
        argv = ["forebay", *map(str, arguments)]
        with (
            chdir(self.folder),
            patch.dict(os.environ, self.environment, clear=True),
            patch.multiple(sys, argv=argv, stdin=given, stdout=out, stderr=err),
            patch.multiple(logging.root, handlers=[], level=logging.root.level),
            patch("forebay.secrets._hidden", ()),  # as in a new process
            pytest.raises(SystemExit) as ending,
        ):
            main()
        printed = (stream.detach().getvalue() for stream in (out, err))
        return subprocess.CompletedProcess(argv, ending.value.code, *printed)
