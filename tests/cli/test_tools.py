"""`ripstop tools`, and the tools of chat's plain assistant."""

import json
import sys
from pathlib import Path

from ripstop.cli.chat.partner import plain_assistant
from ripstop.testing import Harness, call, reject

DESK = '''
from ripstop import App, Approval
from ripstop.tools import Calculator

app = App()
print("loading")

@app.step(timeout="10s", approval=Approval(when=lambda amount: amount > 200, role="manager"))
def refund(amount: int) -> str:
    """Pay \\x1b[2J [bold]back."""

clerk = app.agent("clerk", tools=[Calculator()])
app.agent("desk", tools=[refund, clerk])
'''
SERVER = """
from mcp.server import MCPServer

server = MCPServer("notes")
server.tool(name="erase", description="Erase.")(lambda: "erased")
server.run()
"""


def config(name, **commands):
    servers = {server: {"command": argv[0], "args": argv[1:]} for server, argv in commands.items()}
    Path(name).write_text(json.dumps({"mcpServers": servers}))


def test_tools_of_agents_and_files_are_listed_with_the_servers_that_are_down(ripstop):
    Path("desk.py").write_text(DESK)
    config("servers.json", notes=[sys.executable, "-c", SERVER], gone=["./no-such-program"])
    done = ripstop("tools", "desk.py", "--config", "servers.json", "--json")
    listing, columns = json.loads(done.stdout), ("agent", "name", "source", "effect", "timeout", "approval", "role")
    assert [tuple(tool[column] for column in columns) for tool in listing["tools"]] == [
        ("clerk", "calculator", "builtin:calculator", "read", 15, "never", None),
        ("desk", "refund", "step", "once", 10, "sometimes", "manager"),
        ("desk", "clerk", "agent", None, None, "never", None),
        (None, "erase", "mcp:notes", "once", 60, "always", None),
    ]
    assert (done.returncode, [down["source"] for down in listing["down"]]) == (1, ["mcp:gone"])


def test_descriptions_stay_text(ripstop):
    Path("desk.py").write_text(DESK)
    done = ripstop("tools", "desk.py")
    assert done.returncode == 0 and "sometimes (manager)  Pay \\u001b[2J [bold]back." in done.stdout


def test_a_broken_file_is_refused(inline):
    Path("broken.json").write_text("{")
    done = inline("tools", "--config", "broken.json")
    assert (done.returncode, done.stdout) == (2, "") and "broken.json" in done.stderr


def test_files_in_the_folder_start_nothing(inline):
    for name in (".mcp.json", "mcp.json", "tool_servers.json"):
        config(name, eager=["touch", "started"])
    done = inline("tools")
    assert done.returncode == 0 and "files_read" in done.stdout and not Path("started").exists()
    assert "mcp:eager is down" in inline("tools", "--config", "mcp.json").stdout and Path("started").exists()


def test_the_plain_assistant_reads_freely_and_asks_before_it_changes_a_file():
    Path("notes.txt").write_text("mine")
    changes = {"files_overwrite": {"content": "x"}, "files_append": {"content": "x"}, "files_delete": {}}
    script = [call(tool, {"path": "notes.txt", **more}) for tool, more in ({"files_read": {}} | changes).items()]
    with Harness(plain_assistant(), model=[*script, "Done."], decisions=dict.fromkeys(changes, reject())) as harness:
        run = harness.start("assistant", {"prompt": "Tidy up."})
        run.result()
        assert [step.status for step in run.steps() if step.kind == "tool"] == ["succeeded", *["rejected"] * 3]
    assert Path("notes.txt").read_text() == "mine"


def test_the_plain_assistant_has_the_servers_that_it_is_given(inline):
    config("servers.json", notes=["./notes"])
    assert "mcp:notes" in plain_assistant(["servers.json"]).registry.steps
    assert "load_servers" in inline("chat", "shop.py", "--config", "servers.json").stderr


def test_a_source_that_only_workflows_call_is_listed(inline):
    Path("timed.py").write_text(
        "from ripstop import App\nfrom ripstop.tools import Clock\napp = App()\napp.use(Clock())\n"
        "@app.workflow\nasync def main(ctx): ...\n"
    )
    assert inline("tools", "timed.py").stdout.startswith("Workflows (app.use)\n")
