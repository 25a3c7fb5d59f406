"""An admin's actions: erasing, renaming, and tokens."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from forebay.secrets import scrub
from operations.console.api.endpoints import Call, Given, Text
from operations.console.api.operating import Discarded, Ids
from operations.console.api.reading import Page
from operations.roles import Role
from operations.services import maintenance
from operations.services.store import renames
from operations.services.team import tokens


class Forget(Given):
    ids: Annotated[Ids, Meta(description="Of captures, or with `processor` of its records.")]
    processor: Text | None = None
    dry_run: bool = False
    force: bool = False
    destination: Text | None = None
    delete: bool = False
    block: bool = False


class Unblock(Given):
    ids: Ids
    processor: Text


class Unblocked(Struct):
    unblocked: int


class Retire(Given):
    name: Text


class Rename(Given):
    kind: Literal["source", "processor", "destination"]
    old: Text
    new: Text


class NewToken(Given):
    name: Text
    role: Role


class Forgotten(Struct):
    captures: int
    items: Annotated[int, Meta(description="Taken out of pages, which stay.")]
    records: int
    affected: Annotated[list[str], Meta(description="Their ids, where it is captures that go.")]
    bystanders: Annotated[int, Meta(description="Other records whose history goes too.")]
    unfinished: Annotated[list[str], Meta(description="Captures with other work still to do.")]
    given_up: Annotated[list[str], Meta(description="Other ids whose work that is.")]
    delivered: Annotated[dict[str, int], Meta(description="Copies that stay, by destination.")]
    delivered_by_others: Annotated[dict[str, int], Meta(description="From the same captures.")]
    unsure: Annotated[list[str], Meta(description="Destinations that may have a copy too.")]
    unrouted: Annotated[list[str], Meta(description="No longer in `to`, so they get no delete.")]
    cancelled: dict[str, int]
    kept: Annotated[dict[str, int], Meta(description="Rows that stay, by other processor.")]
    not_followed: Annotated[
        list[str],
        Meta(description="Other destinations of rows without an id, which get no delete."),
    ]
    retargeted: Annotated[list[str], Meta(description="Those whose earlier table keeps a copy.")]
    id_edited: Annotated[list[str], Meta(description="Processors whose ids may have changed.")]
    shared: Annotated[list[str], Meta(description="Tables where other records wrote those rows.")]
    searched: Annotated[bool, Meta(description="False if some copies could not be looked for.")]
    mentions: Annotated[
        list[str], Meta(description="Requests that only mention an id or key, and stay.")
    ]
    absorbed: Annotated[list[str], Meta(description="Former ids from merges, erased too.")]
    survivors: Annotated[list[str], Meta(description="Ids that they were merged into.")]
    moved: Annotated[list[str], Meta(description="Ids that had those keys earlier, and stay.")]
    kin: Annotated[list[str], Meta(description="Other ids of the same records, which stay.")]
    writers: Annotated[list[str], Meta(description="Ids that were erased with those rows.")]
    with_keep: Annotated[list[str], Meta(description="Processors that may have lost track of it.")]
    wipe_error: Annotated[str | None, Meta(description="Why the bytes may remain on disk.")]


class Renamed(Struct):
    in_config: Annotated[bool, Meta(description="If not, its work waits for the config's edit.")]
    forgotten: Annotated[list[str], Meta(description="Forgotten ids that the new name had taken.")]


class Token(Struct):
    name: str
    role: Role
    created_at: str


class Issued(Struct):
    token: Annotated[str, Meta(description="It is not shown again.")]


class Removed(Struct):
    removed: str


def forget(call: Call, given: Forget) -> Forgotten:
    """Erase captures or records for good."""
    choices = maintenance.Choices(given.force, given.dry_run, given.delete, given.block)
    by = {"processor": given.processor, "destination": given.destination}
    done = maintenance.forget(call.config, call.store, given.ids, choices, **by)
    erasure = done.erasure
    return Forgotten(
        captures=erasure.captures,
        items=erasure.items,
        records=erasure.records,
        affected=sorted(erasure.affected),
        bystanders=erasure.bystanders,
        unfinished=sorted(erasure.unfinished),
        given_up=sorted(erasure.given_up),
        delivered=dict(erasure.delivered),
        delivered_by_others=dict(erasure.delivered_by_others),
        unsure=sorted(erasure.unsure),
        unrouted=sorted(erasure.unrouted),
        cancelled=dict(erasure.cancelled),
        kept=dict(erasure.kept),
        not_followed=sorted(erasure.not_followed),
        retargeted=sorted(erasure.retargeted),
        id_edited=sorted(erasure.id_edited),
        shared=sorted(erasure.shared),
        searched=done.searched,
        mentions=done.mentions,
        absorbed=done.absorbed,
        survivors=done.survivors,
        moved=done.moved,
        kin=done.kin,
        writers=done.writers,
        with_keep=done.with_keep,
        wipe_error=scrub(str(done.wipe_error)) if done.wipe_error else None,
    )


def unblock(call: Call, given: Unblock) -> Unblocked:
    """Take the records with these ids again, as they come."""
    maintenance.unblock(call.config, call.store, given.ids, given.processor)
    return Unblocked(len(given.ids))


def retire(call: Call, given: Retire) -> Discarded:
    """Discard the work left by a removed source, processor or destination."""
    call.watcher.reload()
    return Discarded(maintenance.retire(call.config, call.store, given.name))


def rename(call: Call, given: Rename) -> Renamed:
    """Move a source's, processor's or destination's state to its new name."""
    call.watcher.reload()
    return Renamed(*renames.rename(call.config, call.store, given.kind, given.old, given.new))


def list_tokens(call: Call) -> Page[Token]:
    """The named tokens, all on one page."""
    rows = tokens.listing(call.store)
    return Page([Token(row["name"], Role(row["role"]), row["created_at"]) for row in rows], None)


def add_token(call: Call, given: NewToken) -> Issued:
    """Make a token."""
    return Issued(tokens.add(call.store, given.name, given.role))


def remove_token(call: Call, name: str) -> Removed:
    """Revoke a token at once, with its sessions."""
    tokens.remove(call.store, name)
    return Removed(name)
