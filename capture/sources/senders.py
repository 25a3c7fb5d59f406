"""The senders that are no more than data over a general scheme.

A default reaches through body() or a header for what belongs to the whole request, so that it
still names the same thing when a processor selects its own records.
"""

from capture.messages import Request
from capture.sources.base import MILLISECOND, Defaults
from capture.sources.schemes import Scheme
from capture.sources.signatures import Hmac, Signed, Timestamped
from capture.sources.tokens import Token

_VARIATION = 'SalesOrderHeader.DocumentID.ID."@variationID"'


class PersonApi(Token):
    """UW-Madison's Person API. The secret is the webhook's token."""

    places = ("X-Person-Api-Token", None)
    needs_200 = True
    type_defaults = Defaults(
        dedupe=("body().data.id",), event_type="body().data.attributes.eventType"
    )

    def default_headers(self, request: Request) -> dict[str, str]:
        return {"content-type": "application/vnd.api+json"}


class SyteLine(Hmac):
    """Infor SyteLine. Each site writes its own sender, so all the keys of hmac apply."""

    # Two updates can share a BODID, and a body without a time can recur as a new event.
    # Each document has its own variationID, so a whole BOD has one only if it holds one document.
    type_defaults = Defaults(
        dedupe=("body().ApplicationArea.CreationDateTime", "body_hash()"),
        version=f"{_VARIATION} || "
        f"([DataArea.SalesOrder[*].{_VARIATION}][?@ && length(@) == `1`] | [0][0])",
        events="DataArea.SalesOrder",
        tick=None,
    )
    xml_defaults = Defaults(
        dedupe=("(/*/ApplicationArea/CreationDateTime)[1]", "body_hash()"),
        version="*[1]/DocumentID/ID/@variationID || "
        "DataArea[count(*/*[1]/DocumentID) = 1]/*/*[1]/DocumentID/ID/@variationID",
        events="/*/DataArea/*",
        tick=None,
        event_type="local-name(/*)",
    )


class GitHub(Signed):
    """GitHub. The secret is the webhook's secret."""

    scheme = Scheme("X-Hub-Signature-256", encoding="hex", prefix="sha256=")
    id_header = "X-GitHub-Delivery"
    # The id names the event, of which two Apps each get a body of their own.
    type_defaults = Defaults(
        dedupe=("header('X-GitHub-Delivery')", "body_hash()"),
        event_type="header('X-GitHub-Event') && "
        "join('.', [header('X-GitHub-Event'), body().action][?type(@) == 'string'])",
    )


class Stripe(Timestamped):
    """Stripe. The secret is the endpoint's signing secret, whsec_ included."""

    scheme = Scheme(
        "Stripe-Signature",
        "${timestamp}.${body}",
        encoding="hex",
        prefix="v1=",
        timestamp_prefix="t=",
    )
    # `created` is in whole seconds, and an object is often made and changed within one.
    type_defaults = Defaults(
        dedupe=("body().id",),
        version=(
            "body().created",
            "ends_with(body().type, '.created') && `-1` "
            "|| ends_with(body().type, '.deleted') && `1` || `0`",
        ),
        event_type="body().type",
    )


class Shopify(Signed):
    """Shopify. The secret is the app's client secret, or the key on the webhooks page."""

    scheme = Scheme("X-Shopify-Hmac-Sha256", encoding="base64", prefix="")
    id_header = "X-Shopify-Webhook-Id"
    type_defaults = Defaults(
        dedupe=("header('X-Shopify-Webhook-Id')",),
        version="header('X-Shopify-Triggered-At')",
        tick=MILLISECOND,
        event_type="header('X-Shopify-Topic')",
    )
