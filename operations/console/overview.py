"""The first page: what needs a person, the figures over time, and what is running."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

from starlette.responses import Response

from operations.console import charts
from operations.console.charts import Series
from operations.console.context import Context
from operations.monitoring.history import history
from operations.services import status
from operations.wording import counted, duration, verdict

# Each period that can be chosen, with its step, in seconds.
_PERIODS = {"1h": (3600, 60), "6h": (21600, 300), "24h": (86400, 1200), "7d": (604800, 7200)}
_FAILURES = ("failed", "refused", "unreachable", "blocked")


def overview(context: Context) -> Response:
    period = context.get("period") if context.get("period") in _PERIODS else "1h"
    length, step = _PERIODS[period]
    found, now = context.status(), time.time()
    points = history(context.store, now - length + step, now, step)
    queues = [
        one for kind in ("sources", "processors", "destinations") for one in found[kind].values()
    ]
    waiting = [one for one in queues if one["waiting"]]
    requests = {
        "Accepted": [_sum(point.requests, "stored", "spooled") for point in points],
        "Rejected": [_sum(point.requests, "rejected") for point in points],
        "Refused": [_sum(point.requests, "refused") for point in points],
    }
    attempts = {
        "Delivered": [_sum(point.attempts, "delivered") for point in points],
        "Failed": [_sum(point.attempts, *_FAILURES) for point in points],
    }
    times = [point.at for point in points]

    def quantiles(of: str) -> list[Series]:
        return [
            Series(name, tone, [getattr(point, f"{of}_{key}") for point in points])
            for name, tone, key in (("Median", "soft", "p50"), ("99th percentile", "main", "p99"))
        ]

    budget = context.config.settings.receiver.budget
    return context.page(
        "overview",
        status=found,
        period=period,
        periods=_PERIODS,
        step=step,
        budget=budget,
        problems=list(_problems(context, found, sum(one.get("dead", 0) for one in queues))),
        totals={name: sum(counts) for name, counts in (requests | attempts).items()},
        waiting=sum(one["waiting"] for one in waiting),
        oldest=min((one["oldest_waiting"] for one in waiting), default=None),
        reply=_worst(point.reply_p99 for point in points),
        latency=_worst(point.attempt_p99 for point in points),
        charts={
            "requests": charts.bars(times, _stack(requests, "main", "warn", "bad")),
            "attempts": charts.bars(times, _stack(attempts, "main", "bad")),
            "depth": charts.bars(
                times, [Series("Most waiting", "soft", [p.depth for p in points])]
            ),
            "reply": charts.against(budget, times, quantiles("reply"), duration),
            "latency": charts.lines(times, quantiles("attempt"), duration),
            "oldest": charts.lines(
                times, [Series("Greatest age", "main", [p.oldest for p in points])], duration
            ),
        },
    )


def _problems(context: Context, found: dict[str, Any], dead: int) -> Iterator[tuple[str, str, str]]:
    """Each is a tone, a sentence and the page on which to fix it."""
    roles = {process["role"] for process in found["processes"]}
    if "receiver" not in roles:
        yield "bad", "No receiver is running, so senders get no answer. Start `forebay up`.", ""
    if "processors" not in roles:
        yield "warn", "No processors are running, so captures wait. Start `forebay up`.", ""
    if dead:
        yield "bad", f"{counted(dead, 'dead letter')} to retry or discard.", "/dead"
    for name, one in found["destinations"].items():
        if one["state"] == "breaker open":
            yield "bad", f"The breaker of {name} is open. {one['error'] or ''}", "/destinations"
        elif one["state"] != "active" and one["waiting"]:
            held = counted(one["waiting"], "delivery")
            yield "warn", f"{name} is {one['state']}, with {held} waiting.", "/destinations"
        if (last := one["verification"]) and (last["error"] or last["wrong"]):
            yield "bad", f"Verifying {name}: {verdict(last)}", f"/destinations/{name}/verify"
    if in_spool := status.spooled(context.config):
        yield "warn", f"{counted(in_spool, 'capture')} in the spool, bound for the store.", ""
    for process in found["processes"]:
        who = f"{process['role'].capitalize()} on {process['host']}"
        for problem in (process["config_problem"], *process["problems"]):
            if problem and problem != context.console.watcher.problem:  # which every page shows
                yield "bad", f"{who}: {problem}", ""
        if keys := process["needs_restart"]:
            yield "warn", f"{who}: a restart is needed to change {', '.join(keys)}.", ""


def _sum(counts: dict[str, int], *outcomes: str) -> int:
    return sum(counts.get(outcome, 0) for outcome in outcomes)


def _stack(counts: dict[str, list[int]], *tones: str) -> list[Series]:
    return [Series(name, tone, counts[name]) for name, tone in zip(counts, tones, strict=True)]


def _worst(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)
