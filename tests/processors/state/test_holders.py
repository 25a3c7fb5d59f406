"""A key that passes from one record to another, as a login does, has the row of its holder."""

import os
import random

import pytest

from operations.maintenance.audit import audit
from operations.services.against_source import against_source
from tests.processors.projects import to_table, warehouse

KEYS = 'version = "v"\nmap = { login = "login", id = "id", v = "v" }'
MOVE = 'on_key_change = "move"'
PULL = """
[apis.hr]
base_url = "{}"

[pulls.all]
source = "hr"
api = "hr"
url = "accounts"
"""
DELETING = """
from forebay import Delete

def run(record, context):
    return Delete(record["id"]) if record.get("gone") else record
"""
FIRST_HOLDER = {"id": 1, "v": 5, "login": "a"}, {"id": 1, "v": 6, "gone": True}


def rows(rig):
    return warehouse(rig, "SELECT login, id, v FROM people ORDER BY login")


def pull(rig):
    rig.clock.advance(2)
    rig.worker.pullers["all"].run()
    rig.clock.advance(2)
    rig.run()


@pytest.mark.parametrize(("choice", "left"), [("move", [("a", 2, 1)]), ("keep", [])])
def test_a_lower_counter_after_another_ids_delete_is_held_until_the_table_says(rig, choice, left):
    rig.configure(to_table(KEYS, '"login"'))
    rig.run(*FIRST_HOLDER, {"id": 2, "v": 1, "login": "a"})
    rig.reprocess()
    assert rows(rig) == [] and ["on_key_change" in one["error"] for one in rig.dead()] == [True]
    rig.edit('key = "login"', f'key = "login"\non_key_change = "{choice}"')
    rig.retry()
    rig.run()
    assert (rows(rig), rig.dead()) == (left, [])


@pytest.mark.parametrize("history", ["stored", "in the batch", "pruned", None])
def test_a_lower_counter_behind_a_live_id_is_held_unless_that_may_be_an_events(rig, history):
    rig.configure(to_table(KEYS, '"login"').replace('delete_when = "gone"', ""))
    holder = [{"id": 1, "v": v, "login": "a"} for v in (4, 5)][not history :]
    for event in holder:
        rig.capture(event) if history == "in the batch" else rig.run(event)
    if history == "pruned":
        rig.prune()
    rig.run({"id": 2, "v": 1, "login": "a"})
    assert (rows(rig), len(rig.dead())) == ([("a", 1, 5)], bool(history))


@pytest.mark.parametrize("leaving", [{"gone": True}, {"login": "z"}])
@pytest.mark.parametrize("version", ['version = "v"', ""])
def test_a_key_that_a_late_event_has_taken_goes_back(rig, leaving, version):
    rig.configure(to_table(KEYS.replace('version = "v"', version), '"login"', MOVE))
    for id, v in ((1, 1), (2, 1), (1, 2)):
        rig.run({"id": id, "v": v, "login": "a"})
    rig.run({"id": 1, "v": 3, **leaving})
    for _ in range(2):
        assert rows(rig)[0] == ("a", 2, 1) and rig.dead() == []
        rig.reprocess()
        rig.deliver()


@pytest.mark.parametrize("on_delete", ["", "on_delete = { set = { is_gone = true } }"])
def test_a_new_holder_inherits_no_value(rig, on_delete):
    rig.configure(to_table('version = "v"\npartial = true', '"login"', f"{MOVE}\n{on_delete}"))
    rig.run({"id": 1, "v": 1, "login": "a", "name": "Ada"})
    if on_delete:
        rig.run({"id": 1, "v": 2, "gone": True})
    rig.run({"id": 2, "v": 1, "login": "a"})
    assert warehouse(rig) == [(2, None)]


