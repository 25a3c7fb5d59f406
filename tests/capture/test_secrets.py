"""No configured secret is left anywhere by real processes, whatever requests carry it."""

import json
from base64 import b64encode
from urllib.parse import quote

import psycopg

from tests.support.locks import locked
from tests.support.project import signature
from tests.support.servers import wait_until

# Each has the mark, which survives quoting and escaping.
MARK = "Zq7Zq7"
SECRETS = {
    name: f'{MARK}-{name.lower()}/"+é'
    for name in ("SIGNING", "PASSWORD", "KEY", "BEARER", "OUTGOING", "STORE")
}
TABLES = """
[log]
level = "debug"
[sources]
hr = { type = "hmac", secret = { env = "SIGNING" } }
basic = { type = "basic", username = "u", secret = { env = "PASSWORD" } }
key = { type = "api-key", header = "X-Key", query = "key", secret = { env = "KEY" } }
bearer = { type = "bearer", secret = { env = "BEARER" } }
open = { type = "open" }
[processors.relay]
source = "key"
schedule = "continuous"
raw = true
to = "crm"
[destinations.crm]
type = "http"
url = { env = "CRM_URL" }
secret = { env = "OUTGOING" }
retry = []
"""
BASIC = b64encode(f"u:{SECRETS['PASSWORD']}".encode()).decode()


def send_everything_everywhere(project):
    """Each source gets each sender's request, so most are misdirected."""
    wire = {name: secret.encode() for name, secret in SECRETS.items()}
    careless = {"X-Debug": wire["SIGNING"]}
    senders = [
        ("", signature(b"{}", SECRETS["SIGNING"]) | careless),
        (f"?secret={quote(wire['SIGNING'])}", signature(b"{}", "another") | careless),
        ("", {"Authorization": f"Basic {BASIC}"}),
        ("", {"X-Key": wire["KEY"]}),
        (f"?key={quote(wire['KEY'])}", {}),
        ("", {"Authorization": b"Bearer " + wire["BEARER"]}),
    ]
    responses = [
        project.request("POST", f"/hooks/{source}{query}", b"{}", headers)
        for source in ("hr", "basic", "key", "bearer", "open")
        for query, headers in senders
    ]
    assert sum(response.status == 200 for response in responses) == 11
    return b"".join(response.content for response in responses)


def dump(url):
    with psycopg.connect(url) as connection:
        connection.execute("SET bytea_output = escape")
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        rows = [connection.execute(f"SELECT t::text FROM {t} t").fetchall() for (t,) in tables]
    return str(rows).encode()


def test_no_secret_is_in_the_store_the_spool_the_log_or_any_output(project, endpoint):
    url = project.store_url
    password = quote(SECRETS["STORE"], safe="")
    project.store_url = None
    project.environment |= SECRETS | {
        "STORE_URL": url.replace("postgres@", f"postgres:{password}@"),
        "CRM_URL": f"{endpoint.url}/in?token={MARK}-in-a-url",
    }
    project.configure('[store]\nurl = { env = "STORE_URL" }\n' + TABLES)
    endpoint.respond = lambda request: (400, {}, f"Nothing at {endpoint.url}{request.path}")
    folder = project.folder / ".forebay"

    project.start()
    wait_until(lambda: json.loads(project.request("GET", "/readyz").content)["store"] == "ok")
    places = {"responses": send_everything_everywhere(project)}
    with locked(url):
        send_everything_everywhere(project)
        places["spool"] = b"".join(file.read_bytes() for file in folder.glob("spool.db*"))
    wait_until(lambda: project.status()["dead"] == 4)
    wait_until(lambda: len(project.rows("rejected")) == 38)

    letter = project.rows("dead")[0]["id"]
    for command in (
        "captures --format csv",
        "rejected --format jsonl",
        "dead --format jsonl",
        "status --json",
        f"show {letter}",
        "check",
    ):
        done = project.call(*command.split())
        assert done.stdout
        places[command] = done.stdout + done.stderr
    places["log"] = project.log().encode()
    places["relayed"] = str([request.headers for request in endpoint.requests]).encode()
    files = [file.read_bytes() for file in folder.glob("store.db*")]
    places["store"] = b"".join(files) if files else dump(url)

    assert b"x-debug" in places["store"] and b"x-debug" in places["spool"]
    for name, content in places.items():
        assert MARK.encode() not in content and BASIC.encode() not in content, name
