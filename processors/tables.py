"""The tables that say what became of each capture, record and delivery."""

from enum import StrEnum
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Double,
    Index,
    Integer,
    LargeBinary,
    PrimaryKeyConstraint,
    Subquery,
    Table,
    Text,
    event,
    literal_column,
    null,
    select,
    text,
    union_all,
)

from forebay.clock_steps import DUE, LEASE
from forebay.compression import PackedJson
from forebay.database import Key, metadata
from forebay.encrypted import Encrypted, EncryptedJson, EncryptedText, readable


class JobState(StrEnum):
    WAITING = "waiting"
    DONE = "done"


class Outcome(StrEnum):
    """What became of a record."""

    FILTERED = "filtered"
    ROUTED = "routed"  # its deliveries say the rest
    KEPT = "kept"  # only in the records table
    DUPLICATE = "duplicate"
    WAITING = "waiting"
    DEAD = "dead"
    DISCARDED = "discarded"


class DeliveryState(StrEnum):
    WAITING = "waiting"
    DELIVERED = "delivered"
    SUPERSEDED = "superseded"
    DEAD = "dead"
    DISCARDED = "discarded"


class PageState(StrEnum):
    """A page's sightings outlive it."""

    STORED = "stored"
    PRUNED = "pruned"
    TRIMMED = "trimmed"  # pruned, and down to the ids that no later page had listed


class Missing(StrEnum):
    """How the delete of an id that a read did not list stands."""

    WAITING = "waiting"  # until the processor's other pulls have missed it too
    DUE = "due"  # they have, and it goes if its own pull then misses it again
    HELD = "held"
    CONFIRMED = "confirmed"  # it goes if the run under way misses it again
    DISMISSED = "dismissed"


class Doubt(StrEnum):
    """Why the delete of an id that a read did not list needs a person's word."""

    MANY = "many"
    CAPPED = "capped"  # the list has just as many items as a usual limit
    PUSHED_OUT = "pushed out"  # it has lost the id as it would under a limit of any size
    NEW_FIELD = "new field"  # its pages have one, which may be a cursor by another name
    EDITED = "edited"  # what the pull reads, or how it pages, has changed
    FAILED = "failed"  # an item failed without showing its id
    UNLISTED = "unlisted"  # the list has never had the id, and `covers` is not set
    FILTERED = "filtered"  # the list has it, but it no longer passes the processor's `when`


class Scope(StrEnum):
    """What a delivery to a table writes besides its payload. Both are read from the state."""

    NEWER = "newer"  # all that newer outputs have set
    ROW = "row"  # the whole row


# The `due_at` of a delivery that has not been tried and whose turn has come. These sort before any
# real time, so one index gives the order of claims: what is live, and then what came in bulk.
LIVE = 0.0
BULK = 1.0  # from a pull, an import, a reprocessing or a repair

# The columns that an encrypted value is bound to. A row that `rename` moves has none of its own.
_ITS_RECORD = ("capture_id", "position")
_ITS_OUTPUT = ("id", *_ITS_RECORD)


def _partial(name: str, *columns: str, where: str) -> Index:
    """An index of unfinished work alone, so that finding it never reads history."""
    index = Index(name, *columns, sqlite_where=text(where))

    @event.listens_for(index, "before_create")
    def add_for_postgres(*_: object, **__: object) -> None:
        """Any sooner, it would load PostgreSQL's dialect into every process."""
        index.dialect_kwargs["postgresql_where"] = text(where)

    return index


def is_(column: ColumnElement[str], value: str) -> ColumnElement[bool]:
    """Spells the value out, as a planner needs it to choose a partial index."""
    return column == literal_column(f"'{value}'")


def _counter(name: str) -> Column[int]:
    return Column(name, BigInteger, nullable=False, server_default="0")


def _flag(name: str) -> Column[bool]:
    return Column(name, Boolean, nullable=False, server_default=text("false"))


def _lease() -> list[Column[Any]]:
    return [Column("lease", Text), Column("lease_until", Double, info=LEASE)]


def _rank() -> list[Column[Any]]:
    return [
        Column("version", Text),
        Column("capture_id", Key, nullable=False),
        Column("position", Integer, nullable=False),
        Column("part", Integer, nullable=False),
    ]


# Which installations have which processors in their config.
registrations = Table(
    "forebay_registrations",
    metadata,
    Column("host", Key, primary_key=True),
    Column("processor", Key, primary_key=True),
    Column("source", Key, nullable=False),
    Column("seen_at", Double, nullable=False),
)

