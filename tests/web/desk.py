"""What the tests of the web hook share."""

import re
from contextlib import contextmanager
from pathlib import Path

import httpx

from ripstop import Client
from ripstop.client.connection import Connection
from ripstop.journal import api_tokens
from ripstop.settings import Settings
from tests.support.forked import Forked
from tests.support.processes import Processes
from tests.support.waiting import wait_until

SHOP = Path(__file__).parents[1] / "cli" / "shop.py"
APPROVE = {"decision": "approve"}


class Desk:
    def __init__(self, database_url, folder, http):
        self.database_url, self.folder, self.http = database_url, folder, http

    def token(self, name="manager", roles=("manager",), tenant=None, **options):
        journal = Connection(Settings.load(database_url=self.database_url, broker_url=""), None).journal
        return {"Authorization": f"Bearer {api_tokens.create(journal, name, roles, tenant, **options)}"}

    def pause(self, workflow="main", inputs=None, tenant=None):
        """A paused run, and the path of its approval."""
        run = Client(self.database_url, "", tenant=tenant).start(workflow, inputs)
        (step,) = wait_until(run.steps)
        return run, f"/api/approvals/{step.approval}"

    def listed(self, headers):
        return {approval["run"] for approval in self.http.get("/api/approvals", headers=headers).json()}


@contextmanager
def open_desk(postgres, folder):
    """The web hook on a real server and PostgreSQL, with a real worker."""
    database_url = postgres.start().new_database()
    env = {"RIPSTOP_DATABASE_URL": database_url, "RIPSTOP_BROKER_URL": "", "RIPSTOP_MAX_PAYLOAD": "256KB"}
    with Processes(folder, Forked) as processes:
        processes.start("worker", SHOP, env=env, cwd=folder, ready=False)
        server = processes.serve("--port", 0, env=env)
        url = re.search(r"http://127\.0\.0\.1:\d+", server.output())[0]
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        with httpx.Client(base_url=url, timeout=60, trust_env=False, limits=limits) as http:
            yield Desk(database_url, folder, http)
        assert server.terminate() == 0
        assert "Traceback" not in server.output() and "ripstop_" not in server.output(), server.output()[-5000:]


def problem(response, status):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert response.json()["status"] == status
    return response.json()
