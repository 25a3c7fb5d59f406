"""What passes through the receiver: a request comes in, a capture is kept, a reply goes out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal
from urllib.parse import parse_qsl, urlencode

HOOKS = "/hooks/"


@dataclass(slots=True)
class Request:
    """A request as it arrived, credentials included."""

    method: str
    url: str  # absolute, as the sender called it, and still percent-encoded
    headers: dict[str, str]  # lower-case names, Latin-1 values, repeats joined by ", "
    body: bytes
    client: str
    received_at: float

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.url.partition("?")[2], keep_blank_values=True))


@dataclass(frozen=True, slots=True)
class Page:
    """Where a capture came from, if not by a request. Its body is a JSON array of items."""

    # Things as they stood, webhooks that may have been missed, or the ids that a read did not find.
    kind: Literal["state", "events", "deletes"]
    pull: str | None = None
    file: str | None = None  # the name of the file, if it was imported
    processor: str | None = None  # whose ids the deletes are
    textual: bool = False  # it came from CSV, whose values have no types of their own
    ordered: bool = False  # its events are in the order in which they happened, as are its run's
    overwrites: bool = False  # its items replace what arrived earlier, even at a higher version

    @property
    def is_erasure(self) -> bool:
        """Whether it has the deletes of `forget`, which no read has inferred."""
        return self.kind == "deletes" and not self.pull


@dataclass(slots=True)
class Capture(Request):
    """A verified request, with the credentials in its URL and headers redacted, or a page.

    A page has no method, URL, headers or client, and was received when its read began.
    """

    id: str
    source: str
    secret: str | None = None  # which of the source's secrets verified it, as a label
    page: Page | None = None
    # Where its body has secrets, by the config that took it, which a later one may not know.
    secret_fields: Sequence[str] = ()

    @property
    def is_snapshot(self) -> bool:
        """Whether it says how things stood when it was read, and not what happened to them."""
        return self.page is not None and self.page.kind != "events"

    @property
    def is_listing(self) -> bool:
        """Whether it is a pull's page of things as they stood."""
        return self.page is not None and self.page.kind == "state" and bool(self.page.pull)


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)  # lower-case names


class Rejected(Exception):
    """A request that is not let in. The reason reveals no secret and no expected signature."""

    def __init__(self, reason: str, *, status: int = 401, recheckable: bool = False) -> None:
        super().__init__(reason)
        self.reason = reason
        self.status = status
        self.recheckable = recheckable  # safe to keep, and may verify once the secret is corrected


def wire(text: str) -> bytes:
    """The bytes that a header value or URL arrived as."""
    return text.encode("latin-1", "backslashreplace")


def required_header(request: Request, name: str) -> str:
    value = request.headers.get(name.lower())
    if not value:
        raise Rejected(f"the header {name} is {'missing' if value is None else 'empty'}")
    return value


def with_headers(request: Request, headers: dict[str, str]) -> Request:
    """The request with those of these headers that it lacks."""
    added = {name.lower(): value for name, value in headers.items()}
    return replace(request, headers=added | request.headers)


def with_parameter(request: Request, name: str, value: bytes) -> Request:
    if name in request.query:
        return request
    joint = "&" if "?" in request.url else "?"
    return replace(request, url=request.url + joint + urlencode({name: value}))
