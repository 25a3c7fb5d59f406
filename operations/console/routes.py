"""The console's pages, each with the least role that may ask for it."""

from collections.abc import Callable

from starlette.responses import Response
from starlette.routing import compile_path

from operations.console import (
    action_log,
    captures,
    dead_letters,
    destinations,
    overview,
    processors,
    reprocessing,
    sources,
    verifying,
    wizard,
)
from operations.console.context import follow_task, stop_task
from operations.roles import Role

Page = Callable[..., Response]

PAGES: dict[str, tuple[Role, Page]] = {
    "GET /": (Role.viewer, overview.overview),
    "GET /captures": (Role.viewer, captures.accepted),
    "GET /captures.csv": (Role.viewer, captures.export_accepted),
    "GET /captures/{id}": (Role.viewer, captures.one),
    "GET /captures/{id}/body": (Role.viewer, captures.body),
    "GET /rejected": (Role.viewer, captures.rejected),
    "GET /rejected.csv": (Role.viewer, captures.export_rejected),
    "GET /rejected/{id}": (Role.viewer, captures.one_rejected),
    "GET /dead": (Role.viewer, dead_letters.causes),
    "GET /dead/{key}": (Role.viewer, dead_letters.of_cause),
    "POST /dead/retry": (Role.operator, dead_letters.retry),
    "POST /dead/discard": (Role.operator, dead_letters.discard),
    "GET /processors": (Role.viewer, processors.listing),
    "GET /processors/{name}": (Role.viewer, processors.records),
    "GET /processors/{name}/records.csv": (Role.viewer, processors.export),
    "POST /processors/{name}/run": (Role.operator, processors.run_now),
    "GET,POST /processors/{name}/reprocess": (Role.operator, reprocessing.choose),
    "GET /reprocessing/{id}": (Role.operator, reprocessing.outcome),
    "POST /reprocessing/{id}/apply": (Role.operator, reprocessing.apply),
    "GET /sources": (Role.viewer, sources.listing),
    "GET /sources/{name}": (Role.viewer, sources.one),
    "POST /sources/{name}": (Role.operator, sources.one),
    "POST /sources/{name}/publish": (Role.admin, sources.publish),
    "POST /sources/{name}/recheck": (Role.operator, sources.recheck),
    "GET,POST /new/source": (Role.admin, wizard.begin),
    "GET,POST /new/source/{id}/{step}": (Role.admin, wizard.proceed),
    "GET /destinations": (Role.viewer, destinations.listing),
    "GET,POST /new/destination": (Role.admin, destinations.form),
    "GET,POST /destinations/{name}": (Role.admin, destinations.form),
    "POST /destinations/{name}/pause": (Role.operator, destinations.pause),
    "POST /destinations/{name}/activate": (Role.admin, destinations.activate),
    "GET /destinations/{name}/verify": (Role.viewer, verifying.page),
    "POST /destinations/{name}/verify": (Role.operator, verifying.start),
    "GET /actions": (Role.viewer, action_log.listing),
    "GET /tasks/{id}": (Role.operator, follow_task),
    "POST /tasks/{id}/stop": (Role.operator, stop_task),
}


_PATTERNS = [
    (methods.split(","), compile_path(path)[0], role)
    for address, (role, _) in PAGES.items()
    for methods, path in [address.split()]
]


def role_for(method: str, path: str) -> Role | None:
    """None if no page in the table is at this address."""
    found = (role for methods, one, role in _PATTERNS if method in methods and one.match(path))
    return next(found, None)