# Each source that a processor has ever had.
subscriptions = Table(
    "forebay_subscriptions",
    metadata,
    Column("source", Key, primary_key=True),
    Column("processor", Key, primary_key=True),
    Column("missed_from", Key),  # the oldest capture that went by while no host had this pair
)

# Whom each source's name stands for. See `jobs/senders.py`.
senders = Table(
    "forebay_senders",
    metadata,
    Column("source", Key, primary_key=True),
    Column("sender", Text, nullable=False),  # a digest
    Column("declared_by", Text),  # as a destination's
    Column("absent_at", Key),  # as an id, when a host last ran without it, until it is back
    Column("inherited_before", Key),  # captures with lower ids came to another sender's source
)

# The names that `rename` has given up.
renames = Table(
    "forebay_renames",
    metadata,
    Column("kind", Key, primary_key=True),
    Column("old_name", Key, primary_key=True),
    Column("new_name", Key, nullable=False),
    Column("renamed_at", Double, nullable=False),
)

processors = Table(
    "forebay_processors",
    metadata,
    Column("name", Key, primary_key=True),
    Column("schedule_text", Text),
    Column("next_run_at", Double),
    Column("last_run_at", Double),
    *_lease(),
    _counter("ties"),  # differing outputs with one id and version, which only arrival told apart
    Column("error", EncryptedText(())),  # why its last run failed
    Column("hold_until", Double, info=DUE),  # no retry starts before this, since its API is out
    Column("overwritten_at", Key),  # the last page of `pull --overwrite` that it has run
    Column("not_found", Text),  # as JSON, its recent fetches that found nothing
    _flag("has_gaps"),  # some of its source's events were pruned, or may have gone in a restore
    Column("restored_at", Double),
    Column("listed_fields", Text),  # as JSON. See `state/listed_fields.py`
)

# One capture, for one processor.
jobs = Table(
    "forebay_jobs",
    metadata,
    Column("capture_id", Key, primary_key=True),
    Column("processor", Key, primary_key=True),
    Column("state", Text, nullable=False, server_default="waiting"),  # a JobState
    Column("retry_at", Double, info=DUE),  # set while only some of its records wait
    _counter("generation"),  # rises with each commit, so that a slower worker's is refused
    _counter("crashes"),
    _counter("entries"),  # this and the next are for the audit
    _counter("deliveries"),
    _flag("bulk"),  # a page of a read or a file, which gives way to requests
    Column("readings", Text),  # as JSON. See `jobs/readings.py`
    Column("spared", Text),  # as JSON, the ids of other records that a page's erased items gave
    _partial(
        "forebay_jobs_new",
        "processor",
        "capture_id",
        where="state = 'waiting' AND retry_at IS NULL",
    ),
    _partial(
        "forebay_jobs_new_in_bulk",
        "processor",
        "capture_id",
        where="state = 'waiting' AND retry_at IS NULL AND bulk = true",
    ),
    _partial("forebay_jobs_to_retry", "processor", "retry_at", where="retry_at IS NOT NULL"),
    sqlite_with_rowid=False,
)

