"""No edit of the config lets a forgotten record come back unnoticed."""

import json

import pytest

from forebay.errors import ConfigError, ForebayError
from operations.config import parse
from operations.services import maintenance
from operations.services.checks import check
from operations.services.store.names import likely_renames
from operations.services.store.renames import rename
from processors.jobs.id_rules import IdRules
from tests.operations.personal_data.test_erased_elsewhere import configure as with_log
from tests.operations.personal_data.test_erased_elsewhere import send
from tests.operations.personal_data.test_erased_transforms import transform
from tests.operations.personal_data.test_erasure import ANN, bodies, tidy
from tests.processors.projects import sent, to_http, to_table, warehouse
from tests.processors.state.test_holders import PULL, pull
from tests.support.rig import OPEN_SOURCE

BOB = {"id": 2, "name": "Bob"}
PREFIXED = 'Record("{}" + str(one["id"]), one)'
STAFF = """
[processors.staff]
source = "hr"
schedule = "continuous"
id = "id"
"""


@pytest.fixture
def blocked(rig, endpoint):
    rig.configure(to_http(endpoint))
    rig.run(ANN)
    rig.forget("1", processor="people", block=True)
    endpoint.requests.clear()


def carry_over(rig, processor, *ids):
    maintenance.carry_over(rig.config, rig.store, ids, processor)


def waiting(rig):
    with rig.store.read() as transaction:
        rules = IdRules(transaction, rig.config.plan.id_rules)
    return [name for name in rig.config.plan.processors if rules.why_waiting(name)]


def renamed(rig, kind, old, new):
    return rename(rig.config, rig.store, kind, old, new)


@pytest.mark.parametrize("cure", ["put back", "carry over"])
def test_work_waits_after_an_edit_of_id(rig, endpoint, blocked, cure):
    rig.edit('id = "id"', 'id = "name"')
    for run in (lambda: rig.run([ANN, BOB]), rig.reprocess):
        with pytest.raises(ConfigError, match="gives its ids has changed"):
            run()
    if cure == "carry over":
        carry_over(rig, "people", "Annabel")
    else:
        rig.edit('id = "name"', 'id = "id"')
    rig.run()
    tidy(rig)
    assert sent(endpoint, "name") == ["Bob"] and "Annabel" not in bodies(rig)


def test_work_waits_after_an_edit_of_records(rig, endpoint, blocked):
    rig.edit('id = "id"', 'id = "id"\nrecords = "jobs"')
    with pytest.raises(ConfigError, match="gives its ids has changed"):
        rig.run(ANN | {"jobs": [{"id": "J1", "name": "Annabel"}]})
    carry_over(rig, "people", "J1")
    rig.run()
    assert endpoint.requests == []


@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize("gives", [PREFIXED.format("P"), "one"])
def test_work_waits_after_an_edit_of_a_transform_that_may_give_ids(rig, gives, has_run):
    transform(rig, PREFIXED.format("E"), version="")
    if has_run:
        rig.run(BOB)
    rig.forget("E1", processor="people", block=True)
    transform(rig, gives, version="")
    with pytest.raises(ConfigError, match="transform of people"):
        rig.run(ANN)
    carry_over(rig, "people", "1" if gives == "one" else "P1")
    rig.run()
    tidy(rig)
    assert "Annabel" not in bodies(rig) and rig.dead() == []


def test_one_id_of_its_own_is_enough_for_a_transform_to_count(rig):
    transform(rig, f'{PREFIXED.format("E")} if one["id"] == 1 else one', version="")
    for person in (BOB, ANN, BOB | {"name": "Bobby"}):
        rig.run(person)
    rig.forget("E1", processor="people", block=True)
    transform(rig, "one", version="")
    with pytest.raises(ConfigError, match="transform of people"):
        rig.run(ANN)


