import pytest

from forebay.errors import ConfigError
from operations.config import last_good, load

TEXT = """
[store]
url = "postgresql://ann:inline-password@127.0.0.1/db"
[receiver]
budget = "3s"
[sources.hr]
type = "hmac"
secret = [
  "inline-new",  # since May
  "inline-old",
]
allow_ips = "10.0.0.0/8"
[sources.shop]
type = "open"
[destinations.crm]
type = "http"
url = "http://127.0.0.1/inline-path"
[alerts]
to = "crm"
"""
NOT_TOML, UNKNOWN_KEY = "[oops", "[destinations.other]\ntyp = 'http'"


@pytest.fixture
def restart(tmp_path):
    def restart(old, new, more=""):
        assert old in TEXT
        file.write_text(TEXT.replace(old, new) + more)
        return last_good.load_or_last_good(file)

    (file := tmp_path / "forebay.toml").write_text(TEXT)
    last_good.keep(load(file))
    return restart


def secrets(start):
    return [one.reveal(hidden=False) for one in start.config.plan.sources["hr"].secret]


def test_the_copy_holds_no_secret_and_is_private(restart, tmp_path):
    (copy,) = (tmp_path / ".forebay").iterdir()
    assert "hmac" in copy.read_text() and "inline" not in copy.read_text()
    assert copy.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('type = "http"', "type = http"),
        ("[destinations.crm]", "[destinations.crm"),
        ("[destinations.crm]", "destinations.crm]"),
        ('budget = "3s"', 'budgt = "3s"'),
        ("allow_ips =", "allow_ip ="),
        ('"10.0.0.0/8"', '"10.0.0.0/8'),
    ],
)
def test_a_typo_leaves_the_receiver_as_it_was(restart, old, new):
    start = restart(old, new)
    assert start.problem.startswith("forebay.toml: ") and not start.withheld
    assert start.config.settings.receiver.budget == 3
    assert start.config.plan.sources["hr"].allow_ips
    assert secrets(start) == ["inline-new", "inline-old"]
    assert ":inline-password@" in start.config.store_url()


@pytest.mark.parametrize("fault", [NOT_TOML, UNKNOWN_KEY])
def test_what_was_taken_out_does_not_come_back(restart, fault):
    assert secrets(restart('  "inline-old"', '# "inline-old"', fault)) == ["inline-new"]
    gone = restart('[sources.shop]\ntype = "open"', "", fault)
    assert (list(gone.config.plan.sources), list(gone.withheld)) == (["hr"], ["shop"])
    assert list(restart("secret = [", "was = [", fault).withheld) == ["hr"]
    assert restart('"open"', '"open"\ndraft = true', fault).config.plan.sources["shop"].draft


def test_the_spool_can_still_alert_unless_its_destination_is_broken(restart):
    assert restart("", "", UNKNOWN_KEY).config.settings.alerts.to == "crm"
    assert restart('"http"', '"htp"').config.settings.alerts.to is None


def test_no_other_store_stands_in_for_one_that_cannot_be_read(restart):
    with pytest.raises(ConfigError, match="Did you mean 'store'"):
        restart("[store]", "[stor]")


def test_captures_go_to_the_store_that_the_file_names_now(restart, tmp_path):
    last_good.keep(restart('url = "postgresql', '# url = "postgresql').config)
    assert restart("", "", NOT_TOML).config.store_url().startswith("postgresql://")


def test_an_emptied_file_is_not_taken_for_a_config_without_sources(restart):
    last_good.keep(restart('url = "postgresql', '# url = "postgresql').config)
    assert list(restart(TEXT, "").withheld) == ["hr", "shop"]
