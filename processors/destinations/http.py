"""Sends each output, or each batch of them, to a URL."""

import hmac
import re
import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from urllib.parse import SplitResult, quote

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from forebay import exact_json, templates
from forebay.errors import ConfigError, DataError
from forebay.exact_json import Json
from forebay.pools import PoolSettings
from forebay.private import private
from forebay.secrets import Secret, hide
from forebay.settings import OneOrMore, Settings
from processors.destinations.base import (
    Attempt,
    Batch,
    BatchSink,
    Delivery,
    Destination,
    Form,
    Sink,
    batch_key,
)
from processors.destinations.headers import headers_of
from processors.destinations.http_bodies import (
    CONTENT_TYPES,
    XML_NAME,
    Format,
    escapes_for,
    write_form,
    write_xml,
)
from processors.destinations.templates import compile_body, compile_template
from processors.http.auth import CONTROL, Auth, Headers, header_value
from processors.http.client import Client, HttpResponse, RequestError, UnreachableError
from processors.http.network import NetworkSettings
from processors.http.replies import REDIRECTED, REDIRECTS, is_page, json_or_text, looks_like_json
from processors.http.urls import parse_url
from processors.settings import ProcessorSettings

if TYPE_CHECKING:
    from processors.destinations.http_replies import ItemErrors, Success

Writer = Callable[[Json, Delivery], str]  # makes a body of an output

_LARGEST_REPLY = 2**20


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
            raise DataError(f"a value cannot go into the URL: {private(error)}") from None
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
    body: str | None = None
    """A template of the body for deletes. Without it a DELETE has no body, unless there is a
    `secret`: the signature of an empty body could be reused for any other delete."""


class ItemErrorSettings(Settings):
    each: str
    """Selects the errors in a batch's 2xx reply of JSON, such as `results[?!ok]`."""
    id: str | None = None
    """Gives the id of an error's record."""
    index: str | None = None
    """In place of `id`, gives the record's place in the batch, from 0. Use it if a batch can hold
    an id twice."""
    message: str | None = None
    """Gives what the error says. By default, all of it."""

    @model_validator(mode="after")
    def _names_a_record(self) -> Self:
        if (self.id is None) == (self.index is None):
            raise ValueError("give either `id` or `index`")
        return self


