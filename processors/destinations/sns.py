"""Publishes each output to an Amazon SNS topic."""

import asyncio
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from importlib.util import find_spec
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from forebay.errors import ConfigError, DataError, ForebayError
from forebay.pools import PoolSettings
from forebay.secrets import Secret, scrub
from forebay.settings import Size
from processors.destinations.base import Attempt, Delivery, Destination, Sink
from processors.destinations.headers import labels_of
from processors.http.urls import reveal_url
from processors.settings import ProcessorSettings

Entry = dict[str, Any]

_BAD_MESSAGE = {"InvalidParameter", "ParameterValueInvalid", "BatchRequestTooLong"}


class SnsDestination(Destination):
    type: Literal["sns"] = "sns"
    """Publishes each output to a topic."""
    topic_arn: str = Field(examples=["arn:aws:sns:us-east-2:123456789012:people"])
    """The topic. One whose name ends in .fifo keeps the order of each id."""
    region: str | None = Field(None, pattern="^[a-z0-9]+(-[a-z0-9]+)*$")
    """The AWS region, if not the one in the topic's ARN."""
    endpoint_url: Secret | None = None
    """Another address for SNS, such as a VPC endpoint."""
    access_key_id: Secret | None = None
    """Left out, credentials are found as the AWS CLI finds them."""
    secret_access_key: Secret | None = None
    """Goes with `access_key_id`."""
    session_token: Secret | None = None
    """Goes with temporary credentials."""
    max_size: Size = 256 * 1024
    """The topic's MaximumMessageSize."""

    @field_validator("topic_arn")
    @classmethod
    def _is_arn(cls, arn: str) -> str:
        if not re.fullmatch(r"arn:[a-z-]+:sns:[a-z0-9-]+:[0-9]+:[\w-]+(\.fifo)?", arn):
            raise ValueError(
                'write a topic\'s ARN, like "arn:aws:sns:us-east-2:123456789012:people"'
            )
        return arn

    @model_validator(mode="after")
    def _has_whole_credentials(self) -> Self:
        given = self.access_key_id or self.secret_access_key or self.session_token
        if given and not (self.access_key_id and self.secret_access_key):
            raise ValueError("give both `access_key_id` and `secret_access_key`, or neither")
        return self

    def open(
        self, name: str, pool: PoolSettings, processors: Mapping[str, ProcessorSettings]
    ) -> Sink:
        if not find_spec("boto3"):
            raise ConfigError(f"destinations.{name} needs boto3. Run: pip install boto3")
        return SnsSink(self)


