"""Settings of the interpreter that suit a process which works through batches in threads."""

import gc
import sys


def tune_for_batches() -> None:
    gc.set_threshold(250_000)  # a batch is many short-lived objects, and almost none is in a cycle
    gc.freeze()  # what has been loaded by now stays, so no collection need look at it
    # A thread waits this long for the GIL after each query, whenever another one is busy.
    sys.setswitchinterval(0.001)


def collect_garbage() -> None:
    """Small transactions each leave a few cycles, which would pile up below that threshold."""
    gc.collect(1)