class HttpDestination(Destination, NetworkSettings):
    type: Literal["http"] = "http"
    """Sends each output, or each batch of them, in a request."""
    url: Url
    """Where to send. Its path and query may hold `${...}`, but its host may not. Values are
    percent-encoded, and one that would leave a part of the path empty, or put `.` or `..` in it, is
    refused. In a URL from `{ env }` or `{ file }`, a bad expression is found by `forebay check` or
    when the destination opens, not on loading."""
    method: Method = "POST"
    """The request's method. With PUT and PATCH, `send` defaults to "latest", so only each id's
    latest record is sent."""
    headers: Headers = Field(default_factory=dict)
    """Further headers, each a text, a secret or a `${...}` template. A value with a line break is
    refused. A header is kept out of logs and errors if it is written as `{ env }` or `{ file }`, if
    its name suggests a credential (Authorization, X-API-Key, X-Auth-Token), or if its value is like
    "Bearer TOKEN"."""
    format: Format = "json"
    """How an output is written as a body. "form" is application/x-www-form-urlencoded. With "xml",
    an output is refused if a field's name cannot be an XML name, or a value has a control character
    that XML cannot hold."""
    root: str | None = None
    """For XML, the element that holds an output, or a path to it such as "Orders/Order". The
    default is "record", or "records/record" with a `batch`."""
    body: str | None = None
    """A template of the body, whose values are escaped for `content_type`. In JSON, a value in
    quotes becomes part of that string, and one outside quotes is JSON of its own type, or null if
    missing. In XML a value is text, but in an element an object's fields become elements; in a form
    it is percent-encoded, and in plain text unchanged. A template that is not well-formed, or has a
    value in CDATA or a comment, is an error on loading."""
    content_type: str | None = Field(None, pattern=r"^[\w.+-]+/[\w.+-]+( *;[ -~]*)?$")
    """The body's media type, if not the usual one for `format`. Bodies are UTF-8. With `body` it
    must be `application/json`, `*+json`, `application/xml`, `text/xml`, `*+xml`,
    `application/x-www-form-urlencoded` or `text/plain`."""
    batch: Batch | None = None
    """Sends several outputs in a request, with deletes in their places. A batch has one
    `idempotency-key`, which is the same whenever its content is, and no other label. Its URL and
    headers cannot be templates, and `delete` and `concurrency` do not apply."""
    success: str | None = None
    """A condition on a 2xx reply, such as `ok` or `!error` for JSON, `Status = 'OK'` for XML,
    `not(//Fault)` for SOAP or `@ == 'OK'` for text. If it does not hold, the delivery is a dead
    letter that quotes the reply. A 204 always counts as delivered, and any other empty reply is
    null. A reply that it cannot read, such as a proxy's HTML page or one over 1 MiB, is a failed
    attempt and is retried."""
    item_errors: ItemErrorSettings | None = None
    """Where a batch's reply lists the records that it did not take. Those become dead letters, and
    the rest are delivered once. If the reply is no JSON, `each` finds no list in a 207, or an error
    names no record of the batch, the whole batch is dead and nothing is sent again. Add `success`
    for a 200 that refuses the whole batch."""
    auth: Auth | None = None
    """How to authenticate: basic, bearer, api-key, oauth2, login or jwt."""
    secret: Secret | None = None
    """Signs each request. For "hmac" it is any text. For "standard-webhooks" it is `whsec_` and
    base64, as from `echo "whsec_$(openssl rand -base64 32)"`."""
    signing: Literal["hmac", "standard-webhooks"] = "hmac"
    """The form of the signature. "hmac" sends the hex HMAC-SHA256 of the body in
    `X-Webhook-Signature`. "standard-webhooks" sends `webhook-id`, `webhook-timestamp` and
    `webhook-signature`."""
    delete: DeleteSettings | None = None
    """Another method, URL and body for deletes. Without it they are sent like any output."""
    retry_on: OneOrMore[Status] = ("401", "403", "408", "409", "425", "429", "5xx")
    """The statuses that are retried. A list of your own replaces the default. Any other error
    status makes a dead letter at once."""
    concurrency: int = Field(16, ge=1, le=1000)
    """The most requests in flight, across all hosts."""

    @model_validator(mode="before")
    @classmethod
    def _take_defaults_of_method(cls, table: Any) -> Any:
        """PUT and PATCH set a thing's state, so a late event would take it back."""
        method = str(table.get("method")).upper() if isinstance(table, dict) else None
        return {"send": "latest", **table} if method in ("PUT", "PATCH") else table

    @model_validator(mode="after")
    def _can_sign(self) -> Self:
        if self.signing == "standard-webhooks" and not self.secret:
            raise ValueError("signing needs a `secret`")
        return self

    @model_validator(mode="after")
    def _can_write(self) -> Self:
        bodies = [body for body in (self.body, self.delete and self.delete.body) if body]
        for body in bodies:
            escapes_for(body, self.media_type)
        delete = self.delete
        if self.body and delete and not delete.body and (delete.method != "DELETE" or self.secret):
            raise ValueError("these deletes have a body too. Give `delete` a `body` of its own")
        if (bodies or self.content_type) and "content-type" in self.headers:
            raise ValueError("give the Content-Type as `content_type`, and not in `headers`")
        if re.search(r'charset="?+(?!utf-?8)', self.media_type, re.IGNORECASE):
            raise ValueError("bodies are sent as UTF-8. Remove the charset from `content_type`")
        if self.root is not None and (self.format != "xml" or self.body):
            raise ValueError('`root` is for format = "xml" without a `body`. Remove it')
        if not all(map(XML_NAME.fullmatch, self.xml_root.split("/"))):
            raise ValueError('write `root` as names of elements, like "Order" or "Orders/Order"')
        return self

    @model_validator(mode="after")
    def _can_batch(self) -> Self:
        if not self.batch:
            if self.item_errors:
                raise ValueError("`item_errors` is for a `batch`. For one record, use `success`")
            return self
        if self.delete:
            raise ValueError("a batch holds its deletes among the rest. Remove `delete`")
        if self.concurrency > 1 and "concurrency" in self.model_fields_set:
            raise ValueError("batches go one at a time. Remove `concurrency`, and raise the size")
        if self.format == "form" and not self.body:
            raise ValueError('a form holds a batch only in a `body`, such as "records=${@}"')
        if self.format == "xml" and "/" not in self.xml_root:
            raise ValueError('a batch needs an element around it, as in root = "Orders/Order"')
        return self

    @property
    def gives_replies(self) -> bool:
        return not self.batch

    @property
    def media_type(self) -> str:
        return self.content_type or CONTENT_TYPES[self.format]

    @property
    def xml_root(self) -> str:
        return self.root or ("records/record" if self.batch else "record")

    @property
    def relays_raw(self) -> bool:
        return self.format == "json" and not (self.body or self.content_type or self.batch)

    def writer(self, name: str, *, deletes: bool = False) -> Writer | None:
        """None if the body is the output's JSON as it stands. Raises ConfigError."""
        body, where = self.body, f"destinations.{name}.body"
        if deletes and self.delete:
            body, where = self.delete.body, f"destinations.{name}.delete.body"
        elif deletes and body and not self.batch:
            return _refuse_delete
        if body:
            escapes = escapes_for(body, self.media_type)
            return compile_body(body, where, escapes, batch=bool(self.batch))
        if self.format == "xml":
            return lambda output, delivery: write_xml(output, self.xml_root)
        return (lambda output, delivery: write_form(output)) if self.format == "form" else None

    def header_templates(self, name: str) -> dict[str, Callable[[Delivery], str]]:
        return {
            header: compile_template(value, f"destinations.{name}.headers.{header}")
            for header, value in self.headers.items()
            if isinstance(value, str) and "${" in value
        }

    def success_condition(self, name: str) -> "Success | None":
        if self.success is None:
            return None
        from processors.destinations.http_replies import Success  # it loads lxml

        return Success(self.success, f"destinations.{name}.success")

    def item_error_reader(self, name: str) -> "ItemErrors | None":
        if self.item_errors is None:
            return None
        from processors.destinations.http_replies import ItemErrors

        return ItemErrors(f"destinations.{name}.item_errors", **dict(self.item_errors))

    def compile(self, name: str) -> None:
        if (self.header_templates(name) or "${" in self.url.written) and self.batch:
            raise _no_templates_in_batch(name)
        for key, url in (("url", self.url), ("delete.url", self.delete and self.delete.url)):
            # One value at a time, so that no message quotes the rest, which may be a secret.
            for code in templates.split(url.written)[1::2] if url else ():
                compile_template(f"${{{code}}}", f"destinations.{name}.{key}")
        self.writer(name)
        self.writer(name, deletes=True)
        self.success_condition(name)
        self.item_error_reader(name)

    def fill_templates(self, name: str, delivery: Delivery) -> None:
        for render in (UrlTemplate(self.url).render, *self.header_templates(name).values()):
            render(delivery)
        if write := self.writer(name):
            output = exact_json.loads(delivery.body)
            write([output] if self.batch else output, delivery)

    @property
    def deletes_need_fields(self) -> bool:
        """Whether their URL reads what only a live record has."""
        notice = Delivery("1", "", "1", "1", "delete", b'{"id":"1","deleted":true}', "deleted")
        try:
            UrlTemplate((self.delete and self.delete.url) or self.url).render(notice)
        except DataError:
            return True
        except ConfigError:  # as for a secret that is not set here
            return False
        return False

    @property
    def place_settings(self) -> tuple[object, ...]:
        return self.url, self.delete and self.delete.url

    def open(
        self, name: str, pool: PoolSettings, processors: Mapping[str, ProcessorSettings]
    ) -> Sink:
        return HttpBatchSink(name, self, self.batch) if self.batch else HttpSink(name, self)


