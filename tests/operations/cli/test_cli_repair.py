"""process --once, reprocess, dead retry and discard, pause, resume and retire."""

import pytest

ADA, BO, CY = ({"id": id, "name": name} for id, name in enumerate(["Ada", "Bo", "Cy"], 1))
SHOUT = ('name = "name"', 'name = "${name}!"')


@pytest.fixture
def crm(people, endpoint):
    people.edit('"archive"]', '"archive", "crm"]')
    people.add(f'[destinations.crm]\ntype = "http"\nurl = "{endpoint.url}"')
    return endpoint


def test_process_once_runs_a_manual_processor_only_if_it_is_named(people):
    people.add('[processors.audit]\nsource = "hr"\nschedule = "manual"')
    people.capture([ADA, BO])
    assert people.run("process", "--once").splitlines() == [
        "people: 1 capture, 2 records (2 routed)",
        "audit: manual, so it runs only if named",
        "warehouse: 2 delivered",
        "archive: 2 delivered",
    ]
    assert people.rows("records", "audit") == []
    people.capture(CY)
    assert people.run("process", "--once", "audit") == "audit: 2 captures, 3 records (3 kept)\n"
    assert people.archived() == ["Ada", "Bo"]
    assert "Did you mean 'audit'?" in people.run("process", "--once", "audt", code=2)
    assert "only with --once" in people.run("process", "audit", code=2)


def test_a_missing_secret_fails_the_run_but_stops_nothing_else(people):
    people.edit('"sqlite:///warehouse.db"', '{ file = "url" }')
    people.add('[processors.fetches]\nsource = "hr"\nfetch = { api = "hr", url = "link" }')
    people.add('[apis.hr]\nbase_url = { file = "base" }')
    people.capture(ADA)
    said = people.run("process", "--once", code=2)
    assert "destinations.warehouse.url: " in said and "apis.hr.base_url: " in said
    assert people.archived() == ["Ada"]
    people.write("url", "sqlite:///warehouse.db")
    people.run("process", "--once", "people")
    assert people.table() == {1: "Ada"}


def test_a_transform_that_will_not_load_fails_the_run_but_not_the_other_processors(people):
    people.write("steps.py", "import no_such_module")
    people.add('[processors.broken]\nsource = "hr"\ntransform = "steps.py:shape"')
    people.capture(ADA)
    assert "no_such_module" in people.run("process", "--once", code=1)
    assert people.table() == {1: "Ada"}
    assert people.status()["processors"]["broken"]["waiting"] == 1


@pytest.mark.parametrize(
    ("selector", "changed"),
    [
        (["--all"], "Ada Bo Cy"),
        (["--since", "2026-03-02"], "Bo Cy"),
        (["--until", "2026-03-02"], "Ada"),
        (["--since", "2026-03-02", "--until", "2026-03-03"], "Bo"),
        (["--id", "1", "--id", "3"], "Ada Cy"),
        (["--id", "SECOND"], "Bo"),
        (["--failed"], "Cy"),
        (["--failed", "--until", "2026-03-03"], ""),
    ],
    ids=str,
)
def test_reprocess_takes_what_is_selected(people, selector, changed):
    bodies = {"2026-03-01": ADA, "2026-03-02": BO, "2026-03-03": [CY, {}]}
    captures = [people.capture(body, on=day) for day, body in bodies.items()]
    people.process()
    people.edit(*SHOUT)
    people.run("reprocess", "people", *(one.replace("SECOND", captures[1]) for one in selector))
    assert people.archived()[3:] == [f"{name}!" for name in changed.split()]


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["people"], 2, "Choose captures with"),
        (["people", "--since", "1h", "--until", "2h"], 2, "--since must be earlier"),
        (["peple", "--all"], 2, "Did you mean 'people'?"),
        (["people", "--id", "9"], 1, "no capture or record with the id '9'"),
        (["people", "--all", "--to", "archve"], 2, "Did you mean 'archive'?"),
        (["people", "--all", "--to", "spare"], 2, "people does not send to spare"),
    ],
)
def test_reprocess_refuses_what_it_cannot_mean(people, arguments, code, words):
    people.add('[destinations.spare]\ntype = "file"\npath = "spare.jsonl"')
    people.process(ADA)
    assert words in people.run("reprocess", *arguments, code=code)


