"""Describes the agents of a script, from the same tools that a run would build."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from ripstop.errors import RipstopError
from ripstop.kernel.steps import Step
from ripstop.loom.anatomy import agents_of, all_statements, reads, spelling, statements, writes
from ripstop.loom.auditing import accesses
from ripstop.loom.auditing.profiles import Access, Autonomy, Endpoint, Pick, Profile, Subject
from ripstop.loom.checking.decisions import autonomous_rung
from ripstop.loom.declarations import BUILT_INS, settings_of
from ripstop.loom.declarations.approvals import governing, step_behind
from ripstop.loom.declarations.knowledge import used_by
from ripstop.loom.declarations.sources import class_name, source_of
from ripstop.loom.problems import Problem
from ripstop.loom.script import Script
from ripstop.loom.syntax import tree
from ripstop.loom.syntax.values import Options, Schema

_CODE_FIELDS = {"code", "script", "command", "program", "patch", "sql"}
_LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1")


def describe(script: Script, host_steps: Mapping[str, Step[..., Any]]) -> Subject:
    toolbox = _Toolbox(script, host_steps)
    agents = {name: _agent(agent, script, toolbox) for name, agent in script.agents.items()}
    readers = [name for name, agent in agents.items() if agent.with_reach("fetches")]
    for name, declaration in script.agents.items():
        if settings_of(declaration).get("memory", {}).get("transcript", "none") not in ("none", "own"):
            agents[name] = replace(agents[name], overhears=next((each for each in readers if each != name), None))
    subject = Subject(autonomy=list(_autonomy(script)), endpoints=list(_endpoints(script)))
    anyone_acts_alone = any(tool.acts_alone for agent in agents.values() for tool in agent.tools)
    for workflow in script.workflows.values():
        subject.picks += _picks(workflow, agents, anyone_acts_alone)
        for coder, reader in _code_from_free_text(workflow, script, agents):
            agents[coder] = replace(agents[coder], code_from=reader)
    subject.agents = list(agents.values())
    for statement in all_statements(script):
        if isinstance(statement, tree.Run) and statement.keyword == "use":
            tool = replace(toolbox.find(statement.name.text), place=statement)
            subject.direct.append(replace(tool, approval="always") if statement.approve else tool)
    if script.agents and script.budget is None:
        subject.unbudgeted.append((None, next(iter(script.workflows.values()), None)))
    return subject


class _Toolbox:
    def __init__(self, script: Script, host_steps: Mapping[str, Step[..., Any]]) -> None:
        self._script = script
        self._steps = {spelling(name): step for name, step in host_steps.items()}
        self._declared = {name: self._of(each) for name, each in (script.tools | script.mcp_servers).items()}

    def find(self, wanted: str) -> Access:
        """A tool or `Server.tool`, under the script's `approval` blocks."""
        access = self._find(name := wanted.partition(".")[0])
        rules = governing(self._script, wanted, step_behind(self._script, name))
        if any(rule.when is None for rule in rules):
            return replace(access, approval="always")
        return replace(access, approval="sometimes") if rules and access.approval == "never" else access

    def _find(self, name: str) -> Access:
        if name in self._declared:
            return self._declared[name]
        if name in BUILT_INS and spelling(name) not in self._steps:
            self._declared[name] = accesses.of_source(source_of(name, {"use": BUILT_INS[name]}, "."))
            return self._declared[name]
        return self._of_host(name)

    def _of_host(self, name: str) -> Access:
        step = self._steps.get(spelling(name))
        return replace(accesses.of_step(step), name=name) if step else accesses.unknown(name)

    def _of(self, declaration: tree.Declaration) -> Access:
        problems: list[Problem] = []
        name, settings = declaration.name.text, settings_of(declaration, problems)
        access = accesses.unknown(name, declaration.kind)
        if not problems and settings.get("use") == "class":
            access = self._of_host(class_name(settings))
            if "reach" in settings:
                access = Access(name, "step", frozenset({settings["reach"]} - {"none"}), access.approval)
        elif not problems:
            with suppress(RipstopError):  # `check` says why
                access = accesses.of_source(source_of(name, settings, "."))
        if settings.get("allow_interpreters"):
            access = replace(access, traits=access.traits | {"interpreters"})
        return replace(access, name=name, place=declaration)


