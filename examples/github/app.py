"""An app written for GitHub, which checks GitHub's signature and knows nothing of Forebay."""

import hmac
import os
from http.server import BaseHTTPRequestHandler, HTTPServer

SECRET = os.environ["GITHUB_WEBHOOK_SECRET"].encode()


class App(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        expected = "sha256=" + hmac.new(SECRET, body, "sha256").hexdigest()
        genuine = hmac.compare_digest(expected, self.headers.get("X-Hub-Signature-256", ""))
        event, delivery = self.headers["X-GitHub-Event"], self.headers["X-GitHub-Delivery"]
        print("signed:" if genuine else "forged:", event, delivery, flush=True)
        self.send_response(204 if genuine else 401)
        self.end_headers()

    def log_message(self, *_):
        pass


HTTPServer(("127.0.0.1", 9001), App).serve_forever()
