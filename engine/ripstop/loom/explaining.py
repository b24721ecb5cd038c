"""A script in plain English: what it does, what it may touch and spend, and where a person decides."""

from collections.abc import Iterator

from ripstop.loom import wording
from ripstop.loom.anatomy import all_statements, blocks, names_in
from ripstop.loom.auditing.profiles import Access, Profile, Subject
from ripstop.loom.checking.decisions import autonomous_rung
from ripstop.loom.declarations import settings_of
from ripstop.loom.declarations.approvals import is_approved, rules_of
from ripstop.loom.declarations.knowledge import path_of, used_by
from ripstop.loom.declarations.memory import has_owner, keeps_facts
from ripstop.loom.script import Script
from ripstop.loom.syntax import tree
from ripstop.loom.syntax.values import Invocation, Name, Number, Options, Text
from ripstop.loom.wording import joined, shown

_HEADINGS = {
    "otherwise": "Otherwise",
    "on_failure": "If that fails",
    "on_declined": "If the person declines",
    "on_exhausted": "If the limit is reached",
    "on_too_many": "If there are too many items",
    "on_violation": "If personal data is found",
}
_AT_THE_LIMIT = {"stop": "it stops", "suspend": "it waits for the budget to refill", "ask": "it asks a person for more"}
_PII = {
    "mask": "Personal data is masked.",
    "block": "Personal data fails its step.",
    "warn": "Personal data is logged.",
}


def explain(script: Script, subject: Subject) -> list[str]:
    sections = {
        **{_title(workflow): list(_steps(workflow.body, "")) or ["Nothing."] for workflow in script.workflows.values()},
        "Agents": [line for agent in subject.agents for line in _agent(agent, script)],
        "What runs with no model": list(dict.fromkeys(_without_model(script, subject))),
        "Schedules": [_schedule(schedule) for schedule in script.schedules.values()],
        "What it may spend": list(_spending(script)),
        "Where a person decides": list(_people(script, subject)) or ["Nowhere that this script says."],
    }
    parts = [["", title, *(f"  {line}" for line in lines)] for title, lines in sections.items() if lines]
    return [line for part in parts for line in part][1:]


def _title(workflow: tree.Workflow) -> str:
    inputs = joined(name.text for name in workflow.parameters)
    return f"Workflow {workflow.name.text}" + (f", given {inputs}" if inputs else "")


def _steps(block: tree.Block, indent: str) -> Iterator[str]:
    for number, statement in enumerate(block, 1):
        limits, destination = ", ".join(wording.limits(statement)), vars(statement).get("destination")
        line = f"{indent}{number}. {wording.action(statement)}" + (f" ({limits})" if limits else "")
        line += ":" if "body" in blocks(statement) else "."
        yield line + (f" Keep the result as {wording.destination(destination)}." if destination else "")
        for name, inner in blocks(statement).items():
            if name != "body":
                yield f"{indent}   {_HEADINGS[name]}:"
            yield from _steps(inner, indent + "     ")


def _agent(agent: Profile, script: Script) -> Iterator[str]:
    settings = settings_of(script.agents[agent.name])
    model = (
        f"the models of {settings['routing']}" if "routing" in settings else settings.get("model", "the default model")
    )
    remembers = agent.remembers and has_owner(memory := settings.get("memory", {}))
    traits = [_PII.get(settings.get("guard", {}).get("pii")), "It remembers across runs." * remembers]
    yield " ".join(filter(None, [f"{agent.name} uses {model}{'' if agent.tools else ', and has no tools'}.", *traits]))
    yield from (f"  {_tool(tool)}" for tool in agent.tools if tool.kind != "knowledge")
    for each in used_by(script, [agent.name]).values():
        when = "when it chooses" if each.get("mode") == "tool" else "before each task"
        yield f"  It searches the documents in {path_of(each)} {when}."
    if remembers and keeps_facts(memory):
        whose = memory.get("user") or memory.get("session")
        yield f"  It saves and recalls facts, {f'apart for each {whose}' if '{' in (whose or '') else 'shared by all'}."


def _tool(tool: Access) -> str:
    approval = {"always": ", once a person approves", "sometimes": "; a person approves some calls"}
    return f"{tool.name} {tool.describe()}{approval.get(tool.approval, ', with no approval' if tool.act else '')}."


