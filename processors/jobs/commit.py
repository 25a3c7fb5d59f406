"""Commits a processor's results: entries, records, deliveries and the "done" mark together."""

from collections import defaultdict
from functools import cache, partial
from itertools import chain
from typing import Any

from sqlalchemy import bindparam, delete, select

from forebay.bulk import among
from forebay.database import Transaction
from forebay.errors import StoreError
from processors.jobs.bulk.first_load import commit_first_load
from processors.jobs.bulk.pages import Pages
from processors.jobs.bulk.unchanged import find_unchanged
from processors.jobs.context import Commit, Options
from processors.jobs.entries import Entries, clear_entries
from processors.jobs.guards import guard
from processors.jobs.id_rules import note_outputs
from processors.jobs.queue import Job
from processors.jobs.readings import note_readings
from processors.jobs.records_table import keep_records
from processors.jobs.routing import open_routers, route
from processors.jobs.stats import RunStats
from processors.pipeline.pipeline import Pipeline
from processors.tables import JobState, jobs, processors, replies

_LOCK = select(processors).where(processors.c.name == bindparam("name")).with_for_update()
_GENERATIONS = select(jobs.c.capture_id, jobs.c.generation).where(
    among(jobs.c.capture_id, "ids"), jobs.c.processor == bindparam("processor")
)


def lock_processor(transaction: Transaction, name: str) -> Any:
    if not (row := transaction.run(_LOCK, name=name).one_or_none()):
        raise StoreError(f"The store has no processor {name}. If it was renamed, edit the config.")
    return row


def commit_results(
    transaction: Transaction,
    pipeline: Pipeline,
    batch: list[Job],
    options: Options,
    stats: RunStats,
) -> list[Job]:
    """The caller has locked the processor. A job that another worker has moved on is left out."""
    ids = [job.capture.id for job in batch]
    stored = dict(transaction.run(_GENERATIONS, ids=ids, processor=pipeline.name).all())
    batch = [job for job in batch if stored.get(job.capture.id) == job.generation + job.slices_done]
    commit = Commit(transaction, pipeline, options, stats, batch)
    earlier = clear_entries(commit, batch)
    pages = Pages(commit, batch, earlier)
    given = [one.id for job in batch for result in job.results for one in result.outputs]
    # Opening the routers locks the destinations, and their dispatchers wait from then on.
    routers = cache(partial(open_routers, commit))
    held = commit.records.fetch(chain(given, *earlier.ids.values()))
    entries = Entries(commit, batch, earlier, held)
    if pipeline.settings.transform:
        results = (result for job in batch for result in job.results)
        note_outputs(transaction, pipeline.name, pipeline.id_rules()[pipeline.name], results)
    guard(commit, batch, held)
    unchanged = find_unchanged(commit, batch, held, entries.waiting_ids, routers)
    if not (given and commit_first_load(commit, batch, held, entries, routers)):
        for job in batch:
            entries.enter(job, unchanged.get(job.capture.id, {}))
        keep_records(commit, earlier.ids)
        # Entries go before that lock, unless routing decides them or reads those of an earlier run.
        if not (entries.await_routing or any(job.generation for job in batch)):
            entries.flush()
        route(commit, routers())
        commit.flush_state()
        entries.flush()
    pages.note(unchanged)
    note_readings(commit, earlier)
    transaction.update(jobs, [_job_row(pipeline.name, job) for job in batch])
    finished = [job for job in batch if not job.more_slices]
    _keep_replies(commit, finished)
    stats.captures += sum(not job.gave_way for job in finished)
    return batch


def _job_row(processor: str, job: Job) -> dict[str, Any]:
    return {
        "capture_id": job.capture.id,
        "processor": processor,
        "state": JobState.WAITING if job.more_slices or job.retry_at else JobState.DONE,
        "retry_at": None if job.more_slices else job.retry_at,
        "generation": job.generation + job.slices_done + 1,
        "crashes": job.crashes if job.more_slices else 0,
        "entries": job.entries,
        "deliveries": job.deliveries,
    }


def _keep_replies(commit: Commit, batch: list[Job]) -> None:
    for job in batch:
        fetchers = defaultdict(list)
        for result in job.results if job.replies and not job.slices_done else ():
            fetchers[result.reply].append(result.position)
        for url, (status, body) in job.replies.items():
            key = {"capture_id": job.capture.id, "processor": commit.processor, "url": url}
            if job.may_have_replies:
                commit.transaction.run(delete(replies).filter_by(**key))
            position = fetchers[url][0] if len(fetchers[url]) == 1 else None
            row = key | {"status": status, "body": body, "position": position}
            commit.transaction.run(replies.insert(), **commit.transaction.encrypted(replies, row))
