import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from forebay.errors import ConfigError
from forebay.pools import Pool, PoolConfig, PoolSettings, parse_url
from forebay.secrets import scrub
from tests.support.samples import ROOT


def counts(settings):
    return settings.initial_size, settings.min_idle, settings.max_idle, settings.max_active


def test_every_pool_inherits_the_defaults_and_may_override_them():
    config = PoolConfig.model_validate(
        {
            "defaults": {"max_active": 20, "test_on_return": False},
            "capture": {"max_wait_ms": 200, "min_idle": 10},
            "destinations": {"warehouse": {"test_on_return": True}},
        }
    )
    assert counts(config.for_capture()) == (0, 10, 10, 20)
    assert (config.for_capture().max_wait_ms, config.for_processors().max_wait_ms) == (200, 1000)
    assert config.for_destination("warehouse").test_on_return
    assert not config.for_destination("other").test_on_return


def test_inherited_counts_shrink_to_fit():
    defaults = {"initial_size": 5, "min_idle": 3, "max_idle": 6}
    config = PoolConfig(defaults=defaults, capture={"max_active": 2}, processors={"max_idle": 1})
    assert counts(config.for_capture()) == (2, 2, 2, 2)
    assert counts(config.for_processors()) == (1, 1, 1, 8)
    assert counts(PoolSettings(max_active=1)) == (0, 1, 1, 1)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"defaults": {"min_idle": 5, "max_idle": 2}}, r"\[defaults\], min_idle \(5\) is more"),
        ({"capture": {"max_idle": 3, "max_active": 2}}, r"\[capture\], max_idle \(3\) is more"),
        (
            {"defaults": {"max_active": 2}, "destinations": {"w": {"initial_size": 3}}},
            r"\[destinations.w\], initial_size \(3\) is more than max_active \(2\)",
        ),
    ],
)
def test_contradictions_are_errors(tables, message):
    with pytest.raises(ValidationError, match=message):
        PoolConfig.model_validate(tables)


tables = st.dictionaries(
    st.sampled_from(["initial_size", "min_idle", "max_idle", "max_active"]), st.integers(1, 12)
)


@given(tables, tables)
def test_accepted_counts_agree_and_keep_what_the_table_says(defaults, own):
    try:
        settings = PoolConfig(defaults=defaults, capture=own).for_capture()
    except ValidationError:
        return
    assert max(settings.initial_size, settings.min_idle) <= settings.max_idle <= settings.max_active
    for key, value in own.items():
        assert getattr(settings, key) == min(value, settings.max_active)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("host=db password=swordfish", "is not a URL"),
        ("postgresql://ann:swordfish@db:port/x", "is not a URL"),
        ("postgresql://ann:red@swordfish@db/x", "Write it as %40"),
        ("postgrez://ann:swordfish@db/x", "postgrez://, which is no database"),
        ("mysql+mysqldb://ann:swordfish@127.0.0.1/x", "needs the driver MySQLdb"),
        ("sqlite+aiosqlite:///x.db", "async driver"),
        ("sqlite://", "names no file"),
        ("sqlite://x.db", "names no file"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(url, message):
    with pytest.raises(ConfigError, match=message) as raised:
        Pool(url, PoolSettings(), "warehouse")
    assert "warehouse" in str(raised.value)
    assert "swordfish" not in str(raised.value)


def test_a_password_is_hidden_from_then_on():
    parse_url("postgres://ann:open%20sesame@db/x?password=second-secret", "warehouse")
    assert scrub("open sesame, second-secret") == "[redacted], [redacted]"


def test_importing_the_settings_loads_no_driver():
    code = "import sys, forebay.pools; print({'psycopg', 'pymysql'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"
