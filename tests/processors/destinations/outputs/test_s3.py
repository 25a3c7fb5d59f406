import gzip
from base64 import b64encode
from hashlib import md5

import pytest
from pydantic import ValidationError

from forebay.clock import Ids, parse_instant
from forebay.errors import ForebayError
from tests.processors.destinations.sending import delivery, destination, opened
from tests.support.aws import KEYS, Bucket

pytestmark = pytest.mark.usefixtures("no_real_aws")

CAPTURE = Ids().new(parse_instant("2031-03-02T03:15:00Z"))


def s3(url, bucket="people", **settings):
    return opened(type="s3", bucket=bucket, endpoint_url=url, **KEYS, **settings)


def batch(*outputs):
    return [delivery(each, capture_id=CAPTURE) for each in outputs or [{"id": 7}]]


def error(status, code):
    return status, {}, f"<Error><Code>{code}</Code><Message>No.</Message></Error>"


def test_an_object_is_named_by_its_batch(moto):
    bucket, first, second = Bucket(moto), batch({"n": 1}, {"n": 2}), batch({"n": 1})
    with s3(moto, bucket.name, prefix="day=${date()}/", timezone="America/Chicago") as out:
        assert out.check() == f"the bucket {bucket.name} exists"
        places = [out.send_batch(each)[0].detail for each in (first, first, second)]
    start = f"s3://{bucket.name}/"
    assert places[0].startswith(f"{start}day=2031-03-01/20310302T031500.000000Z-")
    assert {start + key: body for key, body in bucket.objects().items()} == {
        places[1]: b'{"n":1}\n{"n":2}\n',
        places[2]: b'{"n":1}\n',
    }


def test_compressed_csv(moto):
    bucket = Bucket(moto)
    with s3(moto, bucket.name, format="csv", gzip=True, bom=True) as out:
        out.send_batch(batch({"a": "=1"}, {"b": -5}))
    [(key, body)] = bucket.objects().items()
    assert key.endswith(".csv.gz")
    assert gzip.decompress(body).decode() == "\ufeffa,b\r\n'=1,\r\n,-5\r\n"


def test_a_missing_bucket_is_unreachable(moto):
    with s3(moto) as out:
        assert out.send(*batch()).outcome == "unreachable"
        with pytest.raises(ForebayError, match="NoSuchBucket"):
            out.check()


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (error(403, "AccessDenied"), "unreachable"),
        (error(503, "SlowDown"), "failed"),
        (502, "failed"),
        (None, "failed"),  # it may have been stored, so the batch must stay as it is
    ],
)
def test_trouble_takes_one_request(endpoint, reply, outcome):
    endpoint.respond = lambda _: reply
    with s3(endpoint.url) as out:
        assert out.send(*batch()).outcome == outcome
    [request] = endpoint.requests
    assert request.headers["content-md5"] == b64encode(md5(b'{"id":7}\n').digest()).decode()


def test_check_tells_wrong_keys_from_a_missing_permission(endpoint):
    with s3(endpoint.url) as out:
        endpoint.respond = lambda _: error(403, "AccessDenied")
        assert "may not list" in out.check()
        endpoint.respond = lambda _: error(403, "InvalidAccessKeyId")
        with pytest.raises(ForebayError, match="InvalidAccessKeyId"):
            out.check()


@pytest.mark.parametrize(
    ("settings", "problem"),
    [({"bucket": "s3://a/b"}, "name alone"), ({"bucket": "a", "prefix": "${city}/"}, "only")],
)
def test_load_errors(settings, problem):
    with pytest.raises(ValidationError, match=problem):
        destination(type="s3", **settings)


def test_a_batch_whose_answers_are_lost_keeps_its_one_name(rig, endpoint):
    keys = "\n".join(f'{key} = "{value}"' for key, value in KEYS.items())
    rig.configure(f"""
        [processors.people]
        source = "hr"
        id = "id"
        to = "lake"
        [destinations.lake]
        type = "s3"
        bucket = "people"
        endpoint_url = "{endpoint.url}"
        {keys}
    """)
    endpoint.respond = lambda _: None if len(endpoint.requests) < 5 else 200
    rig.run([{"id": id} for id in range(4)])
    for _ in range(5):
        rig.later(300)
    assert rig.status()["destinations"]["lake"]["delivered"] == 4
    assert len(endpoint.requests) > 3
    assert len({request.path for request in endpoint.requests}) == 1
