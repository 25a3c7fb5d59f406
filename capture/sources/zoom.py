"""Zoom, which checks every 72 hours that the endpoint still holds the secret."""

import hmac

import msgspec

from capture.messages import Reply, Request
from capture.sources.base import MILLISECOND, Defaults
from capture.sources.bodies import mask_spans, peek, text_spans
from capture.sources.responses import JSON
from capture.sources.schemes import Scheme
from capture.sources.signatures import Timestamped
from forebay.exact_json import encode
from forebay.settings import Timeout


class _Payload(msgspec.Struct, rename="camel"):
    plain_token: str


class _Validation(msgspec.Struct):
    event: str
    payload: _Payload


class Zoom(Timestamped):
    """Zoom. The secret is the app's secret token."""

    tolerance: Timeout = 7200
    """Long enough for Zoom's last retry, in case that keeps the time of the first attempt."""

    scheme = Scheme(
        "x-zm-signature",
        "v0:${timestamp}:${body}",
        encoding="hex",
        prefix="v0=",
        timestamp_header="x-zm-request-timestamp",
    )
    type_defaults = Defaults(
        dedupe=("body().event_ts", "body_hash()"),
        version="body().event_ts",
        tick=MILLISECOND,
        event_type="body().event",
    )

    def verify(self, request: Request) -> Reply | str:
        # Verified first: the answer is a signature of the caller's text under the signing key.
        label = self.match_signature(request)
        if b"endpoint.url_validation" in request.body:
            asked = peek(request.body, _Validation)
            if asked and asked.event == "endpoint.url_validation":
                token = asked.payload.plain_token
                proof = hmac.digest(self.keys[label], token.encode(), "sha256").hex()
                answer = encode({"plainToken": token, "encryptedToken": proof})
                return Reply(200, answer, {"content-type": JSON})
        return label

    def mask(self, body: bytes) -> bytes:
        return mask_spans(body, text_spans(body, "download_token"))
