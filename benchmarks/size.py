"""The room that GitHub's events take in the store, once delivered whole to two destinations.

FOREBAY_BENCH_GITHUB names the folder `payload-examples/api.github.com` of octokit/webhooks.
"""

import os
import sys
import time
import uuid
from contextlib import nullcontext
from pathlib import Path

from benchmarks.harness import database, project, report, scalar
from capture.messages import Capture
from capture.tables import store_captures
from forebay import exact_json
from forebay.clock import Ids
from operations.config import load
from operations.stores import open_store

REPEATS = 8  # no row is compressed against another capture's, so repeats flatter nothing
CONFIG = """
[sources.github]
type = "github"
secret = "correct-horse-battery"

[processors.events]
source = "github"
id = "header('x-github-delivery')"
to = ["app", "archive"]

[destinations.app]
type = "file"
path = "app.jsonl"

[destinations.archive]
"""
SECOND = {
    "two files": 'type = "file"\npath = "archive.jsonl"',
    "a file and a table": (
        'type = "sql"\nurl = "sqlite:///warehouse.db"\ntable = "events"\nkey = "id"\n'
        'map = { id = "header(\'x-github-delivery\')", event = "@" }'
    ),
}
POSTGRES_SIZE = """
SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables WHERE relname ^@ 'forebay_'
"""
SQLITE_SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"


def received(event, body, ids):
    """With headers like GitHub's own, which are stored too."""
    headers = {
        "host": "hooks.example.com",
        "accept": "*/*",
        "content-type": "application/json",
        "content-length": str(len(body)),
        "user-agent": "GitHub-Hookshot/044aadd",
        "x-github-delivery": str(uuid.uuid4()),
        "x-github-event": event,
        "x-github-hook-id": "292430182",
        "x-github-hook-installation-target-id": "79929171",
        "x-github-hook-installation-target-type": "repository",
        "x-hub-signature": f"sha1={os.urandom(20).hex()}",
        "x-hub-signature-256": f"sha256={os.urandom(32).hex()}",
    }
    url, now = "https://hooks.example.com/hooks/github", time.time()
    return Capture("POST", url, headers, body, "127.0.0.1", now, ids.new(now), "github")


def store_bytes(one):
    """All that a project's tables and indexes take, before any vacuum."""
    if one.store_url:
        return int(scalar(one.store_url, POSTGRES_SIZE))
    return int(scalar(f"sqlite:///{one.folder}/.forebay/store.db", SQLITE_SIZE))


def store_size(postgres, samples, second):
    with (
        database(postgres) if postgres else nullcontext() as url,
        project(url, CONFIG + second) as one,
        open_store(load(one.file)) as store,
    ):
        ids = Ids()
        for _ in range(REPEATS):
            store_captures(store, [received(event, body, ids) for event, body in samples])
        one.run("process", "--once")
        delivered = sum(each["delivered"] for each in one.status()["destinations"].values())
        assert delivered == 2 * REPEATS * len(samples), "not everything was delivered"
        return store_bytes(one)


def github_samples():
    """Each event's name and body."""
    folder = os.environ.get("FOREBAY_BENCH_GITHUB")
    if not (files := sorted(Path(folder).glob("*/*.json")) if folder else []):
        print("    GitHub's events: skipped. Set FOREBAY_BENCH_GITHUB.", file=sys.stderr)
    # The samples are indented, and GitHub sends none of that space.
    return [(f.parent.name, exact_json.encode(exact_json.loads(f.read_bytes()))) for f in files]


def run(postgres, rounds):
    if not (samples := github_samples()):
        return
    body = sum(len(body) for _, body in samples) / len(samples)
    for name, server in (("SQLite", None), ("PostgreSQL", postgres)):
        for places, second in SECOND.items():
            size = store_size(server, samples, second) / REPEATS / len(samples)
            measure = f"Bytes stored for a GitHub event to {places}, against its body, {name}"
            report(measure, size, body, most=0.9)
