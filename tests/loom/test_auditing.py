import pytest

from ripstop import App, Approval, Budget, Guard, UsageError
from ripstop.loom.auditing import from_python, from_script
from ripstop.loom.auditing.rules import findings
from ripstop.loom.bundle import compile_bundle
from ripstop.tools import Calculator, Files, Http, McpServer, RestServer, Shell, WebSearch
from tests.support.scripts import bundle_of

TOOLS = """
budget { tokens: 1000 }
tool Db { use: sql url: env.DB }
tool Hook { use: webhook url: env.HOOK unattended: true }
"""
GUARDED = 'model: "m" guard { pii: mask }'
LADDER = "decision D { proposed by: A choices: a, b ladder: L } ladder L { rung low { mode: blind } "


def rules(subject):
    return {f"{finding.rule} {finding.severity}" for finding in findings(subject)}


def of_script(agent, more="", steps=None):
    script = compile_bundle(bundle_of(f"{TOOLS} agent A {{ {GUARDED} {agent} }} {more}"))
    assert not script.problems
    return rules(from_script.describe(script, steps or {}))


@pytest.mark.parametrize(
    ("agent", "more", "expected"),
    [
        ("tools: [web_search, Db, calculator]", "", []),
        ("tools: [web_search, Db, Hook]", "", ["LA01 high", "LA02 medium"]),
        ("tools: [web_search, Db, Hook] approve: [Hook]", "", ["LA01 medium"]),
        ("tools: [Mystery]", "", ["LA01 high", "LA02 medium", "LA14 low"]),
        ("tools: [T]", 'tool T { use: class class: "a.B" reach: reads }', []),
        ("tools: [T]", 'tool T { use: shell allow: "df" unattended: true }', ["LA02 high"]),
        (
            "tools: [T] approve: all",
            'tool T { use: shell allow: "python" allow_interpreters: true }',
            ["LA01 medium", "LA06 high"],
        ),
        ("tools: [T]", "tool T { use: file mode: write overwrite: true }", ["LA02 low", "LA12 low"]),
        (
            "tools: [T]",
            'tool T { use: http base_url: "http://10.0.0.1" allow_http: true allow_private: true }',
            ["LA05 high", "LA05 medium"],
        ),
        ("tools: [T]", 'tool T { use: http base_url: "https://example.com" methods: "POST" }', []),
        ("tools: [T]", 'tool T { use: http base_url: env.API methods: "POST" unattended: true }', ["LA02 medium"]),
        ("tools: [T]", 'tool T { use: http base_url: "https://example.com" methods: "DELETE" }', []),
        (
            "tools: [T] approve: [T]",
            'tool T { use: email from: "a@example.com" allow_to: "*@example.com" host: "localhost" security: none }',
            ["LA07 low", "LA07 medium"],
        ),
        ("mcp_servers: [S]", 'mcp S { cmd: "server" }', ["LA01 medium", "LA08 medium"]),
        ("mcp_servers: [S]", 'mcp S { cmd: "server" unattended: true }', ["LA01 high", "LA02 medium", "LA08 medium"]),
        ('tools: [web_search] memory { conversation: "memory" }', "", ["LA09 medium"]),
        ("", LADDER + "rung top { mode: autonomous } climbing is automatic }", ["LA10 medium", "LA10 low"]),
        ("", LADDER + "rung top { mode: autonomous sample 5% blind } climbing needs approval from me }", []),
        ("knowledge: [K]", 'knowledge K { path: "docs" }', ["LA13 info"]),
        ("", 'provider P { use: openai base_url: "https://example.com" api_key: env.KEY }', ["LA15 medium"]),
        (
            "tools: [web_search]",
            'agent B { model: "m" output_schema: { script: string } }'
            'workflow W() { delegate "x" to A -> found delegate "{found}" to B -> fix }',
            ["LA16 info"],
        ),
        ("memory { transcript: all }", 'agent B { model: "m" tools: [web_search] }', ["LA21 info"]),
        (
            "tools: [Db, Hook] memory { transcript: all }",
            'agent B { model: "m" tools: [web_search] }',
            ["LA21 high", "LA02 medium"],
        ),
        ("tools: [Hook]", 'workflow W() { delegate "x" to A -> a handoff "x" to {a} }', ["LA22 high", "LA02 medium"]),
        ("", 'workflow W() { delegate "x" to A -> a handoff "x" to {a} in [A] }', ["LA22 low"]),
        ("", 'workflow W() { human_prompt "Who?" -> a handoff "x" to {a} }', []),
        ("", "workflow W(a) { use Hook(text = a) }", ["LA02 medium"]),
        ("", "workflow W(a) { use Hook(text = a) approve }", []),
    ],
)
def test_each_rule_on_a_script(agent, more, expected):
    assert of_script(agent, more) == set(expected)


