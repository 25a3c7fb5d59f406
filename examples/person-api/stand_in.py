"""A stand-in for the Person API: tokens, people, one webhook and replays.

Each POST to /next makes the next change of story.json, and sends its event.
"""

import json
import secrets
import uuid
from base64 import b64encode
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl
from urllib.request import Request, urlopen

PORT = 9001
BASE = f"http://127.0.0.1:{PORT}"
CLIENT = "Basic " + b64encode(b"demo-key:demo-secret").decode()
ACCESS_TOKEN, WEBHOOK_TOKEN = secrets.token_hex(), secrets.token_hex()

story = json.loads(Path(__file__).with_name("story.json").read_bytes())
people, webhook, history = {}, {}, []


def identifiers(person):
    values = [("pvi", person["pvi"], True), ("netId", person["netId"], True)]
    values += [("pvi", pvi, False) for pvi in person.get("pastPvis", [])]
    return [
        {
            "type": "identifiers",
            "id": f"{name}-{value}",
            "attributes": {"name": name, "value": value, "current": current},
        }
        for name, value, current in values
    ]


def document(person):
    first, last = person["name"].split()
    email = f"{person['netId']}@example.edu"
    attributes = {"firstName": first, "lastName": last, "emailAddress": email}
    data = {"type": "people", "id": person["id"], "attributes": attributes}
    data["links"] = {"self": f"{BASE}/people/{person['id']}"}
    return {"data": data, "included": identifiers(person)}


def page(query):
    """Of one person, whatever size is asked for, so that there are several."""
    ids = sorted(id for id in people if id > query.get("page[after]", ""))
    after = f"{BASE}/people?page[after]={ids[0]}" if ids[1:] else None
    return {"data": [document(people[id])["data"] for id in ids[:1]], "links": {"next": after}}


def happen(change):
    for id in change.get("replaces", []):
        del people[id]
    if change["event"] == "deleted":
        del people[change["id"]]
        person = {"data": None}
    else:
        people[change["id"]] = change
        link = {"related": f"{BASE}/people/{change['id']}"}
        person = {"data": {"type": "people", "id": change["id"]}, "links": link}
    data = {"type": "events", "id": str(uuid.uuid4()), "relationships": {"person": person}}
    data["attributes"] = {"eventType": change["event"]}
    event = {"data": data, "included": identifiers(change)}
    history.append((datetime.now(UTC), event))
    return f"{change['event']} {change['name']}: {send(event)}"


def send(event):
    headers = {"Content-Type": "application/vnd.api+json", "X-Person-Api-Token": WEBHOOK_TOKEN}
    try:
        with urlopen(Request(webhook["url"], json.dumps(event).encode(), headers), timeout=10):
            return "sent"
    except (OSError, KeyError):
        return "not received"


class Api(BaseHTTPRequestHandler):
    def route(self, body):
        authorization = self.headers["Authorization"]
        path, _, query = self.path.partition("?")
        match self.command, path.split("/")[1:]:
            case "POST", ["next"]:
                return 200, happen(story.pop(0)) if story else "The story is over."
            case "POST", ["oauth", "token"] if authorization == CLIENT:
                token = {"access_token": ACCESS_TOKEN, "token_type": "Bearer", "expires_in": 3600}
                return 200, token
            case _ if authorization != f"Bearer {ACCESS_TOKEN}":
                return 401, {"errors": [{"status": 401, "title": "Unauthorized"}]}
            case "GET", ["people"]:
                return 200, page(dict(parse_qsl(query)))
            case "GET", ["people", id] if id in people:
                return 200, document(people[id])
            case "POST", ["people", "webhooks"]:
                webhook.update(json.loads(body)["data"]["attributes"])
                attributes = webhook | {"token": WEBHOOK_TOKEN, "expired": False}
                return 201, {"data": {"type": "webhooks", "id": "1", "attributes": attributes}}
            case "POST", ["people", "webhooks", "1", "replay"]:
                start = json.loads(body)["data"]["attributes"]["replayFromTime"]
                for time, event in history:
                    if time >= datetime.fromisoformat(start):
                        send(event)
                return 202, None
        return 404, {"errors": [{"status": 404, "title": "Not Found"}]}

    def answer(self):
        status, reply = self.route(self.rfile.read(int(self.headers["Content-Length"] or 0)))
        text = f"{json.dumps(reply, ensure_ascii=False)}\n" if reply else ""
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.api+json")
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST = answer


ThreadingHTTPServer(("127.0.0.1", PORT), Api).serve_forever()
