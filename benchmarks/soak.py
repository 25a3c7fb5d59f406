"""Sends events through real processes while faults strike in a seeded order, and counts the harm.

Half go to two hosts on PostgreSQL, half to one on SQLite, and both stores are encrypted. Run it as
`python -m benchmarks.soak`.
"""

import argparse
import gc
import io
import json
import random
import secrets
import signal
import sys
import tempfile
import time
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import NullPool, create_engine, text

from benchmarks.soak_marks import MARK, Search
from benchmarks.soak_steps import HANDLER, TO_HANDLER, Ledger, is_order
from forebay.pools import parse_url
from tests.faults.disks import CannotMount, filled, small_disk
from tests.faults.load import COLUMNS, Load, Sent, cell_of, event
from tests.faults.site import BUDGET, Site, hang_up, kill, lost, overtaken, terminate_backends
from tests.support.endpoint import Endpoint, Request
from tests.support.servers import Postgres, wait_until

P99 = 1.5
MUST_BE_ZERO = ("lost", "refused", "unanswered", "over 5 s", "out of order", "unbalanced books")
MUST_BE_ZERO += ("wrong rows", "wrong pulled rows", "not verified as right")
MUST_BE_ZERO += ("orders lacking a step", "steps that changed key", "steps sharing a key")
MUST_BE_ZERO += ("kept steps sent again", "readable store files", "readable spool files")
MUST_BE_ZERO += ("SIGHUPs that failed",)
# Without these, some of those would be zero for want of anything to judge.
MUST_HAPPEN = ("steps repeated", "addresses in the store", "addresses in spools")
TO_TABLE = """
[processors.cells]
source = "hr"
schedule = "continuous"
id = "row"
partial = true
to = "warehouse"
map = { id = "row", a = "a", b = "b", c = "c" }

[destinations.warehouse]
type = "sql"
url = "WAREHOUSE"
table = "cells"
key = "id"

[sources.directory]
type = "pull-only"

[apis.directory]
base_url = "DIRECTORY"

[pulls.people]
source = "directory"
api = "directory"
schedule = "every 15s"
url = "people"
next = { token = "[-1].id", query = "after" }
deletes = true
total = false  # the list is whole, though its first person may leave as another joins

[processors.people]
source = "directory"
schedule = "continuous"
id = "id"
to = "people"

[destinations.people]
type = "sql"
url = "WAREHOUSE"
table = "people"
key = "id"
map = { id = "id", name = "name" }  # no mark, since a table may share the store's WAL
"""

Faults = dict[str, Callable[[], object]]


