"""Salesforce's outbound messages. They are not signed, so the URL carries a token."""

import re
from typing import Literal

from pydantic import Field

from capture.messages import Request
from capture.sources.base import Defaults, Rejected
from capture.sources.bodies import mask_spans
from capture.sources.responses import Response
from capture.sources.tokens import Token

_ACKNOWLEDGEMENT = (
    '<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body>'
    '<notificationsResponse xmlns="http://soap.sforce.com/2005/09/outbound">'
    "<Ack>true</Ack></notificationsResponse></s:Body></s:Envelope>"
)
_TEXT_OF = rb"<(?:[\w.-]++:)?%b(?:\s[^<>]*+)?(?<!/)>\s*+((?:<!\[CDATA\[)?[^<]++)"
_SESSION = re.compile(_TEXT_OF % b"SessionId")
_ORGANIZATION = re.compile(_TEXT_OF % b"OrganizationId")


class Salesforce(Token):
    """Salesforce. The secret is a token of your own, added to the URL as ?token=."""

    format: Literal["xml"] = "xml"
    """Salesforce sends only XML."""
    organization_id: str | None = Field(
        None, pattern=r"^[A-Za-z0-9]{15}([A-Za-z0-9]{3})?$", examples=["00D000000000001"]
    )
    """The only organization to take messages from, which keeps a sandbox's copy out."""

    places = (None, "token")
    default_response = Response(body=_ACKNOWLEDGEMENT)
    needs_200 = True
    # A notification that is sent again keeps its Id, but carries the record as it is by then.
    type_defaults = Defaults(
        records="//notifications/Notification",
        dedupe=("(Id)[1]", "string(sObject)"),
        version="(sObject/LastModifiedDate)[1]",
        event_type="substring-after(sObject/@type, ':')",
    )

    def verify(self, request: Request) -> str:
        label = super().verify(request)
        if self.organization_id:
            found = _ORGANIZATION.search(request.body)
            # The last three characters of the long form of an id are only a checksum.
            if not found or found[1][:15] != self.organization_id[:15].encode():
                raise Rejected("the message's OrganizationId is not the source's organization_id")
        return label

    def mask(self, body: bytes) -> bytes:
        return mask_spans(body, (found.span(1) for found in _SESSION.finditer(body)))
