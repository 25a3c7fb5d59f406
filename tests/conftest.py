import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from forebay import secrets
from tests.support.clock import FakeClock
from tests.support.endpoint import Endpoint
from tests.support.mariadb import MariaDb
from tests.support.project import Project
from tests.support.rig import Rig
from tests.support.servers import Postgres

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A developer's proxy must not come between the tests, or their processes, and their servers.
for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
    del os.environ[variable]

SLOW_FOLDERS = {"contract", "end_to_end", "faults", "upgrade"}
# Fixtures, and parameters, that stand for a server or for Forebay's own processes.
SLOW_PARTS = {"postgres", "postgresql", "mariadb", "broker", "moto", "browser", "server"}
SLOW_PARTS |= {"project", "sqlite_project"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.id.lower().split("-") if hasattr(item, "callspec") else []
        if item.path.parent.name in SLOW_FOLDERS or SLOW_PARTS & {*item.fixturenames, *parameters}:
            item.add_marker("slow")


@pytest.fixture(autouse=True)
def secrets_end_with_their_test(monkeypatch):
    """Or one test's password would be blanked out of another's messages."""
    monkeypatch.setattr(secrets, "_hidden", secrets._hidden)


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture(scope="session")
def postgres():
    """A server shared by many tests. One that freezes or crashes it starts its own."""
    with Postgres("-c", "fsync=off") as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with MariaDb() as server:
        yield server


@pytest.fixture(scope="session")
def migrated_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("migrated") / ".forebay"
    with Rig(folder, f"sqlite:///{folder}/store.db", FakeClock()):
        return folder


@pytest.fixture(scope="session")
def migrated_database(postgres):
    with Rig(None, url := postgres.new_database(), FakeClock()):
        return url.rpartition("/")[2]


@pytest.fixture(params=["sqlite", "postgresql"])
def store_url(request, tmp_path):
    """Empty, but for a rig: copying a migrated store is many times quicker than migrating."""
    migrated, fixture = "rig" in request.fixturenames, request.getfixturevalue
    if request.param == "postgresql":
        return fixture("postgres").new_database(
            fixture("migrated_database") if migrated else "template1"
        )
    if migrated:
        shutil.copytree(fixture("migrated_folder"), tmp_path / ".forebay", dirs_exist_ok=True)
    return f"sqlite:///{tmp_path}/.forebay/store.db"


@pytest.fixture
def rig(tmp_path, store_url, clock):
    with Rig(tmp_path, store_url, clock) as rig:
        yield rig


@pytest.fixture
def project(tmp_path, store_url):
    with Project(tmp_path, store_url) as project:
        yield project


@pytest.fixture
def sqlite_project(tmp_path):
    """For what does not depend on the store."""
    with Project(tmp_path) as project:
        yield project


@pytest.fixture
def endpoint():
    with Endpoint() as endpoint:
        yield endpoint