@pytest.mark.parametrize("by", ["delete_when", "transform", "unmatched"])
def test_a_record_that_comes_before_the_delete_of_its_keys_last_holder_is_held(rig, by):
    keys = 'version = "v"\n' + 'transform = "t.py:run"' * (by == "transform")
    config = to_table(keys, '"login"', 'when = "!gone"\nunmatched = "delete"' * (by == "unmatched"))
    (rig.folder / "t.py").write_text(DELETING)
    rig.configure(config if by == "delete_when" else config.replace('delete_when = "gone"', ""))
    for event in (FIRST_HOLDER[0], {"id": 2, "v": 1}, FIRST_HOLDER[1]):
        rig.run(event | {"login": "a"})
    assert (rows(rig), len(rig.dead())) == ([], 1)
    [held] = against_source(rig.config, rig.store, "warehouse").held
    assert "holds 1 output" in held


@pytest.mark.parametrize("are_things", [False, True])
def test_an_earlier_time_after_another_ids_delete_is_superseded_if_ids_are_events(rig, are_things):
    rig.configure(to_table(KEYS, '"login"'))
    delete = FIRST_HOLDER[1] | {"id": 1 if are_things else 3, "login": "a"}
    events = [FIRST_HOLDER[0], delete, {"id": 2, "v": 1, "login": "a"}]
    rig.run(*(event | {"v": 1_800_000_000 + event["v"]} for event in events))
    assert (rows(rig), len(rig.dead())) == ([], are_things)


@pytest.mark.parametrize("version", ["", 'version = "v"'])
@pytest.mark.parametrize(("choice", "left"), [("move", [(2,)]), ("keep", [])])
def test_a_records_delete_of_a_row_that_has_passed_to_another_is_held(rig, version, choice, left):
    rig.configure(to_table(version, '"login"'))
    for id, more in ((1, {"v": 1}), (2, {"v": 2}), (1, {"v": 3, "gone": True})):
        rig.run({"id": id, "login": "a"} | more)
    rig.reprocess()
    rig.deliver()
    assert warehouse(rig, "SELECT id FROM people") == [(2,)] and len(rig.dead()) == 1
    rig.edit('key = "login"', f'key = "login"\non_key_change = "{choice}"')
    rig.retry()
    rig.run()
    assert (warehouse(rig, "SELECT id FROM people"), rig.dead()) == (left, [])


def test_a_record_that_a_pull_has_given_a_key_goes_on_writing_it(rig, endpoint):
    rig.configure(to_table(KEYS, '"login"') + PULL.format(endpoint.url))
    endpoint.respond = lambda request: (200, {}, [{"id": 2, "v": 1, "login": "a"}])
    rig.run(*FIRST_HOLDER)
    pull(rig)
    rig.run({"id": 2, "v": 2, "login": "a"})
    assert rows(rig) == [("a", 2, 2)]
    rig.run({"id": 2, "v": 3, "gone": True})
    assert (rows(rig), rig.dead()) == ([], [])


def test_a_read_that_finds_a_record_unchanged_leaves_the_key_that_it_gave_up(rig, endpoint):
    rig.configure(to_table(KEYS, '"login"', MOVE) + PULL.format(endpoint.url))
    listed = [{"id": 1, "v": 2, "login": "b"}, {"id": 2, "v": 2, "login": "a"}]
    endpoint.respond = lambda request: (200, {}, listed)
    rig.run({"id": 1, "v": 1, "login": "a"})
    pull(rig)
    pull(rig)
    rig.reprocess()
    rig.deliver()
    assert rows(rig) == [("a", 2, 2), ("b", 1, 2)]


class Accounts:
    """The source. Each account counts its own versions."""

    def __init__(self, chance):
        self.chance, self.live, self.made = chance, {}, 0

    def change(self):
        """Returns its event."""
        chance = self.chance
        free = sorted(set("abcd") - {one["login"] for one in self.live.values()})
        if not self.live or (free and chance.random() < 0.25):
            self.made += 1
            account = {"id": self.made, "v": chance.choice([1, 1, 8]), "login": chance.choice(free)}
        else:
            account = self.live.pop(chance.choice(sorted(self.live)))
            account = account | {"v": account["v"] + 1}
            if chance.random() < 0.25:
                return account | {"gone": True}
            if free and chance.random() < 0.5:
                account["login"] = chance.choice(free)
        self.live[account["id"]] = account
        return account

    def rows(self):
        return sorted((one["login"], one["id"], one["v"]) for one in self.live.values())


