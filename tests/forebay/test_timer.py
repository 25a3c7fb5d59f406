import datetime
import time
from types import SimpleNamespace

import pytest
import schedule

from forebay.timer import Timer
from tests.support.clock import FakeClock

CLOCKS_GO_BACK = 1_825_570_800  # in Chicago, on 7 November 2027


@pytest.fixture(params=["UTC0", "CST6CDT,M3.2.0,M11.1.0"])
def wall_clock(request):
    """The time that `schedule` itself sees, on a host in this zone."""
    clock = FakeClock(CLOCKS_GO_BACK - 90)

    class Faked(datetime.datetime):
        @classmethod
        def now(cls, tz=None):
            return cls.fromtimestamp(clock(), tz)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        patch.setattr(schedule, "datetime", SimpleNamespace(**vars(datetime) | {"datetime": Faked}))
        yield clock
    time.tzset()


@pytest.mark.parametrize("step", [0, -3600, 3600])
def test_jobs_keep_their_pace_through_daylight_saving_and_a_set_clock(wall_clock, step):
    uptime, runs = FakeClock(0), []
    timer = Timer(uptime)
    timer.add(60, lambda: runs.append(uptime()), after=10)
    for second in range(1, 261):
        uptime.advance(1)
        wall_clock.advance(1 + step * (second == 100))
        timer.run_pending()
    assert runs == [10, 70, 130, 190, 250]
    assert timer.idle_seconds == 50
