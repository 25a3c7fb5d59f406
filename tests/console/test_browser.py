"""The console's main jobs, in Chromium, against `forebay up`."""

import csv
import json
import re

import pytest
from playwright.sync_api import expect

from forebay import exact_json
from operations.config import load
from operations.console.team.access import login_link
from tests.console.browsing import follow, press, start
from tests.support.project import SIGNED_SOURCE, signature
from tests.support.servers import wait_until

MARKUP = '<img src=x onerror="alert(1)"></pre><script>alert(2)</script>'
FORMULA = '=HYPERLINK("x","y")'
PEOPLE = """
[processors.people]
source = "hr"
schedule = "continuous"
id = "id"
to = ["crm"]
[processors.people.map]
name = "name"
[destinations.crm]
type = "http"
url = "URL/people"
"""


@pytest.fixture
def up(sqlite_project, page):
    def up(tables):
        start(sqlite_project, page, tables)
        expect(page.get_by_role("heading", level=1)).to_have_text("Overview")
        return sqlite_project

    return up


def test_the_wizard_goes_from_nothing_to_a_source_that_takes_a_signed_request(up, page):
    project = up("# Mine, and to be kept.\n")
    sample = '{"response": [{"id": 1, "name": "Ada"}, {"id": 2, "name": "Bo"}]}'

    follow(page, "New source")
    page.get_by_label("Display name").fill("Tromsö HR")
    expect(page.get_by_label("API name")).to_have_value("tromso-hr")
    expect(page.get_by_label("User name")).to_be_hidden()
    page.get_by_label("API name").press("Enter")
    page.wait_for_url("**/records")

    page.get_by_label("Sample payload").fill(sample)
    page.get_by_label("Record selector").fill("response")
    page.get_by_label("Id selector").fill("number")
    page.go_back()
    expect(page.get_by_label("Display name")).to_have_value("Tromsö HR")
    page.go_forward()
    expect(page.get_by_label("Sample payload")).to_have_value(sample)
    press(page, "Continue")
    expect(page.get_by_role("alert")).to_contain_text("Id selector: ")
    page.get_by_label("Id selector").fill("id")
    press(page, "Infer from the sample")
    expect(page.get_by_label("JSON Schema")).to_have_value(re.compile('"required"'))
    press(page, "Continue")

    expect(page.get_by_label("Status")).to_be_visible()
    page.go_back()
    expect(page.get_by_label("Id selector")).to_have_value("id")
    press(page, "Continue")
    page.get_by_label("Status").fill("202")
    page.get_by_label("Template").fill('{"ticket": "${header(\'X-Ticket\')}"}')
    press(page, "Continue")

    page.get_by_label("Credentials").select_option("other")
    page.get_by_label("The other secret").fill("not-the-one")
    press(page, "Run the test")
    expect(page.locator("#outcome")).to_contain_text("no secret matches")
    page.get_by_label("Credentials").select_option("own")
    page.get_by_label("Extra headers").fill("X-Ticket: 7")
    press(page, "Run the test")
    expect(page.locator("#outcome")).to_contain_text('202 {"ticket": "7"}')
    expect(page.locator("#outcome")).to_contain_text("2 records")
    press(page, "Continue")

    expect(page.locator("main")).to_contain_text("[sources.tromso-hr]")
    assert "tromso" not in project.file.read_text()
    page.get_by_role("button", name="Save as draft").dblclick()
    secret = page.locator("#generated").inner_text()
    body = sample.encode()

    def send():
        return project.request("POST", "/hooks/tromso-hr", body, signature(body, secret))

    assert send().status >= 400
    page.get_by_role("button", name="Publish").dblclick()
    expect(page.get_by_role("status")).to_contain_text("Published")
    assert send().status == 202
    assert secret not in page.content() and secret not in project.file.read_text()
    press(page, "Copy")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied == f"http://127.0.0.1:{project.port}/hooks/tromso-hr"

    rows = wait_until(lambda: project.rows("records", "tromso-hr"))
    assert [row["data"]["name"] for row in rows] == ["Ada", "Bo"]
    assert "# Mine, and to be kept.\n" in project.file.read_text()
    assert (project.folder / "tromso-hr.schema.json").exists()
    assert secret not in project.log()


