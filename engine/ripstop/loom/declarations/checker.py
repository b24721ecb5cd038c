"""Every fault in a script's declarations. It does no I/O, and loads only the toolkits that the script declares."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property

from ripstop.errors import RipstopError, suggestion
from ripstop.loom.anatomy import all_statements, names_set_by, spelling
from ripstop.loom.declarations.approvals import governing
from ripstop.loom.declarations.budgets import budget_of, budgets_of
from ripstop.loom.declarations.knowledge import knowledge_of, search_tool, used_by
from ripstop.loom.declarations.memory import converses, has_owner, keeps_facts, varies
from ripstop.loom.declarations.options import Settings
from ripstop.loom.declarations.providers import gateway_of
from ripstop.loom.declarations.sources import class_name, source_of
from ripstop.loom.declarations.tables import settings_of
from ripstop.loom.problems import Place, Problem, Severity
from ripstop.loom.script import Script
from ripstop.loom.syntax.tree import Cap, Declaration, ForEach, Run, Workflow, walk
from ripstop.loom.syntax.values import PLACEHOLDER, Items, Name, Options, Text

_LONGEST_NAME = 64  # providers take no longer one for a tool
_PYTHON_OPTION = re.compile(r"\b([a-z_]+)=(True|False|\"\w+\")?")


def problems(script: Script, hosts: Collection[str] | None = None) -> list[Problem]:
    """`hosts` names the app's steps. Without it, the step that a `class` tool stands for is taken to exist."""
    return sorted(set(_Checker(script, hosts).found))


