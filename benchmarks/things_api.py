"""An API that lists invented things of 12 fields, from pages that it has encoded beforehand.

python -m benchmarks.things_api PORT COUNT. GET /things?page=N is a page, and GET /size the bytes
of them all.
"""

import json
import random
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PAGE = 1000
_LETTERS = "etaoinshrdlu"
_WORDS = ("first", "last", "city", "street", "team", "title")


def things(count):
    chance = random.Random(1)

    def word():
        return "".join(chance.choices(_LETTERS, k=chance.randint(4, 11)))

    for id in range(count):
        thing = {"id": id, "updated": f"2026-03-{id % 28 + 1:02}T10:00:00Z"}
        thing |= {"email": f"{word()}@{word()}.org", "active": id % 3 > 0, "seats": id % 97}
        thing |= {name: word() for name in _WORDS}
        yield thing | {"note": " ".join(word() for _ in range(8))}


def encoded_pages(count):
    everything = list(things(count))
    for number, start in enumerate(range(0, count, PAGE), 1):
        following = number + 1 if start + PAGE < count else None
        yield json.dumps({"data": everything[start : start + PAGE], "next": following}).encode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.path == "/size":
            body = b"%d" % sum(map(len, self.server.pages))
        else:
            body = self.server.pages[int(self.path.partition("page=")[2] or 1) - 1]
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    pages = list(encoded_pages(int(sys.argv[2])))
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
    server.pages = pages
    server.serve_forever()
