from contextlib import ExitStack

import pytest

from tests.processors.destinations.warehouse import Warehouse


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def warehouse(request, tmp_path):
    """An empty database for a SQL destination to write to."""
    if request.param == "sqlite":
        url = f"sqlite:///{tmp_path}/warehouse.db"
    else:
        url = request.getfixturevalue(request.param).new_database()
    with ExitStack() as stack:
        yield Warehouse(request.param, url, stack)
