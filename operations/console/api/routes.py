"""The API's endpoints, each with the least role that may call it."""

from operations.console.api import administering, editing, operating, reading, reprocessing
from operations.console.api.endpoints import Endpoint
from operations.roles import Role

ENDPOINTS = {
    "GET /status": Endpoint(Role.viewer, reading.status),
    "GET /audit": Endpoint(Role.viewer, reading.audit),
    "GET /captures": Endpoint(Role.viewer, reading.captures),
    "GET /captures/{id}": Endpoint(Role.viewer, reading.capture),
    "GET /rejected": Endpoint(Role.viewer, reading.rejected),
    "GET /rejected/{id}": Endpoint(Role.viewer, reading.rejection),
    "GET /records/{name}": Endpoint(Role.viewer, reading.records),
    "GET /dead": Endpoint(Role.viewer, reading.dead),
    "GET /actions": Endpoint(Role.viewer, reading.actions),
    "POST /dead/retry": Endpoint(Role.operator, operating.retry),
    "POST /dead/discard": Endpoint(Role.operator, operating.discard),
    "POST /processors/{name}/run": Endpoint(Role.operator, operating.run),
    "POST /processors/{name}/reprocess": Endpoint(Role.operator, reprocessing.reprocess),
    "POST /previews/{id}/apply": Endpoint(Role.operator, reprocessing.apply_preview),
    "POST /pulls/{name}/run": Endpoint(Role.operator, operating.pull),
    "POST /sources/{name}/recheck": Endpoint(Role.operator, operating.recheck),
    "POST /destinations/{name}/pause": Endpoint(Role.operator, operating.pause),
    "POST /destinations/{name}/resume": Endpoint(Role.operator, operating.resume),
    "POST /destinations/{name}/verify": Endpoint(Role.operator, operating.verify),
    "POST /sources/{name}/publish": Endpoint(Role.admin, editing.publish),
    "POST /sources/{name}/unpublish": Endpoint(Role.admin, editing.unpublish),
    "POST /sources/{name}/secret": Endpoint(Role.admin, editing.replace_secret),
    "POST /sources/{name}/drop-old-secrets": Endpoint(Role.admin, editing.drop_old_secrets),
    "DELETE /sources/{name}": Endpoint(Role.admin, editing.remove_source),
    "POST /destinations/{name}/activate": Endpoint(Role.admin, editing.activate),
    "POST /destinations/{name}/deactivate": Endpoint(Role.admin, editing.deactivate),
    "DELETE /destinations/{name}": Endpoint(Role.admin, editing.remove_destination),
    "POST /forget": Endpoint(Role.admin, administering.forget),
    "POST /retire": Endpoint(Role.admin, administering.retire),
    "POST /rename": Endpoint(Role.admin, administering.rename),
    "GET /tokens": Endpoint(Role.admin, administering.list_tokens),
    "POST /tokens": Endpoint(Role.admin, administering.add_token),
    "DELETE /tokens/{name}": Endpoint(Role.admin, administering.remove_token),
}
