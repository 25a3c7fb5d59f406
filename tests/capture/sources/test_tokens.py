from base64 import b64encode

import pytest

from tests.capture.sources.making import BODY, OTHER, SECRET, URL, rejection, request, source


def basic(credentials):
    return request(BODY, {"Authorization": f"basic {b64encode(credentials.encode()).decode()}"})


def test_basic_needs_the_name_and_the_password():
    receiver = source("basic", secret="pä:ss wörd")
    assert receiver.admit(basic("ada:pä:ss wörd")) == "#1"
    assert rejection(receiver, basic("bob:pä:ss wörd")).reason == "the user name does not match"
    assert rejection(receiver, basic("ada:")).reason == "no secret matches"
    assert "base64" in rejection(receiver, request(BODY, {"Authorization": "Basic é"})).reason


def test_bearer_needs_its_scheme():
    assert source("bearer").admit(request(BODY, {"Authorization": f"bearer  {SECRET}"}))
    refused = rejection(source("bearer"), request(BODY, {"Authorization": SECRET}))
    assert refused.reason == "the header Authorization does not start with Bearer"


def test_an_api_key_is_taken_only_from_where_the_config_says():
    in_header, in_query = request(BODY, {"X-API-Key": SECRET}), request(url=f"{URL}?k={SECRET}")
    assert source("api-key").admit(in_header)
    assert rejection(source("api-key"), in_query).reason == "the header X-API-Key is missing"
    by_query = source("api-key", query="k")
    assert by_query.admit(in_query)
    assert rejection(by_query, in_header).reason == "the query parameter k is missing"
    either = source("api-key", query="k", header="X-API-Key")
    assert either.admit(in_header) == either.admit(in_query) == "#1"
    assert either.admit(request(BODY, in_header.headers, url=f"{URL}?k=wrong"))
    assert rejection(either, request(url=f"{URL}?k=wrong")).reason == "no secret matches"


@pytest.mark.parametrize("written", ["ab+cd/ef==", "ab%2Bcd%2Fef%3D%3D"])
def test_a_key_may_be_pasted_into_a_url_unescaped(written):
    assert source("api-key", query="k", secret="ab+cd/ef==").admit(
        request(url=f"{URL}?k={written}")
    )


@pytest.mark.parametrize(
    ("token", "reason"), [("ÿ\x00 random", "no secret"), ("", "is empty"), (None, "is missing")]
)
def test_the_person_apis_audit_is_refused(token, reason):
    headers = {} if token is None else {"X-Person-Api-Token": token}
    refused = rejection(source("person-api"), request(BODY, headers))
    assert (refused.status, refused.recheckable) == (401, False)
    assert reason in refused.reason


def test_cloudevents_takes_the_token_in_the_query_too():
    assert source("cloudevents").admit(request(url=f"{URL}?access_token={SECRET}"))


def test_gitlab_takes_either_kind_of_token_while_a_webhook_has_both():
    by_token = source("gitlab", secret="a plain token")
    sent = by_token.sign(request())
    assert sent.headers["x-gitlab-token"] == "a plain token"
    assert not rejection(source("gitlab"), sent).recheckable
    both = source("gitlab").sign(sent)
    assert by_token.admit(both) == source("gitlab").admit(both) == "#1"
    assert "both missing" in rejection(by_token, request()).reason


def test_graph_checks_every_notification():
    def batch(*states):
        return request({"value": [{"clientState": state} for state in states]})

    receiver = source("microsoft-graph", secret=[SECRET, OTHER])
    assert receiver.admit(batch(OTHER, SECRET)) == "#2"
    for refused in (batch(), batch(SECRET, "x"), batch("x", SECRET), batch(SECRET, None)):
        assert not rejection(receiver, refused).recheckable
    rejection(receiver, request({"clientState": SECRET, "value": []}))
    rejection(receiver, request({"value": [{"clientState": SECRET}, {}]}))


def test_salesforce_can_be_held_to_one_organization():
    def message(organization):
        body = f"<notifications><OrganizationId>{organization}</OrganizationId></notifications>"
        return request(body.encode(), url=f"{URL}?token={SECRET}")

    receiver = source("salesforce", organization_id="00D000000000001")
    assert receiver.admit(message("00D000000000001EAA"))
    assert "OrganizationId" in rejection(receiver, message("00D000000000002EAA")).reason


def test_allow_ips_lets_in_its_ranges_alone():
    receiver = source("open", allow_ips=["192.0.2.0/24", "2001:db8::/32", "198.51.100.1"])
    for client in ("192.0.2.255", "::ffff:192.0.2.1", "2001:db8::9", "198.51.100.1"):
        assert receiver.admit(request(client=client)) is None
    for client in ("192.0.3.0", "::1", "", "unknown"):
        assert rejection(receiver, request(client=client)).status == 403


def test_allow_ips_comes_before_a_handshake():
    receiver = source("microsoft-graph", allow_ips="203.0.113.0/24")
    assert rejection(receiver, request(url=f"{URL}?validationToken=x")).status == 403
