"""Tokens, sessions and the action log."""

import json
import re
import time
from copy import copy

import pytest
from playwright.sync_api import expect

from operations.action_log import acting, recorded
from operations.config.loading import parse
from operations.config.settings import RetentionSettings
from operations.console.team.access import link_for_output, token_of
from operations.maintenance.retention import prune
from operations.roles import Role
from operations.services.listings import Window, list_actions
from operations.services.team import tokens
from tests.console.conftest import serving
from tests.support.in_process import InProcess
from tests.support.proxy import nginx
from tests.support.servers import free_port

TABLES = """
[processors.people]
source = "hr"
id = "id"
to = ["crm"]
[destinations.crm]
type = "http"
url = "URL/people"
"""


@pytest.fixture
def visitor(with_rig, endpoint, clock):
    clock.now = time.time() - 60
    return with_rig(TABLES.replace("URL", endpoint.url))


def logged(store):
    columns = ("actor", "via", "action", "subject", "detail", "outcome")
    return [tuple(map(row.get, columns)) for row in list_actions(store, Window())]


def signed_out(visitor):
    return visitor.get("/captures").path.startswith("/login")


def test_signing_out_ends_that_session_alone_and_for_good(open_console, tmp_path):
    first = open_console()
    second = copy(first)
    second.sign_in(token_of(first.console.watcher.config))
    assert first.post("/logout", csrf="").status == 403 and not signed_out(first)
    first.post("/logout")
    assert signed_out(first) and not signed_out(second)
    with serving(first.file, f"sqlite:///{tmp_path}/.forebay/store.db") as restarted:
        first.port = second.port = restarted.port
        assert signed_out(first) and not signed_out(second)


@pytest.mark.parametrize("terminal", [True, False])
def test_only_a_terminal_is_shown_the_login_token(tmp_path, monkeypatch, terminal):
    config = parse("", tmp_path / "forebay.toml")
    monkeypatch.setattr("sys.stdout.isatty", lambda: terminal)
    assert (token_of(config) in link_for_output(config)) == terminal


def test_a_removed_token_ends_at_once_even_if_its_name_is_given_again(visitor, rig):
    visitor.sign_in(token := tokens.add(rig.store, "ana", Role.viewer))
    assert visitor.call("GET", "/status").status == 200 and not signed_out(visitor)
    kept = [file.read_text() + file.name for file in rig.folder.glob(".forebay/sessions/*")]
    kept = str([kept, rig.sql("SELECT * FROM forebay_tokens")])
    assert token[8:] not in kept and visitor.cookie.partition("=")[2] not in kept

    tokens.remove(rig.store, "ana")
    tokens.add(rig.store, "ana", Role.admin)
    assert visitor.call("GET", "/status").status == 401 and signed_out(visitor)
    assert visitor.get("/login", token=token).status == 401


def test_the_commands_manage_tokens_and_are_recorded(tmp_path):
    project = InProcess(tmp_path)
    project.run("init")
    project.environment["SUDO_USER"] = "bo"
    token = project.run("tokens", "add", "ci", "--role", "viewer")
    assert re.fullmatch(r"forebay_[0-9a-f]{64}\n", token)
    for name in ("ci", "console.token", "no spaces"):
        refused = project.call("tokens", "add", name, "--role", "admin")
        assert refused.returncode and not refused.stdout
    assert re.search(r"ci +viewer", project.run("tokens", "list"))
    assert token.strip().encode() not in project.call("tokens", "remove", token.strip()).stderr
    project.run("tokens", "remove", "ci")
    assert "no named tokens" in project.run("tokens", "list")

    rows = [json.loads(line) for line in project.run("actions", "--format", "jsonl").splitlines()]
    assert [row["outcome"] for row in rows] == ["done", "failed", "failed", "done"]
    assert all(row["actor"].startswith("bo@") and row["via"] == "command line" for row in rows)
    assert "tokens remove" in project.run("actions")


def test_actions_are_recorded_with_no_secret_or_erased_id(visitor, rig, endpoint):
    rig.run({"id": "ada@example.edu"}, {"without": "an id"})
    (letter,) = visitor.call("GET", "/dead").json["items"]
    visitor.sign_in(tokens.add(rig.store, "ana", Role.admin))
    visitor.post("/dead/discard", id=letter["id"])
    form = {"revision": visitor.get("/destinations/crm").field("revision"), "method": "POST"}
    visitor.post(
        "/destinations/crm", **form, secret="a-new-secret", active="on", processor="people"
    )
    erase = {"ids": ["ada@example.edu"], "processor": "people"}
    visitor.call("POST", "/forget", erase | {"dry_run": True})
    assert visitor.call("POST", "/forget", erase).json["delivered"] == {"crm": 1}

    assert logged(rig.store) == [
        ("ana", "console", "dead discard", "people", "1 dead letter", "done"),
        ("ana", "console", "edit config", "destinations.crm.secret", "", "done"),
        ("ana", "API", "forget", "people", "1 record", "done"),
    ]
    assert "ana API forget people · 1 record done" in visitor.get("/actions").text
    assert "forget" not in visitor.get("/actions", actor="bo").text


def test_an_entry_comes_before_its_action_and_goes_with_age(rig, clock):
    with acting("ana", "API", lambda: rig.store), pytest.raises(KeyError), recorded("run", "x"):
        assert logged(rig.store)[0][-1] == "started"
        raise KeyError
    for days, left in ((364, ["failed"]), (2, [])):
        clock.now += days * 86400
        prune(rig.store, RetentionSettings())
        assert [entry[-1] for entry in logged(rig.store)] == left


def test_a_browser_signs_in_acts_and_signs_out_behind_tls(visitor, rig, browser, tmp_path):
    port = free_port()
    site = f"""server {{
        listen 127.0.0.1:{port} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
        location / {{
            proxy_pass http://127.0.0.1:{visitor.port};
            proxy_set_header Host $host;
            proxy_set_header X-Forwarded-Proto $scheme;
        }}
    }}"""
    origin = f"https://127.0.0.1:{port}"
    # The proxy's certificate is the test's own, signed by no one.
    with nginx(tmp_path, site, port), browser.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        page.goto(f"{origin}/destinations")
        page.get_by_label("Token").fill(tokens.add(rig.store, "ana", Role.operator))
        page.get_by_role("button", name="Sign in").click()
        expect(page).to_have_url(f"{origin}/destinations")
        (cookie,) = context.cookies()
        assert cookie["secure"] and cookie["httpOnly"]

        expect(page.get_by_role("link", name="Edit: crm")).to_have_count(0)
        page.get_by_role("button", name="Pause: crm").click()
        expect(page.get_by_role("button", name="Resume: crm")).to_be_visible()
        page.get_by_role("link", name="Action log").click()
        expect(page.get_by_role("row").last).to_contain_text(re.compile(r"ana\s+console\s+pause"))

        page.get_by_role("button", name="Sign out").click()
        expect(page).to_have_url(f"{origin}/login")
        context.add_cookies([cookie])
        page.goto(f"{origin}/captures")
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
