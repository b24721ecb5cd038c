"""Fixtures for every test: a clean environment, throwaway servers and real processes."""

import gc
import os
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest

from ripstop import redaction
from ripstop.journal.db.database import Database
from ripstop.journal.db.schema import migrate
from tests.support import quick_schema, transitions
from tests.support.forked import Forked
from tests.support.processes import Processes
from tests.support.services import MissingProgram, PgBouncer, Postgres, Redis

PROVIDER_SUFFIXES = ("_API_KEY", "_API_BASE", "_BASE_URL", "_AUTH_TOKEN")


def pytest_configure():
    """Imports make millions of objects that stay. Searching them for garbage again and again frees nothing."""
    gc.set_threshold(50_000, 10, 10)


def pytest_collection_finish():
    gc.freeze()


def pytest_runtest_setup():
    """Frees what the last test left. Its finalizers would fail if run while deeply nested input fills the stack."""
    gc.collect(1)


@pytest.fixture(autouse=True, scope="session")
def no_journal_above(tmp_path_factory):
    """The search for the default journal stops at the top of a repository."""
    (tmp_path_factory.getbasetemp() / ".git").mkdir()


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    """No test may reach the developer's own journal, broker or model provider."""
    for name in list(os.environ):
        if not name.startswith("RIPSTOP_TEST_") and (name.startswith("RIPSTOP_") or name.endswith(PROVIDER_SUFFIXES)):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ripstop.models.completion._streams_again_at", {})  # mocks share their models' names
    # A secret that one test registers would hold back the ends of the text that another streams.
    monkeypatch.setattr(redaction, "_registered", dict(redaction._registered))
    monkeypatch.setattr(redaction, "_registration", object())


@pytest.fixture(autouse=True)
def checked_schema(request, monkeypatch):
    """Every journal checks its transitions, unless the test is of the migrations themselves."""
    if "empty_database_url" not in request.fixturenames:
        monkeypatch.setattr("ripstop_migrations.upgrade", transitions.checked(quick_schema.upgrade))


def installed(server_class, *arguments):
    try:
        return server_class(*arguments)
    except MissingProgram as missing:
        give_up = pytest.fail if os.environ.get("RIPSTOP_TEST_REQUIRE_SERVICES") == "1" else pytest.skip
        give_up(str(missing))


@pytest.fixture(scope="session")
def postgres():
    with installed(Postgres) as server:
        yield server


@pytest.fixture(scope="session")
def redis():
    with installed(Redis) as server:
        yield server


@pytest.fixture(scope="session")
def shared():
    """The folder of public programs and data sets, which are not ours to distribute."""
    if not (folder := os.environ.get("RIPSTOP_TEST_SHARED")):
        pytest.skip("RIPSTOP_TEST_SHARED does not name the folder of public test files.")
    return Path(folder)


@pytest.fixture
def postgres_url(postgres):
    with postgres.scratch_database() as url:
        yield url


@pytest.fixture
def pgbouncer(postgres_url):
    """Makes a pooler for a new database, from a pool mode and lines of settings. Start it with `with`."""
    return partial(installed, PgBouncer, postgres_url)


@pytest.fixture
def redis_url(redis):
    redis.start().flush()
    return redis.url


@pytest.fixture(scope="session")
def migrated_postgres_url(postgres):
    url = postgres.start().new_database()
    with patch("ripstop_migrations.upgrade", transitions.checked()):
        migrate(database := Database(url), upgrade=True)
    database.engine.dispose()
    return url


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """A new journal. On PostgreSQL it is a copy, since migrating takes far longer."""
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path / 'journal.db'}"
        return
    migrated = request.getfixturevalue("migrated_postgres_url")
    with request.getfixturevalue("postgres").scratch_database(like=migrated) as url:
        yield url


@pytest.fixture(params=["sqlite", "postgresql"])
def empty_database_url(request, tmp_path):
    """A database with no tables, for a test of the migrations themselves."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'journal.db'}"
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def processes(tmp_path_factory):
    """They are forked, to skip their imports. After `processes.launch = subprocess.Popen` they start cold."""
    with Processes(tmp_path_factory.mktemp("processes"), Forked) as started:
        yield started
        for process in started.started:  # pytest shows this when the test fails
            print(f"--- {process.popen.args}\n{process.output()}")
