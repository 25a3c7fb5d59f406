"""Takes items out of a stored page, and leaves the others with their history."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace

from sqlalchemy import delete, select, update

from capture.tables import captures, load_captures, stored_rows
from forebay import exact_json
from forebay.database import Transaction
from operations.maintenance.forgetting.pages import Items
from processors.delivery.bundles import Bundler, deliveries_of
from processors.delivery.outbox.removal import remove_deliveries
from processors.delivery.rows import insert_rows
from processors.pipeline.selection import erased_item
from processors.state.sightings import items_of, of_captures
from processors.tables import entries, jobs, records, replies, unwanted


def erase_items(
    transaction: Transaction, page_id: str, items: Items, also: Collection[str] = ()
) -> None:
    """`also` are further deliveries to remove. The caller locks processors and destinations."""
    if not (found := load_captures(transaction, [page_id])):
        return
    sent, listed = deliveries_of(transaction, [page_id]), exact_json.loads(found[0].body)
    for place, counts in items.counts.items():
        listed[place] = erased_item(counts)
    page = replace(found[0], body=exact_json.encode(listed))
    *_, body, full_size = next(stored_rows([page]))
    stored = transaction.encrypted(captures, {"id": page_id, "body": body, "full_size": full_size})
    transaction.run(update(captures).filter_by(id=page_id).values(stored))

    # The others are written again too, since they were stored as their differences from the page.
    remove_deliveries(transaction, [page_id])
    alone, bundler, removed = [], Bundler(), Counter[str]()
    for one in sorted(sent, key=lambda one: one.seq):
        if items.sent(one) or one.id in also:
            removed[one.processor] += not one.rebuilt
        elif one.bundle:
            bundler.add_loaded(one)
        else:
            alone.append(one)
    insert_rows(transaction, alone, {page_id: page.body})
    bundler.flush(transaction, {page_id: page.body})

    unchanged = defaultdict[str, list[str]](list)
    for row in of_captures(transaction, [page_id]):
        noted, erased = items_of(row._mapping["items"]), items.of(row.processor)
        unchanged[row.processor] += [one.id for one in noted if one.position in erased]
    for job in transaction.run(select(jobs).filter_by(capture_id=page_id)).all():
        its = {"capture_id": page_id, "processor": job.processor}
        at = sorted(items.of(job.processor))
        theirs = delete(entries).filter_by(**its).where(entries.c.position.in_(at))
        gone = transaction.run(theirs.returning(entries.c.record_id)).scalars().all()
        ever = sorted(items.ever_of(job.processor))
        maybe_its = replies.c.position.in_(ever) | replies.c.position.is_(None)
        transaction.run(delete(replies).filter_by(**its).where(maybe_its))
        nameless = select(records.c.position, records.c.id).filter_by(**its, anonymous=True)
        given = [one.id for one in transaction.run(nameless) if items.gave(job.processor, *one)]
        transaction.remove(records.c.id, given, processor=job.processor)
        transaction.run(delete(unwanted).filter_by(**its).where(unwanted.c.position.in_(at)))
        # A new generation refuses a run that began on the page as it was.
        counts = {"generation": job.generation + 1, "entries": job.entries - len(gone)}
        counts["deliveries"] = job.deliveries - removed[job.processor]
        spared = _not_erased(
            transaction, job.processor, {*gone, *unchanged[job.processor]} - {None}
        )
        spared.update(exact_json.loads(job.spared or "[]"))
        transaction.update(jobs, [its | counts | {"spared": exact_json.dumps(sorted(spared))}])


def _not_erased(transaction: Transaction, processor: str, ids: Collection[str]) -> set[str]:
    """Those whose record has values, or is deleted."""
    kept = select(records.c.id).filter_by(processor=processor)
    kept = kept.where(records.c.data.is_not(None) | records.c.deleted)
    return {id for (id,) in transaction.lookup(kept, records.c.id, ids)}
