"""Captures sort in the order they were stored, whatever the clocks say."""

import asyncio
from contextlib import ExitStack, closing

import pytest

from capture.spool import Spool
from capture.writer import Writer
from forebay.clock import CaptureIds, time_of
from tests.support.clock import FakeClock


@pytest.fixture
def receiver(rig):
    rig.configure('[processors.p]\nsource = "hr"\nid = "id"')
    with ExitStack() as stack:

        def start(name, skew=0, *, reaches_store=True):
            writer = Writer(rig.store, Spool(rig.folder / name, 2**30), bool, spooling=True)
            stack.enter_context(closing(writer))
            loop = stack.enter_context(asyncio.Runner())
            while reaches_store and writer.drain():
                pass

            def receive(n):
                capture = rig.make({"id": 1, "n": n})
                capture.id = writer.ids.new(rig.clock() + skew)
                assert loop.run(writer.keep(capture, 30))
                return capture.id

            return receive

        yield start


def test_receivers_whose_clocks_differ_keep_the_order_of_storing(rig, receiver):
    rig.store._clock = None  # the store's own, which runs
    receivers = [receiver("ahead", 2), receiver("behind")]
    ids = []
    for n in range(6):
        ids.append(receivers[n % 2](n))
        rig.process()
    assert sorted(ids) == ids
    assert rig.records()["1"]["n"] == 5


@pytest.mark.parametrize("reaches_store", [True, False])
def test_a_restart_after_a_step_back_goes_on_above_the_newest(rig, receiver, reaches_store):
    before = receiver("spool", reaches_store=reaches_store)(1)
    rig.clock.advance(-3600)
    assert receiver("spool", reaches_store=reaches_store)(2) > before


def test_after_a_step_back_receivers_stay_in_order_and_the_clock_catches_up(clock):
    uptime = FakeClock(0)
    both, made = [CaptureIds(uptime), CaptureIds(uptime)], []
    for second in range(200):
        clock.advance(-60 if second == 10 else 1)
        uptime.advance(1)
        for ids in both:
            ids.follow(clock())
        made.append(both[second % 2].new(0))
    assert sorted(made) == made
    assert time_of(made[-1]) == clock()
