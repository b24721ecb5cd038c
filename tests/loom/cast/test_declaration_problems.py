import subprocess
import sys

import pytest

from ripstop.loom.bundle import compile_bundle, read_bundle
from ripstop.loom.declarations import problems
from ripstop.loom.declarations.tables import TOOL_KINDS
from tests.support.scripts import bundle_of

SHELL = 'tool T { use: shell  allow: "ls" } '


def found(text):
    script = compile_bundle(bundle_of(text))
    assert script.problems == []
    return problems(script, hosts=["find_order"])


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ('agent A { model: "m"  temprature: 1 }', "option", "Did you mean 'temperature'"),
        ('agent A { model: "m"  model: "n" }', "duplicate", "twice"),
        ('agent A { model: "m"  temperature: 3 }', "value", "from 0 to 2"),
        ('agent A { model: "m"  guard { pii: hide } }', "value", "mask, block, warn"),
        ('agent A { model: "m"  knowledge: [K] }', "name", "no knowledge K"),
        ('agent A { model: "m"  memory { facts: "f" } }', "option", "keeps no facts"),
        ('agent A { model: "m"  memory { conversation: "c" } }', "option", "keeps no conversation"),
        ('agent A { model: "m"  memory { session: "{ who }" } }', "value", "all runs would share"),
        ('agent A { model: "m"  memory { user: "who" } } workflow W(who) { }', "value", '"{who}"'),
        ('agent A { model: "m"  memory { user: "who.id" } } workflow W(who) { }', "value", '"{who.id}"'),
        ('agent A { model: "m"  memory { session: "<i>" } } workflow W(a) { for each i in a { } }', "value", '"{i}"'),
        ('agent A { model: "m"  memory { conversation: "who" session: "s" } } workflow W(who) { }', "value", '"{who}"'),
        ('agent A { model: "m"  memory { user: "{shop}-{ who }" } }', "value", "all runs would share"),
        ('agent A { model: "m"  memory { facts: "{who}" session: "main" } }', "value", "all runs would share"),
        ("agent A { routing: Cheap }", "name", "no routing Cheap"),
        ('agent A { model: "m"  tools: [Pay]  approve: [pay] }', "name", "no tool pay to approve"),
        (SHELL + 'agent A { model: "m"  tools: [T] }', "approval", "neither approved nor unattended"),
        (SHELL + 'workflow Main { use T(program = "ls") }', "approval", "Add `approve` to this step"),
        ('tool T { use: shell  allow: "bash" }', "value", "`allow_interpreters: true`"),
        ("tool T { use: shell }", "option", "needs `allow`"),
        ("tool T { use: sandbox }", "unsupported", "`sandbox`"),
        ('tool T { use: webhook  url: "https://a.test/hunter2" }', "secret", "env.NAME"),
        ('tool T { use: http  base_url: "https://a.test"  header.Authorization: "hunter2" }', "secret", "env.NAME"),
        ('tool T { use: http  base_url: "https://me:hunter2@a.test" }', "secret", "login"),
        ('mcp M { cmd: "m"  env { API_TOKEN: "hunter2" } }', "secret", "env.NAME"),
        ("tool T { use: webhook  url: env.U  effect: reads }", "value", "cannot be reads"),
        ("tool T { use: file  overwrite: true }", "value", "`mode: write`"),
        ('tool T { use: class  class: "a.FindOrders" }', "name", "find_order"),
        ("mcp M { transport: http }", "value", "needs `url`"),
        ("provider P { use: openai_compatible }", "value", "needs `base_url`"),
        ("budget { tokens: 5  when_exhausted: suspend }", "value", "Give it a window"),
        ("budget { tokens: 5 per week }", "value", "per minute, per hour"),
        ("budget { tokens: 5  per_call: 1 }", "option", "no option `per_call`"),
        ('workflow Main { delegate "x" to A -> v budget "lots" }', "value", "dollars"),
    ],
)
def test_each_fault_is_named_once(text, code, words):
    [problem] = found(text)
    assert problem.code == code and words in problem.message and "hunter2" not in problem.message


@pytest.mark.parametrize(
    "value", ['""', '"x"', '"http://["', '"\\n,"', "0", "-1", "5%", "true", "env.X", "[]", "[1]", "{ a: 1 }"]
)
def test_no_value_of_a_tools_option_raises(value):
    needed = {"url": "env.U", "api_key": "env.K", "base_url": '"https://a.test"', "from": '"a@a.test"'}
    tools = [
        {name: needed.get(name, '"x"') for name in table.required} | {option: value, "use": kind}
        for kind, table in TOOL_KINDS.items()
        for option in table.options
    ]
    blocks = (" ".join(f"{name}: {each}" for name, each in tool.items()) for tool in tools)
    assert found("\n".join(f"tool T{n} {{ {block} }}" for n, block in enumerate(blocks)))


def test_the_public_programs_are_refused_only_for_what_is_unsupported(shared):
    scripts = [compile_bundle(read_bundle(path)) for path in (shared / "loom").rglob("*.loom")]
    assert {problem.code for script in scripts for problem in problems(script)} == {"unsupported"}


def test_checking_agents_loads_no_pydantic():
    code = "import sys, ripstop.loom.declarations; sys.exit('pydantic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
