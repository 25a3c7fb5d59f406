"""Makes dead letters of the results that would destroy or misorder something on a guess.

The pipeline cannot judge these, since it takes what the store holds to tell.
"""

from collections.abc import Mapping
from typing import Any

from processors.jobs.context import Commit
from processors.jobs.guards.drift import watch_drift
from processors.jobs.guards.erased import drop_erased
from processors.jobs.guards.merges import hold_listed_former_ids
from processors.jobs.guards.not_found import hold_doubtful_deletes
from processors.jobs.guards.versions import refuse_ambiguous_versions
from processors.jobs.queue import Job


def guard(commit: Commit, batch: list[Job], stored: Mapping[str, Any]) -> None:
    """`stored` has the rows of their records, as `Records.fetch` gives them."""
    drop_erased(commit, batch, stored)
    fetch = commit.pipeline.settings.fetch
    if fetch and fetch.not_found == "delete":
        hold_doubtful_deletes(commit, batch, stored)
    if commit.pipeline.settings.replaces is not None:
        hold_listed_former_ids(commit, batch, stored)
    refuse_ambiguous_versions(commit, batch, stored)
    if not commit.pipeline.settings.raw:
        watch_drift(commit, batch, stored)
