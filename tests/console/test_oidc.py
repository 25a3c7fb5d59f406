"""Signing in with an OpenID Connect provider: one that others wrote, and one that lies."""

import hashlib
import time
import warnings
from base64 import b64encode, urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from playwright.sync_api import expect

from operations.config.role_conditions import compile_role
from operations.console.team import signing_in
from operations.services.checks import check
from processors.expressions import Origin, Scope
from tests.console.visitor import Visitor

OIDC = """
[console.oidc]
issuer = "{}"
client_id = "forebay"
client_secret = "the client's secret, which is long"
roles = {{ admin = "contains(groups, 'it')", viewer = "ends_with(email, '@example.edu')" }}
"""
SECRET = "the client's secret, which is long"
KEY, OTHER_KEY = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))


def test_a_person_signs_in_and_the_action_log_names_them(open_console, page):
    with warnings.catch_warnings():
        from authlib.deprecate import AuthlibDeprecationWarning

        warnings.simplefilter("ignore", AuthlibDeprecationWarning)
        warnings.simplefilter("ignore", DeprecationWarning)
        from oidc_provider_mock import User, run_server_in_thread

        ada = User(sub="ada", claims={"email": "ada@example.edu", "groups": ["it"]})
        with run_server_in_thread(user_claims=[ada], require_nonce=True) as provider:
            console = open_console(OIDC.format(f"http://127.0.0.1:{provider.server_port}"))
            page.route("https://**", lambda route: route.abort())  # the provider's stylesheet
            for who in ("stranger", "ada"):
                page.goto(f"http://127.0.0.1:{console.port}/actions")
                page.get_by_role("link", name="Sign in with your organization").click()
                page.get_by_placeholder("sub").fill(who)
                page.get_by_role("button", name="Authorize").click()
                if who == "stranger":
                    expect(page.get_by_role("alert")).to_contain_text("stranger has no role here")
            expect(page.get_by_role("row").nth(1)).to_contain_text("ada@example.edu")
            expect(
                page.get_by_role("contentinfo").or_(page.locator("footer")).first
            ).to_contain_text("admin")


class Provider:
    """It checks the client's secret and the code verifier, but takes a code any number of times."""

    def __init__(self, endpoint, open_console):
        self.url, self.claims, self.about, self.signing = endpoint.url, {}, {}, (KEY, "ES256")
        endpoint.respond = self.respond
        self.console = open_console(OIDC.format(endpoint.url))

    def respond(self, request):
        if request.path == "/keys":
            key = jwt.algorithms.ECAlgorithm.to_jwk(KEY.public_key(), as_dict=True)
            return 200, {}, {"keys": [key | {"kid": "one"}]}
        if request.path != "/token":
            urls = {"authorization_endpoint": "/authorize", "token_endpoint": "/token"}
            urls |= {"issuer": "", "jwks_uri": "/keys"}
            return 200, {}, {name: self.url + path for name, path in urls.items()} | self.about
        form = dict(parse_qsl(request.body.decode()))
        challenge = urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
        client = b64encode(urlencode({"forebay": SECRET}).replace("=", ":").encode()).decode()
        assert request.headers["authorization"] == f"Basic {client}"
        if challenge.decode().rstrip("=") != self.asked["code_challenge"]:
            return 400, {}, {"error": "invalid_grant"}
        claims = {"iss": self.url, "aud": "forebay", "sub": "7", "email": "ada@example.edu"}
        claims |= {"iat": int(time.time()), "exp": time.time() + 60, "nonce": self.asked["nonce"]}
        return (
            200,
            {},
            {"id_token": jwt.encode(claims | self.claims, *self.signing, {"kid": "one"})},
        )

    def begin(self):
        browser = Visitor(self.console.port, None, None)
        page = browser.request("GET", "/login/oidc?next=/dead")
        browser.cookie = page.headers.get("set-cookie", "").partition(";")[0]
        self.asked = dict(parse_qsl(urlsplit(page.headers.get("location", "")).query))
        return browser, page

    def finish(self, browser, **answer):
        query = urlencode({"code": "c", "state": self.asked["state"]} | answer)
        return browser.request("GET", f"/login/oidc/callback?{query}")

    def sign_in(self):
        browser, _ = self.begin()
        page = self.finish(browser)
        assert (page.status, page.headers["location"]) == (303, "/dead"), page.text
        browser.cookie = page.headers["set-cookie"].partition(";")[0]
        return browser


@pytest.fixture
def provider(endpoint, open_console):
    return Provider(endpoint, open_console)


