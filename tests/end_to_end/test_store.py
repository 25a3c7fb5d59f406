"""A store is backed up, renamed in and moved while senders keep sending."""

import json
import threading
from itertools import count

from tests.support.project import SIGNED_SOURCE
from tests.support.servers import wait_until

TABLES = f"""{SIGNED_SOURCE}
[processors.people]
source = "hr"
id = "id"
schedule = "continuous"
to = "crm"

[destinations.crm]
type = "http"
url = "{{url}}"
"""


def test_nothing_acknowledged_is_lost_or_out_of_order(project, postgres, endpoint):
    project.configure(TABLES.format(url=endpoint.url))
    running = project.start()
    answers, done = [], threading.Event()

    def send():
        for number in count():
            answers.append(project.post({"id": number % 3, "number": number}).status)
            if done.wait(0.05):
                return

    def arrived():
        return list(dict.fromkeys(request.json["number"] for request in endpoint.requests))

    def goes_on():
        sent = len(answers)
        wait_until(lambda: len(arrived()) > sent, 60)

    sender = threading.Thread(target=send)
    sender.start()
    try:
        goes_on()
        project.run("store", "backup", "backup.db")
        project.run("rename", "processor", "people", "staff")
        project.edit("[processors.people]", "[processors.staff]")
        goes_on()
        project.run("rename", "destination", "crm", "sales")
        project.edit("crm", "sales")
        goes_on()
        url = postgres.new_database() if "sqlite" in project.store_url else "sqlite:///moved.db"
        project.run("store", "copy", url)
        wait_until(lambda: project.status()["spooled"])
    finally:
        done.set()
        sender.join()
    running.terminate()
    running.wait()
    project.edit(project.store_url, url)
    project.start()
    project.settle()

    assert set(answers) == {200} and sorted(arrived()) == list(range(len(answers)))
    for id in range(3):
        its = [number for number in arrived() if number % 3 == id]
        assert its == sorted(its)
    assert json.loads(project.run("audit", "--json"))["captures"]["taken"] == len(answers)
