"""The steps to a new source. Nothing is written to the project before the last."""

import secrets
from typing import Any

from starlette.responses import Response

from capture.sources import SOURCE_TYPES
from forebay.errors import ForebayError
from forebay.secrets import scrub
from operations.console import sources
from operations.console.context import Visit
from operations.services import drafts
from operations.services.drafts import Draft

# Each step, with the fields that are taken from its form.
_FIELDS = {
    "source": ("title", "name", "icon", "type", "header", "algorithm", "username", "query"),
    "records": ("sample", "format", "records", "id", "event_type", "validate", "schema"),
    "response": ("status", "body", "content_type"),
    "test": (),
    "review": (),
}
_FIELDS["records"] += ("processor", "schedule")
_STEPS = list(_FIELDS)


def begin(visit: Visit) -> Response:
    draft = Draft({"type": "hmac", "validate": "on", "schedule": "continuous"})
    if not visit.posted:
        return _page(visit, draft, "", "source")
    visit.keep(f"draft {(id := secrets.token_hex(8))}", draft)
    return proceed(visit, id, "source")


def proceed(visit: Visit, id: str, step: str) -> Response:
    draft: Draft = visit.recall(f"draft {id}")
    if step not in _STEPS[: draft.reached + 1]:
        return visit.go(f"/new/source/{id}/{_STEPS[draft.reached]}")
    if not visit.posted:
        return _page(visit, draft, id, step)
    number = _STEPS.index(step)
    draft.answers |= {key: visit.get(key) for key in _FIELDS[step]}
    draft.reached = number  # the later steps rest on these answers
    try:
        if visit.get("do") == "back":
            return visit.go(f"/new/source/{id}/{_STEPS[max(number - 1, 0)]}")
        if visit.get("do") == "infer":
            _infer(visit, draft)
            return _page(visit, draft, id, step)
        if visit.get("do") == "test":
            with draft.scratch_plan(visit.config) as plan:
                return _page(visit, draft, id, step, **sources.test(visit, plan, draft["name"]))
        if step == "review":
            return _save(visit, draft, id)
        _check(visit, draft, step)
    except ForebayError as error:
        return _page(visit, draft, id, step, 400, error=scrub(str(error)))
    draft.reached = number + 1
    return visit.go(f"/new/source/{id}/{_STEPS[draft.reached]}")


def _check(visit: Visit, draft: Draft, step: str) -> None:
    if step == "source":
        draft.take_secrets({key: visit.get(key) for key in ("secret", "verify_token")})
    if step == "records" and draft["validate"] and draft["schema"] in ("", draft.inferred):
        _infer(visit, draft)
    _so_far(draft, step).check(visit.config, processor=step != "source")


def _infer(visit: Visit, draft: Draft) -> None:
    draft.answers["schema"] = draft.inferred = _so_far(draft, "records").infer_schema(visit.config)


def _so_far(draft: Draft, step: str) -> Draft:
    """The answers up to this step. Later ones are checked again when their step comes."""
    keys = [key for earlier in _STEPS[: _STEPS.index(step) + 1] for key in _FIELDS[earlier]]
    return Draft({key: draft[key] for key in keys}, draft.secrets)


def _save(visit: Visit, draft: Draft, id: str) -> Response:
    draft.save(visit.config, visit.get("revision"))
    visit.console.watcher.reload()
    visit.take(f"draft {id}")
    if draft.generated:
        visit.keep(f"secret {draft['name']}", draft.secrets["secret"])
    return visit.go(f"/sources/{draft['name']}", "Saved as a draft.")


def _page(
    visit: Visit, draft: Draft, id: str, step: str, code: int = 200, **values: Any
) -> Response:
    if step == "test":
        values = sources.test_form(visit, draft["sample"]) | values
    if step == "review":
        values["added"], values["revision"] = draft.preview(visit.config)
    return visit.page(
        f"wizard/{step}",
        code,
        draft=draft,
        base=f"/new/source/{id}" if id else "",
        step=step,
        steps=_STEPS,
        types=SOURCE_TYPES,
        drafts=drafts,
        **values,
    )
