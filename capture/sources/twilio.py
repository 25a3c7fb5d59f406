"""Twilio, which signs the URL and the fields of a form rather than its bytes."""

import re
from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256
from urllib.parse import parse_qsl

from capture.messages import Request
from capture.sources.base import Defaults, Rejected, wire
from capture.sources.responses import FORM, Response
from capture.sources.schemes import Scheme
from capture.sources.signatures import Signed
from capture.sources.tokens import with_parameter

# A form is parsed before it can be verified, so a stranger must not be able to send a big one.
_LARGEST_FORM = 128 * 1024
_MOST_FIELDS = 1000

_SHA1 = Scheme("X-Twilio-Signature", algorithm="sha1", encoding="base64", prefix="")
_SCHEMES = {"HMAC_SHA1": _SHA1, "HMAC_SHA256": replace(_SHA1, algorithm="sha256")}
_ALGORITHM = re.compile(r"\balgorithm\s*=\s*([^\s,]+)")
_ORIGIN = re.compile(r"([^/]*//(?:\[[^\]/]*\]|[^:/?]*))(:[0-9]+)?")


def _is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith(FORM)


def _signed_fields(request: Request) -> bytes:
    if digest := request.query.get("bodySHA256"):
        if digest != sha256(request.body).hexdigest():
            raise Rejected("the query parameter bodySHA256 is not the hash of the body")
        return b""
    if request.body and not _is_form(request):
        raise Rejected("the body is not a form, and the query parameter bodySHA256 is missing")
    if len(request.body) > _LARGEST_FORM or request.body.count(b"&") >= _MOST_FIELDS:
        raise Rejected(f"the form is over {_LARGEST_FORM // 1024} KiB or {_MOST_FIELDS} fields")
    # Latin-1 keeps every byte as it is, and bytes of UTF-8 sort as their characters do.
    fields = parse_qsl(request.body.decode("latin-1"), keep_blank_values=True, encoding="latin-1")
    return wire("".join(name + value for name, value in sorted(set(fields))))


def _spellings(url: str) -> Iterator[str]:
    """Twilio signs a URL sometimes with its port and sometimes without."""
    yield url
    if origin := _ORIGIN.match(url):
        port = "" if origin[2] else ":443" if url.startswith("https") else ":80"
        yield origin[1] + port + url[origin.end() :]


class Twilio(Signed):
    """Twilio. The secret is the account's auth token, or a shared key's secret."""

    default_response = Response(body="<Response/>", content_type="text/xml")
    # The callbacks about one message share its sid.
    type_defaults = Defaults(
        dedupe=("body().MessageSid", "body().MessageStatus || body().SmsStatus"),
        event_type="body().MessageStatus || body().SmsStatus || body().CallStatus",
    )

    def scheme_for(self, request: Request) -> Scheme:
        named = _ALGORITHM.search(request.headers.get("x-twilio-webhooks-signature-settings", ""))
        if scheme := _SCHEMES.get(named[1].upper()) if named else _SHA1:
            return scheme
        raise Rejected("the signature's algorithm is neither HMAC_SHA1 nor HMAC_SHA256")

    def messages(self, scheme: Scheme, request: Request) -> list[bytes]:
        fields = _signed_fields(request)
        return [wire(url) + fields for url in _spellings(request.url)]

    def message_to_sign(self, scheme: Scheme, request: Request, timestamp: str) -> bytes:
        return wire(request.url) + _signed_fields(request)

    def add_credentials(self, request: Request) -> Request:
        if not _is_form(request):
            digest = sha256(request.body).hexdigest()
            request = with_parameter(request, "bodySHA256", digest.encode())
        return super().add_credentials(request)
