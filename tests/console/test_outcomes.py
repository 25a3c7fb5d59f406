"""An action is carried out or says why not, and the action log has how it really ended."""

import threading
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from forebay.clock import Ids
from forebay.errors import ForebayError
from operations import action_log
from operations.config.editing import Edit
from operations.maintenance.restoring import hold_back
from operations.monitoring.heartbeat import Heartbeat
from operations.services import verification
from operations.services.listings import Window, list_actions
from tests.console.browsing import follow, press, refreshed, visit
from tests.console.test_causes import TO_CRM
from tests.console.test_truth import colleague_of
from tests.processors.destinations.warehouse import Warehouse
from tests.processors.pulls.conftest import Mirror, query
from tests.support.servers import wait_until
from tests.support.verifying import to_table


@pytest.fixture
def mirror(rig, endpoint):
    mirror = Mirror(rig, endpoint)
    mirror.configure()
    mirror.fill(30)
    return mirror


@pytest.fixture
def visitor(mirror, open_console, rig):
    """It shares the rig's store and so its clock, and sees a worker, whose runs the test makes."""
    visitor = open_console(rig.text)
    visitor.console.store = rig.store
    heartbeat = Heartbeat("processors", visitor.console.watcher, rig.store)
    heartbeat.step()
    rig.sql("UPDATE forebay_heartbeats SET seen_at = seen_at + 3600")
    return visitor


def logged(rig):
    rows = list_actions(rig.store, Window())
    return [(row["action"], row["outcome"], row["detail"]) for row in rows]


def expect_in_log(page, visitor, *words):
    wait_until(lambda: not any(task.running for task in visitor.console.tasks.values()))
    follow(page, "Action log")
    for one in words:
        expect(page.locator("tbody tr").first).to_contain_text(one)


def test_a_pull_is_requested_until_it_fails_or_is_done(mirror, visitor, rig, endpoint, page):
    page.clock.install()
    visit(page, visitor, "/pulls")
    endpoint.respond = lambda request: (400, {}, "no")
    press(page, "Run now: things")
    assert logged(rig) == [("pull", "requested", "")]
    with pytest.raises(ForebayError, match="answered 400"):
        mirror.pull()
    refreshed(page)
    expect(page.locator("tbody .badge")).to_have_text("failed")
    expect_in_log(page, visitor, "pull", "failed")

    endpoint.respond = mirror.listing
    follow(page, "Pulls")
    press(page, "Run now: things")
    mirror.pull()
    expect_in_log(page, visitor, "30 items", "done")


def test_run_now_during_a_run_brings_another(mirror, visitor, rig, page):
    def press_once(items):
        if not logged(rig):
            visit(page, visitor, "/pulls")
            press(page, "Run now: things")

    mirror.puller.run(press_once)
    expect(page.get_by_role("status")).to_contain_text("when the run under way has ended")
    assert mirror.puller.is_due() and logged(rig) == [("pull", "requested", "")]
    mirror.pull()
    assert not mirror.puller.is_due()
    expect_in_log(page, visitor, "done")


def test_run_now_during_a_processors_run_brings_another(mirror, visitor, rig, page):
    def press_it(captures):
        visit(page, visitor)
        press(page, "Run now: things")

    rig.capture({"id": 1})
    rig.worker.process_now("things", press_it)
    assert rig.status()["processors"]["things"]["next_run"]
    assert logged(rig) == [("run", "requested", "")]


def test_a_processors_run_is_requested_until_it_has_been_made(mirror, visitor, rig, monkeypatch):
    monkeypatch.setattr(action_log, "_ids", Ids())  # which other tests' clocks have moved on
    visitor.post("/processors/things/run")
    assert logged(rig) == [("run", "requested", "")]
    rig.clock.advance(1)
    rig.worker.runners["things"].run()
    assert logged(rig) == [("run", "done", "")]


def test_a_processors_run_that_fails_says_so(with_rig, rig):
    (rig.folder / "code.py").write_text("def shape(record, context):\n    return record\n")
    visitor = with_rig('[processors.things]\nsource = "hr"\ntransform = "code.py:shape"')
    (rig.folder / "code.py").write_text("import not_installed\n")
    visitor.post("/processors/things/run")
    with pytest.raises(ForebayError):
        rig.worker.runners["things"].run()
    assert logged(rig) == [("run", "requested", "its last run failed, and it is tried again")]


def test_a_repeated_action_has_no_effect(mirror, visitor, rig):
    for paused in ("1", "", ""):
        visitor.post("/destinations/table/pause", paused=paused)
    visitor.post("/destinations/table/retry")
    with action_log.acting("ann", "console", lambda: rig.store):
        for _ in range(2):
            (edit := Edit(visitor.file)).set("sources", "hr", "draft", True)
            edit.save(action="unpublish")
    outcomes = [outcome for _, outcome, _ in logged(rig)]
    assert outcomes == ["done", "done", "no effect", "no effect", "done", "no effect"]


