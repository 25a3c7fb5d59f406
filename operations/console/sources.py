"""The sources: their endpoints, a test request, publishing and rechecking."""

from typing import Any

from starlette.responses import Response

from capture.sources import Source
from forebay.errors import ForebayError
from forebay.secrets import scrub
from operations.config.editing import Edit
from operations.console.context import Visit
from operations.console.tasks import Task
from operations.services import sending, sources
from operations.services.trial import try_request
from operations.wording import counted
from processors.plan import Plan


def listing(visit: Visit) -> Response:
    return visit.page("sources", status=visit.status())


def one(visit: Visit, name: str) -> Response:
    config = visit.config
    return visit.page(
        "source",
        name=name,
        source=config.plan.source(name),
        url=sending.endpoint(config, name),
        revision=None if visit.console.watcher.problem else Edit(config.file).revision,
        generated=visit.take(f"secret {name}"),
        **test(visit, config.plan, name) if visit.posted else test_form(visit),
    )


def test_form(visit: Visit, payload: str = "") -> dict[str, Any]:
    """The values of the form for a test request. A secret typed into it is not sent back."""
    return {
        "payload": scrub(visit.get("payload")) or payload,
        "headers": scrub(visit.get("headers")),
        "query": scrub(visit.get("query")),
        "trial": None,
    }


def test(visit: Visit, plan: Plan, name: str) -> dict[str, Any]:
    try:
        source = plan.source(name)
        source.prepare()
        request = sending.build_request(
            source,
            sending.endpoint(visit.config, name),
            visit.get("payload").encode(),
            headers=filter(str.strip, visit.get("headers").splitlines()),
            query=filter(None, visit.get("query").splitlines()),
            signed=visit.get("credentials") != "none",
            secret=_other_secret(visit, source),
        )
        outcome: dict[str, Any] = {"trial": try_request(plan, name, request)}
    except (ForebayError, ValueError) as error:
        outcome = {"error": scrub(str(error))}
    return test_form(visit) | outcome


def _other_secret(visit: Visit, source: Source) -> str | None:
    if visit.get("credentials") != "other" or not source.secrets():
        return None
    if not visit.get("other_secret"):
        raise ForebayError("Type the other secret, or choose the source's own.")
    return visit.get("other_secret")


def publish(visit: Visit, name: str) -> Response:
    try:
        sources.publish(visit.config, name, visit.get("revision"))
    except ForebayError as error:
        return visit.go(f"/sources/{name}", str(error), "bad")
    visit.console.watcher.reload()
    return visit.go(f"/sources/{name}", "Published. The receiver takes it up in a few seconds.")


def recheck(visit: Visit, name: str) -> Response:
    config, store = visit.config, visit.store
    config.plan.source(name)  # before the name goes into an address

    def work(task: Task[str]) -> str:
        done = sources.recheck(config, store, name, task.progress)
        return f"Admitted {done.admitted:,} of {counted(done.kept, 'kept request')}."

    return visit.run(f"Rechecking {name}", work, f"/rejected?source={name}")
