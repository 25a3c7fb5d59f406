"""Signs a person in at an OpenID Connect provider, by the code flow with PKCE.

One random secret in the browser's cookie gives the state, the nonce and the code verifier. So the
console keeps nothing for a sign-in that has only begun, and anyone may begin one.
"""

import asyncio
import hashlib
import hmac
import re
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote_plus, urlencode

import jwt

from forebay import exact_json
from forebay.errors import ConfigError, DataError, ForebayError
from forebay.exact_json import Json
from forebay.secrets import scrub
from operations.config.oidc import OidcSettings, check_provider_url
from operations.roles import Role
from operations.services.team.tokens import Holder
from processors.expressions import Origin, Scope
from processors.http.client import Client, RequestError
from processors.http.urls import parse_url

_TIMEOUT = 10
_LARGEST_REPLY = 2**20
_CLOCK_SKEW = 60
# Not HS256, which the client's own secret would sign.
_ALGORITHMS = [
    *(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    "EdDSA",
]
_NAMES = ("email", "preferred_username", "sub")


class SignInError(ForebayError):
    """The provider, or what it said, does not let this person in."""


class Provider:
    def __init__(self, settings: OidcSettings) -> None:
        """Asks the provider about itself. Raises SignInError."""
        self._settings = settings
        issuer = settings.issuer.rstrip("/")
        self._about = self._ask("its configuration", f"{issuer}/.well-known/openid-configuration")
        if str(self._about.get("issuer")).rstrip("/") != issuer:
            raise SignInError(
                f"The provider calls itself {self._about.get('issuer')!r}, and console.oidc.issuer "
                f"is {settings.issuer!r}. They must be the same."
            )

    def address_to_begin(self, secret: str, callback: str) -> str:
        verifier = _derived(secret, "verifier").encode()
        query = {
            "response_type": "code",
            "client_id": self._settings.client_id,
            "redirect_uri": callback,
            "scope": " ".join(dict.fromkeys(["openid", *self._settings.scope])),
            "state": state_of(secret),
            "nonce": _derived(secret, "nonce"),
            "code_challenge": urlsafe_b64encode(hashlib.sha256(verifier).digest()).rstrip(b"="),
            "code_challenge_method": "S256",
        }
        url = self._endpoint("authorization_endpoint")
        return f"{url}{'&' if '?' in url else '?'}{urlencode(query)}"

    def finish(self, secret: str, callback: str, answer: Mapping[str, str]) -> tuple[Holder, str]:
        """`answer` is the query that the browser came back with. Returns who it is, and `sub`."""
        if answer.get("iss", self._about["issuer"]) != self._about["issuer"]:
            raise SignInError("The answer is from another issuer than console.oidc.issuer.")
        if not answer.get("code"):
            said = f"{answer.get('error', 'no code')} {answer.get('error_description', '')}"
            raise SignInError(f"The provider did not sign you in: {said.strip()[:300]}")
        tokens = self._redeem(answer["code"], _derived(secret, "verifier"), callback)
        claims = self._verified(str(tokens.get("id_token")), _derived(secret, "nonce"))
        if self._about.get("userinfo_endpoint"):  # some providers keep groups out of the ID token
            bearer = {"authorization": f"Bearer {tokens.get('access_token')}"}
            more = self._ask("who you are", self._endpoint("userinfo_endpoint"), bearer)
            if more.get("sub") != claims["sub"]:
                raise SignInError(
                    "The provider's UserInfo is about someone else than its ID token."
                )
            claims = more | claims
        if claims.get("email_verified") in (False, "false"):  # it may be someone else's
            claims.pop("email", None)
        name = next(str(claims[claim]) for claim in _NAMES if claims.get(claim))
        return Holder(name[:200], self._role_of(name, claims)), claims["sub"]

    def _redeem(self, code: str, verifier: str, callback: str) -> dict[str, Json]:
        id, secret = self._settings.client_id, self._settings.client_secret.reveal()
        form = {"grant_type": "authorization_code", "code": code, "redirect_uri": callback}
        form["code_verifier"] = verifier
        headers = {"content-type": "application/x-www-form-urlencoded"}
        basic = "client_secret_basic"  # which is also the standard's default
        if basic in self._about.get("token_endpoint_auth_methods_supported", [basic]):
            pair = b64encode(f"{quote_plus(id)}:{quote_plus(secret)}".encode()).decode()
            headers["authorization"] = f"Basic {pair}"
        else:
            form |= {"client_id": id, "client_secret": secret}
        url = self._endpoint("token_endpoint")
        return self._ask("an ID token", url, headers, urlencode(form).encode())

    def _verified(self, token: str, nonce: str) -> dict[str, Json]:
        id = self._settings.client_id
        try:
            header = jwt.get_unverified_header(token)
            if header.get("alg") not in _ALGORITHMS:
                raise SignInError(
                    f"The ID token's algorithm, {header.get('alg')!r}, is not allowed."
                )
            claims: dict[str, Json] = jwt.decode(
                token,
                self._key_for(header),
                [header["alg"]],
                {"require": ["iss", "sub", "aud", "exp", "iat"]},
                audience=id,
                issuer=self._about["issuer"],
                leeway=_CLOCK_SKEW,
            )
        except (jwt.PyJWTError, TypeError) as error:  # the latter for a key of another kind
            raise SignInError(f"The ID token cannot be trusted: {error}.") from None
        if claims.get("azp", id) != id or not claims["sub"]:
            raise SignInError("The ID token was issued to another client, or names nobody.")
        if not hmac.compare_digest(str(claims.get("nonce")).encode(), nonce.encode()):
            raise SignInError("The ID token's nonce is not of this sign-in. Start again.")
        return claims

    def _key_for(self, header: Mapping[str, Any]) -> Any:
        listed = jwt.PyJWKSet.from_dict(self._ask("its keys", self._endpoint("jwks_uri"))).keys
        signing = [key for key in listed if key.public_key_use in (None, "sig")]
        found = [key for key in signing if header.get("kid") in (None, key.key_id)]
        if len(found) != 1:
            raise SignInError("The ID token does not name one of the provider's keys.")
        return found[0].key

    def _role_of(self, name: str, claims: dict[str, Json]) -> Role:
        # Past 200 groups, Entra ID sends only a note of where they are.
        cut = "groups" in (claims.get("_claim_names") or ()) or claims.get("hasgroups")
        if cut and any(re.search(r"\bgroups\b", text) for text in self._settings.roles.values()):
            raise SignInError(
                f"{name} is in too many groups for the provider to list them, so no role can be "
                "given. Have it send only the groups assigned to this app, or use app roles."
            )
        for role, holds in self._settings.compile_roles():
            try:
                if holds(claims, Scope(Origin.blank(), claims)):
                    return role
            except DataError:  # such as contains() of a claim that this person lacks
                continue
        raise SignInError(
            f"{name} has no role here. An admin can give one in console.oidc.roles, by these "
            f"claims: {', '.join(sorted(claims))}."
        )

    def _endpoint(self, name: str) -> str:
        try:
            return check_provider_url(str(self._about.get(name)))
        except ValueError as error:
            raise SignInError(f"The provider's {name} cannot be used: {error}.") from None

    def _ask(
        self,
        what: str,
        url: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
    ) -> dict[str, Json]:
        async def request() -> tuple[int, bytes]:
            client = Client(
                None, _TIMEOUT, [parse_url(url)], network=self._settings, where="console.oidc"
            )
            try:
                asking = {"accept": "application/json", **(headers or {})}
                reply = await client.request(
                    "POST" if body else "GET", url, asking, body, limit=_LARGEST_REPLY
                )
                return reply.status, reply.body
            finally:
                await client.close()

        try:
            status, content = asyncio.run(request())
        except (RequestError, ConfigError) as error:
            raise SignInError(f"The provider could not be asked for {what}: {error}") from None
        try:
            found = exact_json.loads(content)
        except ValueError:
            found = None
        if status != 200 or not isinstance(found, dict):
            said = str(
                found.get("error", "") if isinstance(found, dict) else "without a JSON object"
            )
            raise SignInError(
                scrub(f"Asked for {what}, the provider answered {status} {said[:100]}.")
            )
        return found


def state_of(secret: str) -> str:
    return _derived(secret, "state")


def _derived(secret: str, purpose: str) -> str:
    return hmac.new(secret.encode(), purpose.encode(), "sha256").hexdigest()
