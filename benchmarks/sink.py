"""An HTTP destination that costs as little as it can, and notes when each record arrived.

python -m benchmarks.sink PORT. GET /count is how many have, and GET /arrivals is {id: time}.
"""

import asyncio
import sys
import time

import httptools
import msgspec
import uvloop

arrivals = {}


class Sink(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport
        self.parser = httptools.HttpRequestParser(self)
        self.body = b""

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_url(self, url):
        self.url = url

    def on_body(self, body):
        self.body += body

    def on_message_complete(self):
        reply = b""
        if self.body:
            arrivals.setdefault(msgspec.json.decode(self.body)["id"], time.time())
        else:
            reply = msgspec.json.encode(len(arrivals) if self.url == b"/count" else arrivals)
        self.body = b""
        self.transport.write(
            b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(reply), reply)
        )


async def main():
    server = await asyncio.get_running_loop().create_server(Sink, "127.0.0.1", int(sys.argv[1]))
    await server.serve_forever()


uvloop.run(main())
