"""The console's addresses, and the checks that every request passes on its way to one."""

import logging
import re
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from forebay.errors import ForebayError, StoreError
from forebay.secrets import scrub
from operations.console import access
from operations.console.context import Console, Context
from operations.console.routes import PAGES, Page
from operations.services.status import spooled

log = logging.getLogger(__name__)

_LARGEST_FORM = 4 * 2**20
_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


def _login(context: Context) -> Response:
    token, given = access.token_of(context.config), context.get("token")
    if not access.same(given, token):
        return context.page("login", 401 if given else 200, wrong=bool(given))
    after = context.get("next")
    response = context.redirect(after if re.fullmatch(r"/\w[!-~]*", after, re.ASCII) else "/")
    response.set_cookie(
        _cookie(context),
        access.new_session(token, time.time()),
        max_age=access.SESSION_SECONDS,
        httponly=True,
        secure=context.request.headers.get("x-forwarded-proto") == "https",
    )
    return response


def _logout(context: Context) -> Response:
    response = context.redirect("/login")
    response.delete_cookie(_cookie(context))
    return response


def _cookie(context: Context) -> str:
    """A browser keeps one cookie of a name for all of a host's ports."""
    return f"forebay-{context.config.settings.console.listen.port}"


def _missing(context: Context, path: str) -> Response:
    raise HTTPException(404, "There is no page at this address.")


def make_app(console: Console) -> Starlette:
    pages: dict[str, Page] = {"GET,POST /login": _login, "POST /logout": _logout}
    pages |= {address: page for address, (_, page) in PAGES.items()}
    pages["GET,POST /{path:path}"] = _missing
    routes = [
        Route(path, partial(_serve, console, page), methods=methods.split(","))
        for address, page in pages.items()
        for methods, path in [address.split()]
    ]
    return Starlette(
        routes=[Mount("/static", StaticFiles(directory=Path(__file__).parent / "static")), *routes],
        middleware=[Middleware(_guard, console)],
        max_body_size=_LARGEST_FORM,
    )


def _guard(app: ASGIApp, console: Console) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        host = Headers(scope=scope).get("host", "")
        known = access.answers_to(console.watcher.config.settings.console, host)
        refusal = "The console does not answer to this name. Add it to `hosts` under [console]."
        answer = app if known else PlainTextResponse(refusal, 421)
        await answer(scope, receive, send_with_headers)

    return guarded


async def _serve(console: Console, page: Page, request: Request) -> Response:
    posted = request.method == "POST"
    fields = await request.form(max_files=0) if posted else request.query_params
    return await run_in_threadpool(_answer, Context(console, request, fields), page)


def _answer(context: Context, page: Page) -> Response:
    request = context.request
    try:
        if page is not _login and not _is_signed_in(context):
            here = f"{request.url.path}?{request.url.query}".rstrip("?")
            return context.redirect(
                "/login" if context.posted else f"/login?{urlencode({'next': here})}"
            )
        if (
            page is not _login
            and context.posted
            and not access.same(context.get("csrf"), context.csrf)
        ):
            raise HTTPException(403, "This form is not from your session. Load its page again.")
        if any("\0" in str(text) for text in (*context.fields.values(), request.scope["path"])):
            raise ForebayError("The request holds a NUL character. Remove it.")
        return page(context, **request.path_params)
    except StoreError as error:
        in_spool = None
        with suppress(StoreError):
            in_spool = spooled(context.config)
        response = context.page("store_down", 503, reason=scrub(str(error)), spooled=in_spool)
        if not context.posted:
            response.headers["refresh"] = "5"
        return response
    except ForebayError as error:
        code, message = 400, scrub(str(error))
    except HTTPException as error:
        code, message = error.status_code, scrub(error.detail)
    except Exception:
        log.exception("The page %s failed", request.url.path)
        code, message = 500, "This page failed. The console's log says why."
    return context.page("problem", code, code=code, message=message)


def _is_signed_in(context: Context) -> bool:
    token, session = (
        access.token_of(context.config),
        context.request.cookies.get(_cookie(context), ""),
    )
    if access.is_session(token, session, time.time()):
        context.session, context.csrf = session, access.csrf_of(token, session)
    return bool(context.session)
