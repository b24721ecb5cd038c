"""An `agent` declaration, with its persona, prompt and routing, as the options of one of ripstop's agents."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ripstop.agents.code import AgentCode
from ripstop.agents.observations import as_text
from ripstop.agents.options import AgentOptions
from ripstop.agents.records import Patience, Spec
from ripstop.agents.setup import pin
from ripstop.errors import UsageError, suggestion
from ripstop.guards import Guard
from ripstop.loom.declarations.memory import memory_of
from ripstop.loom.declarations.options import Settings
from ripstop.loom.declarations.providers import describe_model
from ripstop.loom.declarations.tables import settings_of
from ripstop.loom.script import Script

Exchange = tuple[str, str, Any]  # an agent, its task and its answer

_MAX_ITERATIONS = 10
_REMEMBERED_MESSAGES = 20
_TASK_NOW = "Your task now:\n"
_LONGEST_TRANSCRIPT = 100_000  # characters
_USUAL_RATE_LIMITS = {"on_limit": "suspend", "max_wait": 86_400.0, "max_resumes": 50}


def options_of(script: Script, name: str, model: str | None, screened: bool = False) -> AgentOptions:
    """An agent's options. `model` replaces every model that the script names for it."""
    settings = settings_of(script.agents[name])
    guard = settings.get("guard", {}) | ({"pii": "block"} if screened else {})
    if model and "bias_model" in guard:
        guard["bias_model"] = model
    return (AgentOptions(model=model) if model else _models(script, settings)) | AgentOptions(
        instructions=_instructions(script, settings),
        temperature=settings.get("temperature"),
        max_turns=settings.get("max_iterations", _MAX_ITERATIONS),
        max_tokens=settings.get("budget", {}).get("per_call"),
        guard=Guard(**guard),
        memory=memory_of(settings.get("memory", {}), model, script.format),
    )


def spec_of(script: Script, name: str, code: AgentCode, model: str | None, screened: bool) -> Spec:
    """The Spec of a script's agent. Runs in a step."""
    settings = settings_of(script.agents[name])
    spec = pin(name, options_of(script, name, model, screened), code, partial(describe_model, script))
    _check_approved(name, settings, spec)
    first = spec["models"][0]
    first["defaults"] = first["defaults"] | {
        "history_window": settings.get("memory", {}).get("limit", _REMEMBERED_MESSAGES)
    }
    if script.rate_limits:
        limits: Settings = _USUAL_RATE_LIMITS | settings_of(script.rate_limits)
        spec["patience"] = Patience(
            waits=0 if limits["on_limit"] == "fail" else limits["max_resumes"], longest=limits["max_wait"]
        )
    return spec


def with_transcript(name: str, memory: Settings, task: str, earlier: Sequence[Exchange]) -> str:
    """The task, after the newest of the earlier exchanges that the agent asks to see."""
    if (wanted := memory.get("transcript", "none")) == "none":
        return task
    shown, room = list[str](), _LONGEST_TRANSCRIPT
    for agent, asked, answer in reversed(earlier):
        if wanted != "own" or agent == name:
            shown.append(f"{agent} was asked: {asked}\n{agent} answered: {as_text(answer)}"[-room:])
            if (room := room - len(shown[-1])) == 0:
                break
    return "\n\n".join(["Earlier in this run:", *reversed(shown), _TASK_NOW + task]) if shown else task


def without_transcript(prompt: str) -> str:
    return prompt.rpartition(_TASK_NOW)[2]


def _models(script: Script, settings: Settings) -> AgentOptions:
    if "routing" not in settings:
        return AgentOptions(model=settings.get("model"))
    routing = settings_of(script.routings[settings["routing"]])
    return AgentOptions(
        model=routing["primary"],
        fallbacks=routing.get("fallback", []) + routing.get("fallbacks", []),
        model_order="listed" if routing.get("strategy") == "fallback" else "cheapest",
    )


def _instructions(script: Script, settings: Settings) -> str:
    persona = settings.get("persona", "")
    if persona in script.personas:
        traits = settings_of(script.personas[persona])
        persona = "\n".join(f"Your {trait}: {' '.join(said)}" for trait, said in traits.items())
    prompt = script.prompts[settings["prompt"]].text if "prompt" in settings else ""
    parts = (persona, prompt, settings.get("system_template", ""), settings.get("system", ""))
    return "\n\n".join(filter(None, map(str.strip, parts)))


def _check_approved(name: str, settings: Settings, spec: Spec) -> None:
    """Refuse an unknown name in `approve`. A misspelt tool of a server would silently go without approval."""
    known = {*settings.get("tools", ()), *settings.get("mcp_servers", ()), *(tool["origin"] for tool in spec["tools"])}
    if unknown := set(settings.get("approve", ())) - known - {"all"}:
        raise UsageError(f"{name} has no tool {min(unknown)} to approve. {suggestion(min(unknown), known)}")
