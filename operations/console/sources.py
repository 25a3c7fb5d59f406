"""The sources: their endpoints, a test request, publishing and rechecking."""

from typing import Any

from starlette.responses import Response

from capture.sources import Source
from forebay.errors import ForebayError
from forebay.secrets import scrub
from operations.config.editing import Edit
from operations.console.context import Context
from operations.console.tasks import Task
from operations.services import sending, sources
from operations.services.trial import try_request
from processors.plan import Plan


def listing(context: Context) -> Response:
    return context.page("sources", status=context.status())


def one(context: Context, name: str) -> Response:
    config = context.config
    return context.page(
        "source",
        name=name,
        source=config.plan.source(name),
        url=sending.endpoint(config, name),
        revision=None if context.console.watcher.problem else Edit(config.file).revision,
        generated=context.take(f"secret {name}"),
        **test(context, config.plan, name) if context.posted else test_form(context),
    )


def test_form(context: Context, payload: str = "") -> dict[str, Any]:
    """The values of the form for a test request. A secret typed into it is not sent back."""
    return {
        "payload": scrub(context.get("payload")) or payload,
        "headers": scrub(context.get("headers")),
        "query": scrub(context.get("query")),
        "trial": None,
    }


def test(context: Context, plan: Plan, name: str) -> dict[str, Any]:
    try:
        source = plan.source(name)
        source.prepare()
        request = sending.build_request(
            source,
            sending.endpoint(context.config, name),
            context.get("payload").encode(),
            headers=filter(str.strip, context.get("headers").splitlines()),
            query=filter(None, context.get("query").splitlines()),
            signed=context.get("credentials") != "none",
            secret=_other_secret(context, source),
        )
        outcome: dict[str, Any] = {"trial": try_request(plan, name, request)}
    except (ForebayError, ValueError) as error:
        outcome = {"error": scrub(str(error))}
    return test_form(context) | outcome


def _other_secret(context: Context, source: Source) -> str | None:
    if context.get("credentials") != "other" or not source.secrets():
        return None
    if not context.get("other_secret"):
        raise ForebayError("Type the other secret, or choose the source's own.")
    return context.get("other_secret")


def publish(context: Context, name: str) -> Response:
    try:
        sources.publish(context.config, name, context.get("revision"))
    except ForebayError as error:
        return context.redirect(f"/sources/{name}", str(error), "bad")
    context.console.watcher.reload()
    return context.redirect(
        f"/sources/{name}", "Published. The receiver takes it up in a few seconds."
    )


def recheck(context: Context, name: str) -> Response:
    config, store = context.config, context.store
    config.plan.source(name)  # before the name goes into an address

    def work(task: Task[str]) -> str:
        return sources.recheck(config, store, name, task.progress).summary

    return context.run(f"Rechecking {name}", work, f"/rejected?source={name}")
