"""`extends` and `{ env = }`."""

import pytest

from forebay.errors import ConfigError
from operations.config import last_good, load, watching
from operations.config.loading import salvage
from operations.config.watching import Watcher
from operations.runtime.subprocess_tasks import compile_config

BASE = """
[store]
folder = "state"
[sources.hr]
type = "hmac"
secret = { file = "hr.secret" }
[processors.people]
source = "hr"
schema = "person.json"
transform = "tidy.py:tidy"
to = ["table", "out"]
map = { id = "id", origin = { file = "name" } }
[destinations.table]
type = "sql"
url = "sqlite:///people.db"
table = "people"
key = "id"
[destinations.out]
type = "file"
path = "out.jsonl"
when = "active"
"""
EXTENDS = 'extends = "../shared/base.toml"\n'
PEOPLE = "[processors.people]\n"


@pytest.fixture
def base(tmp_path):
    (folder := tmp_path / "shared").mkdir()
    (folder / "hr.secret").write_text("shared-secret")
    (folder / "person.json").write_text("{}")
    (folder / "tidy.py").write_text("def tidy(record, context):\n    return record\n")
    (folder / "base.toml").write_text(BASE)
    return folder / "base.toml"


@pytest.fixture
def write(tmp_path, base):
    (folder := tmp_path / "live").mkdir()

    def write(text="", name="forebay.toml", start=EXTENDS):
        (folder / name).write_text(start + text)
        return folder / name

    return write


def refusal(file, scope="all"):
    with pytest.raises(ConfigError) as error:
        load(file, scope).compile()
    return str(error.value)


def test_tables_merge_along_a_chain_and_the_nearest_file_wins(write):
    write(f'{PEOPLE}batch = 5\nto = ["out"]\nmap.origin.env = "stage"', "middle.toml")
    own = f'{PEOPLE}batch = 7\n[sources.hr]\nsecret = {{ env = "HR" }}'
    plan = load(write(own, start='extends = "middle.toml"\n')).plan
    people = plan.processors["people"]
    assert (people.batch, people.to) == (7, ("out",))
    assert people.map == {"id": "id", "origin": {"file": "name", "env": "stage"}}
    assert [secret.env for secret in plan.sources["hr"].secret] == ["HR"]


def test_paths_start_from_the_file_that_holds_them(write, base):
    config = load(file := write('[destinations.out]\npath = "own.jsonl"'))
    config.compile()
    assert config.folder.resolve() == base.parent / "state"
    assert config.plan.sources["hr"].secret[0].reveal() == "shared-secret"
    assert config.plan.destinations["out"].path == file.parent / "own.jsonl"
    tables = [one.plan.destinations["table"].address() for one in (config, load(base))]
    assert tables[0] == tables[1]


def test_another_type_keeps_the_keys_that_it_has_too(write):
    own = '[destinations.out]\ntype = "http"\nurl = "https://app.example"\n'
    assert load(write(own)).plan.destinations["out"].when == "active"
    assert refusal(write(f'{own}path = "x"')).startswith("forebay.toml: destinations.out.path: ")


@pytest.mark.parametrize(
    ("old", "new", "start"),
    [
        ("key =", "kye =", "destinations.table.kye: there is no such key"),
        ('"active"', '"a b"', "destinations.out.when: "),
        ('"state"', "state", "the line that sets folder is not valid TOML"),
        ("[store]", 'extends = "../live/forebay.toml"\n[store]', "extends: these files form a"),
        ("[store]", 'extends = "gone.toml"\n[store]', "extends: there is no file"),
        ("[store]", 'extends = ["a.toml"]\n[store]', "extends: write the path of one file"),
        (BASE, "", "it is empty"),
    ],
)
def test_an_error_names_the_base_that_holds_the_key(write, base, old, new, start):
    base.write_text(BASE.replace(old, new))
    file = write('[destinations.table]\ntable = "staff"')
    assert refusal(file).startswith(f"../shared/base.toml: {start}")


def test_an_edit_of_a_base_is_followed_also_of_one_that_was_missing(write, base, monkeypatch):
    monkeypatch.setattr(watching, "_SETTLE", 0)
    watcher = Watcher(load(write()))
    base.write_text(f'{BASE}[sources.more]\ntype = "open"')
    watcher.step()
    assert "more" in watcher.config.plan.sources
    write(start='extends = "a-base-that-comes-later.toml"\n')
    watcher.step()
    assert "there is no file" in watcher.problem
    write(f"{PEOPLE}batch = 3", "a-base-that-comes-later.toml")
    watcher.step()
    assert (watcher.problem, watcher.config.plan.processors["people"].batch) == (None, 3)


