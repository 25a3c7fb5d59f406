import pytest

from tests.faults.disks import CannotMount, small_disk
from tests.faults.site import Site
from tests.support.servers import Postgres


@pytest.fixture(scope="module")
def own_postgres():
    """A server that these tests may freeze and crash."""
    with Postgres() as server:
        yield server


@pytest.fixture
def on_postgres(tmp_path, own_postgres):
    with Site(tmp_path, own_postgres.new_database()) as site:
        yield site


@pytest.fixture
def on_sqlite(tmp_path):
    with Site(tmp_path) as site:
        yield site


@pytest.fixture(params=["on_sqlite", "on_postgres"])
def site(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def mount():
    def mount(site, host, megabytes):
        """Puts the host's store and spool on a disk of their own. It takes root."""
        try:
            return site.enter_context(small_disk(host.folder / ".forebay", megabytes))
        except CannotMount as error:
            pytest.skip(str(error))

    return mount
