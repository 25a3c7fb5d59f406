"""How a service learns that it is to stop."""

import os
import signal
import sys
import threading

SUPERVISED = "FOREBAY_SUPERVISED"


def stop_signal() -> threading.Event:
    """Set by SIGTERM or SIGINT, or by the death of the `forebay up` that started this process."""
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # The handler may interrupt a wait that holds the event's lock, so another thread sets it.
        signal.signal(number, lambda *_: threading.Thread(target=stopping.set).start())

    def follow_supervisor() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)

    if os.environ.pop(SUPERVISED, None):
        threading.Thread(target=follow_supervisor, daemon=True).start()
    return stopping
