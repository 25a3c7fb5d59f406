"""Under each sender's defaults, the table ends right in whatever order its events come."""

import pytest

from tests.processors.projects import warehouse

ROWS = "SELECT * FROM people ORDER BY id"


def configure(rig, type, keys, source=""):
    rig.configure(f"""
[sources.hr]
type = "{type}"
secret = "whsec_c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0"
{source}
[destinations.warehouse]
type = "sql"
url = "sqlite:///warehouse.db"
table = "people"
key = "id"
[processors.people]
source = "hr"
to = "warehouse"
{keys}
""")


def send(rig, body, headers=()):
    id = rig.capture(body, headers)
    rig.run()
    return rig.outcomes(id)


def state(id, state):
    return f'id = "{id}"\nmap = {{ id = "{id}", state = "{state}" }}\n'


@pytest.mark.parametrize(
    ("order", "last"),
    [
        (["updated", "created"], "updated"),
        (["created", "updated"], "updated"),
        (["deleted", "updated", "created"], "deleted"),
    ],
)
def test_stripe_events_of_one_second_go_by_their_type(rig, order, last):
    configure(rig, "stripe", 'records = "data.object"\n' + state("id", "status"))
    for what in order:
        event = {"id": what, "type": f"customer.subscription.{what}", "created": 1935478800}
        send(rig, event | {"data": {"object": {"id": "sub", "status": what}}})
    assert warehouse(rig, ROWS) == [("sub", last)]


def test_sendgrid_processes_a_message_before_it_delivers_it(rig):
    configure(rig, "sendgrid", state("sg_message_id", "event"))
    for what in ("delivered", "processed"):
        send(rig, [{"sg_event_id": what, "sg_message_id": "m", "event": what, "timestamp": 5}])
    assert warehouse(rig, ROWS) == [("m", "delivered")]


def bod(**variations):
    orders = "".join(
        f'<SalesOrder><SalesOrderHeader><DocumentID><ID variationID="{number}">{id}</ID>'
        f"</DocumentID></SalesOrderHeader><Line><Order>{id}</Order><Note>v{number}</Note></Line>"
        "</SalesOrder>"
        for id, number in variations.items()
    )
    return f"<SyncSalesOrder><DataArea><Sync/>{orders}</DataArea></SyncSalesOrder>".encode()


@pytest.mark.parametrize("source", ["", 'format = "xml"'])
@pytest.mark.parametrize(("records", "line"), [("", "Line/"), ("/Line", "")])
def test_each_order_of_a_bod_has_its_own_variation(rig, source, records, line):
    keys = f'records = "DataArea/SalesOrder{records}"\n' + state(f"{line}Order", f"{line}Note")
    configure(rig, "syteline", keys, source)
    for body in (bod(A=900, B=3), bod(B=4), bod(C=1, A=899), bod(D=950, B=2)):
        send(rig, body)
    assert warehouse(rig, ROWS) == [("A", "v900"), ("B", "v4"), ("C", "v1"), ("D", "v950")]


def test_a_late_hubspot_change_to_another_property_is_kept(rig):
    keys = 'id = "objectId"\npartial = true\nmap.id = "objectId"\n'
    for name in ("email", "phone"):
        keys += f"map.{name} = \"[@][?propertyName == '{name}'].propertyValue | [0]\"\n"
    configure(rig, "hubspot", keys)
    changes = [(2, "email", "b"), (3, "phone", "2"), (1, "email", "a")]
    first = {"objectId": 7, "occurredAt": 0, "propertyName": "phone", "propertyValue": "1"}
    events = [
        first | {"occurredAt": at, "propertyName": name, "propertyValue": value}
        for at, name, value in changes
    ]
    send(rig, [first, events[2]])
    send(rig, [events[1]])
    send(rig, [events[0]])
    send(rig, [events[2]])
    assert warehouse(rig, ROWS) == [(7, "b", "2")]
    assert rig.records() == {"7": {"id": 7, "email": "b", "phone": "2"}}


def test_slack_events_of_one_second_go_by_event_ts(rig):
    configure(rig, "slack", state("event.user", "event.text"))
    for id, text in (("2", "new"), ("1", "old")):
        event = {"user": "U", "text": text, "event_ts": f"1935478800.00000{id}"}
        send(rig, {"event_id": id, "event_time": 1935478800, "event": event})
    assert warehouse(rig, ROWS) == [("U", "new")]


@pytest.mark.parametrize("type", ["standard-webhooks", "svix"])
@pytest.mark.parametrize(
    ("first", "second", "last"),
    [
        ("2031-05-02T09:00:01Z", "2031-05-02T11:00:00+02:00", "first"),
        (1935478800001, 1935478800000, "first"),
        (90, 12, "second"),
        ("noon", {"at": 1}, "second"),
    ],
)
def test_a_payloads_timestamp_counts_if_it_is_an_instant(rig, type, first, second, last):
    configure(rig, type, state("id", "name"))
    for name, at in (("first", first), ("second", second)):
        send(rig, {"id": "a", "name": name, "timestamp": at}, {"webhook-id": name})
    assert warehouse(rig, ROWS) == [("a", last)]


def notification(name, at):
    return (
        "<notifications><Notification><Id>04l</Id><sObject><Id>003</Id>"
        f"<LastModifiedDate>2031-05-02T09:00:0{at}Z</LastModifiedDate><Name>{name}</Name>"
        "</sObject></Notification></notifications>"
    ).encode()


def test_a_salesforce_resend_may_carry_a_newer_record(rig):
    configure(rig, "salesforce", state("sObject/Id", "sObject/Name"))
    send(rig, notification("old", 1))
    send(rig, notification("new", 2))
    assert send(rig, notification("new", 2)) == ["duplicate"]
    assert warehouse(rig, ROWS) == [("003", "new")]


def test_reprocessing_mends_what_a_github_delivery_id_alone_dropped(rig):
    earlier = "dedupe = \"header('X-GitHub-Delivery')\"\n"
    configure(rig, "github", earlier + state("app", "action"))
    one, other = ({"app": app, "action": "opened"} for app in "ab")
    send(rig, one, {"x-github-delivery": "1"})
    assert send(rig, other, {"x-github-delivery": "1"}) == ["duplicate"]
    send(rig, one | {"action": "closed"}, {"x-github-delivery": "2"})
    rig.edit(earlier, "")
    rig.reprocess()
    assert send(rig, one, {"x-github-delivery": "1"}) == ["duplicate"]
    assert warehouse(rig, ROWS) == [("a", "closed"), ("b", "opened")]


@pytest.mark.parametrize("records", ["[*].data", "[*].{id: data.id, name: data.name}"])
def test_records_from_inside_a_batch_keep_their_events_defaults(rig, records):
    configure(rig, "cloudevents", f'records = "{records}"\n' + state("id", "name"))
    old, new, other = (
        {"specversion": "1.0", "source": "/s", "id": name, "time": f"2031-05-02T09:00:0{at}Z"}
        | {"data": {"id": id, "name": name}}
        for at, (id, name) in enumerate([("a", "old"), ("a", "new"), ("b", "other")])
    )
    send(rig, [new, other])
    assert send(rig, [other, old]) == ["duplicate", "superseded"]
    assert warehouse(rig, ROWS) == [("a", "new"), ("b", "other")]
