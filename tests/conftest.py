import pytest
from hypothesis import HealthCheck, settings

from tests.support.clock import FakeClock
from tests.support.servers import Postgres

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture(scope="session")
def postgres():
    """A server shared by many tests. One that freezes or crashes it starts its own."""
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def store_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/.forebay/store.db"
    return request.getfixturevalue("postgres").new_database()