class HttpSink(Sink):
    def __init__(self, name: str, settings: HttpDestination) -> None:
        self.concurrency = settings.concurrency
        self._settings = settings
        self._route = self._delete_route = (settings.method, UrlTemplate(settings.url))
        if delete := settings.delete:
            self._delete_route = (delete.method, UrlTemplate(delete.url or settings.url))
        self._templates = settings.header_templates(name)
        self._headers = {
            header: header_value(value)
            for header, value in settings.headers.items()
            if header not in self._templates
        }
        self._body, self._delete_body = settings.writer(name), settings.writer(name, deletes=True)
        self._success = settings.success_condition(name)
        reads_replies = settings.success or settings.item_errors or settings.replies_to
        self._limit = _LARGEST_REPLY if reads_replies else None
        self._key = _signing_key(settings.secret, settings.signing) if settings.secret else None
        self._urls = [url.sample for _, url in (self._route, self._delete_route)]
        self._client = Client(
            settings.auth,
            settings.timeout,
            self._urls,
            network=settings,
            where=f"destinations.{name}",
        )
        self.rotation = self._client.rotation

    async def send(self, deliveries: Sequence[Delivery]) -> list[Attempt]:
        ends = [(one, await self._request(one)) for one in deliveries]
        return [end if isinstance(end, Attempt) else self._judge(one, end) for one, end in ends]

    async def _request(self, delivery: Delivery) -> HttpResponse | Attempt:
        """An attempt if there is no reply to judge."""
        method, url = self._delete_route if delivery.action == "delete" else self._route
        try:
            headers, body = self._headers_of(delivery), self._body_of(delivery)
            if self._key:
                headers |= self._signature(self._key, delivery.id, body)
            if bare := self._is_bare(delivery, method):
                del headers["content-type"]
            return await self._client.request(
                method,
                url.render(delivery),
                headers,
                None if bare else body,
                limit=self._limit,
            )
        except DataError as error:
            return Attempt("refused", str(error))
        except UnreachableError as error:
            return Attempt("unreachable", str(error))
        except RequestError as error:
            return Attempt("failed", str(error))

    def _headers_of(self, delivery: Delivery) -> dict[str, str]:
        headers = self._labels_of(delivery)
        if delivery.action != "raw":
            headers["content-type"] = self._settings.media_type
        headers |= self._headers
        for name, template in self._templates.items():
            headers[name] = template(delivery)
            if CONTROL.search(headers[name]):
                raise DataError(f"the {name} header would hold a line break or control character")
        return headers

    def _labels_of(self, delivery: Delivery) -> dict[str, str]:
        return headers_of(delivery)

    def _body_of(self, delivery: Delivery) -> bytes:
        write = self._delete_body if delivery.action == "delete" else self._body
        if not write or delivery.action == "raw":
            return delivery.body
        return write(exact_json.loads(delivery.body), delivery).encode()

    def _is_bare(self, delivery: Delivery, method: str) -> bool:
        """Some gateways refuse a DELETE's body. A signature needs one, or it fits any delete."""
        templated = self._settings.delete and self._settings.delete.body
        return method == "DELETE" and delivery.action == "delete" and not (self._key or templated)

    def _signature(self, key: bytes, id: str, body: bytes) -> dict[str, str]:
        if self._settings.signing == "hmac":
            return {"x-webhook-signature": hmac.digest(key, body, "sha256").hex()}
        now = int(time.time())
        digest = hmac.digest(key, f"{id}.{now}.".encode() + body, "sha256")
        return {
            "webhook-id": id,
            "webhook-timestamp": str(now),
            "webhook-signature": f"v1,{b64encode(digest).decode()}",
        }

    def _judge(self, delivery: Delivery, reply: HttpResponse) -> Attempt:
        status, detail = reply.status, self._client.excerpt(reply.body)
        if 200 <= status < 300:
            return self._judge_2xx(reply, detail)
        # Delivery is at least once, so an earlier attempt may have deleted it.
        method, _ = self._delete_route if delivery.action == "delete" else self._route
        if method == "DELETE" and status in (404, 410) and not self.batching:
            return Attempt("delivered", detail, status)
        if status in REDIRECTS:
            return Attempt("failed", REDIRECTED, status, reply.retry_after, down=True)
        if not {str(status), f"{status // 100}xx"}.isdisjoint(self._settings.retry_on):
            return Attempt("failed", detail, status, reply.retry_after)
        return Attempt("refused", "redirects are not followed" if status < 400 else detail, status)

    def _judge_2xx(self, reply: HttpResponse, detail: str) -> Attempt:
        status, body = reply.status, reply.body
        try:
            holds = self._success and (status == 204 or self._success.holds(body))
        except DataError as error:
            if status != 207:
                problem = f"`success` cannot judge the reply ({error}): {detail}"
                return Attempt("failed", problem, status, down=is_page(body))
            holds = False
        if status == 207 and not holds:
            key = "item_errors" if self.batching else "success"
            problem = f"it may have taken only a part. Set `{key}` to tell which: {detail}"
            return Attempt("refused", problem, status, in_part=True)
        if self._success and not holds:
            return Attempt("refused", f"`success` does not hold of: {detail}", status)
        form: Form = None
        if not self._success:
            form = "json" if looks_like_json(body) else "page" if is_page(body) else None
        keeps = self._settings.replies_to and len(body) <= _LARGEST_REPLY
        kept = exact_json.encode(json_or_text(body)) if keeps else None
        return Attempt("delivered", detail, status, reply.quota_wait, form=form, reply=kept)

    async def check(self) -> str:
        hosts = {url.netloc: url for url in self._urls}
        return "; ".join([await self._client.check(url) for url in hosts.values()])

    async def close(self) -> None:
        await self._client.close()