def test_a_dry_run_shows_the_first_changes_counts_them_all_and_makes_none(people):
    people.process([{"id": n, "name": "Ada"} for n in range(70)])
    people.edit(*SHOUT)
    before = people.status(), people.rows("records", "people"), people.table()
    report = people.run("reprocess", "people", "--all", "--dry-run")
    assert report.count('  name: "Ada" → "Ada!"\n') == 200 and "and 10 more changes" in report
    assert "  warehouse: 70 were new or different.\n    fields that differ: name (70)\n" in report
    assert (people.status(), people.rows("records", "people"), people.table()) == before


def test_a_dry_run_works_before_anything_has_been_processed(people):
    people.capture(ADA)
    assert 'name: (absent) → "Ada"' in people.run("reprocess", "people", "--all", "--dry-run")
    assert people.status()["waiting"] == 1


def test_a_dry_run_shows_what_a_new_destination_would_get(people):
    people.process(ADA)
    people.edit('"archive"]', '"archive", "spare"]')
    people.add('[destinations.spare]\ntype = "file"\npath = "spare.jsonl"')
    assert "spare: 1 was new or different" in people.run(
        "reprocess", "people", "--all", "--dry-run"
    )


def test_to_sends_to_one_destination_and_leaves_the_rest_for_later(people):
    people.process(ADA)
    people.edit(*SHOUT)
    people.run("reprocess", "people", "--all", "--to", "warehouse")
    assert (people.table(), people.archived()) == ({1: "Ada!"}, ["Ada"])
    people.run("reprocess", "people", "--all")
    assert people.archived() == ["Ada", "Ada!"]


def test_an_outdated_event_is_held_back_unless_resent(people):
    old, _ = people.process(ADA, {"id": 1, "name": "Ada Lark"})
    people.edit(*SHOUT)
    assert "archive: 1 was left unsent, since a newer" in people.run(
        "reprocess", "people", "--id", old
    )
    assert people.archived() == ["Ada", "Ada Lark"]
    people.run("reprocess", "people", "--id", old, "--resend")
    assert (people.table(), people.archived()[2:]) == ({1: "Ada Lark"}, ["Ada!"])


def test_rows_that_are_no_longer_produced_go_only_when_retracted(people):
    people.process([ADA, BO])
    people.edit('id = "id"\nto', 'id = "id"\nwhen = "name == \'Ada\'"\nto')
    assert "but was left in place. --retract deletes it." in people.run(
        "reprocess", "people", "--all"
    )
    people.run("reprocess", "people", "--all", "--retract", "--dry-run")
    assert people.table() == {1: "Ada", 2: "Bo"}
    people.run("reprocess", "people", "--all", "--retract")
    assert people.table() == {1: "Ada"} and len(people.rows("records", "people")) == 1


def test_the_api_is_called_again_only_with_refetch(people, endpoint):
    people.edit('"name" }', '"fetched().name" }\nfetch = { api = "hr", url = "people/${id}" }')
    people.add(f'[apis.hr]\nbase_url = "{endpoint.url}"')
    endpoint.respond = lambda request: (200, {}, {"name": f"Reply {len(endpoint.requests)}"})
    people.process({"id": 1})
    people.run("reprocess", "people", "--all")
    assert people.table() == {1: "Reply 1"}
    people.run("reprocess", "people", "--all", "--refetch")
    assert people.table() == {1: "Reply 2"}