def test_what_is_accepted_after_saved_goes_by_the_new_settings(up, page, endpoint):
    project = up(SIGNED_SOURCE + PEOPLE.replace("URL", endpoint.url))
    project.post({"id": 0, "name": "Ada", "nick": "Countess"})
    project.settle()

    follow(page, "Processors")
    follow(page, "Edit: people")
    page.get_by_label("Map").fill('name = "nick')
    expect(page.locator("#preview")).to_contain_text("Map: ")
    page.get_by_label("Map").fill('name = "nick"')
    expect(page.locator("#preview")).to_contain_text('"name": "Countess"')
    press(page, "Save")
    expect(page.get_by_role("status")).to_contain_text("Saved people")
    project.post({"id": 1, "name": "Bo", "nick": "B"})
    wait_until(lambda: endpoint.requests[1:])

    follow(page, "Destinations")
    follow(page, "Edit: crm")
    page.get_by_label("URL", exact=True).fill(f"{endpoint.url}/new")
    page.get_by_label("Signing secret").fill("typed-before-the-error")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("Tick")
    page.get_by_label("Replace the stored URL").check()
    press(page, "Save")
    expect(page.get_by_role("status")).to_have_text("Saved crm.")
    project.post({"id": 2, "name": "Cy", "nick": "C"})
    wait_until(lambda: endpoint.requests[2:])
    sent = [(one.path, one.json["name"]) for one in endpoint.requests]
    assert sent == [("/people", "Ada"), ("/people", "B"), ("/new", "C")]
    assert any("signature" in name for name in endpoint.requests[2].headers)

    page.goto(f"http://127.0.0.1:{project.console_port}/sources/hr/edit")
    page.get_by_label("Go on accepting the old one").uncheck()
    press(page, "Replace the secret")
    secret = page.locator("#generated").inner_text()
    assert project.post({"id": 3}).status == 401
    assert project.request("POST", "/hooks/hr", b"[]", signature(b"[]", secret)).status == 200
    follow(page, "Edit")
    follow(page, "Remove…")
    press(page, "Remove hr")
    expect(page.get_by_role("status")).to_have_text("Removed hr.")
    assert project.post({"id": 3}).status == 404


def test_going_back_to_a_form_does_not_undo_a_colleagues_edit(up, page, endpoint):
    project = up(SIGNED_SOURCE + PEOPLE.replace("URL", endpoint.url))
    follow(page, "Processors")
    follow(page, "Edit: people")
    page.get_by_label("Map").fill('name = "nick"')
    press(page, "Save")
    expect(page.get_by_role("status")).to_contain_text("Saved people")
    project.file.write_text(project.file.read_text().replace('"nick"', '"colleague"'))

    page.go_back()
    page.get_by_label("Filter").fill("name")
    press(page, "Save")
    expect(page.get_by_role("status").or_(page.get_by_role("alert")).first).to_be_visible()
    assert "colleague" in project.file.read_text()


def test_a_dead_letter_is_retried_and_another_discarded(up, page, endpoint):
    endpoint.respond = lambda request: (422 if b"Ada" in request.body else 410, {}, MARKUP)
    project = up(SIGNED_SOURCE + PEOPLE.replace("URL", endpoint.url))
    project.post([{"id": 1, "name": "Ada"}, {"id": 2, "name": "Bo"}])
    project.settle()

    follow(page, "Dead letters")
    page.locator(".cause", has_text="HTTP 410").get_by_role("button", name="Discard…").click()
    press(page, "Discard them")
    expect(page.get_by_role("status")).to_have_text("Discarded 1 dead letter.")
    expect(page.locator(".cause h2 a")).to_have_text(f"HTTP 422: «{MARKUP}»")
    endpoint.respond = lambda request: 200
    press(page, "Retry")

    expect(page.get_by_role("heading", name="No dead letters")).to_be_visible()
    project.settle()
    assert [request.json for request in endpoint.requests[2:]] == [{"name": "Ada"}]


def test_reprocessing_shows_its_diff_first(up, page, endpoint):
    project = up(SIGNED_SOURCE + PEOPLE.replace("URL", endpoint.url))
    project.post({"id": 1, "name": "Ada", "nick": MARKUP})
    project.settle()
    project.edit('name = "name"', 'name = "nick"')

    follow(page, "Processors")
    follow(page, "Reprocess")
    press(page, "Show the diff")
    expect(page.locator("del").first).to_have_text('"Ada"')
    expect(page.locator("ins").first).to_have_text(exact_json.dumps(MARKUP))
    assert project.rows("records", "people")[0]["data"] == {"name": "Ada"}
    press(page, "Reprocess 1 capture")

    expect(page.locator("main")).to_contain_text("Done.")
    project.settle()
    assert [request.json["name"] for request in endpoint.requests] == ["Ada", MARKUP]


