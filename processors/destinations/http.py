"""Sends each output to a URL."""

import hmac
import re
import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Literal, Self
from urllib.parse import SplitResult, quote

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from forebay import templates
from forebay.errors import ConfigError, DataError
from forebay.pools import PoolSettings
from forebay.secrets import Secret, hide
from forebay.settings import OneOrMore, Settings
from processors.destinations.base import Attempt, Delivery, Destination, Sink
from processors.destinations.headers import headers_of
from processors.destinations.templates import compile_template
from processors.http.auth import CONTROL, Auth, Headers, header_value
from processors.http.client import Client, RequestError, UnreachableError
from processors.http.urls import parse_url
from processors.settings import ProcessorSettings


def _sample(url: str) -> SplitResult:
    """The URL with a stand-in for each value, or ValueError."""
    if "${" in url and not re.match(r"[^$/]*//[^$/?#]+[/?]", url):
        raise ValueError("a ${...} may stand in the URL's path or query, but not in its host")
    return parse_url("x".join(templates.split(url)[::2]))


class UrlTemplate:
    """A URL whose path and query may hold values."""

    def __init__(self, url: Secret) -> None:
        try:
            self.sample = _sample(text := url.reveal())
        except ValueError as error:
            raise ConfigError(f"{url.where}: {error}.") from None
        self._template = compile_template(text, url.where, lambda value: quote(value, safe=""))
        self._fixed = None if "${" in text else self.sample.geturl()

    def render(self, delivery: Delivery) -> str:
        if self._fixed:
            return self._fixed
        try:
            url = parse_url(self._template(delivery))
        except ValueError as error:
            raise DataError(f"a value cannot go into the URL: {error}") from None
        # DELETE /people/ is a different request from DELETE /people/7.
        if url.path.split("/").count("") > self.sample.path.split("/").count(""):
            raise DataError("a value cannot go into the URL: it is empty, and a part of the path")
        return url.geturl()


def _check_url(value: object) -> object:
    if isinstance(value, str):  # one from the environment or a file is checked when opened
        _sample(value)
    return value


def _parse_status(value: object) -> str:
    if not re.fullmatch(r"[345]([0-9][0-9]|xx)", status := str(value).lower()):
        raise ValueError(f'{value!r} is not a failing status. Write one like 404 or "5xx"')
    return status


Url = Annotated[Secret, BeforeValidator(_check_url)]
Status = Annotated[str, PlainValidator(_parse_status, json_schema_input_type=int | str)]
Method = Annotated[
    Literal["POST", "PUT", "PATCH", "DELETE"], BeforeValidator(lambda value: str(value).upper())
]


class DeleteSettings(Settings):
    method: Method = "DELETE"
    """The method for deletes."""
    url: Url | None = None
    """The URL for deletes, if not the destination's own."""


class HttpDestination(Destination):
    type: Literal["http"] = "http"
    """Sends each output in a request of its own."""
    url: Url
    """Where to send. Its path and query may hold `${...}`."""
    method: Method = "POST"
    """The request's method."""
    headers: Headers = Field(default_factory=dict)
    """Further headers, each a secret or a `${...}` template."""
    auth: Auth | None = None
    """How to authenticate: basic, bearer, api-key or oauth2."""
    secret: Secret | None = None
    """Signs each request."""
    signing: Literal["hmac", "standard-webhooks"] = "hmac"
    """The form of the signature."""
    delete: DeleteSettings | None = None
    """Another method and URL for deletes."""
    retry_on: OneOrMore[Status] = ("401", "403", "408", "409", "425", "429", "5xx")
    """The statuses that are retried. Any other but 2xx makes a dead letter at once."""
    concurrency: int = Field(16, ge=1, le=1000)
    """The most requests in flight."""

    @model_validator(mode="after")
    def _can_sign(self) -> Self:
        if self.signing == "standard-webhooks" and not self.secret:
            raise ValueError("signing needs a `secret`")
        return self

    def open(
        self, name: str, pool: PoolSettings, processors: Mapping[str, ProcessorSettings]
    ) -> Sink:
        return HttpSink(name, self)


