"""A real model drives the real MCP filesystem server. It needs npx, and is run only on request:

RIPSTOP_TEST_MODEL=openai/gpt-5 OPENAI_API_KEY=... pytest tests/agents/test_real_model.py -s
"""

import os

import pytest

from ripstop import App

MODEL = os.environ.get("RIPSTOP_TEST_MODEL")
ENVIRONMENT = dict(os.environ)  # taken before the fixtures hide the provider's variables

SCRIBE = """
import os
import signal

from ripstop import App
from ripstop.tools import McpServer

app = App()
files = McpServer(
    "files",
    command=["npx", "-y", "@modelcontextprotocol/server-filesystem", os.environ["FOLDER"]],
    env={name: value for name, value in os.environ.items() if name.lower().startswith("npm_config_")},
    only=["write_file"],
)
app.agent("scribe", instructions="Call the tool once, then say Done.", tools=[files], temperature=0, max_tokens=300)

with app.worker():
    print("ready")
    signal.pause()
"""


@pytest.mark.skipif(not MODEL, reason="set RIPSTOP_TEST_MODEL to a real model to run this")
@pytest.mark.timeout(600)
def test_a_file_is_written_after_approval_and_a_restart(processes, postgres_url, redis_url, tmp_path):
    (folder := tmp_path / "files").mkdir()
    (program := tmp_path / "scribe.py").write_text(SCRIBE)
    settings = {"RIPSTOP_DATABASE_URL": postgres_url, "RIPSTOP_BROKER_URL": redis_url, "RIPSTOP_MODEL": MODEL}
    env = ENVIRONMENT | settings | {"FOLDER": str(folder)}
    client = App(postgres_url, redis_url).client()

    first = processes.python(program, env=env)
    first.wait_for("ready")
    run = client.start("scribe", {"prompt": 'Call write_file with path "note.txt" and content "hello".'})
    assert run.wait(280) == "paused"
    first.kill()

    [approval] = client.approvals()
    assert approval.name == "write_file" and not list(folder.iterdir())
    client.approve(approval.id, by="operator")
    processes.python(program, env=env).wait_for("ready")
    run.result(280)

    steps = run.steps()
    for step in steps:
        print(step.key, step.kind, step.name, step.status, f"\n  input: {step.input}\n  result: {step.result}")
    assert (folder / "note.txt").read_text() == approval.arguments["content"]
    assert [step.kind for step in steps] == ["agent", "model", "tool", "model"]
    assert {(step.status, step.attempts) for step in steps} == {("succeeded", 1)}
