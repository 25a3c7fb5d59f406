"""What `forget` says: what it has erased, and where the data may remain."""

from collections.abc import Collection

from operations.cli.output import say
from operations.config import Config
from operations.services.forgotten import Forgotten
from operations.services.maintenance import Choices
from operations.wording import counted

_MOST_NAMED = 20  # ids, since a feed may have one for each event


def print_erasure(config: Config, done: Forgotten, choices: Choices) -> None:
    erasure, dry_run = done.erasure, choices.dry_run
    parts = [counted(erasure.captures, "capture")]
    parts += [f"{counted(erasure.items, 'item')} of pages"] if erasure.items else []
    parts += [f"the state of {counted(erasure.rows, 'row')}"] if erasure.rows else []
    erased = f"{', '.join(parts)} and {counted(erasure.records, 'record')}"
    say(f"{'Would erase' if dry_run else 'Erased'} {erased}.", "bold")
    remarks = []
    if erasure.affected:
        remarks.append(f"These ids lose the values that it gave them: {_some(erasure.affected)}.")
    if done.writers:
        remarks.append(f"The rows' records are: {_some(done.writers)}.")
    if done.absorbed:
        remarks.append(
            f"That includes their former ids, from merges: {' '.join(done.absorbed)}. A backup "
            "may not know of those merges, so after a restore forget these ids too."
        )
    if done.survivors:
        remarks.append(
            f"They were merged into other ids, which this leaves: {' '.join(done.survivors)}. "
            "If those are the same person, forget them too."
        )
    if done.unmerged:
        remarks.append(
            "Their events tell of merges that are not in effect, so this leaves the other ids: "
            f"{' '.join(done.unmerged)}. If those are the same person, forget them too."
        )
    if done.moved:
        remarks.append(
            "Other records had those keys earlier and have other keys now, so this leaves them: "
            f"{' '.join(done.moved)}. If those are the same person, forget them too."
        )
    if done.kin:
        remarks.append(
            "By a transform or another `id`, the same records have other ids, which this leaves: "
            f"{_some(done.kin)}. If those are the same person, forget them too."
        )
    if erasure.replies:
        remarks.append(f"Destinations' replies among those captures: {erasure.replies:,}.")
    if erasure.bystanders:
        remarks.append(
            f"The same captures hold {counted(erasure.bystanders, 'other record')}. Their history "
            "goes too, and they cannot be reprocessed. Those with an id stay in the records table."
        )
    if erasure.unfinished:
        some = counted(len(erasure.unfinished), "capture")
        how = "needs --force, which gives it up" if dry_run else "was given up"
        whose = f" It includes that for: {_some(erasure.given_up)}." if erasure.given_up else ""
        remarks.append(f"Unfinished work in {some} {how}.{whose}")
    for name, count in erasure.cancelled.items():
        remarks.append(f"{name}: {counted(count, 'delivery')} not yet made, and cancelled.")
    for name, count in erasure.delivered.items():
        gets_delete = choices.delete and name not in erasure.not_followed
        then = _what_is_left(config, done, name) if gets_delete else "Erase the data there."
        remarks.append(f"{name}: {counted(count, 'delivery')} already made. {then}")
    for name in sorted(erasure.unsure):
        then = _what_is_left(config, done, name) if choices.delete else "Look for the data there."
        remarks.append(f"{name} may have it, though no stored delivery shows that. {then}")
    for name in done.with_keep:
        remarks.append(
            f"{name} has `keep`, so it no longer knows its older ids, nor where they were sent. "
            "Look for the data in its destinations too. Where a table's key is not the id, forget "
            "the row with --destination."
        )
    for name in sorted(erasure.not_followed):
        if getattr(config.plan.destinations.get(name), "policy", None) == "state":
            remarks.append(
                f"{name} is written by the same records, which have no id. Unless you already "
                f"have, forget its row too, with --destination {name}."
            )
        elif name not in erasure.delivered:
            remarks.append(f"{name} gets the same records, which have no id. Erase the data there.")
    for name in sorted(erasure.id_edited):
        remarks.append(
            f"{name} may have given other ids under an earlier config. If so, forget each record "
            "by both: its earlier id holds what was stored and sent then, and only today's keeps "
            "later events out."
        )
    for name in sorted(erasure.retargeted):
        remarks.append(
            f"{name} had another database, table or key when it got some of this, and no delete "
            "goes there. Erase the data there."
        )
    for name, tables in sorted(erasure.former_children.items()):
        remarks.append(
            f"{name} once wrote lines to {', '.join(tables)}, and no delete goes there. Erase the "
            "data there."
        )
    for name in sorted(erasure.shared):
        remarks.append(
            f"{name} has rows that both these and other records wrote, where these values may "
            f"stay. If the others are the same person, forget the rows with --destination {name}. "
            "Otherwise clear the values there."
        )
    for name, count in erasure.delivered_by_others.items():
        remarks.append(
            f"{name}: {counted(count, 'delivery')} made from the same captures by other "
            "processors. Look for the data there too."
        )
    named = {*erasure.delivered, *erasure.delivered_by_others}
    # What they were sent from requests that are pruned or erased can no longer be told.
    siblings = {name: config.plan.processor(name) for name in done.others}
    if others := {name for one in siblings.values() for name in one.to} - named:
        remarks.append(
            f"Other processors of the same source send to {', '.join(sorted(others))}. "
            "Look for the data there too."
        )
    if done.removed:
        remarks.append(
            f"The store also has processors that this config lacks: {', '.join(done.removed)}. If "
            "they had the same records, look for the data where they sent too."
        )
    theirs = (config.plan.destinations[name] for one in siblings.values() for name in one.to)
    if done.removed or any(destination.policy == "state" for destination in theirs):
        remarks.append(
            "In their tables, forget such rows with --destination and --delete. If you only delete "
            "them there, the store keeps their values, and `verify --repair` writes them again."
            + " Put a table back in the config for that, if it has left."
            * bool(done.removed)
        )
    for name, count in erasure.kept.items():
        remarks.append(
            f"{name} keeps {counted(count, 'record')} from the same captures: "
            f"{_some(erasure.kept_ids[name])}. It may keep more from pruned ones. "
            f"Forget any of this person's with --processor {name}."
        )
    for name, ids in done.mentioned_by.items():
        remarks.append(
            f"{name} keeps {counted(len(ids), 'record')} with such an id or key as a value: "
            f"{_some(ids)}. Forget any of this person's with --processor {name}."
        )
    for name in sorted(erasure.namesakes):
        remarks.append(
            f"{name} has a record with such an id too, and may send it again. If that is the same "
            f"person, forget it with --processor {name}."
        )
    if done.mentions:
        remarks.append(
            "Requests that mention such an id or key, but were rejected or did not give it, stay: "
            f"{' '.join(done.mentions)}. See each with `forebay show ID`, and erase it with "
            "`forebay forget ID`. That also erases what it gave to other records, which --dry-run "
            "names."
        )
    if not done.searched:
        remarks.append(
            "Some copies could not be looked for. Filtered and unprocessed ones take a processor "
            "that is in the config and loads. A row's pruned records take a key and a `when` that "
            "do not read the request; otherwise forget those by id."
        )
    for remark in remarks:
        say(remark, "yellow")
    if erasure.records:
        say("Ids and versions stay, so that nothing older can take an erased record's place.")
    if choices.block and not dry_run:
        later = f"Any later record of {', '.join(done.processors)} with such an id"
        say(f"{later} is erased as it comes, until `forget --unblock`.")
        if own := ", ".join(name for name, one in siblings.items() if one.id):
            say(
                f"These have ids of their own, so a block here stops none in: {own}. A request "
                "that holds such an id is erased once they are done with it.",
                "yellow",
            )
    say(f"{'Backups' if choices.delete else 'Destinations and backups'} keep what they have.")


