"""Settings of the interpreter that suit a process which works through batches in threads."""

import gc
import sys


def tune_for_batches() -> None:
    # A batch is many thousands of short-lived objects, and almost none is in a cycle.
    gc.freeze()
    gc.set_threshold(50_000)
    # A thread waits this long for the GIL after each query, whenever another one is busy.
    sys.setswitchinterval(0.001)