# What became of each record of a job, unless it was an unchanged item: see `sightings`.
# A record with several outputs has a part for each.
entries = Table(
    "forebay_entries",
    metadata,
    Column("capture_id", Key, primary_key=True),
    Column("processor", Key, primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("part", Integer, primary_key=True, autoincrement=False),
    Column("outcome", Text, nullable=False),  # an Outcome
    Column("record_id", Key),
    Column("version", Text),
    Column("dedupe", Key),
    Column("event_type", Text),
    Column("attempts", Integer, nullable=False),
    Column("hold_back", Boolean, nullable=False),  # run again by a person, so maybe outdated
    Column("letter", Key),  # its id as a dead letter
    Column("error", EncryptedText(_ITS_RECORD)),
    Column(
        "data", EncryptedJson(_ITS_RECORD)
    ),  # the output, or the record that failed, if no delivery carries it
    Column("original", Key),  # for a duplicate or repeat, the capture that had the event first
    Column("reason", Text),  # a `results.Reason`
    Index("forebay_entries_by_record", "record_id"),
    _partial("forebay_entries_by_dedupe", "dedupe", where="dedupe IS NOT NULL"),
    _partial("forebay_entries_waiting", "processor", "record_id", where="outcome = 'waiting'"),
    _partial("forebay_entries_dead", "letter", where="outcome = 'dead'"),
)

records = Table(
    "forebay_records",
    metadata,
    Column("processor", Key, primary_key=True),
    Column("id", Key, primary_key=True),
    *_rank(),
    Column("anonymous", Boolean, nullable=False),
    Column(
        "data", EncryptedJson(_ITS_OUTPUT)
    ),  # null once deleted: the row stays, lest the id come back
    _flag("deleted"),  # false for a record without data that was erased
    Column("event_type", Text),
    Column("layers", EncryptedJson(_ITS_OUTPUT)),  # as JSON, if more than the newest output counts
    Column("lent_to", Text),  # the targets, between spaces, where a layer may borrow its data
    Index("forebay_records_by_capture", "capture_id"),
)

# The ids that were deleted because another record `replaces` them. See `state/merges.py`.
merges = Table(
    "forebay_merges",
    metadata,
    Column("processor", Key, primary_key=True),
    Column("id", Key, primary_key=True),
    Column("survivor", Key, nullable=False),  # empty once the id has come back
    Index("forebay_merges_by_survivor", "survivor"),
)

# Everything that changes a destination's queue locks its row here first.
destinations = Table(
    "forebay_destinations",
    metadata,
    Column("name", Key, primary_key=True),
    _flag("paused"),
    *_lease(),
    Column("in_flight", Text, nullable=False, server_default="[]"),  # what is under the lease
    _counter("last_seq"),
    _counter("delivered"),
    _counter("streak"),  # new deliveries that failed since the last success
    Column("opened_at", Double),  # set while the breaker is open
    Column("hold_until", Double, info=DUE),  # nothing starts before this: breaker, Retry-After
    Column("rate_until", Double, info=DUE),  # the rate limit is spent up to this time
    Column("error", EncryptedText(())),
    Column("note", EncryptedText(())),
    Column("policy", Text),  # "events" or "state", once a worker has had it in its config
    Column("target", Key),  # under the state policy, its table
    _counter("ties"),  # as a processor's, but by the table's key
    Column("layout", Text),  # set once a delivery has had one
    _flag("unavailable"),  # its last failures were its own, such as a 503
    Column("pause_reason", Text),  # if Forebay paused it
    Column("restored_to", Key),  # the backup's last capture, while its table may be further on
    # These four tell a destination that was put back from a new one with its name. See `places.py`.
    Column("place", Text),  # a digest of where it sends
    Column("declared_by", Text),  # the host that had it last, until that one drops it or stops
    _flag("removed"),  # a host has run without it since
    Column("inherited_before", Key),  # waiting deliveries with lower ids were for another place
    Column("answers", Text),  # "json" or "page": the form of its first good reply that had either
    Column("child_tables", Text),  # as JSON, each that it has had, for an erasure to name
)

# Each delivery to an event destination. One to a table is here only if it is not in a bundle.
deliveries = Table(
    "forebay_deliveries",
    metadata,
    Column("id", Key, primary_key=True),
    Column("destination", Key, nullable=False),
    Column("seq", BigInteger, nullable=False),
    Column("processor", Key, nullable=False),
    Column("record_id", Key, nullable=False),
    *_rank(),
    Column("key", Key, nullable=False),  # what order and watermarks go by
    Column("action", Text, nullable=False),
    Column("event_type", Text),
    Column("state", Text, nullable=False),  # a DeliveryState
    Column("replaced", Boolean, nullable=False),  # reprocessing has since given another result
    Column("due_at", Double, info=DUE),  # null if it is behind one with its key, or has ended
    Column("attempts", Integer, nullable=False),  # those that count against its retries
    Column("created_at", Double, nullable=False),
    Column("size", Integer, nullable=False),
    Column("error", EncryptedText(("id",))),
    Column("history", EncryptedText(("id",))),  # its attempts, as JSON
    # Null for "raw", which sends the capture, or if none could be made. See `rows.pack_against`.
    Column("payload", Encrypted(("id",))),
    Column("scope", Text),  # a Scope
    _flag("rebuilt"),  # made from the state, so it has no job and its capture may be pruned
    Column("layout", Text),  # the table's, if it had no column for a field
    Column("idempotency_key", Text),  # where that is not its id
    Column("batch", Key),  # shared by those that failed together, and so go together again
    _flag("bulk"),  # in its turn it is due at BULK, not LIVE
    _flag("lost"),  # its worker stopped during its last attempt
    _flag("late"),  # a newer output with its key was queued before it
    Column("not_before", Double, info=DUE),  # in its turn it is due then, under `debounce`
    Index("forebay_deliveries_by_capture", "capture_id"),
    _partial("forebay_deliveries_batched", "batch", where="batch IS NOT NULL"),
    _partial("forebay_deliveries_rebuilt", "id", where="rebuilt = true"),
    _partial("forebay_deliveries_due", "destination", "due_at", "seq", where="due_at IS NOT NULL"),
    _partial("forebay_deliveries_waiting", "destination", "key", "seq", where="state = 'waiting'"),
    _partial("forebay_deliveries_dead", "id", where="state = 'dead'"),
    _partial("forebay_deliveries_dead_keys", "destination", "key", where="state = 'dead'"),
)

# The deliveries of one capture to one table, as long as they fare alike. See `delivery/bundles.py`.
bundles = Table(
    "forebay_bundles",
    metadata,
    Column("id", Key, nullable=False),  # this and the next are its first member's
    Column("seq", BigInteger, nullable=False),
    Column("count", Integer, nullable=False),
    Column("size", Integer, nullable=False),
    Column("capture_id", Key, nullable=False),
    Column("destination", Key, nullable=False),
    Column("processor", Key, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("state", Text, nullable=False),  # a DeliveryState, but never dead
    Column("replaced", Boolean, nullable=False),
    Column("due_at", Double),  # LIVE or BULK while it waits
    Column("attempts", Integer, nullable=False),
    Column("history", Text),  # which quotes no value
    Column("layout", Text),
    Column("members", Encrypted(("id",)), nullable=False),
    PrimaryKeyConstraint("capture_id", "id"),
    _partial("forebay_bundles_due", "destination", "due_at", "seq", where="due_at IS NOT NULL"),
)

# The newest thing queued for each key of each event destination.
watermarks = Table(
    "forebay_marks",
    metadata,
    Column("destination", Key, primary_key=True),
    Column("key", Key, primary_key=True),
    *_rank(),
    Column("processor", Key, nullable=False),
    Column("delivery_id", Key, nullable=False),
    Column("digest", Text),  # of the last payload, under `send`
    _flag("behind"),  # the destination may end on an older output, or one lost in a restore
    _partial("forebay_marks_behind", "processor", "destination", where="behind = true"),
    sqlite_with_rowid=False,
)

# The tables that SQL destinations write to. Whatever changes a target's layers locks its row here,
# after the destinations' rows.
targets = Table(
    "forebay_targets",
    metadata,
    Column("id", Key, primary_key=True),
    Column("relation", Text),
    Column("database", Text),
    Column("server", Text),
    Column("folding", Text),  # as JSON, which spellings of a key name one row
    Column("rekeyed_to", Text),  # set while the keys after this one may not follow `folding`
    Index("forebay_targets_by_address", "relation", "database", "server", unique=True),
)

# The outputs that make up each row of each target. Most rows have one.
layers = Table(
    "forebay_layers",
    metadata,
    Column("target", Key, primary_key=True),
    Column("key", Key, primary_key=True),
    Column("slot", Integer, primary_key=True, autoincrement=False),
    *_rank(),
    Column("kind", Text, nullable=False),
    Column("processor", Key, nullable=False),
    Column("owner", Key),  # the record's id where it differs from the key, or empty for none
    Column("destination", Key, nullable=False),
    Column("added_at", Double, nullable=False),
    Column("data", Encrypted(("key", *_ITS_RECORD))),  # packed JSON
    # Its value is that of the record whose id is its key, or `data` has its differences from that.
    _flag("borrows"),
    _partial("forebay_layers_by_owner", "target", "owner", where="owner <> ''"),
)

# The rows whose record has since written another key, while `on_key_change` is not set.
left_rows = Table(
    "forebay_left_rows",
    metadata,
    Column("target", Key, primary_key=True),
    Column("key", Key, primary_key=True),
    Column("processor", Key, nullable=False),
    Column("record_id", Key, nullable=False),
)

# Who has given a row its `version_column`. See `delivery/policies/other_writers.py`.
row_versions = Table(
    "forebay_row_versions",
    metadata,
    Column("target", Key, primary_key=True),
    Column("key", Key, primary_key=True),
    Column("ours", Text, nullable=False),  # as JSON, the versions that Forebay may have left there
    Column("theirs", Text),  # the highest that another writer was found to have
)

replies = Table(
    "forebay_replies",
    metadata,
    Column("capture_id", Key, primary_key=True),
    Column("processor", Key, primary_key=True),
    Column("url", Key, primary_key=True),  # a digest
    Column("status", Integer, nullable=False),
    Column("body", Encrypted(("capture_id", "url")), nullable=False),
    Column("position", Integer),  # of the record that fetched it, if only one did
)

# For each capture of `replies_to`, the delivery that it answers. See `state/answered.py`.
answered = Table(
    "forebay_answered",
    metadata,
    Column("capture_id", Key, primary_key=True),
    Column("processor", Key, nullable=False),  # this and the next two are the delivery's
    Column("record_id", Key, nullable=False),
    Column("sent_from", Key, nullable=False),  # a capture
    Index("forebay_answered_by_record", "record_id"),
    Index("forebay_answered_by_origin", "sent_from"),
)

pulls = Table(
    "forebay_pulls",
    metadata,
    Column("name", Key, primary_key=True),
    Column("schedule_text", Text),
    Column("next_run_at", Double),
    *_lease(),
    Column("hold_until", Double, info=DUE),  # set while a run that failed waits to go on
    # The latest run, which may be unfinished.
    Column("started_at", Double),
    Column("finished_at", Double),
    Column(
        "cursor", EncryptedText(())
    ),  # as JSON, the page to ask for next. Null once it has finished
    _counter("pages"),  # those that had items, and so were stored
    _counter("items"),
    Column("error", EncryptedText(())),
    Column("last_run_at", Double),  # when the last complete run began
    Column("checkpoint", EncryptedText(())),  # as JSON. See `pulls/checkpoints.py`
    Column("full_read_at", Double),  # when the last complete run without `since` began
    _flag("deletes_due"),  # the latest run is complete, and what it missed has yet to go
    _counter("deleted"),
    _flag("confirming"),  # a person has confirmed its held deletes for the next run
    Column("list", Key),  # a digest of the address that it reads, which other pulls may share
    Column("list_from", Key),  # its pages from this id on are of that list
)

# For each page of a pull's latest run, 8 bytes an item. See `pulls/passes.py`.
listings = Table(
    "forebay_listings",
    metadata,
    Column("pull", Key, primary_key=True),
    Column("pass_number", Integer, primary_key=True, autoincrement=False),
    Column("page_number", Integer, primary_key=True, autoincrement=False),
    Column("digests", LargeBinary, nullable=False),
)

# The last complete read of a pull with `deletes` that a processor's records were compared with.
comparisons = Table(
    "forebay_comparisons",
    metadata,
    Column("processor", Key, primary_key=True),
    Column("pull", Key, primary_key=True),
    Column("read_from", Key, nullable=False),  # sorts before that read's pages
    Column("settings", Text, nullable=False),  # a digest of what it read, and how
    Column("feeds", Boolean, nullable=False),  # false if its items have never given an output
    Column("ends", Text),  # as JSON, how each of its lists began and ended. See `pulls/caps.py`
)

# The ids that a complete read did not list, and that have not been deleted for it.
missing = Table(
    "forebay_missing",
    metadata,
    Column("processor", Key, primary_key=True),
    Column("id", Key, primary_key=True),
    Column("pull", Key, nullable=False),
    Column("state", Text, nullable=False),  # a Missing
    Column("doubt", Text),  # a Doubt
    Column("missed_from", Key, nullable=False),  # the `read_from` of the first read without it
    Column("written_by", Key, nullable=False),  # its record's capture. It lapses with another
    Index("forebay_missing_by_pull", "pull", "id"),
)

# The events that a sender has been asked to send again. See `jobs/redelivered.py`.
redeliveries = Table(
    "forebay_redeliveries",
    metadata,
    Column("source", Key, primary_key=True),
    Column("event", Key, primary_key=True),
    Column("header", Text, nullable=False),  # of the request, which names its event
    Column("place", Key, nullable=False),  # the id that its capture is to have
    Column("asked_at", Double, nullable=False),
)

# The fields that a processor's records and fetched replies have. See `state/profiles.py`.
profiles = Table(
    "forebay_profiles",
    metadata,
    Column("processor", Key, primary_key=True),
    Column("event_type", Key, primary_key=True),
    Column("drifted", Boolean, nullable=False),  # a field is gone or retyped
    Column("mapped", Encrypted(("event_type",)), nullable=False),  # JSON, which overrules `fields`
    Column("fields", Encrypted(("event_type",)), nullable=False),  # packed JSON
)

# What a page listed, for one run of one processor. See `state/sightings.py`.
sightings = Table(
    "forebay_sightings",
    metadata,
    Column("capture_id", Key, primary_key=True),
    Column("processor", Key, primary_key=True),
    Column("generation", Integer, primary_key=True, autoincrement=False),
    Column("pull", Key, nullable=False),  # empty for an import
    Column("page", Text, nullable=False),  # a PageState
    Column("timed", Boolean, nullable=False),  # its items' version is the time of the read
    Column("unchanged", Integer, nullable=False),  # how many `items` there are
    Column("ids", PackedJson, nullable=False),  # those that gave an output
    Column("other_ids", PackedJson, nullable=False),  # those that were filtered, or failed
    Column("items", PackedJson),  # the unchanged ones, which have no entries
    _counter("added"),  # this and the next count what it did to the records
    _counter("changed"),
    _counter("older"),  # items that differ from their records, and have lost by their versions
    _counter("lagging"),  # the same, where the record is so recent that the list may be behind
    Index("forebay_sightings_by_pull", "processor", "pull", "capture_id"),
    _partial("forebay_sightings_older", "pull", "capture_id", where="older > 0"),
    _partial("forebay_sightings_unchanged", "processor", "capture_id", where="unchanged > 0"),
    _partial(
        "forebay_sightings_pruned", "processor", "pull", "capture_id", where="page = 'pruned'"
    ),
)

# The ids that have been erased. See `state/erased.py`.
erased = Table(
    "forebay_erased",
    metadata,
    Column("processor", Key, primary_key=True),
    Column("digest", Key, primary_key=True),  # of the id
    Column("version", Text),  # the highest that it had
    Column("traces", Text, nullable=False),  # the digests of its events, between spaces
    _flag("blocked"),
    Column("erased_at", Double, nullable=False),
    Column("received_before", Double),  # when its whole record was last forgotten
    _flag("has_gaps"),  # it may have had events that are not among its traces
    _flag("after_restore"),  # those may even be newer than all that the store had of it
)

# Each rule by which a processor has given ids. See `jobs/id_rules.py`.
id_rules = Table(
    "forebay_id_rules",
    metadata,
    Column("processor", Key, primary_key=True),
    Column("rule", Key, primary_key=True),  # this and the next are an `IdRule`'s digests
    Column("transform", Key, primary_key=True),
    Column("forgot", Boolean, primary_key=True),  # in the key, so that a rename keeps both rows
    Column("source", Key, nullable=False),
    _flag("has_id"),
    Column("pulls", Text, nullable=False),  # as JSON, an `IdRule`'s
    Column("keeps_ids", Boolean),  # of the transform, and null until that has given an output
    _flag("carried_over"),  # it has left its source, and a person has said what becomes of its ids
)

salts = Table(
    "forebay_salts",
    metadata,
    Column("name", Key, primary_key=True),
    Column("salt", EncryptedText(("name",)), nullable=False),
)

# Where a capture has brought an erased record again, until it is erased there too.
unwanted = Table(
    "forebay_unwanted",
    metadata,
    Column("capture_id", Key, primary_key=True),
    Column("processor", Key, primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
)

# What has become of each refresh token that a config has named.
grants = Table(
    "forebay_grants",
    metadata,
    Column("id", Key, primary_key=True),  # the digest of that token
    Column("refresh_token", EncryptedText(("id",))),
    Column("access_token", EncryptedText(("id",))),
    Column("purpose", Text),  # the digest of what the access token was asked for
    Column("usable_until", Double, info=DUE),
    *_lease(),
)

DEAD_RECORD = is_(entries.c.outcome, Outcome.DEAD)
DISCARDED_LETTER = is_(entries.c.outcome, Outcome.DISCARDED) & entries.c.letter.is_not(None)
DEAD_DELIVERY = is_(deliveries.c.state, DeliveryState.DEAD)

# Both kinds of dead letter as one table.
LETTERS: Subquery = union_all(
    select(
        entries.c.letter.label("id"),
        entries.c.capture_id.label("capture"),
        entries.c.processor,
        null().label("destination"),
        entries.c.record_id.label("record"),
        entries.c.attempts,
        readable(entries.c.error),
    ).where(DEAD_RECORD),
    select(
        *deliveries.c["id", "capture_id", "processor", "destination", "record_id"],
        deliveries.c.attempts,
        readable(deliveries.c.error),
    ).where(DEAD_DELIVERY),
).subquery("letters")
