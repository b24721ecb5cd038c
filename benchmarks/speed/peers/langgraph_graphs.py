"""The workloads as LangGraph graphs."""

import json
import time
from collections.abc import Callable
from typing import Annotated, Any, TypedDict

from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from benchmarks.speed import work

Update = dict[str, Any]
_TOOLS = [convert_to_openai_tool(work.read_page)]


class State(TypedDict):
    left: int
    pause: float
    first: Annotated[float, lambda old, new: old or new]
    last: Annotated[float, lambda old, new: max(old, new)]


class AgentState(State):
    # LangGraph's most frugal channel: a plain list would be stored whole at every step.
    # Messages are JSON text, as it would turn dictionaries into larger objects.
    messages: Annotated[list[str], DeltaChannel(lambda old, writes: sum(writes, old))]


def compile_graphs(saver: Any, sync: bool) -> dict[str, Any]:
    def node(update: Callable[[State, float], Update]) -> Any:
        async def run(state: State) -> Update:
            return update(state, await work.async_step(state["pause"]))

        return (lambda state: update(state, work.step(state["pause"]))) if sync else run

    def router(choose: Callable[[State], Any]) -> Any:
        async def run(state: State) -> Any:  # a sync router would cost an async graph a hop between threads
            return choose(state)

        return choose if sync else run

    chain = StateGraph(State)
    chain.add_node("step", node(lambda state, now: {"left": state["left"] - 1, "first": now, "last": now}))
    chain.add_edge(START, "step").add_conditional_edges("step", router(lambda state: "step" if state["left"] else END))

    fan = StateGraph(State)
    fan.add_node("step", node(lambda _, now: {"first": now})).add_node("join", node(lambda _, now: {"last": now}))
    fan.add_conditional_edges(START, router(lambda state: [Send("step", state)] * state["left"]))
    fan.add_edge("step", "join")

    agent = StateGraph(AgentState).add_node("open", _open).add_node("model", _ask).add_node("tool", _use_tool)
    agent.add_edge(START, "open").add_edge("open", "model").add_edge("tool", "model")
    agent.add_conditional_edges("model", lambda state: "tool" if _calls(state) else END)
    return {"chain": chain.compile(saver), "fan": fan.compile(saver), "agent": agent.compile(saver)}


def _open(state: AgentState) -> Update:
    messages = [{"role": "system", "content": work.AGENT_INSTRUCTIONS}, {"role": "user", "content": work.AGENT_PROMPT}]
    return {"messages": [json.dumps(message) for message in messages], "first": time.time()}


def _ask(state: AgentState) -> Update:
    from ripstop.models.completion import complete  # the same model client on both sides, so only the engines differ

    reply = complete(work.AGENT_MODEL, [json.loads(message) for message in state["messages"]], tools=_TOOLS)
    return {"messages": [json.dumps(reply["message"])], "last": time.time()}


def _calls(state: AgentState) -> Any:
    return json.loads(state["messages"][-1]).get("tool_calls")


def _use_tool(state: AgentState) -> Update:
    (call,) = _calls(state)
    page = work.read_page(**json.loads(call["function"]["arguments"]))
    return {"messages": [json.dumps({"role": "tool", "tool_call_id": call["id"], "content": page})]}
