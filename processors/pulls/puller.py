"""Runs one pull under a lease. Each page commits with the cursor after it."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from typing import Any

from sqlalchemy import func, select, update

from capture.messages import Capture, Page
from capture.pages import make_page, store_page
from capture.tables import pages
from forebay import exact_json
from forebay.clock import Ids, first_id_at, instant, time_of
from forebay.database import Store, Transaction
from forebay.errors import DataError, ForebayError, StoreError
from forebay.secrets import scrub
from processors.http.apis import AccessError, GoneError
from processors.http.client import HttpResponse
from processors.jobs.bulk.pages import discard_earlier_items
from processors.jobs.leases import LEASE_SECONDS, LeaseLostError, renewing
from processors.jobs.schedules import Schedule
from processors.pipeline.paging import Cursor, Pager, Reading
from processors.plan import Plan
from processors.pulls.deletes import compare, has_finished, settle_deletes
from processors.pulls.redelivery import Redelivery
from processors.results import TransientError
from processors.state.sightings import note_full_read
from processors.tables import pulls

log = logging.getLogger(__name__)

Request = Callable[[str, str, bytes | None], HttpResponse]  # by method, URL and body

_LONGEST_BACKOFF = 300
_LONGEST_ERROR = 1000
_ANY_NUMBER = 2**62


class Puller:
    def __init__(
        self, store: Store, plan: Plan, name: str, request: Request, stopping: threading.Event
    ) -> None:
        self.name = name
        self.settings = settings = plan.pull(name)
        self.schedule = Schedule(name, settings)
        self._processors = plan.processors_of(settings.source)
        self._pager = Pager(name, settings, plan.apis[settings.api])
        self._page = Page(settings.kind, name)
        self._store = store
        self._request = request
        self._stopping = stopping
        self._token = os.urandom(8).hex()
        self._ids = Ids()
        self._failures = 0
        self._now = 0.0  # the store's time, as last read

    def is_due(self) -> bool:
        """Whether its schedule, a request or an unfinished run calls for it, and no host has it."""
        with self._store.read(within=5) as transaction:
            row = transaction.run(select(pulls).filter_by(name=self.name)).first()
        if not row or not self._follows_schedule(row, transaction.now):
            with self._store.write(within=5) as transaction:
                row = self._lock(transaction)
        due_at = row.lease_until if row.lease else row.hold_until or row.next_run_at
        return due_at is not None and due_at <= transaction.now

    def run(
        self,
        progress: Callable[[int], None] = lambda items: None,
        *,
        full: bool = False,
        confirm_deletes: bool = False,
        patience: float = 0,
    ) -> bool:
        """Goes on with the unfinished run, or starts one. False if another host has it.

        It waits out an outage of up to `patience` seconds. Raises ForebayError if it fails.
        """
        with self._store.write() as transaction:
            row = self._lock(transaction)
            if row.lease not in (None, self._token) and row.lease_until >= transaction.now:
                return False
            began = transaction.now
            lease = {"lease": self._token, "lease_until": began + LEASE_SECONDS}
            # The console confirms in the row, for whichever host runs it next.
            confirmed = min(row.confirmed_deletes, row.held_deletes)
            if confirm_deletes:
                confirmed = row.held_deletes or _ANY_NUMBER
            elif row.cursor and exact_json.loads(row.cursor)["second_pass"]:
                confirmed = row.confirmed_deletes  # it is still the run that was confirmed
            transaction.update(pulls, [{"name": self.name, **lease}])
        ending: dict[str, Any] = {"hold_until": None, "next_run_at": self.schedule.after(began)}
        try:
            with renewing(self.name, self._renew):
                if not self._read_all(row, progress, full, confirmed, patience):
                    ending["hold_until"] = self._now
        except LeaseLostError:
            return False
        except ForebayError as error:
            ending["error"] = scrub(str(error))[:_LONGEST_ERROR]
            if isinstance(error, TransientError | StoreError):
                ending["hold_until"] = self._now + self._wait_after(error)
                self._failures += 1
            raise
        except Exception as error:
            ending["error"] = f"Unexpected {type(error).__name__}. The log says more."
            raise
        finally:
            with suppress(LeaseLostError):
                self._renew(lease=None, **ending)
        return True

    def settle_deletes(self) -> int:
        """Returns how many it has queued for the processors."""
        due = select(pulls).filter_by(name=self.name, deletes_due=True)
        with self._store.read(within=5) as transaction:
            if not (self.settings.deletes and transaction.run(due).first()):
                return 0
        with self._store.write() as transaction:
            if not (row := transaction.run(due.with_for_update()).first()):
                return 0
            found = {
                name: compare(transaction, row, name)
                for name in self._processors
                if has_finished(transaction, row, name)
            }
            if self._may_have_skipped(row) and any(one.missing for one in found.values()):
                self._read_again(transaction)
                return 0
            return settle_deletes(transaction, row, self._processors, found)

    def first_page(self, *, full: bool) -> Capture:
        """As a new run would store it."""
        with self._store.read() as transaction:
            row = transaction.run(select(pulls).filter_by(name=self.name)).first()
        since = None if full or not row else self._since(row, transaction.now)
        items = self._read(self._pager.first(since)).items
        return make_page(self.settings.source, self._page, items, transaction.now, Ids())

    def _read_all(
        self, row: Any, progress: Callable[[int], None], full: bool, confirmed: int, patience: float
    ) -> bool:
        """False if it was stopped."""
        self._renew()
        # A new run calls off the last one's deletes, so it must find them again.
        full = full or (self.settings.deletes and bool(confirmed or row.deletes_due))
        cursor: Cursor | None = Cursor(**exact_json.loads(row.cursor)) if row.cursor else None
        if not cursor or cursor.query != self._pager.query or (full and not cursor.full):
            cursor = self._start(None if full else self._since(row, self._now))
        # A token or link from an earlier attempt may have expired, and APIs say so in many ways.
        stale = cursor if cursor.number > 1 else None
        restarted, waited = False, 0.0
        redelivery = Redelivery(lambda url: self._request("POST", url, None))
        while cursor and not self._stopping.is_set():
            read_at = self._now  # taken first, since renewing the lease moves it on
            try:
                reading = self._read(cursor)
                count = len(reading.items) + redelivery.ask_for(reading.deliveries)
            except TransientError as error:
                wait = self._wait_after(error)
                if (waited := waited + wait) > patience:
                    raise
                log.warning("The pull %s waits for %.0f s. %s", self.name, wait, error)
                self._stopping.wait(wait)
                self._failures += 1
                self._renew()
            except DataError as error:
                gone = isinstance(error, GoneError) and (cursor.number > 1 or not cursor.full)
                if restarted or isinstance(error, AccessError) or not (gone or cursor is stale):
                    raise
                log.warning("The pull %s starts again. %s", self.name, error)
                cursor, restarted = self._start_again(row, cursor, gone=gone), True
            else:
                self._commit(cursor, reading, count, read_at, confirmed)
                progress(count)
                cursor, self._failures, waited = reading.next, 0, 0
        if keys := self.settings.redeliver:
            redelivery.finish(row.last_run_at, self._now - (keys.memory or self._now))
        return cursor is None

    def _may_have_skipped(self, row: Any) -> bool:
        """Pages that are counted off shift when a thing is removed, which hides another."""
        style = self.settings.next
        counted = bool(style and (style.offset or style.page))
        return counted and not exact_json.loads(row.checkpoint).get("second_pass")

    def _read_again(self, transaction: Transaction) -> None:
        """As part of the same run, so that only what both passes miss is missing."""
        cursor = _stored(replace(self._pager.first(None), second_pass=True))
        unfinished = {"cursor": cursor, "finished_at": None, "deletes_due": False}
        transaction.update(
            pulls, [{"name": self.name, "hold_until": transaction.now, **unfinished}]
        )

    def _since(self, row: Any, now: float) -> float | str | None:
        """Where to go on from, or None to read everything."""
        keys, mark = self.settings.since, exact_json.loads(row.checkpoint or "{}")
        if not keys or mark.get("query") != self._pager.query:
            return None
        if keys.memory and now - row.last_run_at > keys.memory:
            self._refuse_hole(row)
            return None
        since: float | str | None = mark["url"] if keys.url else row.last_run_at
        return since

    def _refuse_hole(self, row: Any) -> None:
        """A full read brings state up to date, but cannot bring back events that have expired."""
        if self.settings.kind == "events":
            raise DataError(
                f"The API no longer has all the events since {instant(row.last_run_at)}. Run "
                f"`forebay pull {self.name} --full` for those that it has, and pull the things "
                "themselves for the rest."
            )

    def _start_again(self, row: Any, cursor: Cursor, *, gone: bool) -> Cursor:
        if cursor.full:
            return self._start(None)
        if gone:
            self._refuse_hole(row)
        return self._start(None if gone else self._since(row, self._now))

    def _start(self, since: float | str | None) -> Cursor:
        cursor = self._pager.first(since)
        last_page = select(func.max(pages.c.capture_id)).filter_by(pull=self.name)
        with self._leased() as transaction:
            # A run's pages are those from its start on, even if the clock has been set back.
            last = transaction.run(last_page).scalar()
            self._now = max(transaction.now, time_of(last) + 0.001 if last else 0)
            run = {"started_at": self._now, "finished_at": None, "cursor": _stored(cursor)}
            counts = {"pages": 0, "items": 0, "deleted": 0, "deletes_due": False}
            transaction.update(pulls, [{"name": self.name, **run, **counts}])
        return cursor

    def _read(self, cursor: Cursor) -> Reading:
        body = None if cursor.body is None else exact_json.encode(cursor.body)
        reply = self._request(self.settings.method, cursor.url, body)
        try:
            return self._pager.read(cursor, reply)
        except DataError as error:
            raise DataError(f"pulls.{self.name}, page {cursor.number:,}: {error}") from None

    def _commit(
        self, cursor: Cursor, reading: Reading, count: int, read_at: float, confirmed: int
    ) -> None:
        items = reading.items
        changes: dict[str, Any] = {
            "cursor": reading.next and _stored(reading.next),
            "pages": pulls.c.pages + int(bool(items)),
            "items": pulls.c["items"] + count,
            "error": None,
        }
        if not reading.next:
            mark = {
                "query": cursor.query,
                "url": reading.since_url,
                "second_pass": cursor.second_pass,
            }
            changes |= {
                "last_run_at": pulls.c.started_at,
                "checkpoint": exact_json.dumps(mark),
                "full_read_at": pulls.c.started_at if cursor.full else pulls.c.full_read_at,
                "deletes_due": self.settings.deletes and cursor.full,
                "held_deletes": pulls.c.held_deletes if self.settings.deletes else 0,
                "confirmed_deletes": confirmed,
            }
        with self._leased(**changes) as transaction:
            if items:
                store_page(transaction, self.settings.source, self._page, items, read_at, self._ids)
            if not reading.next:
                transaction.update(pulls, [{"name": self.name, "finished_at": transaction.now}])
                if cursor.full:
                    began = transaction.run(select(pulls.c.started_at).filter_by(name=self.name))
                    discard_earlier_items(transaction, self.name, first_id_at(began.scalar_one()))
                    note_full_read(transaction, self.name)

    def _wait_after(self, error: ForebayError) -> float:
        asked = max(error.retry.hold, error.retry.free or 0) if type(error) is TransientError else 0
        return max(asked, float(min(2**self._failures, _LONGEST_BACKOFF)))

    def _follows_schedule(self, row: Any, now: float) -> bool:
        """False for another schedule's row, or one planned before the clock was set back."""
        latest = self.schedule.after(now) or now
        return bool(row.schedule_text == self.schedule.text and (row.next_run_at or 0) <= latest)

    def _lock(self, transaction: Transaction) -> Any:
        transaction.upsert(pulls, [{"name": self.name}])
        own = select(pulls).filter_by(name=self.name).with_for_update()
        if not self._follows_schedule(row := transaction.run(own).one(), transaction.now):
            first = self.schedule.first(transaction.now)
            if row.schedule_text is None and row.next_run_at is not None:  # by `request_pull`
                first = row.next_run_at
            planned = {"name": self.name, "schedule_text": self.schedule.text, "next_run_at": first}
            transaction.update(pulls, [planned])
        return transaction.run(own).one()

    def _renew(self, **changes: Any) -> None:
        with self._leased(**changes):
            pass

    @contextmanager
    def _leased(self, **changes: Any) -> Iterator[Transaction]:
        mine = update(pulls).filter_by(name=self.name, lease=self._token)
        with self._store.write() as transaction:
            changing = mine.values(lease_until=transaction.now + LEASE_SECONDS, **changes)
            if (started := transaction.run(changing.returning(pulls.c.started_at)).first()) is None:
                raise LeaseLostError
            self._now = max(transaction.now, started[0] or 0)
            yield transaction


def request_pull(store: Store, name: str) -> None:
    """Makes a run due now, whatever the schedule, for whichever host takes it."""
    with store.write() as transaction:
        due = {"name": name, "next_run_at": transaction.now, "hold_until": None}
        transaction.upsert(pulls, [due])


def _stored(cursor: Cursor) -> str:
    return exact_json.dumps(asdict(cursor))
