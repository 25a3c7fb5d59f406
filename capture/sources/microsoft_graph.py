"""Microsoft Graph's change notifications, each of which holds the secret as its clientState."""

import re
from codecs import BOM_UTF8
from dataclasses import replace

import msgspec

from capture.messages import Reply, Request
from capture.sources.base import Defaults, Guarded, Rejected
from capture.sources.bodies import mask_spans, peek, text_spans
from capture.sources.responses import Response, echo
from forebay.errors import ForebayError
from forebay.exact_json import encode, loads

_LONGEST_FIELD = 4096
_STATE = re.compile(rb'"clientState"\s*+:\s*+("(?:[^"\\]++|\\.)*+")')
_NOT_NOTIFICATIONS = "the body is not JSON with a list, value, whose items each have a clientState"


class _Notification(msgspec.Struct, rename="camel"):
    client_state: str


class _Notifications(msgspec.Struct):
    value: list[_Notification]


class MicrosoftGraph(Guarded):
    """Microsoft Graph. The secret is the clientState given when subscribing."""

    default_response = Response(status=202)
    # The other parts keep the id of a resource from being taken for that of a notification.
    type_defaults = Defaults(
        records="value",
        dedupe=("subscriptionId", "id", "changeType", "resource", "to_string(resourceData)"),
        event_type="changeType || lifecycleEvent",
    )

    def handshake(self, request: Request) -> Reply | None:
        token = request.query.get("validationToken")
        return echo(token) if token else None

    def verify(self, request: Request) -> str:
        # The first clientState is checked before parsing, so that a stranger's body never is.
        start = request.body.find(b'"clientState"')
        first = _STATE.match(request.body, start, start + _LONGEST_FIELD)
        if not first:
            raise Rejected(_NOT_NOTIFICATIONS)
        label = self.match_token([(peek(first[1], str) or "").encode()])
        notifications = peek(request.body, _Notifications)
        if not (notifications and notifications.value):
            raise Rejected(_NOT_NOTIFICATIONS)
        for state in {notification.client_state for notification in notifications.value}:
            self.match_token([state.encode()])
        return label

    def mask(self, body: bytes) -> bytes:
        return mask_spans(body, text_spans(body, "clientState", nested=True))

    def add_credentials(self, request: Request) -> Request:
        state = {"clientState": self.newest_key.decode()}
        try:
            body = loads(request.body.removeprefix(BOM_UTF8))
            body["value"] = [item | state for item in body["value"]]
        except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError):
            raise ForebayError(
                "Microsoft Graph puts its secret in each notification, and this payload has none. "
                'Give JSON like {"value": [{"changeType": "created"}]}.'
            ) from None
        return replace(request, body=encode(body))
