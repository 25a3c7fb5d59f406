"""The `[console.oidc]` table of forebay.toml."""

from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, Field

from forebay.exact_json import digest
from forebay.secrets import Secret
from forebay.settings import OneOrMore, Timeout
from operations.roles import Role
from processors.http.network import NetworkSettings
from processors.http.urls import parse_url

if TYPE_CHECKING:
    from processors.expressions import Expression


def check_provider_url(text: str) -> str:
    url = parse_url(text)
    if url.scheme != "https" and url.hostname not in ("localhost", "127.0.0.1", "::1"):
        raise ValueError("it must start with https://")
    return text


class OidcSettings(NetworkSettings):
    issuer: Annotated[str, AfterValidator(check_provider_url)]
    """The provider's URL, exactly as its /.well-known/openid-configuration gives it. It must be
    HTTPS, except on loopback. The provider must sign ID tokens with a public-key algorithm."""
    client_id: str
    """The console's client id at the provider."""
    client_secret: Secret
    """The console's client secret at the provider."""
    roles: dict[Role, str] = Field(min_length=1)
    """For `admin`, `operator` or `viewer`, a condition on the claims of the ID token and UserInfo.
    A person gets the highest role whose condition holds. If none does, they are refused and shown
    the names of their claims."""
    scope: OneOrMore[str] = ("profile", "email")
    """The scopes to ask for, besides `openid`. Okta sends groups only with "groups"."""
    session: Timeout = 8 * 3600
    """How long a person keeps their role before they must sign in again. A change to this,
    `issuer`, `client_id` or `roles` ends all such sessions."""

    @property
    def fingerprint(self) -> str:
        """Changes with all that decides who has which role."""
        return digest([self.issuer, self.client_id, sorted(self.roles.items()), self.session])

    def compile_roles(self) -> list[tuple[Role, "Expression"]]:
        """The highest first. Raises ConfigError for a bad expression."""
        from operations.config.role_conditions import compile_role
        from processors.expressions.keyed import Compiler

        compiler = Compiler("console.oidc.roles")
        roles = (role for role in reversed(Role) if role in self.roles)
        return [(role, compiler(role, self.roles[role], compile_role)) for role in roles]