def _without_model(script: Script, subject: Subject) -> Iterator[str]:
    for statement in all_statements(script):
        if isinstance(statement, tree.Run) and statement.keyword == "run":
            yield f"{statement.name.text} is a step of your Python code, with its own effects and approvals."
    yield from map(_tool, subject.direct)


def _schedule(schedule: tree.Declaration) -> str:
    options, run = schedule.options, schedule.options.get("run")
    named = (
        [run.name]
        if isinstance(run, Invocation)
        else [n for o in ("run", "workflow", "agent") for n in names_in(options, o)]
    )
    when = [
        f"{option} {shown(value)}"
        for option in ("cron", "every", "pattern", "timezone")
        if isinstance(value := options.get(option), Text | Number | Name)
    ]
    return (
        f"{schedule.name.text} starts {joined(name.text for name in named) or 'nothing'}: {', '.join(when) or 'once'}."
    )


def _budget(who: str, block: Options) -> Iterator[str]:
    limits = []
    for option in block.entries:
        window = f" per {option.per.text}" if option.per else ""
        if option.name.text in ("tokens", "calls", "per_call") and isinstance(option.value, Number):
            unit = "tokens an answer" if option.name.text == "per_call" else option.name.text
            limits.append(f"{option.value.value:,}{option.value.unit} {unit}{window}")
        elif option.name.text == "cost" and isinstance(option.value, Text):
            limits.append(f"${option.value.value.lstrip('$ ')}{window}")
    if limits:
        yield f"{who} may use {joined(limits)}. At the limit, {_AT_THE_LIMIT.get(_when_exhausted(block), 'it stops')}."


def _when_exhausted(block: Options) -> str:
    return "".join(name.text.lower() for name in names_in(block, "when_exhausted"))


def _budgets(script: Script) -> Iterator[tuple[str, Options]]:
    if script.budget:
        yield "A run", script.budget.options
    for name, agent in script.agents.items():
        if isinstance(block := agent.options.get("budget"), Options):
            yield name, block


def _spending(script: Script) -> Iterator[str]:
    if not script.agents:
        yield "Nothing: it uses no model."
    elif script.budget is None:
        yield "A run has no budget."
    for who, block in _budgets(script):
        yield from _budget(who, block)
    for statement in all_statements(script):
        if caps := vars(statement).get("caps"):
            yield f"{_line(statement, script)} may use {wording.caps(caps)}."


def _line(statement: tree.Statement, script: Script) -> str:
    return f"Line {statement.line}" + ("" if statement.file == script.entry else f" of {statement.file}")


def _people(script: Script, subject: Subject) -> Iterator[str]:
    gated = {id(tool.place) for tool in subject.direct if tool.approval != "never"}
    for statement in all_statements(script):
        if isinstance(statement, tree.HumanPrompt):
            yield f"{_line(statement, script)} asks {shown(statement.question)}."
        elif isinstance(statement, tree.Run) and (id(statement) in gated or is_approved(script, statement)):
            yield f"{_line(statement, script)} waits for approval of {statement.name.text}."
        elif isinstance(statement, tree.Decide) and (decision := script.decisions.get(statement.decision.text)):
            yield f"{_line(statement, script)} decides {decision.name.text}. {_decision(decision, script)}"
    for agent in subject.agents:
        if names := [tool.name for tool in agent.tools if tool.approval != "never"]:
            yield f"{agent.name} waits for approval to use {joined(names, 'or')}."
    yield from map(wording.rule, rules_of(script))
    for who, block in _budgets(script):
        if _when_exhausted(block) == "ask":
            yield f"{who} asks for more when its budget is spent."


def _decision(decision: tree.DecisionNode, script: Script) -> str:
    agent = decision.proposed_by.text if decision.proposed_by else "An agent"
    usual = f"{agent} proposes, and {decision.ask.text if decision.ask else 'a person'} decides"
    ladder = script.ladders.get(decision.ladder.text) if decision.ladder else None
    if not ladder or not (rung := autonomous_rung(decision, ladder)):
        return f"{usual}."
    consent = f", which {ladder.climbing.text} must allow" if isinstance(ladder.climbing, Name) else ""
    sample = f", but for a sample of {rung.sample.value}%" if rung.sample else ""
    return f"{usual}. On the rung {rung.name.text}{consent}, {agent} decides alone{sample}."