def test_a_diff_is_not_shown_again_after_an_erasure(up, page, endpoint):
    project = up(SIGNED_SOURCE + PEOPLE.replace("URL", endpoint.url))
    project.post({"id": 1, "name": "Annabel", "nick": "Ann"})
    project.settle()
    project.edit('name = "name"', 'name = "nick"')
    follow(page, "Processors")
    follow(page, "Reprocess")
    press(page, "Show the diff")
    expect(page.locator("main")).to_contain_text("Annabel")
    project.run("forget", "1", "--processor", "people")
    page.reload()
    expect(page.locator("main")).to_contain_text("erased since")
    assert "Annabel" not in page.content()


def test_markup_and_formulas_stay_text_in_pages_and_exports(up, page, endpoint):
    project = up(SIGNED_SOURCE + PEOPLE.replace("URL", endpoint.url))
    project.post({"id": "other", "name": "Bo"})
    sent = project.post({"id": FORMULA, "name": MARKUP}, headers={"X-Note": MARKUP})
    id = exact_json.loads(sent.content)["id"]
    project.settle()

    def exported(link):
        with page.expect_download() as download:
            follow(page, link)
        return list(csv.DictReader(download.value.path().read_text().splitlines()))

    follow(page, "Requests")
    page.get_by_label("Body text").fill(MARKUP)
    press(page, "Search")
    expect(page.get_by_role("status")).to_contain_text("Looked through 2 captures")
    assert [row["id"] for row in exported("Export as CSV")] == [id]
    follow(page, id)
    expect(page.locator("dd", has_text="onerror")).to_have_text(MARKUP)
    expect(page.locator("main")).to_contain_text(f"Record {FORMULA}")
    assert not page.locator("main img, main script").count()
    follow(page, "people")
    expect(page.get_by_role("cell", name=MARKUP)).to_be_visible()
    assert [row["id"] for row in exported("Export all as CSV")] == [f"'{FORMULA}", "other"]

    page.set_viewport_size({"width": 360, "height": 700})
    for path in ("", "captures", f"captures/{id}", "processors/people", "destinations/crm"):
        page.goto(f"http://127.0.0.1:{project.console_port}/{path}")
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path


def test_while_things_fail_the_console_says_so_and_acts_on_what_it_showed(up, page, endpoint):
    def respond(request):
        name = request.json["name"]
        refusal = json.dumps({"error": f"{name} is not served"}, indent=2)
        return (429, {"retry-after": "3600"}, "") if name == "Busy" else (422, {}, refusal)

    endpoint.respond = respond
    project = up(SIGNED_SOURCE + PEOPLE.replace("URL", endpoint.url))
    project.post([{"id": 1, "name": "Oslo"}, {"id": 2, "name": "Rome"}])
    project.settle()
    follow(page, "Dead letters")
    expect(page.locator(".cause h2 a")).to_contain_text(['HTTP 422: «{ "error":'])
    project.post({"id": 3, "name": "Lima"})
    project.settle()
    press(page, "Discard…")
    press(page, "Discard them")
    expect(page.get_by_role("status")).to_have_text("Discarded 2 dead letters.")

    follow(page, "Processors")
    follow(page, "Reprocess")
    press(page, "Show the diff")
    expect(page.get_by_role("button", name="Reprocess 2 captures")).to_be_visible()
    with page.context.browser.new_context() as session:
        other = session.new_page()
        other.goto(login_link(load(project.file)))
        follow(other, "Processors")
        follow(other, "Reprocess")
        press(other, "Show the diff")
        expect(other.locator("main")).to_contain_text("Nothing has changed yet.")
    project.post({"id": 4, "name": "Kyiv"})
    press(page, "Reprocess 2 captures")
    expect(page.locator("main")).to_contain_text("2 captures, 3 records.")
    expect(page.locator("main")).to_contain_text("Done.")
    project.settle()

    project.post({"id": 5, "name": "Busy"})
    assert project.request("POST", "/hooks/hr", b"[6]", signature(b"[6]", "wrong")).status == 401
    page.set_viewport_size({"width": 360, "height": 700})

    def overview_says_it_all():
        follow(page, "Overview")
        text = page.get_by_label("What needs attention").inner_text()
        return all(words in text for words in ("dead letter", "Retry-After", "rejected 1 request"))

    wait_until(overview_says_it_all)
    expect(page.get_by_role("row", name="crm").locator(".badge")).to_have_text("failing")
    for name in ("Run now: people", "Pause: crm"):
        box = page.get_by_role("button", name=name).bounding_box()
        assert box["x"] + box["width"] <= 360, name
    page.get_by_role("listitem").filter(has_text="rejected 1").get_by_role("link").click()
    page.locator("td a").click()
    expect(page.locator("pre")).to_have_text("[6]")