def test_a_carry_over_of_no_ids_keeps_the_blocks(rig):
    transform(rig, PREFIXED.format("E"), version="")
    rig.forget("E1", processor="people", block=True)
    transform(rig, PREFIXED.format("E") + "  # by staff number", version="")
    carry_over(rig, "people")
    rig.run(ANN, BOB)
    assert warehouse(rig) == [(2, "Bob")]


@pytest.mark.parametrize("gives", ['one | {"name": one["name"].upper()}', PREFIXED.format("E")])
def test_a_transform_that_keeps_its_ids_can_be_edited_freely(rig, gives):
    transform(rig, "one", version="")
    rig.run(ANN)
    rig.forget("1", processor="people", block=True, delete=True)
    transform(rig, gives, version="")
    rig.run(ANN | {"name": "Anna"}, BOB)
    assert [id for id, _ in warehouse(rig)] == [2]
    erasure = rig.forget("3", processor="people", block=True, dry_run=True)
    assert bool(erasure.id_edited) == ("Record" in gives)


def test_other_line_ends_are_no_edit_of_a_transform(rig):
    transform(rig, PREFIXED.format("E"), version="")
    rig.forget("E1", processor="people", block=True)
    file = rig.folder / "shape.py"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    rig.configure(rig.text)
    rig.run(ANN, BOB)
    assert warehouse(rig) == [(2, "Bob")]


def test_work_waits_after_an_edit_of_the_map_before_a_transform_that_gives_ids(rig):
    transform(rig, PREFIXED.format("E"), version='map = { id = "id", name = "name" }')
    rig.forget("E1", processor="people", block=True)
    rig.edit('{ id = "id"', '{ id = "name"')
    with pytest.raises(ConfigError, match="transform of people"):
        rig.run(ANN)


@pytest.mark.parametrize(("edit", "waits"), [('id = "staff"', True), ('id = "id", n = "n"', False)])
def test_of_a_pull_s_event_only_the_id_s_field_counts(rig, endpoint, edit, waits):
    rig.configure(to_table() + PULL.format(endpoint.url) + 'event = { id = "id" }')
    rig.forget("1", processor="people", block=True)
    rig.edit('{ id = "id" }', f"{{ {edit} }}")
    assert bool(waiting(rig)) == waits


def test_a_new_pull_cannot_bring_a_blocked_person_under_another_id(rig, endpoint):
    endpoint.respond = lambda request: (200, {}, [ANN | {"login": "ann"}])
    rig.configure(to_table())
    rig.forget("1", processor="people", block=True)
    rig.configure(to_table() + PULL.format(endpoint.url))
    assert waiting(rig) == []
    rig.edit('url = "accounts"', 'url = "accounts"\nevent = { id = "login", name = "name" }')
    with pytest.raises(ConfigError, match="gives its ids has changed"):
        pull(rig)
    carry_over(rig, "people", "ann")
    rig.run()
    assert rig.records() == {}


def test_a_pull_can_come_and_go_but_not_change_its_ids(rig, endpoint):
    listed = PULL.format(endpoint.url) + 'event = { id = "staff" }'
    rig.configure(to_table() + listed)
    rig.forget("1", processor="people", block=True)
    for pulls in (listed, "", listed, ""):
        rig.configure(to_table() + pulls)
        assert waiting(rig) == []
        rig.run(BOB)
    edited = listed.replace('"staff"', '"login"')
    for pulls in (edited, edited.replace("[pulls.", "[pulls.new_")):
        rig.configure(to_table() + pulls)
        assert waiting(rig) == ["people"]


@pytest.mark.parametrize(("field", "waits"), [("id", True), ("age", False)])
def test_of_a_schema_only_the_type_of_the_id_s_field_counts(rig, field, waits):
    def write(**types):
        fields = {name: {"type": kind} for name, kind in types.items()}
        (rig.folder / "person.json").write_text(json.dumps({"properties": fields}))
        rig.configure(to_table('schema = "person.json"'))

    write(id="integer", age="integer")
    rig.forget("1", processor="people", block=True)
    write(**{"id": "integer", "age": "integer", field: "string"})
    assert bool(waiting(rig)) == waits


