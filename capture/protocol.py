"""uvicorn's HTTP protocol, with the limits that a port open to anyone needs."""

import asyncio
from typing import cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

ARRIVED = "forebay.arrived"  # in the scope once the whole request is there
MAX_HEAD = 64 * 2**10
HEAD_SECONDS = 5.0

_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\n"
_TOO_LARGE += b"content-length: 0\r\nconnection: close\r\n\r\n"


class _WholeReplies:
    """Holds a reply's head until its body, which uvicorn would send in a packet of its own."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head = b""
        self.close = transport.close
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if self._head or data.startswith(b"HTTP/1.1 100 "):
            self._transport.write(self._head + data)
            self._head = b""
        else:
            self._head = data


class GuardedProtocol(HttpToolsProtocol):
    _stall: asyncio.TimerHandle | None = None
    _buffered = 0  # bytes that the parser took since it last gave a head or a piece of body
    _refused = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._whole_replies = cast(asyncio.Transport, _WholeReplies(transport))
        self._expect_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_expecting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._refused:
            return
        self._unset_keepalive_if_required()
        self._buffered += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            self.send_400_response("This is not a valid HTTP request.")
        if self._buffered > MAX_HEAD:
            self._refuse_head()
        if self.cycle is None or self.cycle.response_complete:
            self._expect_head()

    def on_headers_complete(self) -> None:
        if self._buffered > MAX_HEAD and self._head_size() > MAX_HEAD:
            self._refuse_head()
        self._buffered = 0
        if not (self._refused or self.parser.should_upgrade()):
            self._stop_expecting()
            super().on_headers_complete()
            if self.scope["method"] != "HEAD":  # whose reply has no body to wait for
                self.cycle.transport = self._whole_replies
            self.headers = []  # or trailers, which no proxy vets, would pass for headers

    def on_body(self, body: bytes) -> None:
        self._buffered = 0
        if not self._refused:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if not (self._refused or self.parser.should_upgrade()):
            super().on_message_complete()
            self.scope[ARRIVED] = True  # type: ignore[literal-required]

    def _head_size(self) -> int:
        return len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers)

    def _decline_upgrade(self, rest: bytes) -> None:
        """Parses the request again without its Upgrade header.

        Java's HttpClient offers h2c on every plain request, and httptools then skips the body.
        """
        method = self.parser.get_method()
        if method == b"CONNECT":
            self.send_400_response("This is not a proxy.")
            return
        lines = [b"%s %s HTTP/1.1" % (method, self.url)]
        lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        self.data_received(b"\r\n".join([*lines, b"", rest]))

    def _refuse_head(self) -> None:
        # Closing with the rest unread would reset the connection, and lose this answer.
        if not self._refused:
            self._refused = True
            self.transport.write(_TOO_LARGE)
            if self.transport.can_write_eof():
                self.transport.write_eof()
            self._expect_head()

    def _expect_head(self) -> None:
        if self._stall is None:
            self._stall = self.loop.call_later(HEAD_SECONDS, self.transport.abort)

    def _stop_expecting(self) -> None:
        if self._stall:
            self._stall.cancel()
            self._stall = None
