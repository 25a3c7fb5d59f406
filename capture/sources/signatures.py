"""Sources whose sender signs each request with an HMAC."""

import hmac
from collections.abc import Iterable
from functools import cached_property
from typing import ClassVar, Self
from uuid import uuid4

from pydantic import model_validator

from capture.messages import Reply, Request
from capture.sources.base import NO_MATCH, Guarded, HeaderName, Rejected, with_headers
from capture.sources.schemes import Algorithm, Encoding, Scheme, check_age
from capture.sources.templates import Call
from forebay.settings import Timeout


class Signed(Guarded):
    """Verifies and signs by a scheme."""

    scheme: ClassVar[Scheme]

    def scheme_for(self, request: Request) -> Scheme:
        return self.scheme

    def messages(self, scheme: Scheme, request: Request) -> Iterable[bytes]:
        """What the sender may have signed, the likeliest first."""
        return (scheme.message(request, ""),)

    def verify(self, request: Request) -> Reply | str:
        return self.match_signature(request)

    def match_signature(self, request: Request) -> str:
        scheme = self.scheme_for(request)
        signatures = scheme.signatures(request)
        for message in self.messages(scheme, request):
            for label, key in self.keys.items():
                expected = hmac.digest(key, message, scheme.algorithm)
                for signature in signatures:
                    if hmac.compare_digest(signature, expected):
                        return label
        raise Rejected(NO_MATCH, recheckable=True)

    def add_credentials(self, request: Request) -> Request:
        scheme = self.scheme_for(request)
        timestamp = str(int(request.received_at * scheme.ticks_per_second))
        headers = {name: str(uuid4()) for name in scheme.signed_headers}
        if scheme.timestamp_header:
            timestamp = request.headers.get(scheme.timestamp_header.lower(), timestamp)
            headers[scheme.timestamp_header.lower()] = timestamp
        request = with_headers(request, headers)
        message = self.message_to_sign(scheme, request, timestamp)
        digest = hmac.digest(self.newest_key, message, scheme.algorithm)
        return with_headers(request, {scheme.header: scheme.write(digest, timestamp)})

    def message_to_sign(self, scheme: Scheme, request: Request, timestamp: str) -> bytes:
        return scheme.message(request, timestamp)


class Timestamped(Signed):
    """The signature may cover a time, which must then be recent."""

    tolerance: Timeout = 300
    """How far the signed time may be from the time of arrival, either way."""

    def messages(self, scheme: Scheme, request: Request) -> Iterable[bytes]:
        if timestamp := scheme.timestamp(request):
            check_age(timestamp, request.received_at, self.tolerance)
        return (scheme.message(request, timestamp),)


class Hmac(Timestamped):
    """An HMAC in a header, by a scheme that you describe."""

    header: HeaderName = "X-Webhook-Signature"
    """The header that holds the signature, or several."""
    algorithm: Algorithm = "sha256"
    """The hash function."""
    signed: str = "${body}"
    """What is signed: a template of body, timestamp, url, method and header('X')."""
    encoding: Encoding | None = None
    """How the signature is written. By default either way is accepted."""
    prefix: str | None = None
    """The text before the signature. By default nothing, or the algorithm as in sha256=."""
    timestamp_header: HeaderName | None = None
    """The header that holds the signed time."""
    timestamp_prefix: str | None = None
    """The text before the signed time, such as t=, where it shares the signature's header."""

    @model_validator(mode="after")
    def _signs_what_matters(self) -> Self:
        try:
            parts = self.described.parts
        except ValueError as error:
            raise ValueError(f"in signed, {error}") from None
        timed = bool(self.timestamp_header or self.timestamp_prefix)
        if Call("body") not in parts:
            raise ValueError('signed must cover the body, as in "${timestamp}.${body}"')
        if self.timestamp_header and self.timestamp_prefix:
            raise ValueError("set timestamp_header or timestamp_prefix, not both")
        if timed and Call("timestamp") not in parts:
            raise ValueError(
                "anyone can change a time that is not signed. "
                'Say where it is signed, as in signed = "${timestamp}.${body}"'
            )
        if not timed and (Call("timestamp") in parts or "tolerance" in self.model_fields_set):
            raise ValueError("say where the time is, with timestamp_header or timestamp_prefix")
        return self

    @cached_property
    def described(self) -> Scheme:
        return Scheme(
            self.header,
            self.signed,
            self.algorithm,
            self.encoding,
            self.prefix,
            self.timestamp_header,
            self.timestamp_prefix,
        )

    def scheme_for(self, request: Request) -> Scheme:
        return self.described