class HttpBatchSink(BatchSink, HttpSink):
    """A batch goes as one delivery whose output is the list of theirs."""

    def __init__(self, name: str, settings: HttpDestination, batching: Batch) -> None:
        HttpSink.__init__(self, name, settings)
        BatchSink.__init__(self, batching)
        self.concurrency = 1
        self._item_errors = settings.item_error_reader(name)
        if self._templates or "${" in settings.url.reveal():
            raise _no_templates_in_batch(name)

    async def send_batch(self, deliveries: Sequence[Delivery]) -> Attempt | list[Attempt]:
        if any(delivery.action == "raw" for delivery in deliveries):
            raise DataError("it was queued as a raw body, which cannot go in a batch")
        outputs = b"[%b]" % b",".join(delivery.body for delivery in deliveries)
        whole = Delivery(batch_key(deliveries), "", "", "", "upsert", outputs)
        if isinstance(reply := await self._request(whole), Attempt):
            return replace(reply, quotes=reply.outcome == "refused")
        attempt = replace(self._judge(whole, reply), quotes=True)
        has_items = 200 <= reply.status < 300 and reply.body.strip() and not is_page(reply.body)
        if not (self._item_errors and has_items):
            return attempt
        try:
            ids = [one.record_id for one in deliveries]
            refused = self._item_errors.refused(reply.body, ids, expected=reply.status == 207)
        except DataError as error:
            excerpt = self._client.excerpt(reply.body)
            problem = f"`item_errors` cannot tell what was taken ({error}): {excerpt}"
            return Attempt("refused", problem, reply.status, quotes=True, in_part=True)
        if not refused and reply.status != 207:
            return attempt
        taken = Attempt("delivered", "", reply.status, reply.quota_wait, in_part=True)
        return [
            replace(taken, outcome="refused", detail=self._client.excerpt(refused[at].encode()))
            if at in refused
            else taken
            for at in range(len(deliveries))
        ]

    def _labels_of(self, delivery: Delivery) -> dict[str, str]:
        return {"idempotency-key": delivery.id}


def _no_templates_in_batch(name: str) -> ConfigError:
    return ConfigError(
        f"destinations.{name}: a batch has many records, so its URL and headers cannot "
        "hold a ${...}. Put the value in the output with `map`."
    )


def _refuse_delete(output: Json, delivery: Delivery) -> str:
    raise DataError(
        "`body` is for records, and this is a delete. "
        'Set `delete = { method = ..., body = ... }` or on_delete = "ignore"'
    )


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