class HttpSink(Sink):
    def __init__(self, name: str, settings: HttpDestination) -> None:
        self.concurrency = settings.concurrency
        self._settings = settings
        self._route = self._delete_route = (settings.method, UrlTemplate(settings.url))
        if delete := settings.delete:
            self._delete_route = (delete.method, UrlTemplate(delete.url or settings.url))
        self._headers: dict[str, str] = {}
        self._templates: dict[str, Callable[[Delivery], str]] = {}
        for header, value in settings.headers.items():
            if isinstance(value, str) and "${" in value:
                where = f"destinations.{name}.headers.{header}"
                self._templates[header] = compile_template(value, where)
            else:
                self._headers[header] = header_value(value)
        self._key = _signing_key(settings.secret, settings.signing) if settings.secret else None
        self._urls = [url.sample for _, url in (self._route, self._delete_route)]
        self._client = Client(settings.auth, settings.timeout, self._urls)

    async def send(self, deliveries: Sequence[Delivery]) -> list[Attempt]:
        return [await self._attempt(delivery) for delivery in deliveries]

    async def _attempt(self, delivery: Delivery) -> Attempt:
        try:
            method, url, headers, body = self._request(delivery)
            reply = await self._client.request(method, url, headers, body)
        except DataError as error:
            return Attempt("refused", str(error))
        except UnreachableError as error:
            return Attempt("unreachable", str(error))
        except RequestError as error:
            return Attempt("failed", str(error))
        status, detail = reply.status, self._client.excerpt(reply.body)
        # Delivery is at least once, so an earlier attempt may have deleted it.
        if 200 <= status < 300 or (method == "DELETE" and status in (404, 410)):
            return Attempt("delivered", detail, status)
        if not {str(status), f"{status // 100}xx"}.isdisjoint(self._settings.retry_on):
            return Attempt("failed", detail, status, reply.retry_after)
        if 300 <= status < 400:
            detail = "redirects are not followed. Set `url` to the final address"
        return Attempt("refused", detail, status)

    def _request(self, delivery: Delivery) -> tuple[str, str, dict[str, str], bytes | None]:
        method, url = self._delete_route if delivery.action == "delete" else self._route
        headers = headers_of(delivery) | self._headers
        for name, template in self._templates.items():
            headers[name] = template(delivery)
            if CONTROL.search(headers[name]):
                raise DataError(f"the {name} header would hold a line break or control character")
        if self._key:
            headers |= self._signature(self._key, delivery)
        elif method == "DELETE" and delivery.action == "delete":
            # Some gateways refuse a body here. A signature needs one, or it would fit any delete.
            del headers["content-type"]
            return method, url.render(delivery), headers, None
        return method, url.render(delivery), headers, delivery.body

    def _signature(self, key: bytes, delivery: Delivery) -> dict[str, str]:
        if self._settings.signing == "hmac":
            return {"x-webhook-signature": hmac.digest(key, delivery.body, "sha256").hex()}
        now = int(time.time())
        digest = hmac.digest(key, f"{delivery.id}.{now}.".encode() + delivery.body, "sha256")
        return {
            "webhook-id": delivery.id,
            "webhook-timestamp": str(now),
            "webhook-signature": f"v1,{b64encode(digest).decode()}",
        }

    async def check(self) -> str:
        hosts = {url.netloc: url for url in self._urls}
        return "; ".join([await self._client.check(url) for url in hosts.values()])

    async def close(self) -> None:
        await self._client.close()


def _signing_key(secret: Secret, signing: str) -> bytes:
    if signing == "hmac":
        return secret.reveal().encode()
    hide(encoded := secret.reveal().removeprefix("whsec_").rstrip("="))
    if not re.fullmatch("[A-Za-z0-9+/]+", encoded) or len(encoded) % 4 == 1:
        raise ConfigError(
            f"{secret.where}: a Standard Webhooks secret is whsec_ followed by base64. "
            'Make one with: echo "whsec_$(openssl rand -base64 32)"'
        )
    return b64decode(encoded + "==")
