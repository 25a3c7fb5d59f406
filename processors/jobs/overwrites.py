"""Keeps what `pull --overwrite` has overruled from winning again when it is reprocessed.

Say a webhook gave version 5, and the source was then restored to version 1. The item that
overwrites it puts the webhook's output just below 1, so that version 2 can follow. A rerun of the
webhook would give 5 again, so it finds that item among its id's entries and ranks below it anew.
"""

from collections import defaultdict
from functools import reduce

from sqlalchemy import bindparam, exists, select, update

from capture.tables import pages
from forebay.bulk import unindexed
from forebay.database import Transaction
from processors.jobs.queue import Job
from processors.rank import Rank, overwritten
from processors.tables import Outcome, entries, processors

_LAST = select(processors.c.overwritten_at).where(processors.c.name == bindparam("name"))
_ITEMS = select(*entries.c["record_id", *Rank._fields]).where(
    unindexed(entries.c.processor) == bindparam("by"),
    unindexed(entries.c.outcome).in_((Outcome.ROUTED, Outcome.KEPT, Outcome.DUPLICATE)),
    exists().where(pages.c.capture_id == entries.c.capture_id, pages.c.overwrites),
)


class Overwrites:
    """The items that overwrite a batch's ids, whether stored or in the batch itself."""

    def __init__(self, transaction: Transaction, processor: str, batch: list[Job]) -> None:
        self._items: dict[str, list[Rank]] = defaultdict(list)
        own = [job for job in batch if job.capture.page and job.capture.page.overwrites]
        reruns = [job for job in batch if job.generation]
        if not (own or reruns):
            return
        last = transaction.run(_LAST, name=processor).scalar() or ""
        earlier = (job for job in reruns if job.capture.id < last)
        ids = {one.id for job in earlier for result in job.results for one in result.outputs}
        for id, *rank in transaction.lookup(_ITEMS, entries.c.record_id, ids, by=processor):
            self._items[id].append(Rank.load(*rank))
        for job in own:
            for result in job.results:
                item = Rank(result.version, job.capture.id, result.position, 0)
                for output in result.outputs:
                    self._items[output.id].append(item)
        if (newest := max((job.capture.id for job in own), default="")) > last:
            mine = update(processors).filter_by(name=processor)
            transaction.run(mine.values(overwritten_at=newest))

    def apply(self, id: str, rank: Rank) -> Rank:
        return reduce(overwritten, self._items[id], rank) if id in self._items else rank
