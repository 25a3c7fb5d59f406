import pytest

from tests.upgrade.releases import RELEASES, Release, unpack


@pytest.fixture(scope="session", params=RELEASES, ids=lambda row: row[0])
def release(request, tmp_path_factory):
    _, commit, module = request.param
    folder = tmp_path_factory.mktemp("release")
    unpack(commit, folder)
    return Release(folder, module)
