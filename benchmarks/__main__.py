"""Prints a Markdown table, and each round's figures on standard error. Exits with 1 on a miss."""

import argparse
import sys

from benchmarks import (
    drift,
    encryption,
    everyday,
    handlers,
    harness,
    lightness,
    migration,
    mirror,
    processing,
    pulling,
    receiving,
    scale,
    size,
    tenfold,
)
from tests.support.servers import Postgres, program

PARTS = {
    "receiving": receiving,
    "processing": processing,
    "handlers": handlers,
    "mirror": mirror,
    "everyday": everyday,
    "lightness": lightness,
    "encryption": encryption,
    "scale": scale,
    "tenfold": tenfold,
    "migration": migration,
    "pulling": pulling,
    "size": size,
    "drift": drift,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("--only", choices=PARTS, action="append")
parser.add_argument("--rounds", type=int, default=3)
arguments = parser.parse_args()

program("wrk", "wrk")
program("webhook", "webhook")
print("| Measure | Forebay | Against | Ratio | Must | |\n|---|--:|--:|--:|---|---|")
with Postgres() as postgres:
    for name in arguments.only or PARTS:
        PARTS[name].run(postgres, arguments.rounds)
sys.exit(bool(harness.missed))
