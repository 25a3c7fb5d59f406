"""The first format of the store."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    _create_tables()
    fill = "INSERT INTO forebay_inbox (source, capture_id) VALUES (NEW.source, NEW.id);"
    trigger = "CREATE TRIGGER forebay_fill_inbox AFTER INSERT ON forebay_captures FOR EACH ROW"
    if op.get_bind().dialect.name == "sqlite":
        op.execute(f"{trigger} BEGIN {fill} END")
        return
    op.execute(
        "CREATE FUNCTION forebay_fill_inbox() RETURNS trigger LANGUAGE plpgsql "
        f"AS $$ BEGIN {fill} RETURN NULL; END $$"
    )
    op.execute(f"{trigger} EXECUTE FUNCTION forebay_fill_inbox()")
    op.execute(_STORE_CAPTURES)
    _tune_postgres()


_STORE_CAPTURES = """
CREATE FUNCTION forebay_store_captures(heads jsonb, bodies bytea) RETURNS void
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$ BEGIN
  INSERT INTO forebay_captures (id, source, received_at, method, url, client, headers, secret, body)
  SELECT h ->> 0, h ->> 1, CAST(h ->> 2 AS float8), h ->> 3, h ->> 4, h ->> 5, h ->> 6, h ->> 7,
    substr(bodies, CAST(h ->> 8 AS int), CAST(h ->> 9 AS int))
  FROM jsonb_array_elements(heads) AS h
  ON CONFLICT DO NOTHING;
