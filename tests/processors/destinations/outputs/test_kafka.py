import pytest
from confluent_kafka import KafkaError, murmur2
from pydantic import ValidationError

from forebay.errors import ForebayError
from forebay.secrets import scrub
from tests.processors.destinations.sending import deletion, delivery, destination, opened
from tests.support.certificates import Authority
from tests.support.kafka import PARTITIONS
from tests.support.relay import Relay

pytestmark = pytest.mark.slow

SETTINGS = {"type": "kafka", "brokers": "127.0.0.1:1", "topic": "people"}


@pytest.fixture
def topic(kafka):
    return kafka.new_topic()


@pytest.fixture
def producer(kafka, topic):
    return lambda **more: opened(**SETTINGS | {"brokers": kafka.address, "topic": topic} | more)


def outcomes(attempts):
    return [attempt.outcome for attempt in attempts]


def test_a_message_is_keyed_and_partitioned_as_java_clients_do(kafka, topic, producer):
    sent = [delivery({"n": 2**70}, record_id=f"é{n}") for n in range(20)]
    with producer() as out:
        assert out.check() == f"the topic {topic} exists"
        assert outcomes(out.send_batch(sent)) == ["delivered"] * 20
    assert {
        (m.key(), m.partition(), m.value(), dict(m.headers())["idempotency-key"].decode())
        for m in kafka.messages(topic)
    } == {(key := d.record_id.encode(), murmur2(key, PARTITIONS), d.body, d.id) for d in sent}


def test_a_delete_can_be_a_tombstone(kafka, topic, producer):
    with producer(tombstones=True) as out:
        out.send(deletion("7"))
    assert [(m.key(), m.value()) for m in kafka.messages(topic)] == [(b"7", None)]


def test_messages_that_a_broker_refused_together_are_tried_alone(kafka, topic, producer):
    kafka.answer_produce_with(KafkaError.MSG_SIZE_TOO_LARGE, 0, KafkaError.MSG_SIZE_TOO_LARGE)
    with producer(options={"linger.ms": 5000}) as out:
        attempts = out.send_batch([delivery({"n": n}) for n in range(3)])
    assert outcomes(attempts) == ["delivered", "refused", "delivered"]
    assert [m.value() for m in kafka.messages(topic)] == [b'{"n":0}', b'{"n":2}']


def test_a_message_that_was_given_up_never_follows_a_newer_one(kafka, topic, producer):
    kafka.answer_produce_with(KafkaError.NOT_ENOUGH_REPLICAS)
    slow = {"retry.backoff.ms": 4000, "retry.backoff.max.ms": 4000}
    with producer(timeout="3s", options=slow) as out:
        assert outcomes([out.send(delivery({"n": n})) for n in (1, 2)]) == ["failed", "delivered"]
    assert [m.value() for m in kafka.messages(topic)] == [b'{"n":2}']


@pytest.mark.parametrize(
    ("code", "outcome"),
    [
        (KafkaError.TOPIC_AUTHORIZATION_FAILED, "unreachable"),
        (KafkaError.OUT_OF_ORDER_SEQUENCE_NUMBER, "failed"),  # which is fatal to a producer
    ],
)
def test_it_recovers_from_a_brokers_error(kafka, producer, code, outcome):
    kafka.answer_produce_with(code)
    with producer() as out:
        assert outcomes([out.send(), out.send()]) == [outcome, "delivered"]


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"topic": "missing"}, "cannot use the topic missing"),
        ({"options": {"lingr.ms": 5}}, "No such configuration property"),
        ({"username": "ann", "password": "kafka-pass-9", "tls": False, "timeout": "2s"}, "SASL"),
    ],
)
def test_a_wrong_setting_fails_the_check_and_is_unreachable(producer, settings, problem):
    with producer(**settings) as out:
        with pytest.raises(ForebayError, match=problem):
            out.check()
        assert out.send().outcome == "unreachable"


def test_mutual_tls(kafka, producer, tmp_path):
    authority = Authority(tmp_path)
    with Relay(kafka.port, authority.server(mutual=True)) as relay:
        kafka.advertise(relay.port)
        brokers = f"127.0.0.1:{relay.port}"
        with producer(brokers=brokers, **authority.client()) as out:
            assert out.send().outcome == "delivered"
        with producer(brokers=brokers, tls=True, timeout="2s") as out:
            assert "certificate verify failed" in out.send().detail


def test_a_password_goes_over_tls_and_is_hidden():
    options = {"sasl.oauthbearer.client.secret": "oauth-secret-3"}
    settings = destination(**SETTINGS, username="ann", password="kafka-pass-7", options=options)
    assert settings.properties()["security.protocol"] == "sasl_ssl"
    assert scrub("kafka-pass-7 oauth-secret-3") == "[redacted] [redacted]"


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"topic": "a.${b}"}, "only letters"),
        ({"username": "ann"}, "both"),
        ({"tls": False, "ca": "ca.pem"}, "need TLS"),
        ({"options": {"acks": 0}}, "could be lost"),
        ({"options": {"linger": {"ms": 5}}}, "Quote a name with dots"),
    ],
)
def test_load_errors(settings, problem):
    with pytest.raises(ValidationError, match=problem):
        destination(**SETTINGS | settings)
