"""Slack's events, slash commands and interactions."""

import re
from collections.abc import Iterator
from urllib.parse import quote, unquote_to_bytes

import msgspec

from capture.messages import Reply, Request
from capture.sources.base import Defaults
from capture.sources.bodies import mask_spans, peek, text_spans
from capture.sources.responses import Response, echo
from capture.sources.schemes import Scheme
from capture.sources.signatures import Timestamped
from forebay.secrets import REDACTED

_LONGEST_HANDSHAKE = 4096
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*[{\[]")
_SECRET_FIELD = re.compile(rb"(?<![^&])(token|payload)=([^&]+)")
_ONE_BYTE = re.compile(rb"%[0-9a-fA-F]{2}|.", re.DOTALL)


class _Challenge(msgspec.Struct):
    type: str
    challenge: str


def _json_spans(body: bytes) -> list[tuple[int, int]]:
    return sorted([*text_spans(body, "token"), *text_spans(body, "bot_access_token", nested=True)])


def _form_spans(body: bytes) -> Iterator[tuple[int, int]]:
    for field in _SECRET_FIELD.finditer(body):
        if field[1] == b"token":
            yield field.span(2)
        elif spans := _json_spans(unquote_to_bytes(field[2].replace(b"+", b" "))):
            # Where each decoded byte lies in the form, so that the rest keeps its own escapes.
            places = [byte.start() for byte in _ONE_BYTE.finditer(body, *field.span(2))]
            places.append(field.end())
            yield from ((places[start], places[end]) for start, end in spans)


class Slack(Timestamped):
    """Slack. The secret is the app's signing secret."""

    scheme = Scheme(
        "X-Slack-Signature",
        "v0:${timestamp}:${body}",
        encoding="hex",
        prefix="v0=",
        timestamp_header="X-Slack-Request-Timestamp",
    )
    default_response = Response()  # Slack would show a body to whoever ran the command
    needs_200 = True
    type_defaults = Defaults(
        dedupe=("body().event_id",),
        version="body().event.event_ts || body().event_time",
        event_type="body().event.type || body().type || body().command",
    )

    def handshake(self, request: Request) -> Reply | None:
        if len(request.body) < _LONGEST_HANDSHAKE and b"&ssl_check=1&" in b"&%b&" % request.body:
            return None if _JSON_START.match(request.body) else Reply(200)
        return None

    def verify(self, request: Request) -> Reply | str:
        label = self.match_signature(request)
        if b"url_verification" in request.body:
            asked = peek(request.body, _Challenge)
            if asked and asked.type == "url_verification":
                return echo(asked.challenge)
        return label

    def mask(self, body: bytes) -> bytes:
        if _JSON_START.match(body):
            return mask_spans(body, _json_spans(body))
        return mask_spans(body, _form_spans(body), quote(REDACTED))