@pytest.fixture
def logged(rig, endpoint):
    with_log(rig, endpoint)
    rig.run(ANN)
    rig.forget("1", processor="people", block=True)
    endpoint.requests.clear()


def assert_log_waits(rig, why):
    rig.capture(ANN | {"name": "Anna"})
    rig.capture(BOB)
    with pytest.raises(ForebayError, match=why):
        rig.worker.process_now("log")


def test_one_without_an_id_waits_between_another_s_rename_and_its_edit(rig, endpoint, logged):
    renamed(rig, "processor", "people", "staff")
    assert_log_waits(rig, "has been renamed to staff")
    rig.edit("processors.people", "processors.staff")
    send(rig)
    assert sent(endpoint, "name") == ["Bob"]


@pytest.mark.parametrize("cure", ["rename", "carry over"])
def test_one_without_an_id_waits_with_a_new_name(rig, endpoint, logged, cure):
    rig.edit("processors.people", "processors.staff")
    assert_log_waits(rig, "log drops what staff")
    if cure == "rename":
        renamed(rig, "processor", "people", "staff")
    else:
        carry_over(rig, "staff", "1")
    send(rig)
    assert sent(endpoint, "name") == ["Bob"]


def test_one_that_gets_its_first_id_waits(rig, endpoint, logged):
    rig.edit('to = "crm"', 'id = "id"\nto = "crm"')
    assert_log_waits(rig, "log has a new `id`")
    carry_over(rig, "log", "1")
    send(rig)
    assert sent(endpoint, "name") == ["Bob"]


def test_one_without_an_id_waits_after_an_edit_of_another_s(rig, endpoint, logged):
    rig.edit('\nid = "id"', '\nid = "name"')
    assert_log_waits(rig, "log drops what people")
    assert waiting(rig) == ["log", "people"]
    carry_over(rig, "people", "Anna")
    send(rig)
    assert sent(endpoint, "name") == ["Bob"] and waiting(rig) == []


@pytest.mark.parametrize("moves", [False, True])
def test_one_without_an_id_waits_each_time_that_the_other_leaves(rig, endpoint, logged, moves):
    whole = rig.text
    moved = (
        whole.replace('source = "hr"\nid', 'source = "idm"\nid') + '\n[sources.idm]\ntype = "open"'
    )
    without = moved if moves else whole.partition("[processors.people]")[0]
    for _ in range(2):
        rig.configure(without)
        assert_log_waits(rig, "has left its source")
        carry_over(rig, "log")
        send(rig)
        assert "Anna" in sent(endpoint, "name")
        rig.configure(whole)
        send(rig)


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
def test_check_fails_for_an_edit_that_would_make_work_wait(rig, blocked):
    assert not any("its work waits" in one.detail for one in check(rig.config))
    rig.edit('id = "id"', 'id = "name"')
    assert any("its work waits" in one.detail for one in check(rig.config) if not one.ok)


@pytest.mark.parametrize(
    ("keys", "takes_pull", "waits"),
    [('id = "id"\nto = "warehouse"', False, True), ("", True, True), ('id = "id"', False, False)],
)
def test_a_new_processor_of_another_source_waits_if_it_may_get_the_same_records(
    rig, endpoint, keys, takes_pull, waits
):
    endpoint.respond = lambda request: (200, {}, [ANN])
    rig.configure(to_table() + (listed := PULL.format(endpoint.url)))
    pull(rig)
    rig.forget("1", processor="people", block=True)
    night = f'\n[sources.night]\ntype = "open"\n[processors.night]\nsource = "night"\n{keys}\n'
    moved = listed.replace('source = "hr"', 'source = "night"') if takes_pull else listed
    rig.configure(to_table() + moved + night)
    assert waiting(rig) == ["night"] * waits