def assert_refused(page, why):
    assert page.status == 403 and why in page.text
    assert all("Max-Age=0" in cookie for cookie in page.headers.get_all("set-cookie"))


@pytest.mark.parametrize(
    ("claims", "why"),
    [
        ({"iss": "https://other.example"}, "Invalid issuer"),
        ({"aud": "another"}, "Audience doesn't match"),
        ({"aud": ["forebay", "another"], "azp": "another"}, "issued to another client"),
        ({"nonce": "other"}, "nonce is not of this sign-in"),
        ({"nonce": None}, "nonce is not of this sign-in"),
        ({"exp": 1}, "has expired"),
        ({"email": "eve@example.org"}, "eve@example.org has no role here"),
        ({"_claim_names": {"groups": "src1"}}, "in too many groups"),
    ],
)
def test_wrong_claims_are_refused(provider, claims, why):
    provider.claims = claims
    assert_refused(provider.finish(provider.begin()[0]), why)


@pytest.mark.parametrize(
    ("signing", "why"),
    [
        ((None, "none"), "algorithm, 'none', is not allowed"),
        ((SECRET, "HS256"), "algorithm, 'HS256', is not allowed"),
        ((OTHER_KEY, "ES256"), "Signature verification failed"),
    ],
)
def test_a_wrong_signature_is_refused(provider, signing, why):
    provider.signing = signing
    assert_refused(provider.finish(provider.begin()[0]), why)


def test_a_code_works_once_and_only_in_the_browser_that_asked_for_it(provider):
    other, state = provider.begin()[0], provider.asked["state"]
    browser, _ = provider.begin()
    assert_refused(provider.finish(other), "not begun in this browser")
    assert_refused(provider.finish(other, state=state), "answered 400 invalid_grant")
    assert provider.finish(browser).status == 303
    assert_refused(provider.finish(browser), "has been used")


def test_a_provider_that_gives_another_name_or_plain_http_is_refused(provider):
    assert_refused(provider.finish(provider.begin()[0], iss="https://x.example"), "another issuer")
    provider.about = {"issuer": "https://other.example"}
    assert "They must be the same" in provider.begin()[1].text
    provider.about = {"authorization_endpoint": "http://other.example/authorize"}
    assert "must start with https://" in provider.begin()[1].text


def test_a_role_lasts_for_the_session_and_only_under_the_same_roles(provider, monkeypatch):
    browser = provider.sign_in()
    assert browser.get("/new/source").status == 403
    with monkeypatch.context() as later:
        later.setattr(
            signing_in, "time", type("Later", (), {"time": lambda: time.time() + 8 * 3600})
        )
        assert browser.get("/dead").path.startswith("/login")
    assert browser.get("/dead").path == "/dead"
    file = provider.console.file
    for edit in (("@example.edu", "@staff.example.edu"), ("@staff.example.edu", "@example.edu")):
        file.write_text(file.read_text().replace(*edit))
        provider.console.console.watcher.reload()
        assert browser.get("/dead").path.startswith("/login")


@pytest.mark.parametrize(("groups", "status"), [("it", 200), (["it"], 200), ("audit", 403)])
def test_an_only_group_as_a_text_counts_only_whole(provider, groups, status):
    provider.claims = {"groups": groups}
    assert provider.sign_in().get("/new/source").status == status


@pytest.mark.parametrize(
    ("condition", "claims", "has_role"),
    [
        ("contains(org.groups, 'it')", {"org": {"groups": "audit"}}, False),
        ("contains(lower(groups), 'it')", {"groups": "IT"}, True),
        ("!contains(upn, '#EXT#')", {"upn": "bo#EXT#@example.edu"}, False),
        ("!contains(upn, '#EXT#')", {"upn": "ada@example.edu"}, True),
    ],
)
def test_a_part_of_a_text_can_keep_a_person_out_but_not_let_them_in(condition, claims, has_role):
    assert compile_role(condition)(claims, Scope(Origin.blank(), claims)) is has_role


def test_an_unverified_email_gives_no_role_and_names_nobody(provider):
    provider.claims = {"email_verified": False}
    assert_refused(provider.finish(provider.begin()[0]), "7 has no role here")


def test_check_asks_the_provider_about_itself(provider):
    def found():
        with ThreadPoolExecutor() as thread:  # the browser has this one's event loop
            findings = thread.submit(list, check(provider.console.console.watcher.config)).result()
        return [one.ok for one in findings if one.subject == "sign-in provider"]

    assert found() == [True]
    provider.about = {"issuer": "https://other.example"}
    assert found() == [False]