class SnsSink(Sink):
    batch = 10  # the most that PublishBatch takes
    concurrency = 8

    def __init__(self, settings: SnsDestination) -> None:
        self._settings = settings
        credentials = {
            "aws_access_key_id": settings.access_key_id,
            "aws_secret_access_key": settings.secret_access_key,
            "aws_session_token": settings.session_token,
        }
        self._options = {key: secret.reveal() for key, secret in credentials.items() if secret}
        self._options["region_name"] = settings.region or settings.topic_arn.split(":")[3]
        if settings.endpoint_url:
            self._options["endpoint_url"] = reveal_url(settings.endpoint_url).geturl()
        self._threads = ThreadPoolExecutor(self.concurrency, "sns")
        self._lock = threading.Lock()
        self._client: Any = None

    async def send(self, deliveries: Sequence[Delivery]) -> list[Attempt]:
        attempts, entries = {}, []
        for delivery in deliveries:
            try:
                entries.append(self._entry(delivery))
            except DataError as error:
                attempts[delivery.id] = Attempt("refused", str(error))
        for group in _groups(entries, self._settings.max_size):
            attempts |= await self._publish(group)
        unanswered = Attempt("failed", "the reply from SNS did not mention this message")
        return [attempts.get(delivery.id, unanswered) for delivery in deliveries]

    def _entry(self, delivery: Delivery) -> Entry:
        try:
            message = delivery.body.decode()
        except UnicodeDecodeError:
            raise DataError("SNS takes only UTF-8 text, and this body is something else") from None
        if not message:
            raise DataError("SNS takes no empty message")
        attributes = {
            name: {"DataType": "String", "StringValue": value}
            for name, value in labels_of(delivery).items()
            if value
        }
        entry = {"Id": delivery.id, "Message": message, "MessageAttributes": attributes}
        if (size := _size(entry)) > self._settings.max_size:
            raise DataError(
                f"the message is {size:,} bytes with its attributes, and `max_size` is "
                f"{self._settings.max_size:,}. Send fewer fields with a `map`"
            )
        if self._settings.topic_arn.endswith(".fifo"):
            entry["MessageGroupId"] = _group_id(delivery.record_id)
            entry["MessageDeduplicationId"] = delivery.id
        return entry

    async def _publish(self, entries: list[Entry]) -> dict[str, Attempt]:
        from botocore import exceptions, parsers

        try:
            reply = await self._call("publish_batch", PublishBatchRequestEntries=entries)
        except exceptions.ClientError as error:
            attempt = _failure(error.response["Error"])
            if attempt.outcome == "refused" and len(entries) > 1:
                # Send each alone, to find the one at fault.
                alone = [await self._publish([entry]) for entry in entries]
                return {key: value for attempts in alone for key, value in attempts.items()}
        except (exceptions.HTTPClientError, parsers.ResponseParserError) as error:
            attempt = Attempt("failed", f"no usable reply from SNS ({type(error).__name__})")
        except exceptions.BotoCoreError as error:  # no connection or no credentials
            attempt = Attempt("unreachable", scrub(str(error)))
        else:
            return {
                sent["Id"]: Attempt("delivered", sent["MessageId"])
                for sent in reply.get("Successful", ())
            } | {failed["Id"]: _failure(failed) for failed in reply.get("Failed", ())}
        return {entry["Id"]: attempt for entry in entries}

    async def _call(self, operation: str, **arguments: Any) -> Any:
        def call() -> Any:
            method = getattr(self._connect(), operation)
            return method(TopicArn=self._settings.topic_arn, **arguments)

        return await asyncio.wrap_future(self._threads.submit(call))

    def _connect(self) -> Any:
        import boto3
        from botocore.config import Config
        from botocore.exceptions import NoCredentialsError

        with self._lock:
            if not self._client:
                # A thread cannot be cancelled, so its own limits must end it in time.
                config = Config(
                    connect_timeout=self._settings.timeout * 0.3,
                    read_timeout=self._settings.timeout * 0.6,
                    retries={"total_max_attempts": 1},
                    proxies={},
                )
                session = boto3.Session()
                # A client made without credentials would never look for them again.
                if "aws_access_key_id" not in self._options and not session.get_credentials():
                    raise NoCredentialsError
                self._client = session.client("sns", config=config, **self._options)
            return self._client

    async def check(self) -> str:
        from botocore import exceptions, parsers

        topic = self._settings.topic_arn
        try:
            await self._call("get_topic_attributes")
        except exceptions.ClientError as error:
            if error.response["Error"].get("Code") == "AuthorizationError":
                return f"signed in to SNS, but may not look at {topic}; publishing may still work"
            raise ForebayError(f"cannot use {topic}: {scrub(str(error))}") from None
        except (exceptions.BotoCoreError, parsers.ResponseParserError) as error:
            raise ForebayError(f"cannot use {topic}: {scrub(str(error))}") from None
        return f"{topic} exists"

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._client:
            self._client.close()


def _failure(error: Mapping[str, Any]) -> Attempt:
    code = error.get("Code", "")
    detail = scrub(f"{code}: {error.get('Message', '')}")[:500]
    if code == "NotFound":
        return Attempt("unreachable", detail)
    return Attempt("refused" if code in _BAD_MESSAGE else "failed", detail)


def _group_id(record_id: str) -> str:
    if re.fullmatch("[!-~]{1,128}", record_id):
        return record_id
    return sha256(record_id.encode(errors="backslashreplace")).hexdigest()


def _size(entry: Entry) -> int:
    return len(entry["Message"].encode()) + sum(
        len(name) + len(attribute["DataType"]) + len(attribute["StringValue"])
        for name, attribute in entry["MessageAttributes"].items()
    )


def _groups(entries: list[Entry], limit: int) -> Iterator[list[Entry]]:
    """Splits a batch, since the limit on one message also holds for a whole request."""
    group: list[Entry] = []
    total = 0
    for entry in entries:
        size = _size(entry)
        if total + size > limit:
            yield group
            group, total = [], 0
        group.append(entry)
        total += size
    if group:
        yield group
