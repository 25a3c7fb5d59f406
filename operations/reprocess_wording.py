"""The counts of a reprocess as sentences, for the terminal and the console.

Each sentence follows its count. `[one|many]` is chosen by the count, and `{be}` is "would be" in a
dry run. `{resend}` and `{retract}` are options, which each interface calls in its own way. The
names on the left are those of the API's JSON.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

_DEAD = "failed, and {be} kept as [a dead letter|dead letters]"
_DISCARDED = "had failed before, and [was|were] discarded"

OF_RECORDS = {
    "routed": "{be} passed on to the destinations",
    "kept": "{be} kept in the records table only",
    "filtered": "{be} filtered out",
    "duplicate": "repeated an earlier event, and {be} skipped",
    "waiting": "{be} left to be tried again later",
    "dead": _DEAD,
    "discarded": _DISCARDED,
}
OF_A_PLACE = {
    "changed": "[was|were] new or different",
    "unchanged": "[was|were] the same as before",
    "superseded": "[was|were] older than what is already there",
    "held back": "{be} left unsent, since a newer record or a notice with the same id has gone "
    "out. {resend} sends [it|them]",
    "filtered": "[was|were] not meant for this destination",
    "dead": _DEAD,
    "discarded": _DISCARDED + ". {resend} sends [it|them]",
    "not produced": "[is|are] no longer produced, but {be} left in place. {retract} deletes "
    "[it|them]",
    "retracted": "[is|are] no longer produced, and {be} removed",
    "with columns kept": "[has|have] columns that nothing sets any more. Those keep their values, "
    "unless the run that drops them has {retract}",
    "pruned": "came from [a capture that is|captures that are] no longer stored, so an edit of the "
    "processor does not reach [it|them]. Pull or import [it|them] again",
    "rebuilt": "{be} made from the values last kept, since [its capture is|their captures are] "
    "no longer stored",
    "not rebuilt": "could not be made from the values last kept, and [its capture is|their "
    "captures are] no longer stored",
}
_BY_NUMBER = re.compile(r"\[(.*?)\|(.*?)]")


@dataclass(frozen=True)
class Said:
    outcome: str
    count: int
    words: str

    def __str__(self) -> str:
        return f"{self.count:,} {self.words}"


@dataclass(frozen=True)
class Wording:
    resend: str
    retract: str
    dry_run: bool

    def of_records(self, counts: Mapping[str, int]) -> Iterator[Said]:
        return self._said(OF_RECORDS, counts)

    def of_place(self, counts: Mapping[str, int]) -> Iterator[Said]:
        """For a destination, or the records table."""
        return self._said(OF_A_PLACE, counts)

    def _said(self, sentences: Mapping[str, str], counts: Mapping[str, int]) -> Iterator[Said]:
        be = "would be" if self.dry_run else "[was|were]"
        for outcome, sentence in sentences.items():
            if count := counts.get(outcome):
                text = sentence.format(be=be, resend=self.resend, retract=self.retract)
                yield Said(
                    outcome, count, _BY_NUMBER.sub(r"\1" if count == 1 else r"\2", text) + "."
                )
