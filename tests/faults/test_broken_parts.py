"""A fault in one part of the config stops that part alone."""

import json
import os
import signal
import socket

from tests.faults.site import RECOVERY, child, kill
from tests.support.project import SECRET
from tests.support.servers import listening, wait_until


def reason(host, section, name):
    return json.loads(host.call("status", "--json").stdout)[section][name]["reason"] or ""


def test_what_lacks_its_secret_waits_alone_and_recovers_unaided(on_sqlite):
    site = on_sqlite
    continuous = 'source = "hr"\nschedule = "continuous"\n'
    host = site.host(
        more='[sources.shop]\ntype = "hmac"\nsecret = { file = "shop" }\n'
        f'[processors.copies]\n{continuous}to = "late"\n'
        '[destinations.late]\ntype = "http"\nurl = { file = "late" }\n'
        f'[processors.fetches]\n{continuous}fetch = {{ api = "people", url = "link" }}\n'
        '[apis.people]\nbase_url = { file = "people" }\n'
        f'[processors.tidied]\n{continuous}transform = "t.py:run"\n'
    )
    (host.folder / "t.py").write_text("def run(:\n")
    site.endpoint.respond = lambda request: (200, {}, "{}")
    up = host.start()
    refused = host.post({"id": 1}, "shop")
    assert (refused.status, refused.headers["retry-after"]) == (503, "5")
    assert host.post({"id": 1, "link": f"{site.endpoint.url}/one"}).status == 200
    wait_until(lambda: site.endpoint.requests, RECOVERY)
    wait_until(lambda: "destinations.late.url: cannot read" in reason(host, "destinations", "late"))
    assert "apis.people.base_url: cannot read" in reason(host, "processors", "fetches")
    wait_until(lambda: "SyntaxError" in reason(host, "processors", "tidied"))
    assert "The source shop answers 503" in host.run("status")
    assert host.run("check", code=1).count("cannot read") == 3

    # One at a time, since those that are still broken must not hold up the reload.
    (host.folder / "late").write_text(f"{site.endpoint.url}/late")
    wait_until(lambda: any(one.path == "/late" for one in site.endpoint.requests), RECOVERY)
    (host.folder / "shop").write_text(SECRET)
    wait_until(lambda: host.post({"id": 1}, "shop").status == 200)
    (host.folder / "people").write_text(site.endpoint.url)
    (host.folder / "t.py").write_text("def run(record, context): return record\n")
    wait_until(lambda: not any(one["waiting"] for one in host.status()["processors"].values()))
    assert "/one" in [one.path for one in site.endpoint.requests]
    assert up.poll() is None and "Starting it again" not in host.log()
    assert "Traceback" not in host.log()


def test_the_receiver_and_up_start_again_after_a_typo_in_a_destination(on_sqlite):
    host = on_sqlite.host()
    up = host.start()
    receiver = child(up, "receive")
    host.edit('type = "http"', "type = http")
    os.kill(receiver, signal.SIGKILL)
    wait_until(lambda: "`forebay receive` ended" in host.log())
    wait_until(lambda: listening(host.port))
    assert host.post({"id": 1}).status == 200
    assert "not valid TOML" in host.run("check", code=2)
    wait_until(lambda: "receiver   The last good config stays" in host.log())
    up.terminate()
    up.wait()

    up = host.start()
    wait_until(lambda: "`forebay process` ended with code 2" in host.log())
    assert host.post({"id": 2}).status == 200
    host.edit("type = http", 'type = "http"')
    host.edit("[sources.hr]", '[sources.new]\ntype = "open"\n[sources.hr]')
    wait_until(lambda: host.post({}, "new").status == 200)
    wait_until(lambda: {one.json["id"] for one in on_sqlite.endpoint.requests} == {1, 2}, RECOVERY)


def test_a_source_taken_out_of_a_broken_file_answers_503(on_sqlite):
    shop = '[sources.shop]\ntype = "open"\n'
    host = on_sqlite.host(more=shop)
    kill(host.start("receive"))
    host.edit(shop, "[oops")
    host.start("receive")
    assert [host.post({}, name).status for name in ("hr", "shop")] == [200, 503]


def test_a_config_that_has_never_worked_ends_up_with_the_reason(on_sqlite):
    host = on_sqlite.host()
    host.edit('type = "http"', 'type = "htp"')
    assert "Did you mean 'http'?" in host.run("up", code=2)
    host.edit('type = "htp"', 'type = "http"\nwhen = "a =="')
    assert "destinations.crm.when" in host.run("up", code=2)
    host.edit('when = "a =="', "")
    host.edit(f'"{SECRET}"', '{ file = "absent" }')
    assert "sources.hr.secret: cannot read" in host.run("up", code=2)


def test_up_keeps_its_receiver_while_the_port_of_the_console_is_taken(on_sqlite):
    host = on_sqlite.host()
    with socket.create_server(("127.0.0.1", host.console_port)):
        host.start()
        wait_until(lambda: "`forebay console` ended with code 2" in host.log())
        assert host.post({"id": 1}).status == 200
    wait_until(lambda: listening(host.console_port))
