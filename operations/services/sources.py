"""Publishes a source, and rechecks the requests that it rejected."""

from dataclasses import dataclass

from capture import rejections
from forebay.database import Store
from operations.action_log import recorded
from operations.config import Config
from operations.config.editing import Edit
from operations.services import Progress
from operations.wording import counted

_HELD_BACK = (
    "Where a newer record with its id has gone to an event destination, a record is held back as "
    "a dead letter. `forebay dead retry --resend` sends it anyway."
)


@dataclass(frozen=True)
class Recheck:
    admitted: int
    kept: int

    @property
    def summary(self) -> str:
        text = f"Admitted {self.admitted:,} of {counted(self.kept, 'kept request')}."
        return f"{text} {_HELD_BACK}" if self.admitted else text


def publish(config: Config, name: str, revision: str) -> None:
    """Lets a draft take traffic, if its secrets can be read and the file is still at `revision`."""
    edit = Edit(config.file, revision)
    edit.before.plan.source(name)
    edit.set("sources", name, "draft", None)
    edit.save(lambda new: new.plan.source(name).prepare())


def recheck(config: Config, store: Store, name: str, progress: Progress) -> Recheck:
    """Admits the kept requests that verify with today's secrets."""
    source = config.plan.source(name)
    source.prepare()
    admitted = kept = 0
    with recorded("recheck", name) as entry, progress(name, None) as advance:
        for verified in rejections.recheck(store, name, source):
            admitted, kept = admitted + verified, kept + 1
            entry.detail = f"{admitted:,} of {kept:,} admitted"
            advance(1)
    return Recheck(admitted, kept)