def note(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def marked_event(number: int, padding: int) -> bytes:
    """An order is too short to be compressed, which could hide its mark without any key."""
    order = is_order(number)
    return event(number, 0 if order else padding, name=MARK, order=order)


class Directory:
    """An API that sends no webhooks, and whose people change, join and leave as it is read."""

    def __init__(self, endpoint: Endpoint, chance: random.Random) -> None:
        self.url = endpoint.url
        # Not 1,000: a list that stays at a usual cap has its deletes held for a person.
        self.people = dict.fromkeys(range(1, 1201), "first")
        self.changing = True
        self._chance = chance
        endpoint.respond = self._page

    def _page(self, request: Request) -> tuple[int, dict[str, str], object]:
        after = int(request.path.partition("=")[2] or 0)
        # Not near its end, or there would always be one more to read.
        if self.changing and sum(id > after for id in self.people) > 200:
            renamed, gone = self._chance.sample(sorted(self.people), 2)
            self.people[renamed] = self.people[max(self.people) + 1] = f"{time.time()}"
            del self.people[gone]
        ids = sorted(id for id in self.people if id > after)[:100]
        return 200, {}, [{"id": id, "name": self.people[id], "note": MARK} for id in ids]


def select(url: str, statement: str) -> list[Any]:
    with create_engine(parse_url(url, "soak"), poolclass=NullPool).connect() as connection:
        return list(connection.execute(text(statement)))


def read_table(url: str) -> dict[int, dict[str, int]]:
    rows = select(url, f"SELECT id, {', '.join(COLUMNS)} FROM cells")
    return {
        int(id): {
            name: int(cell) for name, cell in zip(COLUMNS, cells, strict=True) if cell is not None
        }
        for id, *cells in rows
    }


def wrong_rows(load: Load, table: dict[int, dict[str, int]]) -> set[int]:
    """By the sender's own notes. An event that was not acknowledged may or may not be there.

    A cell must hold an event for it, and none that had its answer before an acknowledged one left.
    """
    events = defaultdict(list)
    for one in load.sent:
        events[cell_of(one.number)].append(one)
    wrong = {row for row, cells in table.items() for name in cells if (row, name) not in events}
    for (row, name), some in events.items():
        last = max((one.at for one in some if one.status == 200), default=None)
        allowed = {one.number for one in some if last is None or one.at + one.seconds >= last}
        if table.get(row, {}).get(name) not in (allowed if last else {*allowed, None}):
            wrong.add(row)
    return wrong


def during(outages: list[tuple[float, float]], one: Sent) -> bool:
    """The outages are in order, and none overlaps another."""
    following = bisect(outages, one.at, key=lambda outage: outage[1])
    return following < len(outages) and outages[following][0] < one.at + one.seconds


class Soak:
    def __init__(
        self,
        site: Site,
        hosts: int,
        warehouse: str,
        chance: random.Random,
        store_files: Callable[[], Iterable[Path]],
    ) -> None:
        self.site = site
        self._store_files = store_files
        self._spools = Search()
        self._restarts: list[bool] = []  # for each SIGHUP, whether it did what it should
        self._warehouse = warehouse
        self._chance = chance
        self._outages: list[tuple[float, float]] = []  # while a receiver was dead
        self._running = {}
        self._directory = Directory(site.enter_context(Endpoint()), random.Random(chance.random()))
        tables = TO_TABLE.replace("WAREHOUSE", warehouse).replace("DIRECTORY", self._directory.url)
        self._ledger = Ledger(site.enter_context(Endpoint()))
        tables += TO_HANDLER.replace("LEDGER", self._ledger.url)
        for _ in range(hosts):
            host = site.host(more=tables)
            host.environment.pop(
                "PYTHONDONTWRITEBYTECODE", None
            )  # an installed Forebay is compiled
            (host.folder / "pool_config.toml").write_text("[capture]\nmax_active = 1\n")
            (host.folder / "orders.py").write_text(HANDLER)
            self._running[host] = {name: host.start(name) for name in ("receive", "process")}
        self.faults: Faults = {
            "receiver killed": partial(self.restart, "receive"),
            "processor killed": partial(self.restart, "process"),
            "both killed": partial(self.restart, "receive", "process"),
            "receiver restarted by SIGHUP": self.restart_in_place,
            "processor restarted by SIGHUP": self.stop_and_start,
        }

    def hold(self, fault: Callable[[], AbstractContextManager[Any]]) -> None:
        with fault():
            self.pause(2, 9)
            self.search_spools()

    def search_spools(self) -> None:
        """Before an outage ends, since a spool that has drained gives its pages back."""
        for host in self.site.hosts:
            self._spools.read(host.folder.glob(".forebay/spool.db*"))

    def pause(self, shortest: float, longest: float) -> None:
        time.sleep(self._chance.uniform(shortest, longest))

    def restart(self, *commands: str) -> None:
        host = self._chance.choice(self.site.hosts)
        died = time.monotonic()
        kill(*(self._running[host][command] for command in commands))
        self._running[host] |= {command: host.start(command) for command in commands}
        if "receive" in commands:
            self._outages.append((died, time.monotonic()))

    def restart_in_place(self) -> None:
        """Notes no outage, so a request that fails meanwhile counts as unanswered."""
        host = self._chance.choice(self.site.hosts)
        receiver = self._running[host]["receive"]
        # Its id stays. But this file changes only at an exec, and then names the new stand-in.
        environment = Path(f"/proc/{receiver.pid}/environ")
        before = environment.read_bytes()
        self._restarts.append(hang_up(host, receiver) and environment.read_bytes() != before)

    def stop_and_start(self) -> None:
        """SIGHUP stops `forebay process`, and the soak stands for its service manager."""
        host = self._chance.choice(self.site.hosts)
        processor = self._running[host]["process"]
        processor.send_signal(signal.SIGHUP)
        self._restarts.append(processor.wait(120) == 0)
        self._running[host]["process"] = host.start("process")

    def wrong_pulled_rows(self) -> int:
        """Once the API has stood still for as long as two scheduled reads may take."""

        def differing() -> int:
            rows = select(self._warehouse, "SELECT id, name FROM people")
            return len({(int(id), name) for id, name in rows} ^ self._directory.people.items())

        with suppress(AssertionError):
            wait_until(lambda: not differing() or time.sleep(1), 90)
        return differing()

    def run(self, events: int, rate: float) -> dict[str, float]:
        """Deals the faults like cards, so that each strikes before any does again."""
        struck: Counter[str] = Counter()
        deck: list[str] = []
        with self.site.load(rate=rate, padding=1000, event=marked_event) as load:
            self.site.flowing(load)
            while (done := load.count(200)) < events or len(struck) < len(self.faults):
                deck = deck or self._chance.sample(sorted(self.faults), len(self.faults))
                struck[fault := deck.pop()] += 1
                note(f"{done:>9,} acknowledged: {fault}")
                self.faults[fault]()
                self.pause(3, 8)
        ended = time.monotonic()
        self._directory.changing = False
        patience = 900 + len(load.sent) / 100  # seconds, for work that grows with the events
        self.site.settle(patience, every=3)  # or asking would take a core from the processors
        caught_up = time.monotonic() - ended
        wrong_pulled = self.wrong_pulled_rows()

        arrivals = self.site.arrivals()
        failed = [one for one in load.sent if one.status is None]
        while_dead = sum(during(self._outages, one) for one in failed)
        times = sorted(one.seconds for one in load.sent if one.status)
        audit = json.loads(self.site.hosts[0].call("audit", "--json", timeout=patience).stdout)
        verified, pulled = (
            json.loads(self.site.hosts[0].call("verify", name, "--json", timeout=patience).stdout)
            for name in ("warehouse", "people")
        )
        table = read_table(self._warehouse)
        store = Search()
        store.read(self._store_files())
        self.search_spools()
        for file in sorted(store.readable | self._spools.readable):
            note(f"Marked text is readable in {file}")
        return {
            "faults": struck.total(),
            "restarts by SIGHUP": self._restarts.count(True),
            "SIGHUPs that failed": self._restarts.count(False),
            "acknowledged": load.count(200),
            "lost": len(lost(load, arrivals)),
            "refused": len(times) - load.count(200),
            "unanswered": len(failed) - while_dead,
            "over 5 s": sum(one.seconds > BUDGET for one in load.sent),
            "out of order": len(overtaken(load, arrivals)),
            "unbalanced books": len(audit["faults"]),
            "rows in the table": len(table),
            "wrong rows": len(wrong_rows(load, table)),
            "wrong pulled rows": wrong_pulled,
            "not verified as right": max(verified["wrong"], len(table) - verified["right"])
            + pulled["wrong"],
            **self._ledger.figures(one.number for one in load.acknowledged),
            "readable store files": len(store.readable),
            "readable spool files": len(self._spools.readable),
            "addresses in the store": store.addresses,
            "addresses in spools": self._spools.addresses,
            "sent to a dead receiver": while_dead,
            "delivered again": sum(len(keys) > 1 for keys in arrivals.values()),
            "reply p50, ms": times[len(times) // 2] * 1000,
            "reply p99, ms": times[len(times) * 99 // 100] * 1000,
            "slowest reply, ms": times[-1] * 1000,
            "caught up after, s": caught_up,
        }


def on_postgres(stack: ExitStack, folder: Path, chance: random.Random) -> Soak:
    server = stack.enter_context(Postgres())
    site = stack.enter_context(Site(folder, server.new_database(), secrets.token_urlsafe()))

    def files() -> Iterable[Path]:
        server.sql("CHECKPOINT")
        return (
            file for part in ("base", "pg_wal") for file in server.folder.glob(f"data/{part}/**/*")
        )

    soak = Soak(site, 2, server.new_database(), chance, files)

    def crash() -> None:
        server.crash()
        soak.pause(1, 6)
        soak.search_spools()
        server.start()

    soak.faults |= {
        "PostgreSQL frozen": partial(soak.hold, server.frozen),
        "PostgreSQL crashed and restarted": crash,
        "backends terminated": partial(terminate_backends, server),
        "pool exhausted": partial(soak.hold, soak.site.locked),
    }
    return soak


def on_sqlite(stack: ExitStack, folder: Path, chance: random.Random, *, events: int) -> Soak:
    """The store has a disk of its own, so that the spool has room while that one is full."""
    disk = folder / "disk"
    faults: Faults = {}
    try:
        stack.enter_context(small_disk(disk, 512 + events // 100))
        faults["disk full"] = lambda: soak.hold(partial(filled, disk))
    except CannotMount as error:
        note(f"The full disk is left out, since {error}")
    site = stack.enter_context(Site(folder, f"sqlite:///{disk}/store.db", secrets.token_urlsafe()))
    soak = Soak(site, 1, f"sqlite:///{folder}/warehouse.db", chance, disk.iterdir)
    soak.faults |= faults | {"SQLite locked": partial(soak.hold, soak.site.locked)}
    return soak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000, help="the least to acknowledge")
    parser.add_argument("--rate", type=float, default=400, help="events a second")
    parser.add_argument("--seed", type=int, default=1, help="decides the faults' order and length")
    options = parser.parse_args()
    gc.disable()  # its pauses here would count as the receiver's

    events = -(-options.events // 2)
    results, misses = {}, []
    stores = {"PostgreSQL": on_postgres, "SQLite": partial(on_sqlite, events=events)}
    for name, prepare in stores.items():
        gc.collect()
        logs = io.StringIO()  # each project prints its log as it closes
        try:
            with redirect_stdout(logs), ExitStack() as stack:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory("-soak")))
                soak = prepare(stack, folder, random.Random(f"{options.seed} {name}"))
                figures = results[name] = soak.run(events, options.rate)
        except Exception:
            note(logs.getvalue())
            raise
        missed = [figure for figure in MUST_BE_ZERO if figures[figure]]
        missed += [f"no {figure}" for figure in MUST_HAPPEN if not figures[figure]]
        missed += ["p99"] * (figures["reply p99, ms"] >= P99 * 1000)
        if missed:
            note(logs.getvalue())
            misses.append(f"Missed on {name}: {', '.join(missed)}.")

    print(f"Seed {options.seed}, {options.rate:g} events a second\n")
    print(" " * 24 + "".join(f"{name:>12}" for name in results))
    for figure in figures:
        print(f"{figure:24}" + "".join(f"{one[figure]:>12,.0f}" for one in results.values()))
    print("", *(misses or ["Every target was met."]), sep="\n")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