def test_a_processor_that_takes_over_a_pull_waits_until_it_has_the_ids(rig, endpoint):
    endpoint.respond = lambda request: (200, {}, [ANN, BOB])
    night = '\n[sources.night]\ntype = "open"\n' + STAFF.replace('"hr"', '"night"')
    rig.configure(to_table() + night + PULL.format(endpoint.url))
    pull(rig)
    rig.forget("1", processor="people", block=True)
    rig.configure(
        to_table() + night + PULL.format(endpoint.url).replace('ce = "hr"', 'ce = "night"')
    )
    assert waiting(rig) == ["staff"]
    carry_over(rig, "staff", "1")
    pull(rig)
    assert list(rig.records("staff")) == ["2"]


def test_a_missing_transform_does_not_keep_a_record_from_being_forgotten(rig):
    transform(rig, "one", version="")
    rig.run(ANN)
    (rig.folder / "shape.py").unlink()
    rig.config = parse(OPEN_SOURCE + rig.text, rig.folder / "forebay.toml")
    rig.forget("1", processor="people")
    assert "Annabel" not in bodies(rig)


def test_another_erasure_does_not_end_the_wait(rig, blocked):
    rig.edit('id = "id"', 'id = "name"')
    for run in (lambda: rig.forget("Bob", processor="people", block=True), lambda: rig.run(ANN)):
        with pytest.raises(ConfigError, match="gives its ids has changed"):
            run()


def test_work_waits_again_after_each_edit(rig, blocked):
    rig.edit('id = "id"', 'id = "name"')
    carry_over(rig, "people", "Annabel")
    rig.edit('id = "name"', "")
    with pytest.raises(ConfigError, match="gives its ids has changed"):
        rig.run(ANN)


def test_a_carry_over_is_no_way_to_block_without_erasing(rig, blocked):
    with pytest.raises(ForebayError, match="nothing to carry over"):
        carry_over(rig, "people", "2")


def test_an_erasure_says_that_records_have_earlier_ids(rig, endpoint):
    rig.configure(to_http(endpoint))
    rig.run(ANN, BOB)
    assert not rig.forget("2", processor="people", dry_run=True).id_edited
    rig.edit('id = "id"', 'id = "name"')
    assert rig.forget("Annabel", processor="people", block=True).id_edited == {"people"}


@pytest.mark.parametrize("cure", ["rename", "carry over", "take them"])
def test_work_waits_under_a_new_name(rig, endpoint, blocked, cure):
    rig.edit("processors.people", "processors.staff")
    with pytest.raises(ConfigError, match="rename processor people staff"):
        rig.run(ANN, BOB)
    if cure == "rename":
        assert renamed(rig, "processor", "people", "staff").forgotten == []
    else:
        carry_over(rig, "staff", *["1"] * (cure == "carry over"))
    rig.run()
    assert sorted(sent(endpoint, "name")) == ["Annabel"] * (cure == "take them") + ["Bob"]


def test_work_waits_though_the_source_is_renamed_too_and_the_old_name_retired(rig, blocked):
    rig.edit("processors.people", "processors.staff")
    rig.configure(rig.text.replace('"hr"', '"idm"') + '[sources.idm]\ntype = "open"')
    maintenance.retire(rig.config, rig.store, "people")
    with pytest.raises(ConfigError, match="staff is new"):
        rig.reprocess()


def test_work_still_waits_after_a_rename_if_id_was_edited_too(rig, blocked):
    rig.edit("processors.people", "processors.staff")
    rig.edit('id = "id"', 'id = "name"')
    renamed(rig, "processor", "people", "staff")
    with pytest.raises(ConfigError, match="gives its ids has changed"):
        rig.run(ANN)


def test_a_processor_that_is_added_waits_through_other_erasures(rig, endpoint, blocked):
    rig.configure(to_http(endpoint) + STAFF)
    rig.forget("3", processor="people", block=True)
    with pytest.raises(ConfigError, match="staff is new"):
        rig.run(ANN, BOB)
    carry_over(rig, "staff", "1", "3")
    rig.run()
    assert list(rig.records("staff")) == ["2"]