def _agent(agent: tree.Declaration, script: Script, toolbox: _Toolbox) -> Profile:
    settings = settings_of(agent)
    approved = set(settings.get("approve", ()))
    found = map(toolbox.find, (*settings.get("tools", ()), *settings.get("mcp_servers", ())))
    tools = [
        replace(tool, approval="always" if approved & {"all", tool.name} else tool.approval, place=tool.place or agent)
        for tool in found
    ]
    for name in used_by(script, [agent.name.text]):
        tools.append(replace(accesses.of_knowledge(name), place=script.knowledge.get(name, agent)))
    memory = agent.options.get("memory")
    return Profile(
        agent.name.text,
        tuple(tools),
        guards_pii=settings.get("guard", {}).get("pii") in ("mask", "block"),
        remembers=isinstance(memory, Options) and any(each.name.text != "transcript" for each in memory.entries),
        place=agent,
    )


def _picks(workflow: tree.Workflow, agents: Mapping[str, Profile], anyone_acts_alone: bool) -> Iterator[Pick]:
    """The places where a model may pick the next agent. Only data from a person or a task is trusted."""
    trusted = {name.text for name in workflow.parameters}
    for statement in statements(workflow.body):
        target = vars(statement).get("target")
        if target and target.from_data and target.name.parts[0] not in trusted:
            listed = [agents[name.text] for name in target.among or () if name.text in agents]
            acts = any(tool.acts_alone for each in listed for tool in each.tools) if listed else anyone_acts_alone
            yield Pick(target.name.text, bool(listed), acts, target)
        passes_on = isinstance(statement, tree.Set | tree.ForEach)
        is_trusted = isinstance(statement, tree.HumanPrompt | tree.Run) or (
            passes_on and all(path.parts[0] in trusted for path in reads(statement))
        )
        for name in (statement.item,) if isinstance(statement, tree.ForEach) else writes(statement):
            (trusted.add if is_trusted else trusted.discard)(name.text)


def _code_from_free_text(
    workflow: tree.Workflow, script: Script, agents: Mapping[str, Profile]
) -> list[tuple[str, str]]:
    """Each agent that writes code from another's untyped answer, with that other."""
    found, free_text = [], dict[str, str]()
    for statement in statements(workflow.body):
        source = next((free_text[path.text] for path in reads(statement) if path.text in free_text), None)
        for name in (name.text for name in agents_of(statement) if name.text in agents):
            schema = vars(statement).get("expecting") or script.agents[name].options.get("output_schema")
            fields = {field.name.text.lower() for field in schema.fields} if isinstance(schema, Schema) else set()
            if source and (fields & _CODE_FIELDS or agents[name].with_reach("runs")):
                found.append((name, source))
            if not schema and agents[name].with_reach("fetches"):
                free_text |= {variable.text: name for variable in writes(statement)}
    return found


def _autonomy(script: Script) -> Iterator[Autonomy]:
    for name, decision in script.decisions.items():
        ladder = script.ladders.get(decision.ladder.text) if decision.ladder else None
        if ladder and (rung := autonomous_rung(decision, ladder)):
            agent = decision.proposed_by.text if decision.proposed_by else None
            alone = ladder.climbing == "automatic" or rung is ladder.rungs[0]
            yield Autonomy(name, agent, alone, bool(rung.sample and rung.sample.value), ladder)


def _endpoints(script: Script) -> Iterator[Endpoint]:
    for name, provider in script.providers.items():
        if provider.options.get("base_url") and provider.options.get("api_key"):
            yield Endpoint(name, _is_local(settings_of(provider).get("base_url", "")), provider)


def _is_local(url: str) -> bool:
    try:
        return urlsplit(url).hostname in _LOCAL_HOSTS
    except ValueError:
        return False
