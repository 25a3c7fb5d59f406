"""Runs one pull under a lease. Each page commits with the cursor after it."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from decimal import Decimal
from typing import Any

import msgspec
from sqlalchemy import bindparam, delete, func, select, update

from capture.messages import Capture, Page
from capture.pages import insert_page, make_page
from capture.tables import pages
from forebay import exact_json
from forebay.clock import Ids, first_id_at, instant, time_of
from forebay.database import Store, Transaction
from forebay.errors import DataError, ForebayError, StoreError
from forebay.private import shortened
from forebay.secrets import scrub
from processors.http.apis import AccessError, GoneError, RefusedError
from processors.http.client import HttpResponse
from processors.jobs.bulk.pages import discard_earlier_items
from processors.jobs.leases import LEASE_SECONDS, LeaseLostError, renewing, unless_requested
from processors.jobs.schedules import Schedule
from processors.pipeline.paging import Cursor, Pager, Reading
from processors.plan import Plan
from processors.pulls import passes
from processors.pulls.checkpoints import Checkpoint
from processors.pulls.comparing import Comparer
from processors.pulls.deletes import Deletes, change_state
from processors.pulls.event_fields import EventFields, Seen
from processors.pulls.redelivery import Redelivery
from processors.results import TransientError
from processors.state.sightings import note_full_read
from processors.tables import Missing, missing, pulls

log = logging.getLogger(__name__)

Request = Callable[[str, str, bytes | None], HttpResponse]  # by method, URL and body

_LONGEST_BACKOFF = 300
_LONGEST_ERROR = 1000
_LONGEST_GAP = 600  # seconds, from when a later pass was to go on
_RENEW = update(pulls).where(pulls.c.name == bindparam("pull"), pulls.c.lease == bindparam("token"))
_RENEW = _RENEW.returning(*pulls.c["started_at", "pages", "items"])
_CURSORS = msgspec.json.Decoder(Cursor, float_hook=Decimal)


class Puller:
    def __init__(
        self, store: Store, plan: Plan, name: str, request: Request, stopping: threading.Event
    ) -> None:
        self.name = name
        self.settings = settings = plan.pull(name)
        self.schedule = Schedule(name, settings)
        self._processors = plan.processors_of(settings.source)
        self._plan = plan
        api = plan.apis[settings.api]
        self._pager = Pager(name, settings, api, self._processors.values())
        self._page = Page(settings.kind, name, ordered=bool(settings.order))
        address = [api.base_url.reveal(), settings.url, settings.method, settings.body]
        self._list = exact_json.digest(address)
        paging = [self._list, settings.items, settings.next and settings.next.model_dump()]
        self._reading = self._pager.query + exact_json.digest([*paging, settings.event])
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
        overwrite: bool = False,
        patience: float = 0,
    ) -> bool:
        """Goes on with the unfinished run, or starts one. False if another host has it.

        It waits out an outage of up to `patience` seconds. Raises ForebayError if it fails.
        With `overwrite` it reads everything, and its items replace records of a higher version.
        """
        self._page = replace(self._page, overwrites=overwrite)
        with self._store.write() as transaction:
            row = self._lock(transaction)
            if row.lease not in (None, self._token) and row.lease_until >= transaction.now:
                return False
            began = transaction.now
            lease = {"lease": self._token, "lease_until": began + LEASE_SECONDS}
            confirmed = self._take_confirmation(transaction, row, confirm_deletes)
            transaction.update(pulls, [{"name": self.name, "confirming": False, **lease}])
        next_run_at = unless_requested(pulls, row, self.schedule.after(began))
        ending: dict[str, Any] = {"hold_until": None, "next_run_at": next_run_at}
        try:
            with renewing(self.name, self._renew):
                if not self._read_all(row, progress, full or overwrite, confirmed, patience):
                    ending["hold_until"] = self._now
        except LeaseLostError:
            return False
        except ForebayError as error:
            ending["error"] = shortened(scrub(str(error)), _LONGEST_ERROR)
            if isinstance(error, TransientError | StoreError):
                ending["hold_until"] = self._now + self._wait_after(error)
                self._failures += 1
            raise
        except Exception as error:
            ending["error"] = f"Unexpected {type(error).__name__}. The log says more."
            raise
        finally:
            with suppress(LeaseLostError), self._leased(lease=None, **ending) as (transaction, _):
                if "error" in ending or ending["hold_until"]:
                    self._withdraw_confirmation(transaction)
        return True

    def settle_deletes(self) -> int:
        """Returns how many it has queued for the processors."""
        due = select(pulls).filter_by(name=self.name, deletes_due=True)
        with self._store.read(within=5) as transaction:
            if not (self.settings.deletes and transaction.run(due).first()):
                return 0
        # The source's other pulls decide on the same ids, so they take turns.
        every = [
            name for name, one in self._plan.pulls.items() if one.source == self.settings.source
        ]
        lock = (
            select(pulls.c.name).where(pulls.c.name.in_(every)).order_by("name").with_for_update()
        )
        with self._store.write() as transaction:
            transaction.run(lock).all()
            if not (row := transaction.run(due).first()):
                return 0
            try:
                return self._settle(transaction, row)
            except DataError as error:  # `covers` fails on a record
                self._withdraw_confirmation(transaction)
                failed = {
                    "deletes_due": False,
                    "error": shortened(scrub(str(error)), _LONGEST_ERROR),
                }
                transaction.update(pulls, [{"name": self.name, **failed}])
                return 0

    def first_page(self, *, full: bool) -> Capture:
        """As a new run would store it."""
        with self._store.read() as transaction:
            row = transaction.run(select(pulls).filter_by(name=self.name)).first()
        since = None if full or not row else self._since(row, transaction.now)
        items = self._read(self._pager.first(since)).items
        return make_page(self.settings.source, self._page, items, transaction.now, Ids())

    def _settle(self, transaction: Transaction, row: Any) -> int:
        every = {name: Comparer(transaction, self._plan, row, name) for name in self._processors}
        due = {name: comparer for name, comparer in every.items() if comparer.is_due()}
        found = [
            Deletes(transaction, comparer, row, name, self._reading)
            for name, comparer in due.items()
            if comparer.has_finished()
        ]
        last = Checkpoint.load(row.checkpoint)
        if last.may_have_skipped and any(one.has_news for one in found):
            self._read_again(transaction, last)
            return 0
        queued = len({id for deletes in found for id in deletes.commit(self._plan)})
        if not (waiting := len(found) < len(due)):
            self._withdraw_confirmation(transaction)
        # Each processor mostly deletes the same ids, which count once.
        outcome = {"deleted": max(row.deleted, queued), "deletes_due": waiting}
        transaction.update(pulls, [{"name": self.name, **outcome}])
        return queued

    def _take_confirmation(self, transaction: Transaction, row: Any, asked: bool) -> bool:
        """Whether this run is one that a person has confirmed. No later one inherits that."""
        if asked:
            change_state(transaction, self.name, Missing.HELD, Missing.CONFIRMED)
        elif not row.confirming:
            cursor = _resumable(row, transaction.now)
            if not (cursor and (cursor.pass_number, cursor.number) == (2, 1)):  # by `_read_again`
                self._withdraw_confirmation(transaction)
        return asked or bool(row.confirming)

    def _withdraw_confirmation(self, transaction: Transaction) -> None:
        change_state(transaction, self.name, Missing.CONFIRMED, Missing.HELD)

    def _read_all(
        self,
        row: Any,
        progress: Callable[[int], None],
        full: bool,
        confirmed: bool,
        patience: float,
    ) -> bool:
        """False if it was stopped."""
        self._renew()
        # A new run calls off the last one's deletes, so it must find them again.
        cursor = _resumable(row, self._now)
        abandoned = not cursor and row.cursor and _loaded(row.cursor).full
        full = full or (self.settings.deletes and bool(confirmed or row.deletes_due or abandoned))
        # A confirmation is judged by a read made after it, and a list of deliveries only whole.
        afresh = confirmed or self._page.overwrites or self.settings.redeliver
        if not cursor or afresh or cursor.query != self._pager.query or (full and not cursor.full):
            cursor = self._start(None if full else self._since(row, self._now))
        # A token or link from an earlier attempt may have expired, and APIs say so in many ways.
        stale = cursor if cursor.number > 1 else None
        restarted, waited = False, 0.0
        redelivery, began = self._redelivery(), self._now
        repeats = passes.Repeats(self._store, self.name)
        seen = Checkpoint.load(row.checkpoint).event_fields
        fields = EventFields(self._reading, seen, is_resumed=bool(stale))
        while cursor and not self._stopping.is_set():
            read_at = self._now  # taken first, since renewing the lease moves it on
            try:
                reading = self._read(cursor, fields)
                count = len(reading.items)
                if self.settings.kind == "state":  # an event's place in its feed counts too
                    reading = repeats.left_out(reading)
                if redelivery:
                    redelivery.note(reading.deliveries)
                    count = 0 if reading.next else redelivery.ask(began)
            except TransientError as error:
                wait = self._wait_after(error)
                if (waited := waited + wait) > patience:
                    raise
                log.warning("The pull %s waits for %.0f s. %s", self.name, wait, error)
                self._stopping.wait(wait)
                self._failures += 1
                self._renew()
            except DataError as error:
                gone = self._has_expired(cursor, error)
                if restarted or isinstance(error, AccessError) or not (gone or cursor is stale):
                    raise
                log.warning("The pull %s starts again. %s", self.name, error)
                cursor, restarted = self._start_again(row, cursor, gone=gone), True
            else:
                cursor = self._commit(reading, count, read_at, fields.seen)
                self._failures, waited = 0, 0
                progress(count)
        if redelivery:
            redelivery.finish(row.last_run_at, self._now)
        return cursor is None

    def _redelivery(self) -> Redelivery | None:
        def post(url: str) -> None:
            self._request("POST", url, None)

        keys = self.settings.redeliver
        wait = self._stopping.wait
        return Redelivery(self._store, self.settings.source, keys, post, wait) if keys else None

    def _has_expired(self, cursor: Cursor, error: DataError) -> bool:
        """Graph refuses a delta link with 400 as well as 410. Reading everything mends either."""
        is_link = isinstance(cursor.since, str) and cursor.number == 1
        if is_link and self.settings.kind == "state":
            return isinstance(error, RefusedError)
        return isinstance(error, GoneError) and (cursor.number > 1 or not cursor.full)

    def _read_again(self, transaction: Transaction, first: Checkpoint) -> None:
        """As part of the same run, so that only what both passes miss is missing."""
        cursor = _stored(replace(self._pager.first(None, pass_number=2), spans=first.spans))
        unfinished = {"cursor": cursor, "finished_at": None, "deletes_due": False}
        transaction.update(
            pulls, [{"name": self.name, "hold_until": transaction.now, **unfinished}]
        )

    def _since(self, row: Any, now: float) -> float | str | None:
        """Where to go on from, or None to read everything."""
        keys, last = self.settings.since, Checkpoint.load(row.checkpoint)
        if not keys or last.query != self._pager.query:
            return None
        if keys.memory and now - row.last_run_at > keys.memory:
            self._refuse_hole(row)
            return None
        since: float | str | None = last.url if keys.url else row.last_run_at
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
        with self._leased() as (transaction, _):
            # A run's pages are those from its start on, even if the clock has been set back.
            last = transaction.run(last_page).scalar()
            self._now = max(transaction.now, time_of(last) + 0.001 if last else 0)
            run = {"started_at": self._now, "finished_at": None, "cursor": _stored(cursor)}
            counts = {"pages": 0, "items": 0, "deleted": 0, "deletes_due": False}
            self._note_list(transaction)
            transaction.update(pulls, [{"name": self.name, **run, **counts}])
            passes.forget_pages(transaction, self.name)
        return cursor

    def _note_list(self, transaction: Transaction) -> None:
        row = transaction.run(select(pulls).filter_by(name=self.name)).one()
        if row.list != self._list:
            as_before = Checkpoint.load(row.checkpoint).query == self._pager.query
            since = "" if as_before and not row.list else first_id_at(self._now)
            transaction.update(pulls, [{"name": self.name, "list": self._list, "list_from": since}])

    def _read(self, cursor: Cursor, fields: EventFields | None = None) -> Reading:
        body = None if cursor.body is None else exact_json.encode(cursor.body)
        reply = self._request(self.settings.method, cursor.url, body)
        try:
            reading = self._pager.read(cursor, reply)
            if fields:
                fields.watch(reading)
        except DataError as error:
            raise DataError(f"pulls.{self.name}, page {cursor.number:,}: {error}") from None
        return reading

    def _commit(self, reading: Reading, count: int, read_at: float, seen: Seen) -> Cursor | None:
        """Returns the page to ask for next. Raises DataError if the list has stayed short."""
        cursor, following, short = reading.cursor, reading.next, None
        with self._leased(error=None) as (transaction, (started_at, page_count, items)):
            if reading.items:
                insert_page(transaction, page := self._make_page(reading, read_at, started_at))
                if cursor.pass_number == 1:
                    cursor = cursor.with_page(page.id, len(reading.items), reading.fields)
            if reading.digests:
                passes.note_page(transaction, self.name, cursor, reading.digests)
            if following:
                following = replace(following, spans=cursor.spans)
            else:
                following, short = passes.judge(transaction, self.name, self._pager, cursor)
            changes = {
                "name": self.name,
                "cursor": following and _stored(following),
                "pages": page_count + bool(reading.items),
                "items": count if cursor.number == 1 else items + count,
            }
            if not (following or short):
                changes |= self._finish(transaction, cursor, reading.since_url, started_at, seen)
            transaction.update(pulls, [changes])
        if short:
            raise DataError(short)
        return following

    def _make_page(self, reading: Reading, read_at: float, started_at: float) -> Capture:
        source, cursor = self.settings.source, reading.cursor
        if self.settings.order != "newest-first":
            return make_page(source, self._page, reading.items, read_at, self._ids)
        # Its later pages have the older events, so their ids fall.
        page = make_page(source, self._page, reading.items[::-1], started_at, Ids())
        place = f"{cursor.pass_number:x}{0xFFFFFF - cursor.number:06x}"
        page.id = first_id_at(started_at) + place + self._token[:3]
        return page

    def _finish(
        self,
        transaction: Transaction,
        cursor: Cursor,
        since_url: str | None,
        began: float,
        seen: Seen,
    ) -> dict[str, Any]:
        """Returns what a complete run changes in the pull's row."""
        checkpoint = Checkpoint(
            query=cursor.query,
            url=since_url,
            passes=cursor.pass_number,
            requests=cursor.number,
            spans=cursor.spans,
            event_fields=seen,
        )
        changes: dict[str, Any] = {"finished_at": transaction.now, "last_run_at": began}
        changes["checkpoint"] = exact_json.dumps(checkpoint)
        changes["deletes_due"] = self.settings.deletes and cursor.full
        if not self.settings.deletes:
            transaction.run(delete(missing).filter_by(pull=self.name))
        if cursor.full:
            changes["full_read_at"] = began
            discard_earlier_items(transaction, self.name, first_id_at(began))
            note_full_read(transaction, self.name)
        return changes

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
    def _leased(self, **changes: Any) -> Iterator[tuple[Transaction, Any]]:
        """Also gives the run's `started_at`, `pages` and `items`."""
        with self._store.write() as transaction:
            stored = transaction.encrypted(pulls, changes)
            changing = _RENEW.values(lease_until=transaction.now + LEASE_SECONDS, **stored)
            if not (run := transaction.run(changing, pull=self.name, token=self._token).first()):
                raise LeaseLostError
            self._now = max(transaction.now, run.started_at or 0)
            yield transaction, run


def request_pull(store: Store, name: str) -> float:
    """Makes a run due now, whatever the schedule, for whichever host takes it. Returns the time."""
    with store.write() as transaction:
        due = {"name": name, "next_run_at": transaction.now, "hold_until": None}
        transaction.upsert(pulls, [due])
    return transaction.now


def _resumable(row: Any, now: float) -> Cursor | None:
    """Where the unfinished run goes on, if it may.

    A later pass vouches for what is missing, and skips what its run has stored. Both hold only
    while the run is recent, so after a failure, a crash or a long stop a new run begins.
    """
    if not (cursor := row.cursor and _loaded(row.cursor)) or cursor.pass_number == 1:
        return cursor or None
    is_on_time = row.hold_until and not row.lease and now < row.hold_until + _LONGEST_GAP
    return cursor if is_on_time else None


def _stored(cursor: Cursor) -> str:
    return exact_json.dumps(asdict(cursor))


def _loaded(stored: str) -> Cursor:
    return _CURSORS.decode(stored)
