"""The console as a long-running process."""

import logging
from contextlib import closing

import uvicorn

from capture.server import run_until
from operations.config import Config
from operations.config.watching import Watcher
from operations.console.app import make_app
from operations.console.context import Console
from operations.console.team.access import link_for_output
from operations.runtime import logs
from operations.runtime.background import background_tasks
from operations.runtime.handover import Handover
from operations.runtime.sockets import address_of
from operations.services.team.sessions import Sessions
from operations.stores import refuse_wrong_keys, store_of

log = logging.getLogger(__name__)


def put_in_force(config: Config) -> None:
    """Sessions under other roles end for good, or undoing the edit would bring them back."""
    config.compile()
    oidc = config.settings.console.oidc
    Sessions(config.folder).end_people_unless(oidc.fingerprint if oidc else None)


def serve(config: Config) -> None:
    """Starts even if the store is down, so that it can show the outage."""

    def apply(new: Config) -> None:
        put_in_force(new)
        logs.configure(new.settings.log, "console")

    handover = Handover()
    apply(config)
    link = link_for_output(config)
    address = config.settings.console.listen
    refuse_wrong_keys(config, store := store_of(config))
    console = Console(watcher := Watcher(config, apply, role="console"), store)
    server = uvicorn.Config(
        make_app(console),
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,  # the login link holds the token
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=3,
    )
    with closing(store), closing(console), handover.listen(address, "console.listen") as port:
        if not handover.await_turn(port):
            return
        with background_tasks("console", watcher, store, handover.alone):
            log.info("Listening on %s", address_of(port))
            if not handover.has_parent:  # or else `forebay up` has shown the link
                print(f"Sign in at {link}", flush=True)
            run_until(handover.signals.stopping, uvicorn.Server(server), port)
