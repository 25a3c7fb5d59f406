import pytest

from tests.capture.serving import Served


@pytest.fixture
def served(tmp_path):
    """For what does not depend on the store."""
    with Served(tmp_path) as served:
        yield served


@pytest.fixture
def served_on_each_store(tmp_path, store_url):
    with Served(tmp_path, store_url) as served:
        yield served
