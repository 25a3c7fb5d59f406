"""SendGrid's event webhook, signed with a private key that only SendGrid has."""

import re
from base64 import b64decode
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from capture.messages import Request
from capture.sources.base import NO_MATCH, Defaults, Guarded, Rejected, required_header, wire
from capture.sources.schemes import check_age
from forebay.errors import ConfigError, ForebayError
from forebay.secrets import Secret
from forebay.settings import Timeout

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey

_SIGNATURE = "X-Twilio-Email-Event-Webhook-Signature"
_TIMESTAMP = "X-Twilio-Email-Event-Webhook-Timestamp"


def _public_key(secret: Secret) -> "EllipticCurvePublicKey":
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
    from cryptography.hazmat.primitives.serialization import load_der_public_key

    without_armour = re.sub("-----[A-Z ]+-----", "", secret.reveal())
    with suppress(ValueError, UnsupportedAlgorithm):
        key = load_der_public_key(b64decode(without_armour))
        if isinstance(key, EllipticCurvePublicKey):
            return key
    raise ConfigError(
        f"{secret.where}: it is not an ECDSA public key. "
        "Copy the verification key from the webhook's settings in SendGrid."
    )


class SendGrid(Guarded):
    """SendGrid. The secret is the webhook's public verification key."""

    tolerance: Timeout | None = None
    """How old the signed time may be. By default any age, as a retry may come a day later."""

    # The time is in whole seconds, and a message is often processed and delivered within one.
    type_defaults = Defaults(
        dedupe=("sg_event_id",),
        version=("timestamp", "event == 'processed' && `-1` || `0`"),
        event_type="event",
    )

    @cached_property
    def public_keys(self) -> dict[str, "EllipticCurvePublicKey"]:
        return {label: _public_key(secret) for label, secret in self.labelled().items()}

    def prepare(self) -> None:
        super().prepare()
        _ = self.public_keys

    def verify(self, request: Request) -> str:
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives.asymmetric import ec, utils
        from cryptography.hazmat.primitives.hashes import SHA256

        try:
            signature = b64decode(required_header(request, _SIGNATURE), validate=True)
            utils.decode_dss_signature(signature)
        except ValueError:
            raise Rejected(f"the header {_SIGNATURE} holds no ECDSA signature in base64") from None
        timestamp = required_header(request, _TIMESTAMP)
        if self.tolerance:
            check_age(timestamp, request.received_at, self.tolerance)
        for label, key in self.public_keys.items():
            with suppress(InvalidSignature):
                key.verify(signature, wire(timestamp) + request.body, ec.ECDSA(SHA256()))
                return label
        raise Rejected(NO_MATCH, recheckable=True)

    def add_credentials(self, request: Request) -> Request:
        if _SIGNATURE.lower() in request.headers:
            return request
        raise ForebayError(
            "Only SendGrid has the private key that signs its requests. "
            f"Give the headers {_SIGNATURE} and {_TIMESTAMP} of a real one."
        )
