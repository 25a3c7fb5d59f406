"""Signing in and out, and telling whose session a request is from."""

import re
import time

from starlette.responses import Response

from operations.console.context import Context
from operations.console.team import access
from operations.services.team import sessions
from operations.services.team.sessions import Sessions
from operations.services.team.tokens import digest_of


def login(context: Context) -> Response:
    given = context.get("token")
    digest = digest_of(given)
    if not (given and access.holder_of(context.config, context.console.open_store, digest)):
        return context.page("login", 401 if given else 200, wrong=bool(given))
    _end_session(context)  # or signing out would leave the earlier one alive
    after = context.get("next")
    response = context.redirect(after if re.fullmatch(r"/\w[!-~]*", after, re.ASCII) else "/")
    response.set_cookie(
        _cookie(context),
        Sessions(context.config.folder).begin(digest, time.time()),
        max_age=sessions.SECONDS,
        httponly=True,
        secure=context.request.headers.get("x-forwarded-proto") == "https",
    )
    return response


def logout(context: Context) -> Response:
    """It asks for no role, so that it works while the store is down."""
    response = context.redirect("/login")
    if session := _session(context):
        access.check_form(context.get("csrf"), session)
        _end_session(context)
        response.delete_cookie(_cookie(context))
    return response


def identify(context: Context) -> None:
    """Gives the context its session and holder, if the session and its token still stand."""
    session = _session(context)
    if digest := Sessions(context.config.folder).token_digest(session, time.time()):
        context.holder = access.holder_of(context.config, context.console.open_store, digest)
    if context.holder:
        context.session, context.csrf = session, access.csrf_of(session)


def _end_session(context: Context) -> None:
    Sessions(context.config.folder).end(_session(context))


def _session(context: Context) -> str:
    return context.request.cookies.get(_cookie(context), "")


def _cookie(context: Context) -> str:
    """A browser keeps one cookie of a name for all of a host's ports."""
    return f"forebay-{context.config.settings.console.listen.port}"
