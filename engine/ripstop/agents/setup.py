"""The step that begins a conversation. It records the task and the agent's options, so no deploy changes them."""

from collections.abc import Callable
from decimal import Decimal

from ripstop.agents import confidence, retrieval
from ripstop.agents.code import AgentCode
from ripstop.agents.guard import Screen
from ripstop.agents.observations import as_text
from ripstop.agents.options import DEFAULT_MAX_OBSERVATION_CHARS, DEFAULT_MAX_TURNS, AgentOptions
from ripstop.agents.records import Setup, Spec, Task
from ripstop.agents.transcript import describe_tools, system_messages
from ripstop.agents.wire import mend
from ripstop.errors import UsageError, suggestion
from ripstop.guards import Guard
from ripstop.memory.memory import Memory, PinnedMemory
from ripstop.memory.steps import tool_beside
from ripstop.models.override import only_model
from ripstop.models.providers import ModelInfo, choose_model, describe
from ripstop.models.tokens import request_bound
from ripstop.tools.source import Tool

Describe = Callable[[str], ModelInfo]


def set_up(task: Task, code: AgentCode) -> Setup:
    spec = code.pin()
    if task["output"]:
        spec["output"] = task["output"]["schema"]
    if "confidence" in spec:
        confidence.add_to_prompt(spec)
    if "memory" in spec and (user := spec["memory"].get("user") or task["user"]):
        spec["memory"]["user"] = user
        spec["tools"] = [*spec["tools"], tool_beside(spec["tools"])]
    picked = code.pick(task["prompt"]) if code.pick else task["prompt"]
    if picked is None or (isinstance(picked, str) and not picked.strip()):
        raise UsageError("input_jq picked nothing from the prompt." if code.pick else "An agent's prompt is empty.")
    screen = Screen(spec["pii"])
    text = as_text(screen(picked, "the task"))
    messages = [*system_messages(spec), {"role": "user", "content": text}]
    setup = Setup(
        **spec,  # type: ignore[typeddict-item]
        model=spec["models"][0]["model"],
        task=None if text == task["prompt"] else text,
        findings=screen.findings,
        bound=request_bound(mend(messages), describe_tools(spec["tools"]), spec["output"]),
    )
    if task["user"]:
        setup["user"] = task["user"]
    if "multi_query" in spec.get("knowledge", {}).values():
        setup["rephrasing_bound"] = request_bound(retrieval.rephrasing_request(retrieval.query_of(text, code)))
    return setup


def pin(agent: str, options: AgentOptions, code: AgentCode, describe: Describe = describe) -> Spec:
    models, judge = describe_models(agent, options, describe)
    guard, (tools, down) = options.get("guard") or Guard(), code.toolbox.discover()
    spec = Spec(
        models=models,
        instructions=options.get("instructions", ""),
        max_turns=options.get("max_turns") or models[0]["defaults"].get("max_turns", DEFAULT_MAX_TURNS),
        max_tokens=options.get("max_tokens"),
        temperature=options.get("temperature"),
        context_tokens=options.get("context_tokens"),
        max_observation_chars=options.get("max_observation_chars") or DEFAULT_MAX_OBSERVATION_CHARS,
        tools=tools,
        down=down,
        repeatable=_repeatable(agent, options, tools, complete=not down),
        output=code.output.schema,
        reshapes=code.reshape is not None,
        pii=guard.pii,
        bias=guard.bias,
        judge=judge,
    )
    if confidence := options.get("confidence"):
        spec["confidence"] = confidence._threshold()
    if code.knowledge:
        spec["knowledge"] = {each.name: each.retrieval for each in code.knowledge}
    if given := options.get("memory"):
        memory = given if isinstance(given, Memory) else Memory()
        spec["memory"] = PinnedMemory(
            agent=agent, embedding=memory.embedding, recall=memory.recall, min_similarity=memory.min_similarity
        )
    return spec


def describe_models(
    agent: str, options: AgentOptions, describe: Describe = describe
) -> tuple[list[ModelInfo], ModelInfo | None]:
    """The models in the order in which they are tried, and the judge of bias."""
    only = only_model.get()
    names = [only] if only else [choose_model(options.get("model"), agent), *(options.get("fallbacks") or ())]
    models = [describe(name) for name in dict.fromkeys(names)]
    if options.get("model_order") == "cheapest":
        models.sort(key=_price)
    judge = (options.get("guard") or Guard()).bias_model
    return models, describe(only or judge) if judge else None


def _repeatable(agent: str, options: AgentOptions, tools: list[Tool], *, complete: bool) -> list[str]:
    given = set(options.get("repeatable") or ())
    known = {tool["origin"] for tool in tools}
    if complete and (unknown := given - known - {"*"}):
        wrong = min(unknown)
        raise UsageError(f"repeatable= of {agent} has {wrong!r}, which is no tool. {suggestion(wrong, known)}")
    return [tool["name"] for tool in tools if given & {tool["origin"], "*"}]


def _price(model: ModelInfo) -> Decimal:
    """The price of three input tokens and one output token. A model with no price comes last."""
    if model["input_usd"] is None or model["output_usd"] is None:
        return Decimal("Infinity")
    return 3 * Decimal(model["input_usd"]) + Decimal(model["output_usd"])
