"""Source types: how each sender's requests are verified, redacted, answered and signed."""

from capture.sources.base import Defaults, Open, PullOnly, Rejected, Source
from capture.sources.cloudevents import CloudEvents
from capture.sources.hubspot import HubSpot
from capture.sources.meta import Meta
from capture.sources.microsoft_graph import MicrosoftGraph
from capture.sources.salesforce import Salesforce
from capture.sources.senders import GitHub, PersonApi, Shopify, Stripe, SyteLine
from capture.sources.sendgrid import SendGrid
from capture.sources.signatures import Hmac
from capture.sources.slack import Slack
from capture.sources.standard_webhooks import GitLab, StandardWebhooks, Svix
from capture.sources.tokens import ApiKey, Basic, Bearer
from capture.sources.twilio import Twilio
from capture.sources.zoom import Zoom

SOURCE_TYPES: dict[str, type[Source]] = {
    "hmac": Hmac,
    "basic": Basic,
    "api-key": ApiKey,
    "bearer": Bearer,
    "open": Open,
    "pull-only": PullOnly,
    "cloudevents": CloudEvents,
    "github": GitHub,
    "gitlab": GitLab,
    "hubspot": HubSpot,
    "meta": Meta,
    "microsoft-graph": MicrosoftGraph,
    "person-api": PersonApi,
    "salesforce": Salesforce,
    "sendgrid": SendGrid,
    "shopify": Shopify,
    "slack": Slack,
    "standard-webhooks": StandardWebhooks,
    "stripe": Stripe,
    "svix": Svix,
    "syteline": SyteLine,
    "twilio": Twilio,
    "zoom": Zoom,
}

__all__ = ["SOURCE_TYPES", "Defaults", "Rejected", "Source"]