@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.parametrize("seed", range(int(os.environ.get("FOREBAY_SEEDS", 4))))
def test_with_move_the_table_follows_the_source(rig, endpoint, seed, in_order):
    """Webhooks that come in order are enough. Where edits come late or never, a pull mends it."""
    chance = random.Random(seed)
    source, sent, late = Accounts(chance), [], []
    rig.configure(to_table(KEYS, '"login"', MOVE) + PULL.format(endpoint.url))
    endpoint.respond = lambda request: (
        200,
        {},
        chance.sample(list(source.live.values()), len(source.live)),
    )
    rig.run(source.change())
    for _ in range(10):
        events = []
        for event in (source.change() for _ in range(chance.randint(1, 4))):
            (events if in_order or "gone" in event or chance.random() < 0.6 else late).append(event)
        sent += events
        events += chance.sample(sent, min(len(sent), chance.randint(0, 2)))
        events += [late.pop(0)] if late and chance.random() < 0.5 else []
        rig.run(*events)
        for _ in range(chance.randint(not in_order, 2)):
            pull(rig)
        assert rows(rig) == source.rows()
        if chance.random() < 0.3:
            rig.reprocess()
            rig.deliver()
            assert rows(rig) == source.rows()
        if chance.random() < 0.1:
            rig.prune()
    assert rig.dead() == audit(rig.store)["faults"] == []
    assert rig.status()["destinations"]["warehouse"]["left_rows"] == 0


@pytest.mark.parametrize("seed", range(int(os.environ.get("FOREBAY_SEEDS", 4))))
def test_without_it_a_wrong_table_is_reported_and_its_cure_works(rig, seed):
    source = Accounts(chance := random.Random(seed))
    rig.configure(to_table(KEYS, '"login"'))
    for _ in range(chance.randint(2, 8)):
        rig.run(*(source.change() for _ in range(chance.randint(1, 4))))
        is_told = rig.dead() or rig.status()["destinations"]["warehouse"]["left_rows"]
        assert is_told or rows(rig) == source.rows()
    rig.edit('key = "login"', f'key = "login"\n{MOVE}')
    rig.reprocess()
    rig.run()
    assert (rows(rig), rig.dead()) == (source.rows(), [])


@pytest.mark.parametrize("on_delete", ["", "on_delete = { set = { is_gone = true } }"])
@pytest.mark.parametrize("seed", range(int(os.environ.get("FOREBAY_SEEDS", 4))))
def test_with_move_partial_events_give_each_row_its_own_values(rig, seed, on_delete):
    """Each event has only what changed. Those that keep their key may come late."""
    source, names, logins, late = Accounts(chance := random.Random(seed)), {}, {}, []
    keys = KEYS.replace('v = "v" }', 'v = "v", name = "name" }\npartial = true')
    rig.configure(to_table(keys, '"login"', f"{MOVE}\n{on_delete}"))
    warehouse(rig, "CREATE TABLE people (login PRIMARY KEY, id, v, name, is_gone)")
    for _ in range(25):
        event = dict(source.change())
        id, login = event["id"], event["login"]
        if chance.random() < 0.4:
            event["name"] = names[id] = f"{id}.{event['v']}"
        if logins.get(id) == login and "gone" not in event and chance.random() < 0.3:
            late.append(event)
        else:
            rig.capture(event)
        logins[id] = login
        if chance.random() < 0.5:
            rig.run(*(late.pop() for _ in range(chance.randint(0, len(late)))))
    rig.run(*late)
    wanted = [(*row, names.get(row[1])) for row in source.rows()]
    for _ in range(2):
        live = "SELECT login, id, v, name FROM people WHERE is_gone IS NULL ORDER BY login"
        assert (warehouse(rig, live), rig.dead()) == (wanted, [])
        rig.reprocess()
        rig.deliver()


