import pytest

from forebay.errors import ConfigError
from operations.config import load, watching
from operations.config.watching import Watcher
from operations.runtime.periodic import PeriodicTask, repeating
from tests.support.servers import wait_until

TEXT = """
[processors.people]
source = "hr"
schema = "person.json"
transform = "tidy.py:tidy"
[sources.hr]
type = "hmac"
secret = { file = "secret" }
allow_ips = "10.0.0.0/8"
[sources.shop]
type = "open"
"""
MORE = '[sources.more]\ntype = "open"\n'


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(watching, "_SETTLE", 0)
    (tmp_path / "secret").write_text("first-secret")
    (tmp_path / "person.json").write_text("{}")
    (tmp_path / "tidy.py").write_text("def tidy(record, context):\n    return record\n")
    (file := tmp_path / "forebay.toml").write_text(TEXT)
    return file


@pytest.mark.parametrize(
    "name", ["forebay.toml", "pool_config.toml", "secret", "person.json", "tidy.py"]
)
def test_a_change_to_any_file_is_applied_once(file, name):
    applied = []
    watcher = Watcher(load(file), applied.append)
    watcher.step()
    assert not applied
    with file.with_name(name).open("a") as edited:
        edited.write("\n")
    watcher.step()
    watcher.step()
    assert applied == [watcher.config]


def test_a_transform_named_as_a_module_beside_the_config_is_followed(file):
    file.write_text(TEXT.replace("tidy.py:tidy", "tidy:tidy"))
    applied = []
    watcher = Watcher(load(file), applied.append)
    watcher.step()
    file.with_name("tidy.py").write_text("def tidy(record, context):\n    return dict(record)\n")
    watcher.step()
    watcher.step()
    assert applied == [watcher.config]


def test_an_edit_made_while_the_process_started_is_not_missed(file):
    config = load(file)
    file.write_text(TEXT + MORE)
    watcher = Watcher(config)
    watcher.step()
    assert "more" in watcher.config.plan.sources


@pytest.mark.parametrize(
    "broken", [TEXT + "[oops", TEXT.replace('source = "hr"', 'source = "hr"\nwhen = "a =="')]
)
def test_a_broken_edit_is_reported_until_it_is_undone(file, broken, caplog):
    watcher = Watcher(config := load(file))
    file.write_text(broken)
    watcher.step()
    watcher.step()
    assert watcher.config is config and watcher.problem.startswith("forebay.toml: ")
    assert caplog.text.count("The last good config stays") == 1
    file.write_text(TEXT)
    watcher.step()
    assert watcher.problem is None


def test_a_refused_edit_is_taken_once_its_secret_file_appears(file):
    def prepare(config):
        for source in config.plan.sources.values():
            source.prepare()

    watcher = Watcher(load(file), prepare)
    file.write_text(TEXT + '[sources.new]\ntype = "hmac"\nsecret = { file = "later" }\n')
    watcher.step()
    assert "later" in watcher.problem
    file.with_name("later").write_text("second-secret")
    watcher.step()
    assert "new" in watcher.config.plan.sources and not watcher.problem


def test_no_part_of_a_file_being_written_is_taken_for_the_whole(file, clock):
    watcher = Watcher(config := load(file), clock=clock)
    whole = f"# {'a long remark ' * 20}\n{TEXT}"
    for end in range(whole.index("[sources.shop]") + 1):
        file.write_text(whole[:end])
        watcher.step()
        clock.advance(2)
        watcher.step()
        assert watcher.config is config


def test_a_source_that_stays_removed_goes_but_an_empty_file_takes_none(file, clock):
    watcher = Watcher(load(file), clock=clock)
    for text in (TEXT.partition("[sources.shop]")[0], ""):
        file.write_text(text)
        watcher.step()
        clock.advance(3)
        watcher.step()
        assert list(watcher.config.plan.sources) == ["hr"]
    assert "is empty" in watcher.problem


def test_reload_does_not_wait(file):
    watcher = Watcher(load(file))
    file.write_text(TEXT.partition("[sources.shop]")[0])
    watcher.reload()
    assert list(watcher.config.plan.sources) == ["hr"]


def test_keys_that_need_a_restart_say_so_and_keep_their_value(file, caplog):
    receiver, processors = (Watcher(load(file), role=role) for role in ("receiver", "processors"))
    file.write_text(TEXT + '[receiver]\nlisten = "127.0.0.1:1"\nbudget = "3s"\n')
    file.with_name("pool_config.toml").write_text("[processors]\nmax_active = 5\n")
    receiver.step()
    processors.step()
    assert receiver.needs_restart == ["receiver.listen"]
    assert processors.needs_restart == ["pool_config.toml [processors]"]
    assert "A restart is needed to change receiver.listen" in caplog.text
    settings = receiver.config.settings.receiver
    assert (settings.listen.port, settings.budget) == (8080, 3)
    file.write_text(TEXT)
    receiver.reload()
    assert receiver.needs_restart == []


def test_a_new_store_password_in_a_file_needs_a_restart(file):
    file.write_text(TEXT + '[store]\nurl = { file = "url" }\n')
    file.with_name("url").write_text("postgresql://me:one@127.0.0.1/db")
    watcher = Watcher(load(file))
    file.with_name("url").write_text("postgresql://me:two@127.0.0.1/db")
    watcher.step()
    assert watcher.needs_restart == ["store.url"] and ":one@" in watcher.config.store_url()


@pytest.mark.parametrize("error", [ZeroDivisionError("odd"), ConfigError("odd")])
def test_a_failing_task_is_logged_once_and_goes_on(error, caplog):
    calls = []

    def step():
        calls.append(1)
        if len(calls) < 3:
            raise error
        return len(calls) < 5

    task = PeriodicTask("sweeping", step, every=60)
    assert not task() and not task() and "odd" in task.problem
    with repeating(task):
        wait_until(lambda: len(calls) == 5)
    assert task.problem is None and caplog.text.count("The sweeping failed") == 1
