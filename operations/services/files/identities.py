"""Works out the ids that a source's processors will give a file's rows, and refuses wrong ones."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from capture.messages import Capture
from forebay.errors import DataError
from forebay.exact_json import Json, digest, loads
from forebay.private import private
from operations.services.files.duplicates import Record
from processors.expressions import calls, lookups_in
from processors.expressions.paths import parse
from processors.pipeline.pipeline import Candidate
from processors.plan import Plan
from processors.results import Result
from processors.settings import ProcessorSettings

_EXPONENT = re.compile(r"\d(?:[.,]\d+)?[Ee]\+\d\d")
# 1001.0 or 1,001. A short one, such as 2.0, is as likely to be the name of a release or a section.
_AS_AMOUNT = re.compile(r"\d{3,}\.0|\d{1,3}(?:,\d{3})+")
_FORMULA = re.compile(r'="(.*)"')
_LATER_STEPS = ("fetch", "map", "transform", "delete_when", "replaces")


class Row(NamedTuple):
    number: int
    line: int
    item: Json


class Identities:
    def __init__(self, plan: Plan, source: str, page_of: Callable[[list[Row]], Capture]) -> None:
        self._page_of = page_of
        self._settings = plan.processors_of(source)
        shortened = {
            name: _up_to_version(one, plan)
            for name, one in self._settings.items()
            if not (one.raw or any(calls(t, "fetched") for t in (*one.id, *(one.version or ()))))
        }
        self._pipelines = list(map(replace(plan, processors=shortened).pipeline, shortened))
        self._xml = plan.source(source).format == "xml"
        self._found_any = False
        self._first_miss: str | None = None

    def close(self) -> None:
        for pipeline in self._pipelines:
            pipeline.close()

    def records(self, rows: list[Row]) -> list[Record]:
        found = []
        for row, processor, result in self._results(rows):
            if result.id:
                self._found_any = True
                content = digest(result.record)
                version = _version(result)
                found.append(Record(processor, result.id, version, content, row.number, row.line))
            elif not self._first_miss:
                self._first_miss = f"At line {row.line}, {processor} says: {result.error}"
        return found

    def refuse_if_none(self) -> None:
        """A few rows without an id become dead letters, but a whole file of them is a mistake."""
        if self._first_miss and not self._found_any:
            raise DataError(
                f"No row has an id. {self._first_miss.rstrip('.')}. Mend the file, or the "
                "processor's `id`."
            )

    def refuse_misnamed(self, columns: list[str]) -> None:
        """Raises DataError for a column such as `ID`, where a processor reads only `id`."""
        for processor, settings in self._settings.items():
            read = _columns_read(settings, xml=self._xml)
            unread = {_plain(column): column for column in columns if column not in read}
            for name in read:
                if name not in columns and (column := unread.get(_plain(name))):
                    raise DataError(
                        f"The header has {private(column)}, but the processor {processor} reads "
                        f"{name!r}. Spell them alike."
                    )

    def refuse_respelt(self, rows: list[Row], records: list[Record]) -> None:
        """Raises DataError if an id depends on a cell that a spreadsheet or a typist has changed.

        Changing the cell and looking at the id shows that, whatever expression or schema reads it.
        """
        odd = [(row, changes) for row in rows if (changes := _changes(row.item))]
        if not odd:
            return
        ids = {(one.row, one.processor, one.id) for one in records}
        identified = {(one.row, one.processor) for one in records}

        def with_other_ids(changed: list[Row]) -> set[int]:
            return {
                row.number
                for row, processor, result in self._results(changed)
                if result.id
                and self._settings[processor].id
                and (row.number, processor) in identified
                and (row.number, processor, result.id) not in ids
            }

        suspects = with_other_ids([row._replace(item=row.item | changes) for row, changes in odd])
        for row, changes in odd:
            for column, other in changes.items() if row.number in suspects else ():
                if with_other_ids([row._replace(item=row.item | {column: other})]):
                    cell = row.item[column]
                    raise DataError(
                        f"Line {row.line} has {private(repr(cell))} in the column "
                        f"{private(column)}, which gives its id. {_cause(cell)}"
                    )

    def _results(self, rows: list[Row]) -> Iterator[tuple[Row, str, Result]]:
        """Of each record that passes `when` and `schema`."""
        page = self._page_of(rows)
        items = loads(page.body)
        for pipeline in self._pipelines:
            remaining, row, item = zip(rows, items, strict=True), rows[0], None
            for selected in pipeline.select(page):
                if not isinstance(selected, Candidate):
                    continue
                if selected.scope.item is not item:  # a row may give no record, or several
                    item = selected.scope.item
                    row = next(one for one, stored in remaining if stored == item)
                yield row, pipeline.name, pipeline.finish(selected, lambda url: None)


def _up_to_version(settings: ProcessorSettings, plan: Plan) -> ProcessorSettings:
    """Without the steps that call out or run the user's code."""
    changes: dict[str, object] = {**dict.fromkeys(_LATER_STEPS), "to": (), "workers": 1}
    if any(plan.lookups[name].query for name in lookups_in(settings.when or "")):
        changes["when"] = None  # so every row is checked, since any may pass
    return settings.model_copy(update=changes)


def _version(result: Result) -> str:
    """One text for versions that are equal, such as 2 and 2.0."""
    if result.version is None:
        return ""
    return str([part.as_integer_ratio() for part in result.version.parts])


def _columns_read(settings: ProcessorSettings, *, xml: bool) -> list[str]:
    """Those that `id`, `version` and `map` name outright."""
    if settings.records:
        return []
    texts = (*settings.id, *(settings.version or ()), *(settings.map or {}).values())
    paths = (parse(text, xml=xml) for text in texts if isinstance(text, str))
    return [str(path.steps[0]) for path in paths if path and len(path.steps) == 1]


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())


def _changes(cells: dict[str, str | None]) -> dict[str, str]:
    """For each cell that looks respelt, a value that it might have had."""
    changes = {}
    for column, cell in cells.items():
        if not cell:
            continue
        if cell != cell.strip():
            changes[column] = cell.strip()
        elif "+" in cell and _EXPONENT.fullmatch(cell):
            changes[column] = ("2" if cell[0] == "1" else "1") + cell[1:]
        elif _AS_AMOUNT.fullmatch(cell):
            changes[column] = cell.removesuffix(".0").replace(",", "")
        elif cell[0] == "=" and (formula := _FORMULA.fullmatch(cell)):
            changes[column] = formula[1]
    return changes


def _cause(cell: str) -> str:
    if cell != cell.strip():
        return "The space around it would make it another id. Remove it, or use trim() in `id`."
    if _AS_AMOUNT.fullmatch(cell):
        return "It is written as an amount, which would make it another id. Leave only its digits."
    if _FORMULA.fullmatch(cell):
        return "It is a spreadsheet's formula. Leave only the text between the quotes."
    return (
        "A spreadsheet has shortened a long number, and its digits are lost. Export the file "
        "again, with that column as text."
    )
