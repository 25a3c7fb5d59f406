"""The sources: their endpoints, a test request, publishing and rechecking."""

from typing import Any

from starlette.responses import Response

from capture import rejections
from capture.sources import Source
from forebay.errors import ForebayError
from forebay.secrets import scrub
from operations.config import Config
from operations.config.editing import Edit
from operations.console.context import Visit
from operations.console.tasks import Task
from operations.services import sending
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
        request = sending.compose(
            sending.endpoint(visit.config, name),
            visit.get("payload").encode(),
            sending.parse_headers(filter(str.strip, visit.get("headers").splitlines())),
            sending.parse_query(filter(None, visit.get("query").splitlines())),
        )
        if visit.get("credentials") != "none":
            request = sending.sign(source, request, _other_secret(visit, source))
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
    def has_its_secrets(config: Config) -> None:
        config.plan.sources[name].prepare()

    try:
        edit = Edit(visit.config.file, visit.get("revision"))
        edit.before.plan.source(name)
        edit.set("sources", name, "draft", None)
        edit.save(has_its_secrets)
    except ForebayError as error:
        return visit.go(f"/sources/{name}", str(error), "bad")
    visit.console.watcher.reload()
    return visit.go(f"/sources/{name}", "Published. The receiver takes it up in a few seconds.")


def recheck(visit: Visit, name: str) -> Response:
    store, source = visit.store, visit.config.plan.source(name)

    def work(task: Task[str]) -> str:
        source.prepare()
        admitted = 0
        for verdict in rejections.recheck(store, name, source):
            admitted += verdict
            task.advance(1)
        return f"Admitted {admitted:,} of {counted(task.done, 'kept request')}."

    return visit.run(f"Rechecking {name}", work, f"/rejected?source={name}")
