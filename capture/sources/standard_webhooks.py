"""Standard Webhooks, and the senders that follow it: Svix and GitLab."""

import hmac
from base64 import b64decode, b64encode

from capture.messages import Reply, Request
from capture.sources.base import Defaults, Rejected, required_header, wire, with_headers
from capture.sources.schemes import Scheme
from capture.sources.signatures import Timestamped
from forebay.errors import ConfigError
from forebay.secrets import Secret

_PREFIX = "whsec_"


def _scheme(family: str) -> Scheme:
    return Scheme(
        f"{family}-signature",
        f"${{header('{family}-id')}}.${{timestamp}}.${{body}}",
        encoding="base64",
        prefix="v1,",
        timestamp_header=f"{family}-timestamp",
    )


def _decode(secret: Secret) -> bytes:
    text = secret.reveal().removeprefix(_PREFIX).rstrip("=")
    if text.startswith("whpk_"):
        raise ConfigError(
            f"{secret.where}: public keys (whpk_) are not supported. "
            f"Ask the sender for a shared secret, which starts with {_PREFIX}."
        )
    try:
        key = b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        key = b""
    if not key:
        raise ConfigError(f"{secret.where}: it is not {_PREFIX} followed by base64. Copy it again.")
    return key


class StandardWebhooks(Timestamped):
    """Any sender that follows Standard Webhooks. The secret is whsec_ and base64."""

    scheme = _scheme("webhook")
    # The header's time is that of the attempt. The payload's is the event's, but a sender may use
    # the name for something else, so a number that is too small for a Unix time is passed over.
    type_defaults = Defaults(
        dedupe=("header('webhook-id')",),
        version="[body().timestamp][?!(to_number(@) < `1000000000`)] | [0]",
        event_type="body().type",
    )
    xml_defaults = Defaults(dedupe=type_defaults.dedupe)

    def key(self, secret: Secret) -> bytes:
        return _decode(secret)

    def handshake(self, request: Request) -> Reply | None:
        challenge = request.headers.get("webhook-challenge")
        if not challenge:
            return None
        # Safe to answer unverified, as the specification asks: this key signs no event.
        key = hmac.digest(self.newest_key, b"wev-v1", "sha256")
        proof = b64encode(hmac.digest(key, wire(challenge), "sha256")).decode()
        return Reply(204, headers={"webhook-challenge-response": f"v1,{proof}"})


class Svix(StandardWebhooks):
    """Any sender that uses Svix. The secret is whsec_ and base64."""

    scheme = _scheme("svix")
    type_defaults = Defaults(
        dedupe=("header('svix-signature') && header('svix-id') || header('webhook-id')",),
        version=StandardWebhooks.type_defaults.version,
        event_type="body().type",
    )
    xml_defaults = Defaults(dedupe=("header('svix-id')",))

    def scheme_for(self, request: Request) -> Scheme:
        if "webhook-signature" in request.headers and "svix-signature" not in request.headers:
            return StandardWebhooks.scheme
        return self.scheme


class GitLab(Timestamped):
    """GitLab. The secret is a signing token, which starts with whsec_, or a secret token."""

    scheme = StandardWebhooks.scheme
    id_header = "webhook-id"
    type_defaults = Defaults(
        dedupe=("header('webhook-id') || header('Idempotency-Key')",),
        event_type="body().object_kind || body().event_name || header('X-Gitlab-Event')",
    )

    def key(self, secret: Secret) -> bytes:
        return _decode(secret) if secret.reveal().startswith(_PREFIX) else super().key(secret)

    def verify(self, request: Request) -> str:
        # A webhook that is moving from one kind of token to the other sends both.
        try:
            return self.match_token([wire(required_header(request, "X-Gitlab-Token"))])
        except Rejected:
            if "x-gitlab-token" in request.headers and "webhook-signature" not in request.headers:
                raise
        if "webhook-signature" not in request.headers:
            raise Rejected("the headers X-Gitlab-Token and webhook-signature are both missing")
        return self.match_signature(request)

    def add_credentials(self, request: Request) -> Request:
        if self.secret[0].reveal().startswith(_PREFIX):
            return super().add_credentials(request)
        return with_headers(request, {"X-Gitlab-Token": self.newest_key.decode("latin-1")})
