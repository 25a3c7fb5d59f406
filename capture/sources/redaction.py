"""Taking the credentials out of a request's URL and headers."""

from base64 import b64encode
from collections.abc import Iterable
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from capture.messages import Request
from forebay.secrets import REDACTED

# Every source redacts these, since a sender may be pointed at the wrong one.
_HEADERS = {"authorization", "proxy-authorization", "cookie"}
_HEADERS |= {"x-api-key", "x-gitlab-token", "x-person-api-token"}
_PARAMETERS = {"access_token", "hub.verify_token", "hub_verify_token"}

# A shorter secret turns up inside other values by chance, so it must be the whole value.
_SHORTEST_SOUGHT = 6


class Redactor:
    def __init__(self, secrets: Iterable[str], header: str | None, parameter: str | None) -> None:
        self._headers = _HEADERS | {header.lower()} if header else _HEADERS
        self._parameters = _PARAMETERS | {parameter} if parameter else _PARAMETERS
        self._whole: set[str] = set()
        self._within: set[str] = set()
        for secret in secrets:
            raw = secret.encode()
            forms = {secret, raw.decode("latin-1"), b64encode(raw).decode()}
            forms |= {quote(raw), quote(raw, safe=""), quote_plus(raw)}
            (self._whole if len(secret) < _SHORTEST_SOUGHT else self._within).update(forms)

    def redact(self, request: Request) -> tuple[str, dict[str, str]]:
        headers = request.headers.copy()
        # One search through all the values settles the usual case, where none holds a secret.
        if self._whole or self._holds_secret("\n".join(headers.values())):
            headers |= {name: REDACTED for name in headers if self._holds_secret(headers[name])}
        for name in self._headers:
            if name in headers:
                headers[name] = REDACTED
        address, _, query = request.url.partition("?")
        if not query:
            return request.url, headers
        suspect = bool(self._whole) or self._encodes_secret(query)
        pairs = [self._redact_pair(pair, suspect) for pair in query.split("&")]
        return f"{address}?{'&'.join(pairs)}", headers

    def _redact_pair(self, pair: str, suspect: bool) -> str:
        name, _, value = pair.partition("=")
        if unquote_plus(name) in self._parameters or (suspect and self._encodes_secret(value)):
            pair = f"{name}={REDACTED}"
        return REDACTED if suspect and self._encodes_secret(pair) else pair

    def _encodes_secret(self, text: str) -> bool:
        return any(map(self._holds_secret, {text, unquote(text), unquote_plus(text)}))

    def _holds_secret(self, text: str) -> bool:
        return text in self._whole or any(map(text.__contains__, self._within))