def _some(ids: Collection[str]) -> str:
    return " ".join(sorted(ids)[:_MOST_NAMED]) + " and more" * (len(ids) > _MOST_NAMED)


def _what_is_left(config: Config, done: Forgotten, name: str) -> str:
    destination = config.plan.destinations.get(name)
    if not destination:
        return (
            "It has left the config, and gets no delete. Erase the data there, or if it has a new "
            "name, run `forebay rename` and then this again."
        )
    if destination.on_delete == "ignore":
        return "It takes no deletes, so erase the data there."
    if name in done.erasure.unrouted:
        return (
            "It has left the processor's `to`, and gets no delete. Erase the data there, or put it "
            "back and run this again."
        )
    writers = [one for one in done.processors if name in config.plan.processors[one].to]
    views = [destination, *(config.plan.as_written_by(one, name) for one in writers)]
    if any(getattr(one, "deletes_undecided", False) for one in views):
        dead = "is a dead letter until you set its `on_delete`, and retry."
        if name in done.erasure.shared:
            return f"A row with another processor's values is left. Any other's delete {dead}"
        return f"Its delete {dead}"
    if getattr(destination, "removes_rows", False):
        if name in done.erasure.shared:
            return (
                "The row is deleted whole if others only add to it, and left if it is theirs too."
            )
        return "The row is deleted, unless it is now another record's."
    if getattr(destination, "deletes_need_fields", False):
        return "Its URL reads a field that a delete lacks, so that fails. Erase the data there."
    return "It gets a delete, which may not erase the data there."
