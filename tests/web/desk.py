"""What the tests of the web hook share."""

from pathlib import Path

from ripstop import Client
from ripstop.client.connection import Connection
from ripstop.journal import tokens
from ripstop.settings import Settings
from tests.support.waiting import wait_until

SHOP = Path(__file__).parents[1] / "cli" / "shop.py"
APPROVE = {"decision": "approve"}


class Desk:
    def __init__(self, database_url, folder, http):
        self.database_url, self.folder, self.http = database_url, folder, http

    def token(self, name="manager", roles=("manager",), tenant=None, **options):
        journal = Connection(Settings.load(database_url=self.database_url, broker_url=""), None).journal
        return {"Authorization": f"Bearer {tokens.create(journal, name, roles, tenant, **options)}"}

    def pause(self, workflow="main", inputs=None, tenant=None):
        """A paused run, and the path of its approval."""
        run = Client(self.database_url, "", tenant=tenant).start(workflow, inputs)
        (step,) = wait_until(run.steps)
        return run, f"/api/approvals/{step.approval}"

    def listed(self, headers):
        return {approval["run"] for approval in self.http.get("/api/approvals", headers=headers).json()}


def problem(response, status):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert response.json()["status"] == status
    return response.json()
