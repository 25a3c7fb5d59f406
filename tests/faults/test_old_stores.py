"""A store too old to process on is refused before a request is taken."""

import sys

import pytest

# Runs the command line after `change`, which makes the real store count as too old.
PROGRAM = "{change}; from operations.cli import main; main()"
CASES = {
    "on_sqlite": (
        "import sqlite3; sqlite3.sqlite_version_info = (3, 34, 1)",
        "needs 3.35.5 or newer. Install Forebay under",
    ),
    "on_postgres": (
        "from operations import migrations; migrations.OLDEST_POSTGRES = 99",
        "needs 99 or newer. Upgrade it",
    ),
}


@pytest.mark.parametrize("store", CASES)
def test_an_old_store_is_refused_with_the_cure(request, store):
    change, cure = CASES[store]
    host = request.getfixturevalue(store).host()
    host.command = [sys.executable, "-P", "-c", PROGRAM.format(change=change)]
    assert cure in " ".join(host.run("check", code=1).split())
    assert cure in host.run("receive", code=2)
    assert cure in host.run("process", "--once", code=2)
