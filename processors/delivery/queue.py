"""A destination's queue as its dispatcher sees it: claim under a lease, then settle."""

import logging
import math
import os
from collections.abc import Collection, Mapping, Sequence
from typing import cast

from capture.masking import masked_body
from capture.sources import Source
from capture.tables import load_captures
from forebay.database import Store, Transaction
from processors.delivery.attempts import Claim
from processors.delivery.breaker import Breaker
from processors.delivery.bundles import load_stored
from processors.delivery.due import find_due, peek
from processors.delivery.outbox import Outbox
from processors.delivery.policies import open_outbox, policy_of
from processors.delivery.policies.batches import BatchPolicy
from processors.delivery.policies.rekeying import rekey_page
from processors.delivery.policies.state import state_of
from processors.delivery.replies import capture_replies, doubt_pages, withhold_erased
from processors.delivery.rows import DestinationRow
from processors.destinations.base import Batch, Destination, Folding
from processors.destinations.sql import SqlDestination
from processors.state.targets import Keying, keying_of, record_keying

log = logging.getLogger(__name__)

START_WITHIN = 2  # seconds, with a store that answers at once
_LEASE_MARGIN = 5
_RATE_WINDOW = 0.1  # seconds' worth of the rate that may start at once


class Queue:
    """One host at a time holds a destination, so its limits hold across all of them.

    The claimed ids are kept with the lease. Whoever finds it expired notes an attempt for each.
    """

    def __init__(
        self,
        store: Store,
        name: str,
        settings: Destination,
        sources: Mapping[str, Source],
        batching: Batch | None = None,
        at_once: int = 1,
    ) -> None:
        """`at_once` is how many deliveries its sink can have under way."""
        self._store = store
        self.name = name
        self.settings = settings
        if batching and settings.rate and not settings.rate_counts_batches:
            size = min(batching.size, math.ceil(settings.rate * _RATE_WINDOW))
            batching = batching.model_copy(update={"size": size})
        self.policy = BatchPolicy(settings, batching) if batching else policy_of(settings)
        self.breaker_is_open = False  # as of the last exchange
        self.note_is_stale = False  # by then, an erasure or another host had replaced its note
        self._note: str | None = None  # as it last left it in the store
        # The seconds from the start of an exchange within which its claims must be begun, or be
        # handed back unsent. The lease lasts that much longer than an attempt can.
        self.start_within: float = START_WITHIN
        self.died = 0  # the deliveries that its attempts have made dead letters
        self._at_once = at_once
        self._sources = sources
        self._token = os.urandom(8).hex()
        self._hurry_to = 0  # the last `seq` that a person has asked to have sent

    def has_due(self, up_to: int | None = None) -> bool:
        """Whether this host could claim something, found without taking a write lock.

        With `up_to`: whether any host could, of the deliveries queued that far.
        """
        with self._store.read() as transaction:
            row, due = peek(transaction, self.name, 2**62 if up_to is None else up_to)
            due = due and not self.policy.lingers(transaction, self.name, self._hurry_to)
        now = transaction.now
        mine = self._is_free(row, now) and (row.rate_until or 0) < now + _RATE_WINDOW
        return due and not self._is_held(row, now) and (mine or up_to is not None)

    def begin_round(self) -> int:
        """A person has asked, so an open breaker probes at once, and no batch waits to fill.

        Returns the last `seq`.
        """
        with self._store.write() as transaction:
            outbox = open_outbox(transaction, self.name, self.settings)
            outbox.probe_now()
            outbox.flush()
        self._hurry_to = outbox.last_seq
        return outbox.last_seq

    def exchange(
        self, ended: Sequence[Claim], running: Collection[str], room: int, note: str | None
    ) -> list[Claim]:
        """Settles what has ended and claims up to `room` more, in one transaction."""
        with self._store.write() as transaction:
            outbox = open_outbox(transaction, self.name, self.settings)
            row, now, rate = outbox.destination, transaction.now, self.settings.rate
            claimed = row.claimed
            if row.lease == self._token:
                ended = [claim for claim in ended if claim.row.stored_as in claimed]
            elif self._is_free(row, now) and not running:
                ended = list(map(Claim.of, load_stored(transaction, claimed)))
            else:
                outbox.flush()
                return []
            breaker = Breaker(
                self.settings.breaker,
                row.streak,
                row.opened_at,
                row.hold_until,
                row.unavailable,
                row.error,
            )
            outbox.release()
            doubt_pages(outbox, ended)
            withhold_erased(transaction, ended)
            delivered = self.policy.settle(outbox, ended, breaker)
            if source := self.settings.replies_to:
                capture_replies(transaction, source, ended)
            outbox.record_breaker(breaker)

            busy = running and (breaker.opened_at or self.policy.one_batch_at_a_time)
            if busy or self._is_held(outbox.destination, now):
                room = 0
            rate_until = max(row.rate_until or 0, now)
            if rate:
                room = min(room, math.ceil((now + _RATE_WINDOW - rate_until) * rate))
            claims = self._claim(outbox, room, running, breaker)

            until = now + self.start_within + self.settings.timeout + _LEASE_MARGIN
            outbox.record_lease(self._token, {*running, *(c.row.stored_as for c in claims)}, until)
            spent = rate and rate_until + self.policy.rate_cost(claims) / rate
            is_stale = bool(self._note) and row.note != self._note
            outbox.record_progress(delivered, spent, None if is_stale else note)
            outbox.flush()
        self.note_is_stale, self._note = is_stale, outbox.destination.note
        self.breaker_is_open = bool(breaker.opened_at)
        self.died += outbox.died
        if breaker.opened_at and not row.opened_at:
            log.warning("The breaker of %s has opened, so only probes are sent", self.name)
        elif row.opened_at and not breaker.opened_at:
            log.info("The breaker of %s has closed", self.name)
        return claims

    def rekey(self, learnt: Folding | None) -> bool:
        """Records how a table folds its keys, and has a page of its state follow.

        Returns whether more pages may be left.
        """
        with self._store.write() as transaction:
            outbox = open_outbox(transaction, self.name, self.settings)
            target = state_of(outbox).target
            if learnt is not None and learnt != keying_of(transaction, target).folding:
                record_keying(transaction, target, Keying(learnt, ""))
            more = rekey_page(outbox, cast(SqlDestination, self.settings))
            outbox.flush()
        return more

    def _is_held(self, row: DestinationRow, now: float) -> bool:
        return row.paused or (row.hold_until or 0) > now or bool(self.settings.paused_until(now))

    def _is_free(self, row: DestinationRow, now: float) -> bool:
        return row.lease == self._token or not row.is_leased(now)

    def _claim(
        self, outbox: Outbox, room: int, running: Collection[str], breaker: Breaker
    ) -> list[Claim]:
        if self.policy.lingers(outbox.transaction, self.name, self._hurry_to):
            return []
        lookups = self.policy.lookups(breaker, room)
        while due := find_due(outbox.transaction, self.name, lookups, running):
            # A second loss uses a retry, so none of these is claimed before it can be sent.
            if any(row.lost for row in due):
                due = due[: max(self._at_once - len(running), 0)]
            if not due:
                break
            if (claims := self.policy.claim(outbox, due)) is not None:
                self._load_raw_bodies(outbox.transaction, claims)
                return claims
            outbox.flush()
        return []

    def _load_raw_bodies(self, transaction: Transaction, claims: list[Claim]) -> None:
        if relays := [claim.delivery for claim in claims if claim.delivery.action == "raw"]:
            captures = {c.id: c for c in load_captures(transaction, {d.capture_id for d in relays})}
            for delivery in relays:
                capture = captures[delivery.capture_id]
                delivery.body = masked_body(capture, self._sources)
                delivery.headers = capture.headers
