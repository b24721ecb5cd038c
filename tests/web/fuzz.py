"""Runs schemathesis against a server of its own on PostgreSQL, whose journal has runs in several states, and agents.

It fails on a 5xx, a route that works without a token, or an answer that the OpenAPI document does not describe.
From the repository's root: python -m tests.web.fuzz [EXAMPLES]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from ripstop import App
from ripstop.tools import RestServer
from tests.support.services import Postgres
from tests.web import billing
from tests.web.desk import Desk, open_desk

CHECKS = "not_a_server_error,ignored_auth,status_code_conformance,content_type_conformance,response_schema_conformance"


def known_values(desk: Desk, tools_url: str) -> dict[str, list[str]]:
    """Random ids would only ever reach a 404."""
    # Not "hostile": schemathesis itself fails on a response with a lone surrogate.
    paused = [desk.pause(name) for name in ("main", "survey", "doubt", "hurried") * 4]
    app = App(desk.database_url, "")
    app.use(RestServer("billing", tools_url))
    agents = app.client().agents
    return {
        "agents": [agents.create(name, text, selection="keyword")[0].id for name, text in billing.TOOLS.items()],
        "descriptions": list(billing.TOOLS.values()),
        "runs": [run.id for run, _ in paused],
        "approvals": [path.rpartition("/")[2] for _, path in paused],
        "workflows": ["main", "survey", "doubt"],
        "steps": ["wire", "pay"],
    }


def configuration(known: dict[str, list[str]]) -> str:
    def uses(parameter: str, name: str) -> str:
        return f'"{parameter}" = {{ dictionary = "{name}", probability = 0.8 }}'

    return "\n".join(
        [
            *(f"[dictionaries.{name}]\nvalues = {json.dumps(values)}" for name, values in known.items()),
            "[parameters]",
            uses("body.workflow", "workflows"),
            uses("body.step", "steps"),
            uses("body.description", "descriptions"),
            '"body.wait" = 0',
            '[[operations]]\ninclude-path-regex = "^/api/agents/"\n[operations.parameters]',
            uses("path.id", "agents"),
            '[[operations]]\ninclude-path-regex = "^/api/runs/.*(?<!events)$"\n[operations.parameters]',
            uses("path.id", "runs"),
            '[[operations]]\ninclude-path-regex = "^/api/approvals/"\n[operations.parameters]',
            uses("path.id", "approvals"),
            '[[operations]]\ninclude-path-regex = "/events$"\n[operations.parameters]',
            uses("path.id", "runs"),
            '"query.follow" = false',  # or an open run's stream would never end
        ]
    )


if __name__ == "__main__":
    os.environ["RIPSTOP_EMBEDDING_MODEL"] = "scripted"
    with (
        Postgres() as postgres,
        billing.serving() as tools,
        tempfile.TemporaryDirectory() as folder,
        open_desk(postgres, Path(folder)) as desk,
    ):
        Path(folder, "schemathesis.toml").write_text(configuration(known_values(desk, tools.url)))
        command = [sys.executable, "-m", "schemathesis.cli", "run", str(desk.http.base_url.join("/openapi.json"))]
        options = ["--checks", CHECKS, "--seed", "1", "--max-examples", *(sys.argv[1:2] or ["100"]), *sys.argv[2:]]
        header = ["--header", f"Authorization: {desk.token()['Authorization']}"]
        code = subprocess.run([*command, *options, *header], cwd=folder).returncode
    sys.exit(code)
