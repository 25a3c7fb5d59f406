"""Two ways in: plain HTTP to a console in the test's own process, and Chromium to `forebay up`."""

import threading
from contextlib import closing, contextmanager

import pytest
import uvicorn

from forebay.database import Store
from forebay.pools import PoolSettings
from forebay.settings import Address
from operations.config import load
from operations.config.watching import Watcher
from operations.console.app import make_app
from operations.console.context import Console
from operations.console.service import put_in_force
from operations.console.team.access import token_of
from operations.runtime.sockets import listen
from tests.console.visitor import Visitor
from tests.support.rig import OPEN_SOURCE
from tests.support.servers import program, wait_until

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@contextmanager
def serving(file, store_url):
    config = load(file)
    store = Store(store_url, PoolSettings(), "console")
    console = Console(Watcher(config, put_in_force), store)
    server = uvicorn.Server(
        uvicorn.Config(make_app(console), ws="none", lifespan="off", log_config=None)
    )
    with closing(store), closing(console), listen(Address("127.0.0.1", 0), "test") as port:
        visitor = Visitor(port.getsockname()[1], console, file)
        thread = threading.Thread(target=server.run, args=[[port]])
        thread.start()
        try:
            wait_until(lambda: server.started)
            visitor.sign_in(token_of(config))
            yield visitor
        finally:
            server.should_exit = server.force_exit = True
            thread.join()


@pytest.fixture
def open_console(tmp_path, request):
    """Call it with the config's tables. It is on the rig's store, if the test has one."""
    url = f"sqlite:///{tmp_path}/.forebay/store.db"
    if "store_url" in request.fixturenames:
        url = request.getfixturevalue("store_url")
    running = []

    def start(tables="", store_url=url):
        (file := tmp_path / "forebay.toml").write_text(tables)
        running.append(serving(file, store_url))
        return running[-1].__enter__()

    yield start
    for one in running:
        one.__exit__(None, None, None)


@pytest.fixture
def with_rig(open_console, rig):
    """Call it with the config's tables, which the rig and the console then both have."""

    def start(tables):
        rig.configure(tables)
        return open_console(("" if "[sources.hr]" in tables else OPEN_SOURCE) + rig.text)

    return start


@pytest.fixture(scope="module")
def browser():
    """For one module only: while Playwright runs, this thread can run no other event loop."""
    from playwright.sync_api import sync_playwright

    chromium = program("chromium", "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, headless=True, args=QUIET)


@pytest.fixture
def page(browser):
    """It fails the test on a script's error, a dialog, or anything that the policy blocks."""
    faults = []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        yield page
    assert not faults
