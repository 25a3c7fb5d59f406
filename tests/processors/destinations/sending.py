"""Opens a destination from its settings and sends to it, as the dispatcher does."""

import asyncio
import itertools
from contextlib import contextmanager

from forebay import exact_json
from forebay.pools import PoolSettings
from processors.destinations import DESTINATION_TYPES
from processors.destinations.base import Delivery

_numbers = itertools.count(1)


def delivery(data=None, **fields):
    defaults = {
        "id": f"d{next(_numbers)}",
        "processor": "people",
        "capture_id": "c1",
        "record_id": "7",
        "action": "upsert",
        "body": exact_json.encode({"id": 7} if data is None else data),
    }
    return Delivery(**defaults | fields)


def deletion(record_id="7"):
    return delivery({"id": record_id, "deleted": True}, record_id=record_id, action="delete")


def destination(**settings):
    return DESTINATION_TYPES[settings["type"]].model_validate(settings)


class Sender:
    def __init__(self, run, sink):
        self.run = run
        self.sink = sink

    def send(self, each=None):
        [attempt] = self.send_batch([each or delivery()])
        return attempt

    def send_batch(self, deliveries):
        return self.run(self.sink.send(deliveries))

    def send_at_once(self, count):
        async def send():
            return await asyncio.gather(*(self.sink.send([delivery()]) for _ in range(count)))

        return [attempt for [attempt] in self.run(send())]

    def check(self):
        return self.run(self.sink.check())


@contextmanager
def opened(**settings):
    async def open_sink():
        return destination(**settings).open("out", PoolSettings(), {})

    with asyncio.Runner() as runner:
        sink = runner.run(open_sink())
        try:
            yield Sender(runner.run, sink)
        finally:
            runner.run(sink.close())
