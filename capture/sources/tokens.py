"""Sources whose sender presents the secret itself: as a token, or as a password."""

from base64 import b64decode, b64encode
from dataclasses import replace
from hmac import compare_digest
from typing import Annotated, ClassVar
from urllib.parse import urlencode

from pydantic import Field, field_validator

from capture.messages import Request
from capture.sources.base import (
    Guarded,
    HeaderName,
    Rejected,
    required_header,
    wire,
    with_headers,
)


def authorization(request: Request, scheme: str) -> bytes:
    given, _, credentials = required_header(request, "Authorization").partition(" ")
    if given.lower() != scheme.lower():
        raise Rejected(f"the header Authorization does not start with {scheme}")
    return wire(credentials).strip()


def query_tokens(request: Request, name: str) -> list[bytes]:
    value = request.query.get(name)
    if not value:
        raise Rejected(f"the query parameter {name} is {'missing' if value is None else 'empty'}")
    token = value.encode(errors="backslashreplace")
    return [token, token.replace(b" ", b"+")]  # a + that was pasted into a URL reads as a space


def with_parameter(request: Request, name: str, value: bytes) -> Request:
    if name in request.query:
        return request
    joint = "&" if "?" in request.url else "?"
    return replace(request, url=request.url + joint + urlencode({name: value}))


class Token(Guarded):
    """The secret comes in a header or a query parameter."""

    places: ClassVar[tuple[str | None, str | None]]

    def token_places(self) -> tuple[str | None, str | None]:
        return self.places

    def verify(self, request: Request) -> str:
        header, parameter = self.token_places()
        if not header:
            return self.match_token(query_tokens(request, parameter or ""))
        if parameter and parameter in request.query:
            try:
                return self.match_token(query_tokens(request, parameter))
            except Rejected:
                if header.lower() not in request.headers:
                    raise
        if self.challenge:
            return self.match_token([authorization(request, self.challenge)])
        return self.match_token([wire(required_header(request, header))])

    def add_credentials(self, request: Request) -> Request:
        header, parameter = self.token_places()
        if not header:
            return with_parameter(request, parameter or "", self.newest_key)
        token = self.newest_key.decode("latin-1")
        value = f"{self.challenge} {token}" if self.challenge else token
        return with_headers(request, {header: value})


class ApiKey(Token):
    """The secret comes in a header or a query parameter of your choosing."""

    header: HeaderName | None = None
    """The header that holds the key: X-API-Key, unless this or `query` is set."""
    query: Annotated[str, Field(min_length=1)] | None = None
    """The query parameter that holds the key. With `header` too, either may."""

    def token_places(self) -> tuple[str | None, str | None]:
        return self.header or (None if self.query else "X-API-Key"), self.query


class Bearer(Token):
    """The secret comes as Authorization: Bearer."""

    places = ("Authorization", None)
    challenge = "Bearer"


class Basic(Guarded):
    """HTTP Basic, with the secret as the password."""

    username: str
    """The user name that goes with the password."""

    challenge = 'Basic realm="forebay", charset="UTF-8"'

    @field_validator("username")
    @classmethod
    def _has_no_colon(cls, username: str) -> str:
        if ":" in username:
            raise ValueError("a user name cannot hold a colon. Put the password in secret")
        return username

    def verify(self, request: Request) -> str:
        try:
            credentials = b64decode(authorization(request, "Basic"), validate=True)
        except ValueError:
            raise Rejected("the credentials in the header Authorization are not base64") from None
        username, _, password = credentials.partition(b":")
        label = self.match_token([password])
        if not compare_digest(username, self.username.encode()):
            raise Rejected("the user name does not match")
        return label

    def add_credentials(self, request: Request) -> Request:
        credentials = b64encode(self.username.encode() + b":" + self.newest_key).decode()
        return with_headers(request, {"Authorization": f"Basic {credentials}"})
