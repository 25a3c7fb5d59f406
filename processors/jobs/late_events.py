"""Keeps a delayed webhook from bringing back what a later read has found gone.

Say a thing is edited at 01:00 and removed at 01:30, and the read of 02:00 deletes it. The edit's
webhook then comes, with a higher version than the record had. If that version is a time, it shows
that the edit was before the read. A counter cannot tell it from a thing that was made again.
Nor does this apply if `covers` is a condition, where the edit may be why the list lost the thing.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from capture.tables import pulled_among
from forebay.clock import time_of
from processors.jobs.context import Commit
from processors.jobs.records_table import LIST_LAG
from processors.rank import Rank, compare, is_time, version_of


class LateEvents:
    def __init__(self, commit: Commit, stored: Mapping[str, Any]) -> None:
        """`stored` has the rows of a batch's records, as `Records.fetch` gives them."""
        self._transaction = commit.transaction
        self._stored = {} if commit.pipeline.is_listed_in_part else stored

    @cached_property
    def _deletes(self) -> dict[str, Rank]:
        deleted = [row for row in self._stored.values() if row and row.deleted and row.version]
        inferred = pulled_among(self._transaction, {row.capture_id for row in deleted}, "deletes")
        return {row.id: Rank.of(row) for row in deleted if row.capture_id in inferred}

    def lowered(self, id: str, rank: Rank) -> Rank | None:
        """For an event from before the read, the rank just below that read's delete."""
        delete, version = self._deletes.get(id), rank.version
        if not (delete and delete.version and version and is_time(version.parts[0])):
            return None
        would_revive = rank.arrival > delete.arrival and compare(version, delete.version) > 0
        if would_revive and version.seconds < time_of(delete.capture_id) - LIST_LAG:
            return rank._replace(version=version_of(delete.version.parts))
        return None
