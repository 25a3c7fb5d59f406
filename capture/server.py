"""Runs the receiver: its port, and the thread that drains its spool."""

import ctypes
import logging
import resource
import socket
import ssl
import threading
import time
from contextlib import suppress

import uvicorn

from capture.app import Receiver
from capture.protocol import GuardedProtocol
from capture.settings import ReceiverSettings
from forebay.errors import ConfigError, StoreError

log = logging.getLogger(__name__)

_FIRST_TRY_SECONDS = 2  # for the store at the start. After that, requests go to the spool
_LAST_DRAIN_SECONDS = 5
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def serve(
    receiver: Receiver, settings: ReceiverSettings, port: socket.socket, stop: threading.Event
) -> None:
    """Returns after `stop`, SIGTERM or SIGINT, once the requests in flight have their answers."""
    config = uvicorn.Config(
        receiver,
        http=GuardedProtocol,
        loop="uvloop",
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        backlog=4096,
        proxy_headers=bool(settings.trusted_proxies),
        forwarded_allow_ips=[str(network) for network in settings.trusted_proxies],
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
        timeout_keep_alive=75,  # longer than a proxy's, so that we never close first
        timeout_graceful_shutdown=int(settings.budget) + 2,
    )
    check_tls(settings)
    _allow_many_connections()
    _return_large_buffers()
    stopping, tried_store = threading.Event(), threading.Event()
    drainer = threading.Thread(
        target=_drain_spool, args=(receiver, stopping, tried_store), name="drain", daemon=True
    )
    drainer.start()
    tried_store.wait(_FIRST_TRY_SECONDS)
    try:
        run_until(stop, config, port)
    finally:
        stopping.set()
        drainer.join(_LAST_DRAIN_SECONDS)


def run_until(stop: threading.Event, config: uvicorn.Config, port: socket.socket) -> None:
    """Runs uvicorn, which by itself would miss a signal that came before it started."""
    server = uvicorn.Server(config)

    def follow_stop() -> None:
        stop.wait()
        server.should_exit = True

    threading.Thread(target=follow_stop, name="stop", daemon=True).start()
    server.run([port])


def check_tls(settings: ReceiverSettings) -> None:
    if settings.tls_cert:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        except OSError as error:
            raise ConfigError(
                f"receiver.tls_cert: cannot use {settings.tls_cert} with {settings.tls_key}: "
                f"{error.strerror}. Give a PEM certificate and its key, without a passphrase."
            ) from None


def _allow_many_connections() -> None:
    """At the usual soft limit, a thousand stalled clients would shut out every sender."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))


def _return_large_buffers() -> None:
    """Otherwise glibc moves large bodies to its heap, which fragments and does not shrink."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 2 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 8 * 2**20)


def _drain_spool(receiver: Receiver, stopping: threading.Event, tried: threading.Event) -> None:
    while True:
        last_round = stopping.is_set()
        more = False
        try:
            more = receiver.writer.drain()
            if not receiver.writer.store_problem:
                receiver.rejections.flush(time.time())
        except StoreError as error:
            log.warning("Rejected requests were not logged. %s", error)
        except Exception:
            log.exception("The spool could not be drained")
        tried.set()
        if more:
            time.sleep(0.005)  # lets the processors take SQLite's write lock
        elif last_round:
            return
        else:
            stopping.wait(0.25)
