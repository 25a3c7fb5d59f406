"""How a capture that is run again revises a record or a table's row. Both go the same way.

The layers that the capture gave before are withdrawn, and its new outputs are added in their
place. Say it gave {"a": 1, "b": 2} and now gives {"a": 3}. The old layer is then `lost`, since
nothing restores `b`. An older capture may have set `b` too, so the row is `unsettled`, and the
reprocessing goes on to run the other captures that gave it an output.
"""

from collections.abc import Callable

from processors.jobs.context import Commit, RankedOutput
from processors.rank import Rank, above, is_own
from processors.state.merging import Layer, MergedRow


class Revision:
    __slots__ = ("_commit", "_reranked", "lost", "old", "row")

    def __init__(self, commit: Commit, row: MergedRow, was_given: Callable[[Layer], bool]) -> None:
        self._commit = commit
        self._reranked = False
        self.row = row
        self.old = row.withdraw(was_given)
        self.lost = self.old  # those of them that no new layer has restored

    @property
    def unsettled(self) -> bool:
        """Whether an output that is no longer in the state may now be the one that counts."""
        return self._reranked or bool(self.lost)

    def predecessor(self, rank: Rank) -> Layer | None:
        """The withdrawn layer that came from the same place in the capture."""
        for layer in self.old:
            if layer.rank[1:] == rank[1:]:
                return layer
        return None

    def prepare(
        self, ranked: RankedOutput, layer: Layer, was: Rank | None, *, among_others: bool = False
    ) -> None:
        """Gives a new layer its rank, before it is added. `was` is the rank that it had here.

        With `among_others`, its place among its own processor's outputs is already settled.
        """
        row, version = self.row, layer.rank.version
        self.lost = [one for one in self.lost if not layer.restores(one)]
        self._mend_versions(ranked)
        if is_own(version):
            return
        if was and not is_own(was.version) and not ranked.version_changed:
            inherited = row.keep_version(was.version)
        elif among_others:
            others = [one for one in row.layers if one.processor != layer.processor]
            inherited = MergedRow(others, columns=True).version_above(layer.rank)
        else:
            inherited = row.version_above(layer.rank)
        if inherited:
            layer.rank = layer.rank._replace(version=above([inherited, version]))

    def _mend_versions(self, ranked: RankedOutput) -> None:
        """Puts the row in order again if this output's version has changed."""
        commit, row = self._commit, self.row
        reset = commit.options.reset_versions and is_own(ranked.rank.version)
        reset &= not ranked.predates_read
        if ranked.earlier and (reset or ranked.version_changed):
            ahead = any(layer.rank.newer_than(ranked.rank) for layer in row.layers)
            pruned = commit.pruned_in([row]) if ahead else ()
            wrong = ranked.earlier.version
            row.mend_version(commit.processor, ranked.rank, wrong, pruned, reset=reset)
            self._reranked = True
        elif not ranked.earlier and is_own(ranked.rank.version):
            # It was dead or filtered, so what came later without a version has yet to follow it.
            row.mend_version(commit.processor, ranked.rank, None, (), reset=False)