@pytest.mark.parametrize("order", ["uc", "cdu", "ud"])
def test_a_partial_update_without_its_key_leaves_no_dead_letter_once_that_is_settled(rig, order):
    rig.configure(to_table('version = "v"\npartial = true', '"login"', MOVE))
    events = {
        "c": {"v": 1, "login": "a"},
        "u": {"v": 2, "name": "Ada"},
        "d": {"v": 3, "gone": True},
    }
    rig.run({"id": 0, "v": 1, "login": "z", "name": "Bo"})
    for letter in order:
        rig.run({"id": 1} | events[letter])
    assert (warehouse(rig)[1:], rig.dead()) == ([(1, "Ada")] * (order == "uc"), [])


@pytest.mark.parametrize("table", ["", MOVE])
def test_an_edit_of_the_key_leaves_one_row_though_a_pull_comes_between(rig, endpoint, table):
    accounts = [{"id": 1, "v": 1, "login": "a", "mail": "z"}]
    endpoint.respond = lambda request: (200, {}, accounts)
    rig.configure(to_table(KEYS, '"login"', table) + PULL.format(endpoint.url))
    pull(rig)
    rig.edit('login = "login"', 'login = "mail"')
    rig.reprocess()
    pull(rig)
    if not table:
        assert len(rows(rig)) == 2
        rig.reprocess(retract=True)
        rig.deliver()
    assert rows(rig) == [("z", 1, 1)]
    assert against_source(rig.config, rig.store, "warehouse").held == []


@pytest.mark.parametrize("retract", [False, True])
def test_reprocessing_leaves_the_values_of_a_row_that_a_move_has_softly_deleted(rig, retract):
    soft = f"{MOVE}\non_delete = {{ set = {{ is_gone = true }} }}"
    rig.configure(to_table('version = "v"\npartial = true', '"login"', soft))
    rig.run({"id": 1, "v": 1, "login": "a", "name": "Ada"})
    rig.run({"id": 1, "v": 2, "login": "b"})
    rig.reprocess(retract=retract)
    rig.deliver()
    assert warehouse(rig) == [(1, "Ada")] * 2


@pytest.mark.parametrize("more", [{}, {"phone": "556"}])
@pytest.mark.parametrize("sign", ["deleted", "moved", "listed", None])
def test_a_record_that_would_inherit_another_things_values_is_held(rig, endpoint, more, sign):
    soft, new = "on_delete = { set = { is_gone = true } }", {"id": 2, "login": "a"} | more
    endpoint.respond = lambda request: (200, {}, [new])
    rig.configure(to_table("", '"login"', soft) + PULL.format(endpoint.url))
    rig.run({"id": 1, "login": "a", "phone": "555"})
    if sign in ("deleted", "moved"):
        rig.run({"id": 1, "login": "b", "gone": sign == "deleted"})
    pull(rig) if sign == "listed" else rig.run(new)
    assert len(rig.dead()) == bool(sign and not more)
    rig.edit(soft, f"{soft}\n{MOVE}")
    rig.retry()
    rig.run()
    phone = more.get("phone", None if sign else "555")  # with no sign, they are events of one row
    assert warehouse(rig, "SELECT id, phone FROM people WHERE login = 'a'") == [(2, phone)]


@pytest.mark.parametrize("history", ["changed", "listed", None])
@pytest.mark.parametrize(("choice", "phone"), [("move", None), ("keep", "555")])
def test_a_webhook_that_would_inherit_from_a_thing_whose_delete_is_lost_is_held(
    rig, endpoint, history, choice, phone
):
    rig.configure(to_table("partial = true", '"login"') + PULL.format(endpoint.url))
    holder = {"id": 1, "login": "a", "phone": "555"}
    endpoint.respond = lambda request: (200, {}, [holder] if history == "listed" else [])
    pull(rig)
    if history != "listed":
        rig.run(*[holder | {"phone": "444"}, holder][not history :])
    rig.run({"id": 2, "login": "a"})
    assert len(rig.dead()) == bool(history)
    if history:
        rig.edit('key = "login"', f'key = "login"\non_key_change = "{choice}"')
        rig.retry()
        rig.run()
        assert warehouse(rig, "SELECT id, phone FROM people") == [(2, phone)]