def test_dead_letters_are_retried_by_id_or_by_filter(people, crm):
    crm.respond = lambda request: 400
    people.process([ADA, BO, {"name": "Nobody"}])
    first, _ = people.rows("dead", "--destination", "crm")
    assert "HTTP 400" in first["error"]
    crm.respond = lambda request: 200
    assert "crm: 1 delivered" in people.run("dead", "retry", first["id"])
    assert "crm: 1 delivered" in people.run("dead", "retry", "--all", "--destination", "crm")

    people.edit('id = "id"\nto', 'id = "id || name"\nto')
    people.edit('{ id = "id"', '{ id = "id || name"')
    people.run("dead", "retry", "--all", "--processor", "people", "--since", "1h")
    assert people.archived()[2:] == ["Nobody"] and people.rows("dead") == []


def test_a_retry_holds_an_outdated_letter_back_unless_resent(people, crm):
    crm.respond = lambda request: 400 if request.json["name"] == "Ada" else 200
    people.process(ADA, {"id": 1, "name": "Ada Lark"})
    crm.respond = lambda request: 200
    assert "1 held back" in people.run("dead", "retry", "--all")
    assert len(crm.requests) == 2
    people.run("dead", "retry", "--all", "--resend")
    assert crm.requests[2].json == ADA


def test_discarding_gives_up_only_what_is_chosen(people):
    for day in (1, 2, 3):
        people.capture({}, on=f"2026-03-0{day}")
    people.process()
    first, second, third = people.rows("dead")
    for arguments, code, words in [
        (["discard"], 2, "or --all"),
        (["discard", first["id"], "--all"], 2, "or --all"),
        (["discard", first["id"], "abc"], 1, "no dead letter 'abc'"),
        (["discard", "--all", "--processor", "peple"], 2, "Did you mean 'people'?"),
        (["--since", "1h", "discard", "--all"], 2, "after `discard`"),
        (["discard", "--all", "--since", "2026-03-03"], 0, "Discarded 1 dead letter."),
    ]:
        assert words in people.run("dead", *arguments, code=code)
    people.run("dead", "discard", first["id"])
    assert people.rows("dead") == [second]
    assert "discarded" in people.run("show", third["capture"])


def test_a_paused_destination_waits_while_the_others_go_on(people):
    people.run("pause", "archive")
    people.capture(ADA)
    assert "archive: 1 waiting (paused)" in people.run("process", "--once")
    assert people.table() == {1: "Ada"} and not (people.folder / "people.jsonl").exists()
    people.run("resume", "archive")
    people.process()
    assert people.archived() == ["Ada"]
    assert "Did you mean 'archive'?" in people.run("pause", "archve", code=2)


def test_work_left_by_a_removed_destination_is_kept_until_it_is_retired(people):
    people.run("pause", "archive")
    people.process([ADA, BO])
    assert "still in forebay.toml" in people.run("retire", "archive", code=1)
    people.edit(', "archive"]', "]")
    people.edit("[destinations.archive]", "[destinations.files]")
    assert "`forebay retire archive`" in people.run("status")
    assert "Did you mean 'archive'?" in people.run("retire", "archve", code=2)
    assert people.status()["waiting"] == 2
    assert "Discarded 2 waiting items" in people.run("retire", "archive")
    assert people.status()["waiting"] == 0


def test_forget_says_what_it_gives_up_and_what_stays(people):
    people.add('[processors.audit]\nsource = "hr"\nid = "name"')
    people.run("pause", "archive")
    people.process([ADA, BO])
    forget = ("forget", "1", "--processor", "people")
    planned = people.run(*forget, "--dry-run")
    assert "Unfinished work in 1 capture needs --force" in planned
    done = people.run(*forget, "--force")
    assert "Unfinished work in 1 capture was given up." in done
    for said in (planned, done):
        assert "archive: 2 deliveries not yet made, and cancelled." in said
        assert "warehouse: 1 delivery already made." in said
        assert f"audit keeps 2 records from the same captures: {ADA['name']} {BO['name']}." in said
    assert len(people.rows("records", "audit")) == 2


def test_forget_says_that_it_cannot_look_for_copies_without_the_processor(people):
    people.process(ADA)
    people.edit("processors.people", "processors.staff")
    said = people.run("forget", "1", "--processor", "people", "--dry-run")
    assert "copies could not be looked for" in said