END $$
"""


def _tune_postgres() -> None:
    # The default compression takes longer than all the rest of storing a capture.
    if op.get_bind().scalar(sa.text(_HAS_LZ4)):
        for table, column in (
            ("captures", "body"),
            ("deliveries", "payload"),
            ("records", "data"),
            ("entries", "data"),
        ):
            op.execute(f"ALTER TABLE forebay_{table} ALTER {column} SET COMPRESSION lz4")
    # Finished work leaves dead entries at the head of each queue's index, however small a share
    # of the table they are.
    for table in ("jobs", "deliveries"):
        op.execute(
            f"ALTER TABLE forebay_{table} SET (autovacuum_vacuum_scale_factor = 0.01, "
            "autovacuum_vacuum_threshold = 10000, vacuum_index_cleanup = true)"
        )


_HAS_LZ4 = "SELECT 'lz4' = ANY (enumvals) FROM pg_settings WHERE name = 'default_toast_compression'"


def _create_tables() -> None:
    op.create_table(
        "forebay_alerts",
        sa.Column("kind", KEY, nullable=False),
        sa.Column("subject", KEY, nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("told_at", sa.Double(), nullable=True),
        sa.Column("amount", sa.BigInteger(), nullable=False),
        sa.Column("newest", KEY, nullable=False),
        sa.Column("untold", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("kind", "subject"),
    )
    op.create_table(
        "forebay_captures",
        sa.Column("id", KEY, nullable=False),
        sa.Column("source", KEY, nullable=False),
        sa.Column("received_at", sa.Double(), nullable=False),
        sa.Column("method", sa.Text(), nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("client", sa.Text(), nullable=False),
        sa.Column("headers", sa.Text(), nullable=False),
        sa.Column("secret", sa.Text(), nullable=True),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "forebay_captures_by_source", "forebay_captures", ["source", "id"], unique=False
    )
    op.create_table(
        "forebay_deliveries",
        sa.Column("id", KEY, nullable=False),
        sa.Column("destination", KEY, nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("processor", KEY, nullable=False),
        sa.Column("record_id", KEY, nullable=False),
        sa.Column("version", sa.Text(), nullable=True),
        sa.Column("capture_id", KEY, nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("part", sa.Integer(), nullable=False),
        sa.Column("key", KEY, nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("event_type", sa.Text(), nullable=True),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("replaced", sa.Boolean(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=True),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("history", sa.Text(), nullable=True),
        sa.Column("payload", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "forebay_deliveries_by_capture", "forebay_deliveries", ["capture_id"], unique=False
    )
    op.create_index(
        "forebay_deliveries_dead",
        "forebay_deliveries",
        ["id"],
        unique=False,
        sqlite_where=sa.text("state = 'dead'"),
        postgresql_where=sa.text("state = 'dead'"),
    )
    op.create_index(
        "forebay_deliveries_dead_keys",
        "forebay_deliveries",
        ["destination", "key"],
        unique=False,
        sqlite_where=sa.text("state = 'dead'"),
        postgresql_where=sa.text("state = 'dead'"),
    )
    op.create_index(
        "forebay_deliveries_due",
        "forebay_deliveries",
        ["destination", "due_at", "seq"],
        unique=False,
        sqlite_where=sa.text("due_at IS NOT NULL"),
        postgresql_where=sa.text("due_at IS NOT NULL"),
    )
    op.create_index(
        "forebay_deliveries_waiting",
        "forebay_deliveries",
        ["destination", "key", "seq"],
        unique=False,
        sqlite_where=sa.text("state = 'waiting'"),
        postgresql_where=sa.text("state = 'waiting'"),
    )
    op.create_table(
        "forebay_destinations",
        sa.Column("name", KEY, nullable=False),
        sa.Column("paused", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("lease", sa.Text(), nullable=True),
        sa.Column("lease_until", sa.Double(), nullable=True),
        sa.Column("in_flight", sa.Text(), server_default="[]", nullable=False),
        sa.Column("queued", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("delivered", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("streak", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("opened_at", sa.Double(), nullable=True),
        sa.Column("hold_until", sa.Double(), nullable=True),
        sa.Column("rate_until", sa.Double(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("note", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "forebay_entries",
        sa.Column("capture_id", KEY, nullable=False),
        sa.Column("processor", KEY, nullable=False),
        sa.Column("position", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("part", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("record_id", KEY, nullable=True),
        sa.Column("version", sa.Text(), nullable=True),
        sa.Column("dedupe", KEY, nullable=True),
        sa.Column("event_type", sa.Text(), nullable=True),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("hold_back", sa.Boolean(), nullable=False),
        sa.Column("letter", KEY, nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("data", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("capture_id", "processor", "position", "part"),
    )
    op.create_index(
        "forebay_entries_by_dedupe",
        "forebay_entries",
        ["dedupe"],
        unique=False,
        sqlite_where=sa.text("dedupe IS NOT NULL"),
        postgresql_where=sa.text("dedupe IS NOT NULL"),
    )
    op.create_index("forebay_entries_by_record", "forebay_entries", ["record_id"], unique=False)
    op.create_index(
        "forebay_entries_dead",
        "forebay_entries",
        ["letter"],
        unique=False,
        sqlite_where=sa.text("outcome = 'dead'"),
        postgresql_where=sa.text("outcome = 'dead'"),
    )
    op.create_index(
        "forebay_entries_waiting",
        "forebay_entries",
        ["processor", "record_id"],
        unique=False,
        sqlite_where=sa.text("outcome = 'waiting'"),
        postgresql_where=sa.text("outcome = 'waiting'"),
    )
    op.create_table(
        "forebay_figures",
        sa.Column("span", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("start", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("process", KEY, nullable=False),
        sa.Column("data", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("span", "start", "process"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "forebay_heartbeats",
        sa.Column("process", KEY, nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("pid", sa.Integer(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.Column("report", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("process"),
    )
    op.create_table(
        "forebay_inbox",
        sa.Column("source", KEY, nullable=False),
        sa.Column("capture_id", KEY, nullable=False),
        sa.PrimaryKeyConstraint("source", "capture_id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "forebay_jobs",
        sa.Column("capture_id", KEY, nullable=False),
        sa.Column("processor", KEY, nullable=False),
        sa.Column("state", sa.Text(), server_default="waiting", nullable=False),
        sa.Column("retry_at", sa.Double(), nullable=True),
        sa.Column("generation", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("crashes", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("entries", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("deliveries", sa.BigInteger(), server_default="0", nullable=False),
        sa.PrimaryKeyConstraint("capture_id", "processor"),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "forebay_jobs_new",
        "forebay_jobs",
        ["processor", "capture_id"],
        unique=False,
        sqlite_where=sa.text("state = 'waiting' AND retry_at IS NULL"),
        postgresql_where=sa.text("state = 'waiting' AND retry_at IS NULL"),
    )
    op.create_index(
        "forebay_jobs_to_retry",
        "forebay_jobs",
        ["processor", "retry_at"],
        unique=False,
        sqlite_where=sa.text("retry_at IS NOT NULL"),
        postgresql_where=sa.text("retry_at IS NOT NULL"),
    )
    op.create_table(
        "forebay_marks",
        sa.Column("destination", KEY, nullable=False),
        sa.Column("key", KEY, nullable=False),
        sa.Column("version", sa.Text(), nullable=True),
        sa.Column("capture_id", KEY, nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("part", sa.Integer(), nullable=False),
        sa.Column("processor", KEY, nullable=False),
        sa.Column("delivery_id", KEY, nullable=False),
        sa.Column("deleted", sa.Boolean(), nullable=False),
        sa.Column("owner", KEY, nullable=True),
        sa.PrimaryKeyConstraint("destination", "key"),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "forebay_marks_by_owner",
        "forebay_marks",
        ["destination", "owner"],
        unique=False,
        sqlite_where=sa.text("owner IS NOT NULL"),
        postgresql_where=sa.text("owner IS NOT NULL"),
    )
    op.create_table(
        "forebay_notices",
        sa.Column("id", KEY, nullable=False),
        sa.Column("event", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "forebay_processors",
        sa.Column("name", KEY, nullable=False),
        sa.Column("schedule", sa.Text(), nullable=True),
        sa.Column("next_run_at", sa.Double(), nullable=True),
        sa.Column("last_run_at", sa.Double(), nullable=True),
        sa.Column("lease", sa.Text(), nullable=True),
        sa.Column("lease_until", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "forebay_records",
        sa.Column("processor", KEY, nullable=False),
        sa.Column("id", KEY, nullable=False),
        sa.Column("version", sa.Text(), nullable=True),
        sa.Column("capture_id", KEY, nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("part", sa.Integer(), nullable=False),
        sa.Column("anonymous", sa.Boolean(), nullable=False),
        sa.Column("data", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("processor", "id"),
    )
    op.create_index("forebay_records_by_capture", "forebay_records", ["capture_id"], unique=False)
    op.create_table(
        "forebay_registrations",
        sa.Column("host", KEY, nullable=False),
        sa.Column("processor", KEY, nullable=False),
        sa.Column("source", KEY, nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("host", "processor"),
    )
    op.create_table(
        "forebay_rejections",
        sa.Column("id", KEY, nullable=False),
        sa.Column("source", KEY, nullable=False),
        sa.Column("received_at", sa.Double(), nullable=False),
        sa.Column("method", sa.Text(), nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("client", sa.Text(), nullable=False),
        sa.Column("headers", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "forebay_rejections_by_source", "forebay_rejections", ["source", "id", "size"], unique=False
    )
    op.create_table(
        "forebay_replies",
        sa.Column("capture_id", KEY, nullable=False),
        sa.Column("processor", KEY, nullable=False),
        sa.Column("url", KEY, nullable=False),
        sa.Column("status", sa.Integer(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("capture_id", "processor", "url"),
    )
    op.create_table(
        "forebay_totals",
        sa.Column("source", KEY, nullable=False),
        sa.Column("taken", sa.BigInteger(), server_default="0", nullable=False),
        sa.PrimaryKeyConstraint("source"),
    )
    op.create_table(
        "forebay_turns",
        sa.Column("name", KEY, nullable=False),
        sa.Column("taken_at", sa.Double(), server_default="0", nullable=False),
        sa.Column("reached", KEY, server_default="", nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
