"""The web hook on a real server and PostgreSQL, with a real worker."""

import re

import httpx
import pytest

from tests.support.processes import Processes
from tests.web.desk import SHOP, Desk


@pytest.fixture(scope="module")
def desk(postgres, tmp_path_factory):
    database_url, folder = postgres.start().new_database(), tmp_path_factory.mktemp("desk")
    env = {"RIPSTOP_DATABASE_URL": database_url, "RIPSTOP_BROKER_URL": "", "RIPSTOP_MAX_PAYLOAD": "256KB"}
    with Processes(folder) as processes:
        processes.start("worker", SHOP, env=env, cwd=folder, ready=False)
        server = processes.serve("--port", 0, env=env)
        url = re.search(r"http://127\.0\.0\.1:\d+", server.output())[0]
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        with httpx.Client(base_url=url, timeout=60, trust_env=False, limits=limits) as http:
            yield Desk(database_url, folder, http)
        assert server.terminate() == 0
        assert "Traceback" not in server.output() and "ripstop_" not in server.output()
