"""Workflow code may read, log and import. Any other I/O is refused before it happens."""

import asyncio
import gc
import http.client
import logging
import logging.handlers
import multiprocessing
import os
import runpy
import shutil
import socket
import sqlite3
import ssl
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from multiprocessing.pool import ThreadPool
from pathlib import Path

import httpx
import psycopg
import pytest
import requests
import sqlalchemy
import trustme

from ripstop import App, Approval, Context, RunFailed
from ripstop.journal.db.apps import open_read_only
from ripstop.kernel.execution import Execution
from ripstop.kernel.records import Start
from ripstop.runtime import io_guard
from ripstop.runtime.deploy_check import check_open_runs
from ripstop.testing import approve
from tests.support.loopback import Site


@pytest.fixture
def run(ripstop_harness):
    """Calls a function from a workflow that catches whatever it can."""

    def call(function):
        app = App()

        @app.workflow
        async def flow(ctx):
            with suppress(Exception):
                return function()
            return "swallowed"

        return ripstop_harness(app).run(flow)

    return call


@pytest.fixture
def refused(run):
    def check(function, deed=""):
        with pytest.raises(RunFailed, match=f"The workflow tried to {deed}.*Move this into a step") as failure:
            run(function)
        assert failure.value.status == "failed"
        return failure.value.error

    return check


@pytest.fixture
def site(request):
    tls = trust = None
    if getattr(request, "param", None) == "https":
        authority, tls, trust = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
        authority.issue_cert("127.0.0.1").configure_cert(tls)
        authority.configure_trust(trust)
    with Site("127.0.0.1", "127.0.0.1", tls) as site:
        site.trust = trust
        site.RequestHandlerClass = type("KeepsAlive", (site.RequestHandlerClass,), {"protocol_version": "HTTP/1.1"})
        yield site
        site.shutdown()


def write():
    Path("ledger").write_text("paid")


def files():
    return {path: (path.is_file() and path.read_bytes(), path.lstat().st_mtime_ns) for path in Path().rglob("*")}


