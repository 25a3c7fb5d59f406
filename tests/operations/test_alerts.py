from dataclasses import replace
from types import SimpleNamespace

import pytest

from capture.spool import Spool
from capture.tables import rejections
from forebay.clock import Ids
from forebay.errors import ConfigError
from operations.config import parse
from operations.config.watching import Watcher
from operations.monitoring.alerts import Alerter
from operations.runtime.spool_alert import SpoolAlert
from processors import dead_letters
from processors.delivery.outbox.controls import set_paused
from tests.support.endpoint import Endpoint
from tests.support.rig import Rig

PEOPLE = '[processors.people]\nsource = "hr"\nid = "id"\n'


@pytest.fixture
def chat():
    with Endpoint() as chat:
        chat.tables = (
            f'[destinations.chat]\ntype = "http"\nurl = "{chat.url}"\n[alerts]\nto = "chat"\n'
        )
        yield chat


def heard(chat):
    texts = [request.json["text"] for request in chat.requests]
    chat.requests.clear()
    return texts


def told(rig, chat, after=0):
    """Each look is a new process's, and a second host looks too."""
    rig.clock.advance(after)
    other = replace(rig.config, plan=replace(rig.config.plan, file=rig.folder / "other.toml"))
    for config in (other, rig.config):
        Alerter(rig.store).step(config)
    return heard(chat)


def to_crm(endpoint, more=""):
    return f'{PEOPLE}to = "crm"\n[destinations.crm]\ntype = "http"\nurl = "{endpoint.url}"\n{more}'


def test_dead_letters_fire_once_then_again_only_for_new_ones_and_clear(rig, chat):
    rig.configure(chat.tables + PEOPLE)
    assert told(rig, chat) == []
    rig.run({"name": "no id"})
    [text] = told(rig, chat)
    assert text.startswith("[Forebay] Alert: The processor people has 1 dead letter.")
    rig.run({"a": 1})
    assert told(rig, chat, 60) == []
    rig.run({"a": 2})
    [text] = told(rig, chat, 900)
    assert "3 dead letters" in text
    assert told(rig, chat, 9000) == []
    dead_letters.discard(rig.store, [letter["id"] for letter in rig.dead()])
    assert told(rig, chat) == ["[Forebay] Resolved: The processor people has no more dead letters."]
    assert told(rig, chat) == []


def test_a_chat_gets_nothing_but_text_in_which_a_fields_name_stays_text(rig, chat):
    (rig.folder / "id.json").write_text('{"required": ["`<!channel> & <http://x|y>"]}')
    rig.configure(chat.tables + '[processors.people]\nsource = "hr"\nschema = "id.json"')
    rig.run({"id": 1})
    Alerter(rig.store).step(rig.config)
    [request] = chat.requests
    assert list(request.json) == ["text"]
    assert (
        "'&lt;!channel&gt; &amp; &lt;http://x|y&gt;\" is a required property.`"
        in request.json["text"]
    )
    assert request.headers["x-forebay-event-type"] == "dead.firing"


def test_an_alert_that_is_not_taken_is_retried_in_order_under_its_key(rig, chat):
    rig.configure(chat.tables + PEOPLE)
    rig.run({})
    chat.respond = lambda request: 500
    (alerter := Alerter(rig.store)).step(rig.config)
    assert "HTTP 500" in alerter.problem
    dead_letters.discard(rig.store, [letter["id"] for letter in rig.dead()])
    chat.respond = lambda request: 200
    rig.clock.advance(5)
    alerter.step(rig.config)
    keys = [request.headers["idempotency-key"] for request in chat.requests]
    assert keys[0] == keys[1] != keys[2] and alerter.problem is None
    assert ["Resolved" in text for text in heard(chat)] == [False, False, True]


def test_a_host_does_not_send_what_another_is_sending(rig, chat):
    def meanwhile(request):
        Alerter(rig.store).step(rig.config)
        return 200

    rig.configure(chat.tables + PEOPLE)
    rig.run({})
    chat.respond = meanwhile
    assert len(told(rig, chat)) == 1


def test_an_open_breaker_and_then_its_backlog(rig, chat, endpoint):
    endpoint.respond = lambda request: 503
    rig.configure(chat.tables + to_crm(endpoint, "breaker = 1"))
    rig.run({"id": 1})
    [text] = told(rig, chat)
    assert "breaker of the destination crm is open" in text and "HTTP 503" in text
    assert told(rig, chat, 901) == []
    [text] = told(rig, chat, 60)
    assert "destination crm has waited for 16 min" in text
    endpoint.respond = lambda request: 200
    rig.later(60)
    assert ["Resolved" in text for text in told(rig, chat)] == [True, True]


def test_a_paused_destination_has_no_backlog(rig, chat, endpoint):
    rig.configure(chat.tables + to_crm(endpoint))
    set_paused(rig.store, "crm", True)
    rig.run({"id": 1})
    assert told(rig, chat, 9000) + told(rig, chat, 9000) == []


