"""URLs that Forebay calls. No message here quotes one, since a URL can itself be a secret."""

import re
from urllib.parse import SplitResult, quote, unquote, urlsplit

from forebay.errors import ConfigError
from forebay.secrets import Secret

_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"[\w.-]+|[0-9a-f:.]+")


def parse_url(text: str) -> SplitResult:
    """An http(s) URL in one spelling and ready to send, or ValueError."""
    try:
        url = urlsplit(text.strip())
        port = url.port
        host = (url.hostname or "").encode("idna").decode()
    except ValueError:
        raise ValueError("the URL's host or port is not valid") from None
    if url.scheme not in _PORTS or not _HOST.fullmatch(host):
        raise ValueError("the URL must start with http:// or https:// and a host")
    if "@" in url.netloc:
        raise ValueError("the URL may not hold a user or password. Those go in `auth`")
    reject_dot_segments(url.path)
    netloc = f"[{host}]" if ":" in host else host
    if port not in (None, _PORTS[url.scheme]):
        netloc += f":{port}"
    return SplitResult(url.scheme, netloc, _encode(url.path or "/"), _encode(url.query), "")


def reject_dot_segments(path: str) -> None:
    # Some servers decode before they resolve, take \ for /, or ignore what follows a semicolon.
    if re.search(r"(?:^|[/\\])\.\.?(?:[/\\;]|$)", unquote(path)):
        raise ValueError('the URL may not have "." or ".." as a part of its path')


def _encode(text: str) -> str:
    return quote(text, safe="%/?:@!$&'()*+,;=[]")


def reveal_url(secret: Secret) -> SplitResult:
    try:
        return parse_url(secret.reveal())
    except ValueError as error:
        raise ConfigError(f"{secret.where}: {error}.") from None


def port_of(url: SplitResult) -> int:
    return url.port or _PORTS[url.scheme]


def private_parts(url: SplitResult) -> set[str]:
    """What a reply might quote of a URL and give away: its path, and anything like a token."""
    values = [pair.split("=", 1)[-1] for pair in url.query.split("&")]
    segments = [part for part in url.path.split("/") if not re.fullmatch("[a-z]{,15}", part)]
    parts = {url.path, *values, *segments}
    return {form for part in parts if len(part) >= 6 for form in (part, unquote(part))}