@pytest.mark.parametrize("broken", ["base", "own"])
def test_a_broken_file_leaves_the_store_and_the_last_good_sources(write, base, broken):
    config = load(file := write(), "receiver")
    config.folder.mkdir()
    last_good.keep(config)
    with (base if broken == "base" else file).open("a") as text:
        text.write("[processors.new]\nsource = hr\n")
    assert salvage(file).folder == config.folder
    start = last_good.load_or_last_good(file)
    assert "not valid TOML" in start.problem
    assert start.config.folder == config.folder
    assert start.config.plan.sources["hr"].secret[0].reveal() == "shared-secret"


def test_the_receivers_subprocess_sees_the_bases_as_they_were_loaded(write, base):
    base.write_text(BASE.replace('"active"', '"a b"'))
    config = load(write(), "receiver")
    base.unlink()
    assert compile_config(config).startswith("../shared/base.toml: destinations.out.when: ")


def test_a_variable_takes_the_type_of_its_key(write, monkeypatch):
    values = {"N": " 12\n", "NO": "False", "WAIT": "2m", "TO": "out", "KIND": "file"}
    for name, value in values.items():
        monkeypatch.setenv(name, value)
    write('[defaults]\nmax_active = { env = "N" }', "pool_config.toml", "")
    config = load(
        write("""
        metrics.console = { env = "NO" }
        receiver.max_body = { env = "N" }
        destinations.out = { type = { env = "KIND" }, active = { env = "NO" } }
        destinations.table.table = { env = "N" }
        apis.crm = { base_url = { env = "UNSET" }, headers = { env = "live" } }
        [processors.people]
        batch = { env = "N" }
        dedupe = { env = "NO" }
        retry = ["1s", { env = "WAIT" }]
        to = { env = "TO" }
        map.stage = { env = "N" }
        """)
    )
    plan, people = config.plan, config.plan.processors["people"]
    assert (people.batch, people.dedupe, people.retry, people.to) == (12, False, (1, 120), ("out",))
    assert (config.settings.metrics.console, plan.destinations["out"].active) == (False, False)
    assert (plan.max_body, plan.pools.for_capture().max_active) == (12, 12)
    assert plan.destinations["table"].table == "12"
    assert people.map["stage"] == {"env": "N"}
    assert plan.apis["crm"].headers == {"env": "live"}


@pytest.mark.parametrize("value", ["", "postgresql://me:hunter2@db.a.b/x y", "hunter2's \\ \"a\nb"])
@pytest.mark.parametrize(
    "key",
    [
        *(f"processors.people.{key}" for key in ("batch", "raw", "timeout", "to", "schedule")),
        *(f"processors.people.{key}" for key in ("when", "schema", "timezone", "retry")),
        *(f"destinations.table.{key}" for key in ("type", "table", "rate")),
        *("receiver.listen", "receiver.trusted_proxies", "log.level"),
    ],
)
def test_a_missing_or_wrong_variable_is_named_and_never_shown(write, monkeypatch, key, value):
    monkeypatch.setenv("WRONG", value)
    said = refusal(write(f'{key} = {{ env = "WRONG" }}'))
    assert said.startswith(f"forebay.toml: {key}: ")
    assert "WRONG" in said
    assert "hunter2" not in said


def test_the_receiver_needs_only_its_own_variables(write, monkeypatch):
    write('[processors]\nmax_active = { env = "UNSET" }', "pool_config.toml", "")
    file = write("""
        alerts.to = "out"
        console.listen = "127.0.0.1:7000"
        metrics.console = { env = "UNSET" }
        receiver.budget = { env = "BUDGET" }
        processors.people.batch = { env = "UNSET" }
        destinations.table.table = { env = "UNSET" }
        """)
    assert refusal(file, "receiver").startswith("forebay.toml: receiver.budget: the environment")
    monkeypatch.setenv("BUDGET", "3s")
    start = last_good.load_or_last_good(file)
    config = start.config
    assert (start.problem, config.settings.receiver.budget) == (None, 3)
    assert ([*config.plan.sources], [*config.plan.destinations]) == (["hr"], ["out"])
    assert config.settings.console.listen.port == 7000
    assert compile_config(config) is None
    watcher = Watcher(config)
    watcher.reload()
    assert watcher.problem is None