@pytest.mark.parametrize(
    ("schedule", "late_after"), [("continuous", 0), ("0 20 * * *", 12 * 3600), ("manual", None)]
)
def test_captures_are_late_only_once_their_run_is_due(rig, chat, schedule, late_after):
    rig.configure(f'{chat.tables}{PEOPLE}schedule = "{schedule}"')  # the clock says 08:00
    rig.capture({"id": 1})
    assert told(rig, chat, (late_after or 0) + 800) + told(rig, chat, 60) == []
    assert len(told(rig, chat, 60) + told(rig, chat, 60)) == (late_after is not None)


def test_a_run_of_rejections_however_slow_lasts_until_a_capture(rig, chat):
    rig.configure(chat.tables + "rejections = 3")
    row = dict.fromkeys(("method", "url", "client", "headers"), "") | {"source": "hr", "size": 1}
    rig.capture({})
    for _ in range(3):
        assert told(rig, chat, 3600) == []
        with rig.store.write() as transaction:
            when = {"id": Ids().new(rig.clock()), "received_at": rig.clock()}
            transaction.insert(rejections, [row | when | {"reason": "no secret matches"}])
    [text] = told(rig, chat)
    assert "source hr has rejected 3 requests" in text and "no secret matches" in text
    assert told(rig, chat, 3600) == []
    rig.capture({})
    assert told(rig, chat) == [
        "[Forebay] Resolved: The run of rejections at the source hr has ended."
    ]


def test_a_silent_source_also_if_it_never_spoke(rig, chat):
    rig.configure(chat.tables + '[sources.hr]\ntype = "open"\nexpect_every = "2h"')
    for _ in range(2):
        assert told(rig, chat) + told(rig, chat, 7100) == []
        assert told(rig, chat, 101) == [
            "[Forebay] Alert: The source hr has sent nothing for over 2 h."
        ]
        stranger = parse(chat.tables, rig.folder / "older.toml")
        Alerter(rig.store).step(stranger)
        assert told(rig, chat, 9000) == []
        rig.capture({})
        assert told(rig, chat) == ["[Forebay] Resolved: The source hr is no longer overdue."]


def test_an_alert_ends_when_its_subject_leaves_the_config(rig, chat):
    rig.configure(chat.tables + '[sources.old]\ntype = "open"\nexpect_every = "2h"')
    assert len(told(rig, chat) + told(rig, chat, 7201)) == 1
    rig.configure(chat.tables)
    assert told(rig, chat) == ["[Forebay] Resolved: The source old has left the config."]
    assert told(rig, chat, 9000) == []


def test_dead_letters_outlast_their_processor_and_so_does_their_alert(rig, chat):
    rig.configure(chat.tables + PEOPLE)
    rig.run({"name": "no id"})
    assert len(told(rig, chat)) == 1
    rig.configure(chat.tables)
    assert told(rig, chat) == []
    dead_letters.discard(rig.store, [letter["id"] for letter in rig.dead()])
    assert told(rig, chat) == ["[Forebay] Resolved: The processor people has no more dead letters."]


def test_the_spool_fires_and_clears_once_across_restarts(tmp_path, clock, chat):
    with Rig(tmp_path, f"sqlite:///{tmp_path}/store.db", clock) as rig:
        rig.configure(chat.tables)
    spool = Spool(rig.config.spool_file, 2**20)
    writer = SimpleNamespace(spool=spool, store_problem="It is <down>", ready=True)
    alert = SpoolAlert(Watcher(rig.config), writer, clock)
    spool.add(batch := [rig.make({})])
    alert.step()
    assert heard(chat) == []
    chat.respond = lambda request: 500
    clock.advance(5)
    alert.step()
    assert "HTTP 500" in alert.problem
    chat.respond = lambda request: 200
    clock.advance(15)
    alert.step()
    first, second = heard(chat)
    assert first == second and first.endswith("holds 1 capture. `It is &lt;down&gt;`")
    restarted = SpoolAlert(Watcher(rig.config), writer, clock)
    for _ in range(2):
        restarted.step()
        clock.advance(60)
    spool.remove(batch)
    writer.store_problem = None
    restarted.step()
    alert.step()
    spool.close()
    assert ["Resolved" in text for text in heard(chat)] == [True]


@pytest.mark.parametrize(
    ("to", "message"), [("tabel", "Did you mean 'table'"), ("table", "is a SQL table")]
)
def test_alerts_need_a_destination_that_takes_events(tmp_path, to, message):
    table = '[destinations.table]\ntype = "sql"\nurl = "sqlite:///w.db"\ntable = "t"\nkey = "id"\n'
    with pytest.raises(ConfigError, match=f"alerts.to: .*{message}"):
        parse(f'{table}[alerts]\nto = "{to}"', tmp_path / "forebay.toml")
