"""The URL that a record fetches."""

from urllib.parse import quote

from forebay.errors import DataError
from forebay.exact_json import Json, as_text, dumps
from processors.decoding.json_text import shown
from processors.expressions import Scope, compile_condition, compile_required, split_template
from processors.expressions.keyed import Compiler
from processors.settings import FetchSettings


class FetchUrl:
    def __init__(self, settings: FetchSettings, compiler: Compiler) -> None:
        self._url = compiler("fetch.url", settings.url, compile_required, escape=_percent_encode)
        self._parts = [compiler("fetch.url", text) for text in variable_parts(settings)]
        self._when = None
        if settings.when is not None:
            self._when = compiler("fetch.when", settings.when, compile_condition)

    def __call__(self, node: Json, scope: Scope) -> str | None:
        """None if it fetches nothing."""
        if self._when and not self._when(node, scope):
            return None
        url = self._url(node, scope)
        if not (url and isinstance(url, str)):
            raise DataError(f"fetch.url: {shown(url)} is not a URL.")
        return url

    def variables(self, node: Json, scope: Scope) -> str:
        """The values in its URL, which stay the same if the rest of that is edited."""
        return dumps([as_text(part(node, scope)) for part in self._parts])


def variable_parts(settings: FetchSettings) -> list[str]:
    """The expressions in a URL's template, or the one that gives all of it."""
    return [text.strip() for text in split_template(settings.url)[1::2]] or [settings.url]


def _percent_encode(value: str, before: str) -> str:
    # No escape hides these from a server: they would name the collection or its parent.
    if "?" not in before and before[-1:] in ("", "/") and value in ("", ".", ".."):
        raise DataError(f"{shown(value)} cannot be a segment of the URL's path.")
    return quote(value, safe="")
