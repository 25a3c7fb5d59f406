"""Source types: how each sender's requests are verified, redacted, answered and signed."""

from capture.sources.base import Defaults, Open, Rejected, Source
from capture.sources.signatures import Hmac
from capture.sources.tokens import ApiKey, Basic, Bearer

SOURCE_TYPES: dict[str, type[Source]] = {
    "hmac": Hmac,
    "basic": Basic,
    "api-key": ApiKey,
    "bearer": Bearer,
    "open": Open,
}

__all__ = ["SOURCE_TYPES", "Defaults", "Rejected", "Source"]
