import json
import re
import subprocess
import sys

import pytest

DESK = """budget { tokens: 5000 when_exhausted: ask }
tool Hook { use: webhook url: env.HOOK  unattended: true }
tool Orders { use: sql url: env.DB }
agent Desk { model: "gpt-4o" tools: [web_search, Orders, Hook] }
workflow Main(ticket) {
  delegate "Answer {ticket}" to Desk -> reply retry 1 on_failure { halt "{_error}" }
  loop until (sent == "yes") max 2 { human_prompt "Send {reply}?" -> sent }
  alt (sent == "yes") { call Send(text = reply) }
}
workflow Send(text) { use Hook(text = text) approve }
"""


@pytest.fixture
def script(tmp_path):
    def write(text, name="main.loom"):
        (tmp_path / name).write_bytes(text.encode())
        return str(tmp_path / name)

    return write


def test_check_shows_every_problem_under_its_line(inline, script):
    path = script('\ufeffworkflow Main(topic) {\r\n\tnote "{topc}\x1b[2J"\r\n  call Nowhere()\r\n}')
    done = inline("check", path)
    assert done.returncode == 2
    assert done.stdout.splitlines()[:3] == [
        f"{path}:2:9: warning: `topc` is not set here. Did you mean `topic`? [unset-variable]",
        '    2 |     note "{topc}\\u001b[2J"',
        "      |            ^",
    ]
    assert done.stdout.endswith("1 error, 1 warning.\n")
    first, second = json.loads(inline("check", path, "--json").stdout)["problems"]
    assert list(first) == ["file", "line", "column", "severity", "code", "message"]
    assert (second["file"], second["line"], second["column"], second["code"]) == (path, 3, 8, "unknown-workflow")


def test_a_warning_fails_only_a_strict_check(inline, script):
    path = script('workflow Main() { note "{x}" }')
    assert [inline("check", path, *more).returncode for more in ((), ("--strict",))] == [0, 2]
    assert inline("check", "--strict", script(DESK)).stdout == "No problems.\n"


def test_a_schedule_is_checked(inline, script):
    done = inline("check", script('workflow Main() { } schedule Daily { cron: "soon" run: Mian() }'), "--json")
    assert [problem["code"] for problem in json.loads(done.stdout)["problems"]] == ["schedule", "unknown-workflow"]


def test_a_problem_in_an_import_names_that_file(inline, script):
    other = script('import "main.loom"', "other.loom")
    [problem] = json.loads(inline("check", script('import "other.loom"'), "--json").stdout)["problems"]
    assert (problem["file"], problem["code"]) == (other, "import")


@pytest.mark.parametrize("command", ["check", "graph", "explain", "audit"])
def test_a_script_that_cannot_be_read_exits_with_2(inline, script, tmp_path, command):
    assert inline(command, script("workflow Main( {")).returncode == 2
    assert inline(command, str(tmp_path / "absent.loom")).returncode == 2


@pytest.mark.parametrize("command", ["check", "graph", "explain", "audit"])
def test_no_command_prints_a_secret(inline, script, command):
    key = "sk-" + "hunter2" * 4
    text = f'tool T {{ use: serpapi api_key: "hunter2" }} workflow Main() {{ note "{key}" run T(token = "hunter2") }}'
    done = inline(command, script(text))
    assert done.stdout
    assert "hunter2" not in done.stdout + done.stderr


def test_check_loads_no_engine_for_a_script_with_no_tool(script):
    code = "import sys\nfrom ripstop.cli import main\ntry: main(sys.argv[1:])\nfinally: print(*sys.modules)"
    path = script('agent A { model: "m" } workflow Main() { handoff "x" to A }')
    done = subprocess.run([sys.executable, "-c", code, "check", path], capture_output=True, text=True, check=True)
    assert not {"ripstop.kernel.steps", "sqlalchemy", "litellm"} & set(done.stdout.split())


def test_graph_follows_branches_loops_handlers_and_calls(inline, script):
    chart = json.loads(inline("graph", script(DESK), "--json").stdout)
    kinds = {node["id"]: node["kind"] for node in chart["nodes"]}
    assert {(kinds[edge["source"]], edge["label"], kinds[edge["target"]]) for edge in chart["edges"]} == {
        *[("start", "", "delegate"), ("delegate", "failed", "halt"), ("delegate", "", "loop")],
        *[("loop", "next", "human_prompt"), ("human_prompt", "", "loop"), ("loop", "done", "alt")],
        *[("alt", "yes", "call"), ("alt", "no", "end"), ("call", "", "end"), ("call", "calls", "start")],
        *[("start", "", "use"), ("use", "", "end")],
    }
    assert [node["kind"] for node in chart["nodes"] if node["person"]] == ["human_prompt", "use"]
    assert inline("graph", script(DESK), "--workflow", "sendd").stderr.endswith("Did you mean 'Send'?\n")


def test_text_stays_text_in_a_graph(inline, script):
    path = script(r'workflow Main() { note "\"] --> x\n<b>`a`</b> %%{init} #1; &lt; \\N \\" }')
    [label] = re.findall(r'n2\["(.*)"\]$', inline("graph", path).stdout, re.MULTILINE)
    assert not set(re.sub(r"#\d+;", "", label)) & set('"<>`%#&;\\')
    shown = re.sub(r"#(\d+);", lambda found: chr(int(found[1])), label)
    assert shown == r'Note ""] --> x <b>`a`</b> %%{init} #1; &lt; \N \"'
    [quoted] = re.findall(r'n2 \[label=(".*"), shape', inline("graph", path, "--format", "DOT").stdout)
    assert json.loads(quoted) == shown.replace("&", "&amp;")


def test_explain_says_what_may_be_done_and_spent_and_who_decides(inline, script):
    lines = [line.strip() for line in inline("explain", script(DESK)).stdout.splitlines()]
    assert {
        '1. Ask Desk: "Answer {ticket}" (up to 2 attempts). Keep the result as reply.',
        "Hook acts outside, with no approval.",
        "A run may use 5,000 tokens. At the limit, it asks a person for more.",
        'Line 7 asks "Send {reply}?".',
        "Line 10 waits for approval of Hook.",
    } <= set(lines)


def test_audit_fails_at_the_chosen_severity(inline, script):
    done = inline("audit", script(DESK), "--json")
    worst = json.loads(done.stdout)["findings"][0]
    assert done.returncode == 1
    assert (worst["rule"], worst["severity"], worst["agent"], worst["line"]) == ("LA01", "high", "Desk", 4)
    assert worst["owasp"] == "LLM01, LLM02, LLM06"
    assert inline("audit", script(DESK), "--fail-on", "none").returncode == 0
    approved = script(DESK.replace("Hook] }", "Hook] approve: [Hook] }"))
    assert [inline("audit", approved, *more).returncode for more in ((), ("--fail-on", "MEDIUM"))] == [0, 1]


def test_python_sources_are_checked_and_audited(ripstop, script):
    python = script(
        "import ripstop\napp = ripstop.App()\nprint('noise')\n"
        "@app.step\ndef pay_out(amount: int): ...\napp.agent('desk', tools=[pay_out])",
        "steps.py",
    )
    checked = ripstop("check", script("workflow Main() { run PayOut(amout = 1) }"), python, "--json")
    assert [problem["code"] for problem in json.loads(checked.stdout)["problems"]] == ["unknown-argument"]
    audited = ripstop("audit", python, "--json")
    assert (audited.returncode, json.loads(audited.stdout)["findings"][0]["agent"]) == (1, "desk")
