"""Finds the agent to talk to, which is a plain assistant if no source is given."""

import os
from collections.abc import Sequence

from ripstop.agents.agent import Agent
from ripstop.app import App
from ripstop.cli.sources import load
from ripstop.errors import UsageError, suggestion
from ripstop.settings import Settings
from ripstop.tools.builtin.calculator import Calculator
from ripstop.tools.builtin.clock import Clock
from ripstop.tools.builtin.files import Files
from ripstop.tools.builtin.text import Text
from ripstop.tools.config_files import load_servers


def find_partner(
    sources: Sequence[str], name: str | None, model: str | None, configs: Sequence[str]
) -> tuple[App, Agent]:
    if model := (model or "").strip():
        os.environ["RIPSTOP_MODEL"] = model
    if sources and configs:
        raise UsageError("--config is for the plain assistant. Give your agent tools=[*load_servers(FILE)] instead.")
    if not sources and not os.environ.get("RIPSTOP_MODEL", "").strip():
        raise UsageError("There is no model to talk to. Give --model, such as openai/gpt-5, or set RIPSTOP_MODEL.")
    app = load(sources) if sources else plain_assistant(configs)
    agent = _choose(app, name)
    if model and agent.model not in (None, model):
        raise UsageError(f"Agent {agent.name} names its own model, {agent.model}. Leave --model out.")
    agent.check_ready()
    return app, agent


def plain_assistant(configs: Sequence[str] = ()) -> App:
    """Only files named in `configs` are read: one that came with the folder could start any program."""
    # The files here are the user's own, so appending to one needs approval, as overwriting it does.
    files = Files(root=".", mode="readwrite", overwrite=True, delete=True, approve=["files_append"])
    servers = [server for path in dict.fromkeys(configs) for server in load_servers(path)]
    app = App()
    app.settings = Settings.load()  # it is no app of its own, and uses the journal's
    app.agent(
        "assistant",
        instructions="You are a helpful assistant in a terminal. Answer in plain text.",
        tools=[files, Calculator(), Clock(), Text(), *servers],
    )
    return app


def _choose(app: App, name: str | None) -> Agent:
    every = map(app.registry.workflow, app.registry.workflows)
    agents = {each.name: each for each in every if isinstance(each, Agent)}
    if not agents:
        raise UsageError("The App has no agent. Declare one with app.agent().")
    if name is not None:
        if name.strip() not in agents:
            raise UsageError(f"There is no agent {name!r}. {suggestion(name, agents)}")
        return agents[name.strip()]
    candidates = [each for each in agents.values() if len(agents) == 1 or each.name.lower() == "main"]
    if len(candidates) != 1:
        raise UsageError(f"Say which agent to talk to with --agent: {', '.join(sorted(agents))}.")
    return candidates[0]
