"""What the console holds while it runs, and what a page is given to answer one request."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import urlencode

from starlette.datastructures import ImmutableMultiDict
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from forebay.database import Store
from forebay.errors import ForebayError
from forebay.secrets import scrub
from operations.action_log import acting, last_erasure, recorded
from operations.config import Config
from operations.config.watching import Watcher
from operations.console.rendering import TEMPLATES
from operations.console.tasks import Task
from operations.migrations import migrate
from operations.payloads import as_role, reasons_only
from operations.services.status import status
from operations.services.team.tokens import Holder
from operations.time_parsing import parse_time

T = TypeVar("T")
Page = Callable[..., Response]

_TASK_WAIT = 1.5  # seconds to wait for a task before showing its progress page
_MOST_KEPT = 100
_ERASED_SINCE = "It has ended, but something has been erased since, so its result is not shown."


@dataclass
class Console:
    watcher: Watcher
    store: Store
    migrated: bool = False
    tasks: dict[str, Task[Any]] = field(default_factory=dict)
    # What a session has under way between pages: a notice, a wizard's answers, a reprocessing.
    kept: dict[tuple[str, str], Any] = field(default_factory=dict)
    previews: dict[str, Any] = field(default_factory=dict)  # the API's dry runs
    # The latest sign-ins with the provider, each of which may be finished once.
    sign_ins: deque[str] = field(default_factory=lambda: deque(maxlen=10_000))
    lock: threading.RLock = field(default_factory=threading.RLock)

    def open_store(self) -> Store:
        """Migrated on first use, since the console also starts while the store is down."""
        if not self.migrated:
            migrate(self.store)
            self.migrated = True
        return self.store

    @contextmanager
    def acting_as(self, holder: Holder, via: str) -> Iterator[None]:
        least = self.watcher.config.settings.console.payloads
        with acting(holder.name, via, self.open_store), as_role(holder.role, least):
            try:
                yield
            except ForebayError as error:
                error.args = (reasons_only(str(error)),)
                raise

    def close(self) -> None:
        """Lets each task commit its current batch."""
        for task in self.tasks.values():
            task.stop()
        for task in self.tasks.values():
            task.wait(30)


@dataclass
class Context:
    """One request, with its session and the ways to answer it."""

    console: Console
    request: Request
    fields: ImmutableMultiDict[str, Any]  # the form of a POST, or else the query
    session: str = ""
    csrf: str = ""
    holder: Holder | None = None

    @property
    def config(self) -> Config:
        return self.console.watcher.config

    @property
    def store(self) -> Store:
        return self.console.open_store()

    def may(self, path: str, method: str = "GET") -> bool:
        """Whether this session's role allows a request, and so whether to offer it."""
        needed = self.request.app.state.role_for(method, path.partition("?")[0])
        return needed is None or (self.holder is not None and self.holder.role.includes(needed))

    @property
    def sees_values(self) -> bool:
        return bool(
            self.holder and self.holder.role.includes(self.config.settings.console.payloads)
        )

    def status(self) -> dict[str, Any]:
        return status(self.config, self.store)

    @property
    def posted(self) -> bool:
        return self.request.method == "POST"

    def get(self, name: str) -> str:
        """A field, with the line ends that it had before the browser sent it."""
        return str(self.fields.get(name, "")).replace("\r\n", "\n").strip()

    def all(self, name: str) -> list[str]:
        return [str(value) for value in self.fields.getlist(name)]

    def time(self, name: str) -> float | None:
        try:
            return parse_time(self.get(name)) if self.get(name) else None
        except ValueError as error:
            raise ForebayError(str(error)) from None

    def link(self, path: str = "", **changes: object) -> str:
        """This page's address, or another's, with this query and these changes to it."""
        query = {key: value for key, value in (dict(self.fields) | changes).items() if value}
        return f"{path or self.request.url.path}?{urlencode(query)}".rstrip("?")

    def page(self, template: str, code: int = 200, /, **values: Any) -> Response:
        notice = self.take("notice")
        html = TEMPLATES.get_template(f"{template}.html").render(
            values, context=self, notice=notice, plan=self.config.plan
        )
        return HTMLResponse(html.encode(errors="backslashreplace"), code)

    def redirect(self, path: str, notice: str = "", tone: str = "good") -> Response:
        if notice:
            self.keep("notice", (scrub(notice), tone))
        return RedirectResponse(path, 303)

    def keep(self, key: str, value: object) -> None:
        with self.console.lock:
            self.console.kept[self.session, key] = value
            if len(self.console.kept) > _MOST_KEPT:
                del self.console.kept[next(iter(self.console.kept))]

    def take(self, key: str) -> Any:
        with self.console.lock:
            return self.console.kept.pop((self.session, key), None)

    def recall(self, key: str) -> Any:
        if (value := self.console.kept.get((self.session, key))) is None:
            raise HTTPException(404, "This page has expired. Start again.")
        return value

    def start(self, title: str, work: Callable[[Task[T]], T], back: str) -> Task[T]:
        def noting(task: Task[T]) -> T:
            task.last_erasure = last_erasure(self.store)
            return work(task)

        task = Task(title, noting, back)
        with self.console.lock:
            tasks = list(self.console.tasks.values())
            kept = [one for one in tasks[:-_MOST_KEPT] if one.running] + tasks[-_MOST_KEPT:]
            self.console.tasks = {one.id: one for one in (*kept, task)}
        return task

    def run(self, title: str, work: Callable[[Task[str]], str], back: str) -> Response:
        """Starts `work`, and then redirects `back` with the message that it returns."""
        return self.redirect(f"/tasks/{self.start(title, work, back).id}")

    def progress(self, task: Task[Any]) -> Response | None:
        """The task's progress page, or None if it ends within a moment."""
        task.wait(_TASK_WAIT)
        if not task.running:
            may_have_values = task.result and not isinstance(task.result, str)
            if may_have_values and task.last_erasure != last_erasure(self.store):
                task.result, task.error = None, _ERASED_SINCE
            return None
        response = self.page("task", task=task)
        response.headers["refresh"] = "1"
        return response


def follow_task(context: Context, id: str) -> Response:
    if not (task := context.console.tasks.get(id)):
        return context.redirect("/")
    if waiting := context.progress(task):
        return waiting
    if not isinstance(task.result, str) and not task.error:  # its result is shown on that page
        return context.redirect(task.back)
    return context.redirect(
        task.back, task.error or str(task.result), "bad" if task.error else "good"
    )


def stop_task(context: Context, id: str) -> Response:
    if task := context.console.tasks.get(id):
        with recorded("stop", task.title):
            task.stop()
        return context.redirect("/", f"{task.title} stops after its current batch.")
    return context.redirect("/")