class _Checker:
    def __init__(self, script: Script, hosts: Collection[str] | None) -> None:
        self.found: list[Problem] = []
        self._script, self._hosts = script, hosts
        self._tools = {name: self._check_source(each) for name, each in script.tools.items()}
        for server in script.mcp_servers.values():
            self._check_source(server)
        for provider in script.providers.values():
            self._check_provider(provider)
        for knowledge in script.knowledge.values():
            self._check_knowledge(knowledge.name.text, knowledge.options, settings_of(knowledge, self.found))
        plain_blocks = (*script.routings.values(), *script.personas.values(), *script.approvals.values())
        for plain in filter(None, (*plain_blocks, script.rate_limits)):
            settings_of(plain, self.found)
        if script.budget:
            settings_of(script.budget, self.found)
            self._check_budget(script.budget.options)
        for agent in script.agents.values():
            self._check_agent(agent)
        for workflow in script.workflows.values():
            self._check_statements(workflow)

    def _report(self, place: Place, code: str, message: str, severity: Severity = "error") -> None:
        self.found.append(Problem.at(place, code, message, severity))

    @contextmanager
    def _building(self, block: Options | Cap) -> Iterator[None]:
        """Reports what the Python API refuses, in the script's spelling, at the option that it names first."""
        try:
            yield
        except RipstopError as error:
            named = _PYTHON_OPTION.search(str(error))
            place = block.get(named[1]) if named and isinstance(block, Options) else None
            self._report(place or block, "value", _PYTHON_OPTION.sub(_as_in_a_script, str(error)))

    def _sound_settings(self, declaration: Declaration) -> tuple[Settings, bool]:
        before = len(self.found)
        return settings_of(declaration, self.found), len(self.found) == before

    def _check_source(self, declaration: Declaration) -> Settings:
        name, (settings, sound) = declaration.name.text, self._sound_settings(declaration)
        if "'" in name or len(name) > _LONGEST_NAME:
            self._report(declaration.name, "value", f"A tool's name has up to {_LONGEST_NAME} characters, and no '.")
        elif declaration.kind == "mcp" and name in self._script.tools:
            self._report(declaration.name, "duplicate", f"{name} is the name of a tool too. Rename one.")
        elif sound and settings.get("use") == "class":
            self._check_host(declaration.options.get("class") or declaration, class_name(settings))
        elif sound:
            with self._building(declaration.options):
                source_of(name, settings, ".")
        return settings

    def _check_provider(self, declaration: Declaration) -> None:
        settings, sound = self._sound_settings(declaration)
        if sound:
            with self._building(declaration.options):
                gateway_of(declaration.name.text, settings, look_up=lambda reference: "https://example.com")

    def _check_knowledge(self, name: str, block: Options, settings: Settings) -> None:
        if bool(block.get("source")) == bool(block.get("path")):
            self._report(block, "option", f"The knowledge {name} needs one of `source` and `path`: its folder or file.")
        elif settings.keys() & {"source", "path"}:
            with self._building(block):
                knowledge_of("loom", name, settings, ".")
        self._check_embedding(block, settings)

    def _check_memory(self, agent: str, block: Options, memory: Settings) -> None:
        self._check_embedding(block, memory)
        if not block.get("facts") and (idle := memory.keys() & {"embedding", "recall", "min_similarity"}):
            self._report(block, "option", f"`{min(idle)}` does nothing alone. Add `facts: true`.", "warning")
        if not has_owner(memory) and (keeps_facts(memory) or converses(memory)):
            lost = " and no ".join(["conversation"] * converses(memory) + ["facts"] * keeps_facts(memory))
            message = f'{agent} keeps no {lost}, since nothing says whose memory it is. Add `user: "{{user_id}}"`.'
            self._report(block, "option", message, "warning")
        for option in filter(memory.__contains__, ("user", "session", "conversation", "facts")):
            self._check_shared(block.get(option) or block, option, memory)

    def _check_shared(self, place: Place, option: str, memory: Settings) -> None:
        """Report a variable that is written in a way that is not filled in, which would give all users one memory."""
        written, problem = memory[option], f"This `{option}` is not filled in, so all runs would share one memory."
        if option == "facts":
            if "{" in written:
                self._report(place, "value", f'{problem} Write `facts: true`, and `user: "{{customer}}"`.')
        elif {"{", "}"} & set(PLACEHOLDER.sub("", written)):
            self._report(place, "value", f'{problem} Write a name in braces with no spaces, as in "{{customer}}".')
        elif (path := written.strip(" $<>%:@[]()")).partition(".")[0] in self._variables:
            # Beside a variable, a fixed `session` or `conversation` is only a label. The `user` owns the facts.
            if option == "user" or not any(varies(memory, each) for each in ("user", "session", "conversation")):
                self._report(place, "value", f'{problem} For the variable, write "{{{path}}}".')
            elif option == "session":
                self._report(
                    place, "value", f'This `session` is fixed. For the variable, write "{{{path}}}".', "warning"
                )

    @cached_property
    def _variables(self) -> set[str]:
        parameters = {name.text for workflow in self._script.workflows.values() for name in workflow.parameters}
        items = {each.item.text for each in all_statements(self._script) if isinstance(each, ForEach)}
        return parameters.union(items, *map(names_set_by, all_statements(self._script)))

    def _check_embedding(self, block: Options, settings: Settings) -> None:
        if (prefix := settings.get("embedding", "").partition("/")[0]) in self._script.providers:
            message = f"`embedding` does not use the script's provider {prefix}, but a worker's gateways and keys."
            self._report(block.get("embedding") or block, "value", message, "warning")

    def _check_budget(self, block: Options) -> None:
        if not any(each.name.text in ("tokens", "calls", "cost", "per_call") for each in block.entries):
            self._report(block, "option", "A budget needs `tokens`, `calls` or `cost`.")
        with self._building(block):
            budgets_of(block)

    def _check_agent(self, agent: Declaration) -> None:
        script, name, block = self._script, agent.name.text, agent.options
        settings = settings_of(agent, self.found)
        if isinstance(budget := block.get("budget"), Options):
            self._check_budget(budget)
        if isinstance(memory := block.get("memory"), Options):
            self._check_memory(name, memory, settings["memory"])
        if isinstance(inline := block.get("knowledge"), Options):
            self._check_knowledge(name, inline, settings.pop("knowledge"))
            if name in script.knowledge:
                self._report(inline, "duplicate", f"This takes the name {name}, which a `knowledge` has. Rename that.")
        if not block.get("model") and not block.get("routing"):
            self._report(agent.name, "option", f"agent {name} names no `model`, so it uses RIPSTOP_MODEL.", "warning")
        if isinstance(guard := block.get("guard"), Options) and guard.get("bias_model") and not guard.get("bias"):
            self._report(guard, "option", "`bias_model` does nothing alone. Add `bias: warn` or `bias: block`.")
        if re.fullmatch(r"\S+", settings.get("system_template", "")):
            message = "`system_template` is sent to the model as written. To name a file, use `prompt`."
            self._report(block.get("system_template") or block, "value", message, "warning")
        for option, known in (
            ("routing", script.routings),
            ("mcp_servers", script.mcp_servers),
            ("persona", script.personas),
            ("knowledge", script.knowledge),
        ):
            for wanted, place in _named(block, settings, option):
                if wanted not in known and not (option == "persona" and " " in wanted):
                    self._unknown(place, option.replace("mcp_servers", "mcp"), wanted, known)
        self._check_tools(agent, settings)

    def _check_tools(self, agent: Declaration, settings: Settings) -> None:
        tools, servers, approved = (settings.get(option, []) for option in ("tools", "mcp_servers", "approve"))
        for tool, place in _named(agent.options, settings, "tools"):
            if not {tool, "all"} & set(approved):
                self._check_shell(place, tool, f"Add `approve: [{tool}]` to {agent.name.text}")
        for search in map(search_tool, used_by(self._script, [agent.name.text], "tool")):
            if search in tools:
                self._report(agent.name, "duplicate", f"Its knowledge gives it {search}. Take that out of `tools`.")
            tools = [*tools, search]
        # The tools of a server or a spec are known only to a worker, which checks these names then.
        if not servers and all(self._tools.get(tool, {}).get("use") != "openapi" for tool in tools):
            for tool, place in _named(agent.options, settings, "approve"):
                if tool != "all" and tool not in tools:
                    message = f"{agent.name.text} has no tool {tool} to approve. {suggestion(tool, tools)}"
                    self._report(place, "name", message)

    def _check_statements(self, workflow: Workflow) -> None:
        for node in walk(workflow):
            if isinstance(node, Cap):
                with self._building(node):
                    budget_of([node])
            elif isinstance(node, Run) and node.keyword == "use" and not node.approve:
                self._check_shell(node, node.name.text, "Add `approve` to this step")

    def _check_shell(self, place: Place, tool: str, fix: str) -> None:
        settings = self._tools.get(tool, {})
        if settings.get("use") == "shell" and not settings.get("unattended") and not governing(self._script, tool):
            message = f"The shell {tool} is neither approved nor unattended. {fix}, or `unattended: true` to the tool."
            self._report(place, "approval", message)

    def _check_host(self, place: Place, name: str) -> None:
        if self._hosts is not None and spelling(name) not in map(spelling, self._hosts):
            self._unknown(place, "step", name, self._hosts)

    def _unknown(self, place: Place, kind: str, name: str, known: Collection[str]) -> None:
        if self._script.complete:
            self._report(place, "name", f"There is no {kind} {name:.80}. {suggestion(name[:80], known)}")


def _named(block: Options, settings: Settings, option: str) -> Iterator[tuple[str, Place]]:
    """Each name in an option, with its place."""
    value, names = block.get(option), settings.get(option, [])
    items = value.items if isinstance(value, Items) else ()
    places = {
        each.text if isinstance(each, Name) else each.value: each for each in items if isinstance(each, Name | Text)
    }
    for name in [names] if isinstance(names, str) else names:
        yield name, places.get(name) or value or block


def _as_in_a_script(option: re.Match[str]) -> str:
    value = (option[2] or "").strip('"').lower()
    return f"`{option[1]}: {value}`" if value else f"`{option[1]}`"
