"""The fields that are new, gone or of another type, and accepting them as normal."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from sqlalchemy import select

from forebay.clock import instant, time_of
from forebay.database import Store, Transaction
from forebay.errors import ConfigError, ForebayError
from forebay.exact_json import digest
from operations.action_log import recorded
from operations.config import Config
from operations.field_names import FieldNames
from operations.payloads import look
from operations.wording import counted
from processors.destinations.sql.names import is_digest
from processors.results import Reason
from processors.state.listed_fields import ListedFields
from processors.state.stored_profiles import Profiles, event_types_of
from processors.tables import DEAD_RECORD, entries, processors, profiles

if TYPE_CHECKING:  # it loads the expressions, which `status` mostly does without
    from processors.pipeline.mapped import MappedFields

DRIFT_COLUMNS = ("processor", "event_type", "field", "change", "types", "mapped", "at", "capture")


def list_drift(config: Config, store: Store, processor: str | None = None) -> list[dict[str, Any]]:
    """The mapped fields come first."""
    with store.read() as transaction:
        found = [
            change
            for name in _chosen(config, processor)
            for change in _changes(transaction, config, name, drifted=False)
        ]
    if found and not look("drift", processor or ""):
        names = FieldNames(config.plan)
        found = [change | {"field": names.shown(change["field"])} for change in found]
    return sorted(found, key=lambda change: not change["mapped"])


def mapped_drift(transaction: Transaction, config: Config) -> dict[str, list[str]]:
    """By processor, the mapped fields that are gone or retyped, each with its change."""
    drifted = select(profiles.c.processor).where(profiles.c.drifted).distinct()
    found = {}
    for name in transaction.run(drifted).scalars().all():
        if (settings := config.plan.processors.get(name)) and settings.drift != "ignore":
            changes = _changes(transaction, config, name, drifted=True)
            serious = (one for one in changes if one["mapped"] and one["change"] != "new")
            named = _mapped(config, name).in_message
            found[name] = sorted({f"{named(one['field'])} is {one['change']}" for one in serious})
    return found


def shown_as(changes: list[dict[str, Any]]) -> str:
    """Stands for these changes, so that an action can take exactly those that were shown."""
    return digest(changes)


def accept(
    config: Config, store: Store, processor: str | None = None, shown: str | None = None
) -> tuple[int, list[str]]:
    """Returns how many changes there were, and the dead letters that they had made."""
    if shown is not None and shown != shown_as(list_drift(config, store, processor)):
        raise ForebayError("More has changed since this was shown, so nothing was accepted.")
    names, count, letters = _chosen(config, processor), 0, list[str]()
    with recorded("accept drift", processor or "") as entry:
        for name in names:
            with store.write() as transaction:
                if not (event_types := event_types_of(transaction, name, drifted=False)):
                    continue
                transaction.run(select(processors.c.name).filter_by(name=name).with_for_update())
                count += sum(1 for _ in _changes(transaction, config, name, drifted=False))
                kept = Profiles(transaction, name, event_types)
                for event_type in event_types:
                    kept[event_type].accept()
                kept.flush()
                (lists := ListedFields(transaction, name)).accept()
                lists.flush()
                held = select(entries.c.letter, entries.c.processor).filter_by(reason=Reason.DRIFT)
                letters += [id for id, by in transaction.run(held.where(DEAD_RECORD)) if by == name]
        entry.detail = counted(count, "change")
    return count, letters


def _chosen(config: Config, processor: str | None) -> list[str]:
    if processor:
        config.plan.processor(processor)
    return [processor] if processor else sorted(config.plan.processors)


def _changes(
    transaction: Transaction, config: Config, name: str, *, drifted: bool
) -> Iterator[dict[str, Any]]:
    event_types = event_types_of(transaction, name, drifted=drifted)
    kept, mapped = Profiles(transaction, name, event_types), _mapped(config, name)
    for event_type in event_types:
        fields = {at: one for at, one in kept[event_type].fields.items() if not is_digest(at)}
        mapped.add_columns_of_lines(fields)
        for path, field in sorted(fields.items()):
            parent, types = fields.get(path.rpartition(".")[0]), " or ".join(field.types)
            changes = {
                "new": (field.new if not (parent and parent.new == field.new) else "", types),
                "gone": (field.gone, types),
                "retyped": (field.retyped, f"{types}, now {field.new_type}"),
            }
            for change, (capture_id, types) in changes.items():
                if capture_id:
                    goes_stale = change == "gone" and mapped.fills_column(
                        path, is_top=field.dropped
                    )
                    is_mapped = path in mapped.outputs or goes_stale
                    values = (name, event_type, path, change, types, is_mapped)
                    when = (instant(time_of(capture_id)), capture_id)
                    yield dict(zip(DRIFT_COLUMNS, (*values, *when), strict=True))


def _mapped(config: Config, name: str) -> "MappedFields":
    from processors.pipeline.mapped import MappedFields

    try:
        return config.plan.mapped_fields(name)
    except ConfigError:  # a broken expression is reported as such
        return MappedFields(
            config.plan.processor(name).model_copy(update={"map": None}), (), xml=False
        )