def test_a_script_with_no_budget_and_no_guard():
    script = compile_bundle(bundle_of('tool F { use: file } agent A { model: "m" tools: [F] }'))
    assert rules(from_script.describe(script, {})) == {"LA03 medium", "LA04 low"}


def test_a_script_takes_the_reach_and_approval_of_a_step():
    step = App().step(reach="sends", approval=True, name="pay_out")(lambda: None)
    assert of_script("tools: [PayOut]", steps={"pay_out": step}) == set()


def of_python(*tools):
    app = App()
    app.agent("desk", tools=tools, budget=Budget(calls=5), guard=Guard(pii="mask"))
    return rules(from_python.describe(app.registry))


def step(name, **options):
    return App().step(name=name, **options)(lambda amount: None)


def test_a_step_counts_as_all_three_until_it_says_what_it_reaches():
    assert of_python(step("pay")) == {"LA01 high", "LA02 medium", "LA14 low"}
    assert of_python(step("find", effect="read")) == {"LA14 low"}
    assert of_python(step("pay", reach="sends"), step("find", effect="read", reach="reads")) == {"LA02 medium"}
    assert of_python(step("add", reach="none"), Calculator()) == set()
    with pytest.raises(UsageError, match="fetches"):
        step("pay", reach="money")


def test_an_approval_for_only_some_calls_leaves_a_way_out():
    assert "LA01 medium" in of_python(step("pay", approval=True))
    assert of_python(step("pay", approval=Approval(when=lambda amount: amount > 9))) == {"LA01 high", "LA14 low"}


def test_toolkits_and_servers_are_judged_by_their_options(tmp_path):
    assert of_python(Shell(allow="df")) == set()
    assert of_python(Shell(allow="df", unattended=True)) == {"LA02 high"}
    assert of_python(WebSearch(), Files()) == set()
    assert of_python(WebSearch(), Files(mode="readwrite")) == {"LA01 high", "LA02 low"}
    assert of_python(Http("api", "https://example.com", methods="POST"), Files()) == {"LA01 medium"}
    assert of_python(RestServer("rest", "https://example.com", effects={"*": "read"})) == {"LA08 medium"}
    command = ["touch", str(started := tmp_path / "started")]
    assert of_python(McpServer("notes", command)) == {"LA01 medium", "LA08 medium"}
    assert of_python(McpServer("notes", command, unattended=["erase"])) == {"LA01 high", "LA02 medium", "LA08 medium"}
    assert of_python(McpServer("notes", command, only=["get"], effects={"get": "read"})) == {"LA08 medium"}
    assert not started.exists()


def test_an_agent_has_the_reach_of_the_agents_that_it_uses():
    app = App()
    reader = app.agent("reader", tools=[WebSearch()])
    lead = app.agent("lead", tools=[reader, step("pay", reach=["reads", "sends"])], budget=Budget(calls=5))
    worst = findings(subject := from_python.describe(app.registry))[0]
    assert (worst.rule, worst.agent) == ("LA01", lead.name)
    assert "through reader" in worst.message
    assert subject.unbudgeted == []


def test_an_agent_needs_a_budget_unless_each_workflow_that_uses_it_has_one():
    app = App()
    covered, exposed = app.agent("covered"), app.agent("exposed")
    app.agent("alone")

    @app.workflow(budget=Budget(calls=5))
    async def careful(ctx):
        return [await ctx.agent(covered, "x"), await ctx.agent(exposed, "x")]

    @app.workflow
    async def careless(ctx):
        return await ctx.agent(exposed, "x")

    assert {finding.agent for finding in findings(from_python.describe(app.registry))} == {"exposed", "alone"}
