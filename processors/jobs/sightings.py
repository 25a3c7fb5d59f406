"""Notes the ids that a pull's pages had, so that its `deletes` can tell which are missing."""

from sqlalchemy import bindparam, select

from forebay.bulk import among
from processors.jobs.context import Commit
from processors.jobs.queue import Job
from processors.tables import pulled

_KNOWN = select(*pulled.c["id", "first_seen", "last_seen"]).where(
    pulled.c.pull == bindparam("pull"),
    pulled.c.processor == bindparam("processor"),
    among(pulled.c.id, "ids"),
)


def note_sightings(commit: Commit, batch: list[Job]) -> None:
    for job in batch:
        page = job.capture.page
        if page and page.pull and page.kind == "state":
            _note(commit, job, page.pull)


def _note(commit: Commit, job: Job, pull: str) -> None:
    """An item that was filtered or failed gives nothing, but its id is not missing."""
    given = {one.id for result in job.results for one in result.outputs if not one.anonymous}
    seen = given | {id for result in job.results if (id := result.id or result.apparent_id)}
    whose, page = {"pull": pull, "processor": commit.processor}, job.capture.id
    spans = dict.fromkeys(given, (page, page))
    for id, first, last in commit.transaction.run(_KNOWN, ids=seen, **whose):
        spans[id] = (first, max(last, page))
    rows = [
        whose | {"id": id, "first_seen": first, "last_seen": last}
        for id, (first, last) in spans.items()
    ]
    commit.transaction.upsert(pulled, rows)