def test_a_rows_page_tells_of_its_held_delete(mirror, visitor):
    mirror.pull()
    mirror.fill(10)
    mirror.pull()
    page = visitor.get("/destinations/table/row", key=20)
    assert "holds a delete" in page.text
    assert visitor.get(page.links("/pulls/things/[a-z-]+")[0]).status == 200
    assert "holds a delete" not in visitor.get("/destinations/table/row", key=5).text


def test_a_second_pass_is_counted_once(mirror, visitor, endpoint, page):
    mirror.configure('url = "things"\nnext = { offset = "skip" }\nsince = { query = "since" }')
    things = list(mirror.things.values())
    endpoint.respond = lambda got: (200, {}, things[int(query(got).get("skip", 0)) :][:10])
    mirror.pull()
    first_pages = [one for one in endpoint.requests if "skip" not in query(one)]
    assert (len(first_pages), len(mirror.pages())) == (2, 3)
    visit(page, visitor, "/pulls")
    expect(page.locator("td.n")).to_have_text(["3", "30", "0"])


@pytest.mark.parametrize(
    ("button", "listed", "left", "words"),
    [
        ("Confirm deletes", 10, 10, ["20 deleted", "done"]),
        ("Confirm deletes", 30, 30, ["0 deleted", "no effect"]),
        ("Dismiss", 10, 30, ["20 deletes", "done"]),
    ],
)
def test_held_deletes_are_reviewed_and_the_log_says_what_went(
    mirror, visitor, page, button, listed, left, words
):
    mirror.pull()
    mirror.fill(10)
    mirror.pull()
    visit(page, visitor, "/pulls")
    follow(page, "Review the held deletes of things")
    expect(page.locator("tbody tr")).to_have_count(20)
    press(page, button)
    mirror.fill(listed)
    mirror.pull()
    assert len(mirror.table()) == left
    expect_in_log(page, visitor, *words)


def test_deletes_are_not_confirmed_during_a_run(mirror, visitor, page):
    mirror.pull()
    mirror.fill(4)
    mirror.pull()
    visit(page, visitor, "/pulls/things/held")
    mirror.puller.run(lambda items: press(page, "Confirm deletes"))
    expect(page.locator("main")).to_contain_text("is running, so nothing was confirmed")
    mirror.settle()
    assert len(mirror.table()) == 30


def test_drift_is_reviewed_and_accepted(mirror, visitor, rig, page):
    mirror.fill(60)
    mirror.pull()
    rig.run({"id": 1, "full_name": "Ada", "rev": 2})
    visit(page, visitor)
    follow(page, "Drift")
    expect(page.locator("td code")).to_contain_text(["name", "full_name"])
    press(page, "Accept")
    expect(page.get_by_role("heading", name="No drift")).to_be_visible()
    rig.later(2)
    assert mirror.table()[1] is None


def test_retry_now_leaves_a_colleagues_pause(with_rig, rig, endpoint, page):
    visitor = with_rig(TO_CRM.replace("URL", endpoint.url))
    endpoint.respond = lambda request: 503
    rig.run({"id": 1})
    visit(page, visitor, "/destinations")
    colleague_of(visitor).post("/destinations/crm/pause", paused="1")
    press(page, "Retry now: crm")
    expect(page.get_by_role("status")).to_contain_text("crm has been paused")
    assert rig.status()["destinations"]["crm"]["state"] == "paused"
    expect_in_log(page, visitor, "retry now", "refused")


@pytest.fixture
def wrong_table(with_rig, rig, page):
    """The page is at the result of its verification."""
    table = Warehouse("sqlite", f"sqlite:///{rig.folder}/warehouse.db", ExitStack())
    visitor = with_rig(to_table(table.url))
    rig.run({"id": 1, "name": "Ada"})
    table.sql("DELETE FROM t")
    visit(page, visitor, "/destinations/out/verify")
    press(page, "Verify now")
    expect(page.get_by_role("status")).to_contain_text("1 wrong row")
    return visitor, table


def test_a_repair_after_a_restore_is_logged_as_refused(wrong_table, rig, page):
    with rig.store.write() as transaction:
        hold_back(transaction, rig.config.plan)
    press(page, "Repair")
    expect(page.get_by_role("status")).to_contain_text("The store was restored")
    expect_in_log(page, wrong_table[0], "repair", "1 wrong row", "refused")


def test_a_repair_asked_for_during_ones_own_verification_follows_it(wrong_table, page, monkeypatch):
    (visitor, table), verify, go_on = wrong_table, verification.verify, threading.Event()

    def slowly(*arguments, **options):
        go_on.wait(60)
        return verify(*arguments, **options)

    monkeypatch.setattr(verification, "verify", slowly)
    other_tab = page.context.new_page()
    other_tab.goto(page.url)
    press(other_tab, "Verify now")
    other_tab.close()
    press(page, "Repair")
    expect(page.get_by_role("heading", level=1)).to_have_text("Repairing out")
    go_on.set()
    expect(page.get_by_role("status")).to_contain_text("No wrong rows")
    assert table.sql("SELECT name FROM t") == [("Ada",)]
    expect_in_log(page, visitor, "repair", "1 wrong row, 0 left", "done")
