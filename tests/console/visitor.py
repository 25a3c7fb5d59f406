"""A person at the console without a browser: a cookie, forms, and redirects followed."""

import html
import http.client
import json
import re
import tomllib
from contextlib import closing
from urllib.parse import urlencode

from forebay import exact_json


class Page:
    def __init__(self, path, response):
        self.path = path
        self.status = response.status
        self.headers = response.headers
        self.content = response.read()
        self.html = self.content.decode(errors="replace")
        self.text = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", self.html)).split())

    @property
    def json(self):
        assert self.headers["content-type"] == "application/json"
        return exact_json.loads(self.content)

    def field(self, name):
        return html.unescape(re.search(f'name="{name}" value="([^"]*)"', self.html)[1])

    def links(self, pattern):
        return [html.unescape(link) for link in re.findall(f'href="({pattern})"', self.html)]


class Visitor:
    def __init__(self, port, console, file):
        self.port = port
        self.console = console
        self.file = file
        self.cookie = ""
        self.csrf = ""
        self.token = ""

    @property
    def tables(self):
        return tomllib.loads(self.file.read_text())

    def sign_in(self, token):
        self.cookie, self.token = "", token
        self.cookie = self.request("GET", f"/login?token={token}").headers["set-cookie"]
        self.cookie = self.cookie.partition(";")[0]
        self.csrf = self.get("/nowhere").field("csrf")

    def request(self, method, path, body=None, **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            connection.request(method, path, body, {"cookie": self.cookie} | headers)
            return Page(path, connection.getresponse())

    def get(self, path, /, **query):
        return self._follow(self.request("GET", f"{path}?{urlencode(query)}" if query else path))

    def post(self, path, /, **fields):
        body = urlencode({"csrf": self.csrf} | fields, doseq=True)
        form = {"content-type": "application/x-www-form-urlencoded"}
        return self._follow(self.request("POST", path, body, **form))

    def call(self, method, path, body=None):
        """The API, with the token that signed in."""
        bearer = {"authorization": f"Bearer {self.token}"} if self.token else {}
        body = None if body is None else json.dumps(body)
        return self.request(method, f"/api/v1{path}", body, **bearer)

    def _follow(self, page):
        if page.status == 303:
            return self.get(page.headers["location"])
        return self.get(page.path) if "It goes on if you leave" in page.text else page
