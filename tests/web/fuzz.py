"""Runs schemathesis against a server of its own on PostgreSQL, whose journal has runs in several states.

It fails on a 5xx, a route that works without a token, or an answer that the OpenAPI document does not describe.
From the repository's root: python -m tests.web.fuzz [EXAMPLES]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.services import Postgres
from tests.web.desk import Desk, open_desk

CHECKS = "not_a_server_error,ignored_auth,status_code_conformance,content_type_conformance,response_schema_conformance"


def known_values(desk: Desk) -> dict[str, list[str]]:
    """Random ids would only ever reach a 404."""
    # Not "hostile": schemathesis itself fails on a response with a lone surrogate.
    paused = [desk.pause(name) for name in ("main", "survey", "doubt", "hurried") * 4]
    return {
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
    with Postgres() as postgres, tempfile.TemporaryDirectory() as folder, open_desk(postgres, Path(folder)) as desk:
        Path(folder, "schemathesis.toml").write_text(configuration(known_values(desk)))
        command = [sys.executable, "-m", "schemathesis.cli", "run", str(desk.http.base_url.join("/openapi.json"))]
        options = ["--checks", CHECKS, "--seed", "1", "--max-examples", *(sys.argv[1:2] or ["100"]), *sys.argv[2:]]
        header = ["--header", f"Authorization: {desk.token()['Authorization']}"]
        code = subprocess.run([*command, *options, *header], cwd=folder).returncode
    sys.exit(code)