CHANGES = {
    "open to append": lambda: open("old", "a"),  # noqa: SIM115
    "open to update": lambda: open("old", "r+b"),  # noqa: SIM115
    "os.open": lambda: os.open("new", os.O_CREAT),
    "pathlib": write,
    "touch": lambda: Path("old").touch(),
    "temporary file": lambda: tempfile.NamedTemporaryFile(dir=".", delete=False),  # noqa: SIM115
    "temporary folder": lambda: tempfile.mkdtemp(dir="."),
    "sqlite": lambda: sqlite3.connect("new.db"),
    "sqlite by URI": lambda: sqlite3.connect("file:new.db?mode=rwc", uri=True),
    "rename": lambda: os.replace("old", "new"),
    "remove": lambda: Path("old").unlink(),
    "truncate": lambda: os.truncate("old", 0),
    "chmod": lambda: os.chmod("old", 0o600),
    "symlink": lambda: os.symlink("old", "new"),
    "mkdir": lambda: os.makedirs("new/er"),
    "copy": lambda: shutil.copy("old", "new"),
    "rmtree": lambda: shutil.rmtree("folder", ignore_errors=True),
    "subprocess": lambda: subprocess.run(["touch", "new"]),
    "system": lambda: os.system("touch new"),
    "popen": lambda: os.popen("touch new").read(),
    "posix_spawn": lambda: os.waitpid(os.posix_spawnp("touch", ["touch", "new"], {}), 0),
    "fork": lambda: os.fork() or os._exit(0),
    "exec": lambda: os.execv("./missing", ["missing"]),
    "multiprocessing": lambda: multiprocessing.get_context("spawn").Process(target=os.mkdir, args=["new"]).start(),
    "thread": lambda: threading.Thread(target=write).start(),
    "new pool": lambda: ThreadPoolExecutor().submit(write).result(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_refused_before_it_happens(refused, change):
    Path("old").write_text("as it was")
    Path("folder").mkdir()
    before = files()
    refused(CHANGES[change])
    assert files() == before


def test_the_error_names_the_file_and_the_line_but_no_command(refused):
    line = write.__code__.co_firstlineno + 1
    assert f"open 'ledger' for writing (test_io_guard.py, line {line}, in pathlib." in refused(write)
    assert "hunter2" not in refused(lambda: os.system("true hunter2"), "start a process")


def test_the_error_names_the_library_call_that_hides_the_io(refused, monkeypatch):
    def first_call():
        monkeypatch.setattr(tempfile, "tempdir", None)
        tempfile.gettempdir()

    assert ", in tempfile.gettempdir)" in refused(first_call, "open")


def test_no_socket_is_opened_and_no_name_looked_up(refused, site):
    address = site.server_address
    refused(lambda: httpx.post(site.url, trust_env=False), "reach the host '127.0.0.1'")
    refused(lambda: socket.gethostbyname("127.0.0.1"), "reach the host")
    refused(socket.socket, "open a socket")
    with socket.socket() as stream, socket.socket(type=socket.SOCK_DGRAM) as sender:
        refused(lambda: stream.connect(address), "call socket.connect")
        refused(lambda: stream.bind(("127.0.0.1", 0)), "call socket.bind")
        sender.bind(("127.0.0.1", 0))
        refused(lambda: sender.sendto(b"pay", sender.getsockname()), "call socket.sendto")
    assert site.requests == []


@pytest.mark.parametrize("site", ["http", "https"], indirect=True)
def test_a_connection_that_httpx_keeps_open_sends_nothing(refused, site):
    with httpx.Client(verify=site.trust or True, trust_env=False) as client:
        client.get(site.url)
        refused(lambda: client.post(site.url), "send on a socket")
        client.get(site.url)
    assert [request.method for request in site.requests] == ["GET", "GET"]


def test_nor_does_one_of_requests_or_the_standard_library(refused, site):
    with requests.Session() as session, closing(http.client.HTTPConnection(*site.server_address)) as connection:
        session.trust_env = False
        session.get(site.url)
        connection.connect()
        refused(lambda: session.post(site.url), "call http.client.send")
        refused(lambda: connection.request("POST", "/"), "call http.client.send")
    assert [request.method for request in site.requests] == ["GET"]


def test_nor_does_an_open_database(refused, postgres_url):
    url = sqlalchemy.make_url(postgres_url).set(drivername="postgresql").render_as_string(hide_password=False)
    engine = sqlalchemy.create_engine("sqlite:///shop.db")
    engine.connect().close()
    refused(engine.connect, "use a database")
    refused(lambda: psycopg.connect(url), "use a database")
    with psycopg.connect(url, autocommit=True) as connection:
        refused(lambda: connection.execute("CREATE TABLE paid ()"), "use a database")
        assert connection.execute("SELECT to_regclass('paid')").fetchone() == (None,)
    engine.dispose()


def test_a_pool_whose_threads_are_already_there_gets_no_work(refused):
    with ThreadPoolExecutor(1) as executor, ThreadPool(1) as pool:
        executor.submit(int).result()
        refused(lambda: executor.submit(write), "hand work to")
        refused(lambda: pool.apply(write), "hand work to")
    assert not Path("ledger").exists()


def test_reading_and_printing_are_allowed(run):
    Path("rates").write_text("7")
    with closing(sqlite3.connect("rates.db")) as database:
        database.execute("CREATE TABLE rates AS SELECT 8")

    def read():
        with open(os.devnull, "w") as nowhere:
            print("noise", file=nowhere)
        print(socket.gethostname(), os.listdir(), list(Path().glob("*")))
        with closing(sqlite3.connect(":memory:")), closing(sqlite3.connect("file:rates.db?mode=ro", uri=True)) as rates:
            return [Path("rates").read_text(), *rates.execute("SELECT * FROM rates").fetchone()]

    assert run(read) == ["7", 8]


def test_logging_may_open_rotate_and_send(run):
    logger = logging.Logger("shop")
    with socket.create_server(("127.0.0.1", 0)) as collector:

        def log():
            logger.addHandler(logging.handlers.RotatingFileHandler("shop.log", maxBytes=8, backupCount=1))
            logger.addHandler(logging.handlers.SocketHandler(*collector.getsockname()))
            logger.warning("first")
            logger.warning("second")

        assert run(log) is None
        for handler in logger.handlers:
            handler.close()
        with collector.accept()[0] as connection, connection.makefile("rb") as received:
            assert b"second" in received.read()
    assert (Path("shop.log.1").read_text(), Path("shop.log").read_text()) == ("first\n", "second\n")


def test_an_import_may_write_and_exempts_no_workflow_that_it_runs(run, refused, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(sys, "pycache_prefix", None)
    Path("late_rates.py").write_text("import os\nos.mkdir('cache')\nRATE = 7")
    Path("eager_script.py").write_text("import late_rates\nlate_rates.main()")
    monkeypatch.syspath_prepend(Path.cwd())
    assert run(lambda: __import__("late_rates").RATE) == 7
    assert Path("cache").is_dir() and list(Path("__pycache__").glob("late_rates.*"))

    sys.modules["late_rates"].main = lambda: refused(write)
    __import__("eager_script")
    del sys.modules["late_rates"], sys.modules["eager_script"]
    assert not Path("ledger").exists()


def test_other_threads_and_the_finalizers_of_other_garbage_are_left_alone(run):
    class Spool:
        def __del__(self):
            Path("flushed").touch()

    inside, written = threading.Event(), threading.Event()
    (thread := threading.Thread(target=lambda: (inside.wait(60), write(), written.set()))).start()
    garbage = [Spool()]
    garbage[0].cycle = garbage[0]

    def meanwhile():
        garbage.clear()
        gc.collect()
        inside.set()
        return written.wait(60)

    assert run(meanwhile) is True
    thread.join()
    assert Path("flushed").exists() and Path("ledger").exists()


@pytest.mark.parametrize("hiding", ["bare except", "gather", "task", "rule", "task that outlives it"])
def test_no_way_of_catching_it_lets_the_run_go_on_and_cleanups_still_run(ripstop_harness, hiding):
    app, done = App(), []

    @app.step
    def act(what: str) -> None:
        done.append(what)

    async def writes(after=None):
        try:
            await (after or asyncio.sleep(0))
        finally:
            write()

    @app.workflow
    async def flow(ctx):
        await ctx.step(act, "reserve")
        try:
            if hiding == "task that outlives it":
                left = asyncio.create_task(writes(ctx.receive("never")))
                return await asyncio.sleep(0, left.done())
            if hiding == "gather":
                await asyncio.gather(writes(), return_exceptions=True)
            elif hiding == "task":
                await asyncio.wait([asyncio.create_task(writes())])
            elif hiding == "rule":
                await ctx.step(act.options(approval=Approval(when=write)), "pay")
            with suppress(BaseException):
                write()
            await ctx.step(act, "pay")
        finally:
            await ctx.sleep("1h")
            await ctx.step(act, "release")

    harness = ripstop_harness(app)
    run = harness.start(flow)
    harness.deploy(app)  # so that the rest is a cold replay
    with pytest.raises(RunFailed, match="tried to open 'ledger'"):
        run.result()
    assert done == ["reserve", "release"]
    assert not Path("ledger").exists()


@pytest.mark.parametrize("closed", [True, False])
def test_the_cleanup_of_a_dropped_execution_writes_nothing(closed):
    unwound = []

    async def pages():
        try:
            yield
        finally:
            unwound.append("generator")
            write()

    async def flow(ctx):
        ctx.pages = pages()
        await anext(ctx.pages)
        try:
            await ctx.sleep(1)
        finally:
            unwound.append("workflow")
            write()

    io_guard.install()
    execution = Execution(App().workflow(flow), Start("r", "seed", "{}", 0.0, 1000), Context)
    execution.feed(-1, (), ())
    if closed:
        execution.close()
    del execution
    gc.collect()
    assert sorted(unwound) == ["generator", "workflow"]
    assert not Path("ledger").exists()


SHOP = """
from pathlib import Path
from ripstop import App
app = App()

@app.step
def note() -> None:
    Path("ledger").touch()

@app.step(approval=True)
def refund() -> str:
    return "receipt"

@app.workflow
async def ticket(ctx):
    {before}
    paid = ctx.step(refund)
    {meanwhile}
    receipt = await paid
    {after}
    return receipt
"""
TOUCH, MOVED = "Path('ledger').touch()", "if ctx.patched('note'): await ctx.step(note)"


def shop(before="", meanwhile="", after=""):
    Path("shop.py").write_text(SHOP.format(before=before, meanwhile=meanwhile, after=after))
    return runpy.run_path("shop.py")["app"]


@pytest.mark.parametrize("place", ["before", "meanwhile"])
def test_check_deploy_reports_it_and_writes_nothing(ripstop_harness, place):
    harness = ripstop_harness(shop())
    harness.start("ticket")
    ((_, problem),) = check_open_runs(open_read_only(harness._journal.settings), shop(**{place: TOUCH}).registry)
    assert problem.code == "does_io"
    assert "the workflow tries to call os.utime (shop.py, line" in problem.message
    assert not Path("ledger").exists()


@pytest.mark.parametrize(
    ("format", "place"), [(1, "before"), (1, "meanwhile"), (1, "after"), (2, "before"), (2, "meanwhile")]
)
def test_a_run_that_began_without_the_guard_or_the_write_is_stuck_until_the_fix(ripstop_harness, format, place):
    harness = ripstop_harness(shop(), decisions={"refund": approve(after="1h")})
    run = harness.start("ticket")
    with (
        closing(sqlite3.connect(harness._journal.settings.database_url.removeprefix("sqlite:///"))) as journal,
        journal,
    ):
        journal.execute("UPDATE ripstop_runs SET format = ?", [format])
    harness.deploy(shop(**{place: TOUCH}))
    assert run.wait() == "stuck"
    assert "tries to call os.utime (shop.py" in run.info().error and "Move this into a step" in run.info().error
    assert not Path("ledger").exists()

    harness.deploy(shop(**{place: MOVED}))
    assert run.result() == "receipt"
    assert Path("ledger").exists() == (place == "after")