def test_a_processor_that_was_there_at_the_erasure_goes_on(rig, endpoint):
    rig.configure(to_http(endpoint) + STAFF)
    rig.forget("1", processor="people", block=True)
    rig.run(BOB)
    assert list(rig.records("staff")) == ["2"]


@pytest.mark.parametrize(("kind", "old"), [("processor", "people"), ("destination", "warehouse")])
def test_nothing_is_forgotten_between_a_rename_and_its_edit(rig, kind, old):
    rig.configure(to_table())
    rig.run(ANN)
    renamed(rig, kind, old, "other")
    with pytest.raises(ConfigError, match="has been renamed to other"):
        rig.forget("1", processor="people", block=True)
    with rig.store.read() as transaction:
        assert not list(likely_renames(transaction, rig.config))


def test_a_rename_names_the_ids_that_only_the_old_name_has_forgotten(rig):
    rig.configure(to_table())
    rig.run(ANN)
    rig.forget("1", processor="people", block=True)
    rig.edit("processors.people", "processors.staff")
    carry_over(rig, "staff")
    rig.run(ANN, BOB)
    assert renamed(rig, "processor", "people", "staff").forgotten == ["1"]
    rig.forget("1", processor="staff", delete=True)
    rig.run()
    assert "Annabel" not in bodies(rig) and warehouse(rig) == [(2, "Bob")]


def test_a_rename_names_the_ids_that_only_the_new_name_has_forgotten(rig):
    rig.configure(to_table())
    rig.run([ANN], [BOB])
    rig.edit("processors.people", "processors.staff")
    rig.forget("1", processor="staff", block=True)
    assert renamed(rig, "processor", "people", "staff").forgotten == ["1"]


@pytest.mark.parametrize("send", ["", 'send = "latest"', 'send = "newer"', 'send = "changed"'])
def test_a_retracted_record_gets_its_delete(rig, endpoint, send):
    rig.configure(to_http(endpoint, 'version = "v"', send))
    rig.run(ANN | {"v": 5})
    rig.edit('id = "id"', 'id = "name"')
    rig.reprocess(retract=True)
    rig.run()
    endpoint.requests.clear()
    rig.forget("1", "Annabel", processor="people", delete=True)
    rig.run()
    assert sorted(sent(endpoint, "id")) == ["1", "Annabel"]
    assert sent(endpoint, "deleted") == [True, True]


def test_the_earlier_table_of_a_row_without_an_id_is_named(rig):
    rig.configure(to_table().replace('id = "id"\ndelete_when = "gone"', ""))
    rig.run(ANN)
    rig.edit('table = "people"', 'table = "persons"')
    rig.reprocess()
    rig.run()
    assert rig.forget("1", destination="warehouse", delete=True).retargeted == {"warehouse"}


def test_a_destination_that_gets_no_records_is_not_offered_as_a_new_name(rig, endpoint):
    chat = f'[destinations.chat]\ntype = "http"\nurl = "{endpoint.url}"\n[alerts]\nto = "chat"\n'
    rig.configure(to_http(endpoint) + chat)
    rig.run(ANN)
    rig.edit("crm", "portal")
    with rig.store.read() as transaction:
        [hint] = likely_renames(transaction, rig.config)
    assert "rename destination crm portal" in hint


def test_a_row_that_a_retired_processor_also_wrote_can_be_deleted(rig):
    cards = STAFF + 'to = ["warehouse"]\n'
    rig.configure(to_table() + cards)
    rig.run(ANN, BOB)
    rig.configure(to_table())
    maintenance.retire(rig.config, rig.store, "staff")
    with pytest.raises(ConfigError, match="staff has left the config"):
        rig.forget("1", processor="staff", delete=True)
    rig.forget("1", destination="warehouse", delete=True)
    rig.run()
    assert warehouse(rig) == [(2, "Bob")] and list(rig.records("staff")) == ["2"]
    assert "Annabel" not in bodies(rig)
