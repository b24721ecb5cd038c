"""The one workflow that runs every stored agent.

It reaches a server or a knowledge base through a step that only a worker with that source takes. So any
worker can advance a run, and none has to know an agent beforehand.
"""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from ripstop.agents.code import AgentCode
from ripstop.agents.conversation import Conversation
from ripstop.agents.options import AgentOptions
from ripstop.agents.output import Output
from ripstop.agents.records import Spec
from ripstop.agents.retries import call_retrying
from ripstop.agents.setup import pin
from ripstop.agents.steps import AgentHandle, AgentSteps
from ripstop.agents.toolbox import Toolbox
from ripstop.errors import NotDone, StepFailed, UsageError
from ripstop.factory import WORKFLOW
from ripstop.factory.handlers import handlers_of, offer_step, passages_step
from ripstop.factory.records import Definition, Examples, Offer
from ripstop.factory.selection import pick
from ripstop.factory.servers import Offered, servers_in
from ripstop.kernel.context import Context
from ripstop.kernel.current import current_step
from ripstop.kernel.records import Kind
from ripstop.kernel.steps import Step
from ripstop.kernel.workflows import OVERRIDES, Registry, Workflow
from ripstop.models.providers import choose_model
from ripstop.tools.remote import RemoteSource

_LONGEST_QUERY = 4000
_PICK_TIMEOUT = 600.0  # the embedding model may have to be downloaded


class RunPlan(TypedDict):
    """The `definition` in a conversation's setup step."""

    id: str
    options: dict[str, Any]
    offers: list[Offer]
    down: dict[str, str]
    passages: dict[str, str]  # by knowledge


class _Found(NamedTuple):
    """Stands in for knowledge that has been searched, so that a worker without it can brief the model."""

    name: str
    text: str
    retrieval: str = "simple"

    def brief(self, queries: Sequence[str]) -> str:
        return self.text


def register(registry: Registry) -> None:
    """Let this registry's workers run stored agents over the servers that it has so far."""
    servers = servers_in(registry)

    async def run(
        ctx: Context, query: str, user: str | None, session: str | None, max_turns: int | None, **rest: Any
    ) -> str:
        if OVERRIDES not in rest:  # no JSON input can have it, so no caller can make up a definition
            raise UsageError("A stored agent is started with client.agents.run, or POST /api/agents/ID/run.")
        definition: Definition = rest[OVERRIDES]["definition"]
        plan = await _prepare(ctx, definition, query, max_turns)
        handle = AgentHandle(plan["id"], _STEPS, _toolbox(plan, servers), definition=plan)
        with ctx.scope(plan["id"]):
            return str((await Conversation(ctx, handle).answer(query, session, user=user)).value)

    registry.built_in[WORKFLOW] = {1: Workflow(run, WORKFLOW)}
    for step in (*_STEPS.all, _PICK, *handlers_of(registry)):
        registry.add_step(step)


async def _prepare(ctx: Context, definition: Definition, query: str, max_turns: int | None) -> RunPlan:
    offers, down = await _ask_servers(ctx, definition)
    if definition["kind"] == "dynamic":
        described = {
            f"{each['server']}/{tool['origin']}": tool["description"] for each in offers for tool in each["tools"]
        }
        asked = {"query": query, "tools": described, "selection": definition["selection"]}
        picked = (await call_retrying(ctx, _PICK, asked)).result()["tools"]
        offers = [
            each | {"tools": [tool for tool in each["tools"] if f"{each['server']}/{tool['origin']}" in picked]}
            for each in offers
        ]
    options = {
        "model": definition["model"],
        "instructions": definition["instructions"],
        "temperature": definition["temperature"],
        "max_turns": max_turns or definition["max_turns"],
        "memory": definition["memory"],
    }
    search = {"query": query[:_LONGEST_QUERY], **definition["retrieval"]}
    passages = {
        name: (await call_retrying(ctx, passages_step(name), search)).result() for name in definition["knowledge"]
    }
    return RunPlan(id=definition["id"], options=options, offers=offers, down=down, passages=passages)


async def _ask_servers(ctx: Context, definition: Definition) -> tuple[list[Offer], dict[str, str]]:
    """As with any agent, the run goes on without a server that is down, unless it is required or no tool is left."""
    wanted: dict[str, list[str]] = {}
    for tool in definition["tools"]:
        wanted.setdefault(tool["server"], []).append(tool["name"])
    asked = (
        call_retrying(ctx, offer_step(server), {"tools": tools, "permissions": definition["permissions"]})
        for server, tools in wanted.items()
    )
    offers, down = [], {}
    for server, answer in zip(wanted, await asyncio.gather(*asked, return_exceptions=True), strict=True):
        if isinstance(answer, StepFailed) and not answer.details.get("required"):
            down[server.partition(":")[2]] = answer.message
        elif isinstance(answer, BaseException):
            raise answer
        else:
            offers.append(answer.result())
    if not any(each["tools"] for each in offers):
        why = " ".join(down.values()) or "Its servers no longer offer them, or they now do more than it is permitted."
        raise NotDone(f"Agent {definition['name']} has none of its tools. {why}")
    return offers, down


def _pick(query: str, tools: dict[str, str], selection: str) -> Any:
    examples = {tool: requests for tool, requests in current_step().store(Examples).items() if tool in tools}
    return pick(query, tools, examples, selection)


def _toolbox(plan: RunPlan, real: Mapping[str, RemoteSource]) -> Toolbox:
    return Toolbox(plan["id"], [Offered(each, real.get(each["server"])) for each in plan["offers"]])


def _find_code(plan: RunPlan) -> AgentCode:
    def pinned() -> Spec:
        options = AgentOptions(**plan["options"])  # type: ignore[typeddict-item]
        try:
            choose_model(options["model"], plan["id"])
        except UsageError:
            raise UsageError(
                f"Agent {plan['id']} has no model. Set RIPSTOP_MODEL for the workers, such as openai/gpt-5."
            ) from None
        return pin(plan["id"], options, code) | {"down": plan["down"]}

    found: list[Any] = [_Found(name, text) for name, text in plan["passages"].items()]
    code = AgentCode(pin=pinned, toolbox=_toolbox(plan, {}), output=Output(None, plan["id"]), knowledge=found)
    return code


_STEPS = AgentSteps(WORKFLOW, _find_code)
_PICK = Step(_pick, f"{WORKFLOW}:pick_tools").variant(Kind.STEP, "pick_tools", effect="read", timeout=_PICK_TIMEOUT)
