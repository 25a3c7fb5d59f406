"""HubSpot's v3 signature, which covers the method and the URL."""

import re
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import unquote

from capture.messages import Request
from capture.sources.base import MILLISECOND, Defaults
from capture.sources.schemes import Scheme
from capture.sources.signatures import Timestamped

_SIGNED_DECODED = re.compile("%(?:3A|2F|3F|40|21|24|27|28|29|2A|2C|3B)")


class HubSpot(Timestamped):
    """HubSpot. The secret is the app's client secret."""

    scheme = Scheme(
        "X-HubSpot-Signature-v3",
        "${method}${url}${body}${timestamp}",
        encoding="base64",
        prefix="",
        timestamp_header="X-HubSpot-Request-Timestamp",
        ticks_per_second=1000,
    )
    # An eventId is not unique, and a retry has another body. An association has two objects.
    type_defaults = Defaults(
        dedupe=(
            "portalId",
            "subscriptionId",
            "eventId",
            "occurredAt",
            "objectId || fromObjectId",
            "to_string([propertyName, propertyValue, toObjectId, associationType, messageId])",
        ),
        version="occurredAt",
        tick=MILLISECOND,
        event_type="subscriptionType",
    )

    def messages(self, scheme: Scheme, request: Request) -> Iterator[bytes]:
        # HubSpot's guide decodes these escapes before signing, and its Python package does not.
        decoded = _SIGNED_DECODED.sub(lambda escape: unquote(escape[0]), request.url)
        for url in dict.fromkeys([decoded, request.url]):
            yield from super().messages(scheme, replace(request, url=url))
