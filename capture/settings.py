"""The `[receiver]` table of forebay.toml."""

from typing import Self

from pydantic import model_validator

from forebay.secrets import Secret
from forebay.settings import (
    Address,
    ConfigPath,
    Listen,
    Network,
    OneOrMore,
    Settings,
    Size,
    Timeout,
)


class ReceiverSettings(Settings):
    listen: Listen = Address("127.0.0.1", 8080)
    """The address that senders reach."""
    budget: Timeout = 5
    """Every request is answered within this long of its headers."""
    max_body: Size = 25 * 2**20
    """A larger body gets 413."""
    max_memory: Size = 256 * 2**20
    """The most that bodies may take in memory at once."""
    spool: bool = True
    """Whether to keep requests on the local disk while the store is down."""
    max_spool: Size = 2**30
    """The most that the spool may hold."""
    public_url: Secret | None = None
    """The receiver's address as senders write it, for those that sign the URL."""
    trusted_proxies: OneOrMore[Network] = ()
    """The addresses whose X-Forwarded-For and X-Forwarded-Proto are believed."""
    tls_cert: ConfigPath | None = None
    """A PEM certificate chain, to serve HTTPS."""
    tls_key: ConfigPath | None = None
    """The certificate's private key."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.tls_cert) != bool(self.tls_key):
            raise ValueError("tls_cert and tls_key go together. Set both")
        if self.max_body > self.max_memory / 2:
            raise ValueError("max_memory must be at least twice max_body. Raise it")
        return self

    @property
    def local_url(self) -> str:
        return f"{'https' if self.tls_cert else 'http'}://{self.listen.local}"

    def public_origin(self) -> str | None:
        return self.public_url.reveal(hidden=False).rstrip("/") if self.public_url else None
