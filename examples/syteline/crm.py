"""A stand-in for a CRM: it checks each request's signature, and prints what it takes."""

import hmac
import os
from http.server import BaseHTTPRequestHandler, HTTPServer

SECRET = os.environ["CRM_SECRET"].encode()


class Crm(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        expected = hmac.new(SECRET, body, "sha256").hexdigest()
        genuine = hmac.compare_digest(expected, self.headers.get("X-Webhook-Signature", ""))
        print("signed:" if genuine else "forged:", body.decode(), flush=True)
        self.send_response(204 if genuine else 401)
        self.end_headers()

    def log_message(self, *_):
        pass


HTTPServer(("127.0.0.1", 9001), Crm).serve_forever()
